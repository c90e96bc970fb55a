// Turns a person's mouse and keyboard into actions.
import type { Action } from "./wire";

const buttons = ["left", "middle", "right", "back", "forward"];
const modifiers = ["Shift", "Control", "Alt", "Meta"];
// These only shape the characters that follow, and the browser does that for us.
const localKeys = ["AltGraph", "CapsLock", "NumLock", "Dead", "Process", "Unidentified"];
const pixelsPerNotch = 100;
const linesPerNotch = 3;
// A Mac's Command key does what Control does in the guest.
const isMac = /Mac|iP/.test(navigator.platform);

interface Answer {
  id?: string;
  error?: { detail: string };
  results?: { text?: string; error?: { detail: string } }[];
}

export class Controls {
  /** Called when the server refuses an action other than a move. */
  onrefused?: (detail: string) => void;

  #socket?: WebSocket;
  /** Actions that wait for the one before them to be answered. */
  #queue: Action[] = [];
  #sent?: Action;
  #open = false;
  /** The keys that are down in the guest, by their place on the keyboard. */
  #keys = new Map<string, string>();
  #buttons = new Set<string>();
  #wheel = { x: 0, y: 0 };
  /** The text that the two clipboards last had in common. */
  #shared?: string;
  /** The shortcut that waits for the browser's paste event. */
  #pasteKey?: Action;

