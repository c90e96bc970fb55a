// A list of journal entries, newest last, that follows its end unless the person has scrolled away.
import { h } from "./dom";
import type { Entry } from "./wire";

const mostRows = 400;

export class Log {
  readonly element: HTMLElement;
  #rows = new Map<number, HTMLElement>();
  #following = true;

  constructor(
    label: string,
    empty: string,
    private render: (entry: Entry) => HTMLElement,
  ) {
    const list = (this.element = h("ol.list.scroll", { ariaLabel: label, tabIndex: 0 }));
    list.dataset.empty = empty;
    // Rows may arrive between a scroll and its event, so only a move upwards counts as scrolling away.
    let top = 0;
    list.onscroll = () => {
      this.#following =
        list.scrollHeight - list.scrollTop - list.clientHeight < 40 || (this.#following && list.scrollTop >= top);
      top = list.scrollTop;
    };
    new ResizeObserver(() => this.#follow()).observe(list);
  }

  #follow(): void {
    if (this.#following) this.element.scrollTop = this.element.scrollHeight;
  }

  /** An entry may come twice, pending and ended, and in either order. */
  put(entry: Entry): void {
    const known = this.#rows.get(entry.seq);
    if (known && entry.outcome === "pending") return;
    const row = this.render(entry);
    row.dataset.seq = String(entry.seq);
    this.#rows.set(entry.seq, row);
    let before = known ?? (this.element.lastElementChild as HTMLElement | null);
    while (before && Number(before.dataset.seq) > entry.seq) {
      before = before.previousElementSibling as HTMLElement | null;
    }
    this.element.insertBefore(row, before ? before.nextSibling : this.element.firstChild);
    known?.remove();
    if (this.#rows.size > mostRows) {
      const oldest = this.element.firstElementChild as HTMLElement;
      this.#rows.delete(Number(oldest.dataset.seq));
      oldest.remove();
    }
    requestAnimationFrame(() => this.#follow());
  }
}
