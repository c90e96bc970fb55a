// Draws the agent's pointer, clicks and keys over its screen.
import { h, svg } from "./dom";
import type { Entry } from "./wire";
import { detailOf } from "./words";

const keyOperations = ["type", "key", "key_down"];
const pointerOperations = ["move", "click", "button_down", "button_up", "drag", "scroll"];

export class Overlay {
  #pointer = h(
    "div.pointer",
    { hidden: true },
    svg("svg", { viewBox: "0 0 16 20" }, svg("path", { d: "M1 1v15l4.5-4 3 7 2.5-1-3-7h6z" })),
    h("span", {}, "Agent"),
  );
  #keys = h("div.keys");
  #at: [number, number] = [0, 0];
  readonly element = h("div.overlay", { ariaHidden: "true" }, this.#pointer, this.#keys);

  constructor(private size: () => [number, number]) {}

  #put(element: HTMLElement, [x, y]: [number, number]): void {
    const [width, height] = this.size();
    Object.assign(element.style, { left: `${(100 * x) / width}%`, top: `${(100 * y) / height}%` });
  }

  #flash(parent: Element, mark: Element, ms: number): void {
    parent.append(mark);
    setTimeout(() => mark.remove(), ms);
  }

  hide(): void {
    this.#pointer.hidden = true;
    this.#keys.replaceChildren();
  }

  show(entry: Pick<Entry, "op" | "args" | "text">): void {
    const { op, args } = entry;
    if (keyOperations.includes(op) || op === "scroll") {
      if (this.#keys.childElementCount > 3) this.#keys.firstElementChild?.remove();
      this.#flash(this.#keys, h("kbd", {}, op === "scroll" ? `scroll ${detailOf(entry)}` : detailOf(entry)), 3000);
    }
    if (!pointerOperations.includes(op)) return;
    const path = Array.isArray(args.path) ? args.path : undefined;
    this.#at = path?.at(-1) ?? [args.x ?? this.#at[0], args.y ?? this.#at[1]];
    this.#pointer.hidden = false;
    this.#put(this.#pointer, this.#at);
    if (path) {
      this.#flash(
        this.element,
        svg(
          "svg",
          { class: "trail", viewBox: `0 0 ${this.size().join(" ")}` },
          svg("polyline", { points: path.join(" ") }),
        ),
        1500,
      );
    } else if (op === "click" || op === "button_down") {
      const ripple = h("div.ripple");
      this.#put(ripple, this.#at);
      this.#flash(this.element, ripple, 1500);
    }
  }
}