  /** The field takes the keyboard, so that input methods and phones work. */
  constructor(
    private canvas: HTMLCanvasElement,
    field: HTMLTextAreaElement,
  ) {
    canvas.addEventListener("pointermove", (event) => this.#pointer(event));
    canvas.addEventListener("pointerdown", (event) => {
      if (!this.#socket) return;
      canvas.setPointerCapture(event.pointerId);
      event.preventDefault();
      // On a phone that would raise the keyboard at every tap.
      if (event.pointerType !== "touch") field.focus({ preventScroll: true });
      this.#pointer(event);
    });
    canvas.addEventListener("pointerup", (event) => this.#pointer(event));
    canvas.addEventListener("pointercancel", () => this.#releaseAll());
    canvas.addEventListener("contextmenu", (event) => this.#socket && event.preventDefault());
    canvas.addEventListener("wheel", (event) => this.#socket && this.#scroll(event), { passive: false });
    field.addEventListener("keydown", (event) =>
      event.shiftKey && event.key === "Escape" ? field.blur() : this.#keyDown(event),
    );
    field.addEventListener("keyup", (event) => this.#keyUp(event.code));
    field.addEventListener("paste", (event) => this.#paste(event));
    const flush = (): void => {
      if (field.value !== "") this.#send({ type: "type", text: field.value });
      field.value = "";
    };
    field.addEventListener("input", (event) => (event as InputEvent).isComposing || flush());
    field.addEventListener("compositionend", flush);
    // The page never hears of keys that are let go elsewhere.
    field.addEventListener("blur", () => this.#releaseAll());
    addEventListener("blur", () => this.#releaseAll());
  }

  /** Sends actions on this socket from now on. The server has released what the last one held. */
  use(socket: WebSocket): void {
    this.#socket = socket;
    this.#queue = [];
    this.#keys.clear();
    this.#buttons.clear();
    this.#open = false;
    socket.onopen = () => {
      this.#open = true;
      this.#next();
    };
    socket.onmessage = ({ data }: MessageEvent<string>) => this.#answered(JSON.parse(data) as Answer);
  }

  #answered(answer: Answer): void {
    if (answer.id === undefined) return;
    const { text, error = answer.error } = answer.results?.[0] ?? {};
    if (error && !["move", "button_up", "key_up"].includes(this.#sent?.type ?? "")) this.onrefused?.(error.detail);
    if (text) {
      this.#shared = text;
      // Without leave, or on plain HTTP, the clipboard panel still works.
      navigator.clipboard?.writeText(text).catch(() => undefined);
    }
    this.#next();
  }

  #send(action: Action): void {
    if (!this.#socket || this.#socket.readyState > WebSocket.OPEN) return;
    if (action.type === "move" && this.#queue.at(-1)?.type === "move") this.#queue.pop();
    this.#queue.push(action);
    if (this.#open && !this.#sent) this.#next();
  }

  // One action goes at a time, so that a slow guest gets the latest position and not every one,
  // and so that a key that the server refuses takes no release down with it.
  #next(): void {
    this.#sent = this.#queue.shift();
    if (this.#sent) this.#socket?.send(JSON.stringify({ id: "viewer", actions: [this.#sent] }));
  }

  #place(event: MouseEvent): { x: number; y: number } {
    const box = this.canvas.getBoundingClientRect();
    const scale = (offset: number, shown: number, real: number): number =>
      Math.min(real - 1, Math.max(0, Math.floor((offset * real) / shown)));
    return {
      x: scale(event.clientX - box.left, box.width, this.canvas.width),
      y: scale(event.clientY - box.top, box.height, this.canvas.height),
    };
  }

  /** A second button, pressed while the first is down, arrives as a move that names it. */
  #pointer(event: PointerEvent): void {
    const button = buttons[event.button];
    if (button === undefined) {
      // A mouse that only passes over the picture must not move the agent's pointer.
      if (this.#buttons.size > 0 || this.canvas.parentElement?.matches(":focus-within")) {
        this.#send({ type: "move", ...this.#place(event) });
      }
    } else if (event.type !== "pointerdown" && this.#buttons.delete(button)) {
      this.#send({ type: "button_up", button, ...this.#place(event) });
    } else if (event.type !== "pointerup") {
      this.#buttons.add(button);
      this.#send({ type: "button_down", button, ...this.#place(event) });
    }
  }

  #scroll(event: WheelEvent): void {
    event.preventDefault();
    const perNotch = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? pixelsPerNotch : linesPerNotch;
    const [x, y] = [this.#wheel.x + event.deltaX / perNotch, this.#wheel.y + event.deltaY / perNotch];
    const [dx, dy] = [Math.trunc(x), Math.trunc(y)];
    this.#wheel = { x: x - dx, y: y - dy };
    if (dx !== 0 || dy !== 0) this.#send({ type: "scroll", dx, dy, ...this.#place(event) });
  }

  /**
   * Characters are left to the text field and sent as text, which is exact whatever the two layouts are.
   * Other keys are tapped at each of the browser's repeats: held down, a slow link would repeat them too.
   */
  #keyDown(event: KeyboardEvent): void {
    const isCharacter = [...event.key].length === 1;
    const isShortcut =
      (event.ctrlKey || event.metaKey || (event.altKey && !isMac)) && !event.getModifierState("AltGraph");
    if (event.isComposing || localKeys.includes(event.key) || (isCharacter && !isShortcut)) return;
    const key = isCharacter ? event.key.toLowerCase() : isMac && event.key === "Meta" ? "Control" : event.key;
    const withCommand = isMac ? event.metaKey : event.ctrlKey;
    if (withCommand && key === "v") {
      // The browser follows this with a paste event, unless it has nothing to paste.
      this.#pasteKey = { type: "key", key };
      setTimeout(() => this.#paste(), 100);
      return;
    }
    event.preventDefault();
    if (!modifiers.includes(key)) {
      this.#send({ type: "key", key });
    } else if (!this.#keys.has(event.code)) {
      this.#keys.set(event.code, key);
      this.#send({ type: "key_down", key });
    }
    // The program takes a moment to act on the keys.
    if (withCommand && (key === "c" || key === "x")) setTimeout(() => this.#send({ type: "clipboard_get" }), 500);
  }

  /** Text that has not changed here is not sent again, so that what was copied inside the guest since then wins. */
  #paste(event?: ClipboardEvent): void {
    event?.preventDefault();
    const text = event?.clipboardData?.getData("text/plain");
    if (text && text !== this.#shared) this.#send({ type: "clipboard_set", text: (this.#shared = text) });
    if (this.#pasteKey ?? event) this.#send(this.#pasteKey ?? { type: "key", key: "ctrl+v" });
    this.#pasteKey = undefined;
  }

  #keyUp(code: string): void {
    this.#paste();
    const key = this.#keys.get(code);
    if (this.#keys.delete(code)) this.#send({ type: "key_up", key });
  }

  #releaseAll(): void {
    for (const code of this.#keys.keys()) this.#keyUp(code);
    for (const button of this.#buttons) this.#send({ type: "button_up", button });
    this.#buttons.clear();
  }
}
