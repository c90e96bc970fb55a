// What every page has: the bar, the theme, buttons, messages and questions.
import { isSignedIn, root } from "./api";
import { type Child, h, icon, type Icon } from "./dom";

const themeKey = "carrel.theme";

export function applyTheme(): void {
  document.documentElement.style.colorScheme = localStorage.getItem(themeKey) ?? "";
}

function switchTheme(): void {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if (localStorage.getItem(themeKey) === null) {
    localStorage.setItem(themeKey, system === "dark" ? "light" : "dark");
  } else {
    localStorage.removeItem(themeKey);
  }
  applyTheme();
}

const toasts = h("div.toasts", { role: "status" });

export function say(message: string, kind: "note" | "error" = "note"): void {
  const toast = h(`p.toast.${kind}`, {}, message);
  toasts.append(toast);
  setTimeout(() => toast.remove(), kind === "error" ? 8000 : 3500);
}

export const complain = (error: unknown): void => say(error instanceof Error ? error.message : String(error), "error");

/** A button that is busy while its work is, and reports its failure. With an icon and the class "bare", its label is not shown. */
export function button(
  classes: string,
  symbol: Icon | undefined,
  label: string,
  work: () => unknown,
): HTMLButtonElement {
  const element = h(
    `button.${classes}`,
    { type: "button", title: label },
    symbol && icon(symbol),
    h("span", {}, label),
  );
  element.onclick = async () => {
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    try {
      await work();
    } catch (error) {
      complain(error);
    }
    element.ariaBusy = null;
  };
  return element;
}

export function showPage(title: Child[], tools: Child[], ...content: Child[]): void {
  const mark = [
    h("img", { src: new URL("ui/icon.svg", root).href, alt: "", width: 24, height: 24 }),
    h("span", {}, "Carrel"),
  ];
  const brand = isSignedIn()
    ? h("a.brand", { href: root.href, title: "All sessions" }, ...mark)
    : h("span.brand", {}, ...mark);
  const bar = h(
    "header",
    {},
    brand,
    h("div.title", {}, ...title),
    h("div.tools", {}, ...tools),
    button("bare.theme", "theme", "Switch between light and dark", switchTheme),
  );
  document.body.replaceChildren(bar, h("main", {}, ...content), toasts);
}

/** Resolves to whether the person went ahead. */
export function ask(heading: string, verb: string, ...content: Child[]): Promise<boolean> {
  const dialog = h("dialog", { ariaLabel: heading });
  const form = h(
    "form",
    {},
    h("h2", {}, heading),
    ...content,
    h(
      "div.row.end",
      {},
      button("plain", undefined, "Cancel", () => dialog.close()),
      h("button.primary", {}, verb),
    ),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    dialog.close("yes");
  };
  dialog.append(form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

export const field = (label: string, control: HTMLElement): HTMLElement =>
  h("label.field", {}, h("span", {}, label), control);

export const tag = (text: string, kind = "plain", title = ""): HTMLElement => h(`span.tag.${kind}`, { title }, text);

export const agentTag = (): HTMLElement => h("span.tag.agent", {}, icon("agent"), "Operated by an AI agent");
