// Turns a person's mouse and keyboard into actions.

/** @typedef {{type: string} & Record<string, unknown>} Action */

const buttons = ["left", "middle", "right", "back", "forward"];
const modifiers = ["Shift", "Control", "Alt", "Meta"];
// These only shape the characters that follow, and the browser does that for us.
const localKeys = ["AltGraph", "CapsLock", "NumLock", "Dead", "Process", "Unidentified"];
const pixelsPerNotch = 100;
const linesPerNotch = 3;

export class Controls {
  /** @type {WebSocket | undefined} */
  #socket;
  /** Actions that wait for the batch before them to be answered. @type {Action[]} */
  #queue = [];
  #busy = false;
  /** The keys that are down in the guest, by their place on the keyboard. @type {Map<string, string>} */
  #keys = new Map();
  /** @type {Set<string>} */
  #buttons = new Set();
  #wheel = { x: 0, y: 0 };
  #canvas;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {HTMLTextAreaElement} field takes the keyboard, so that input methods and phones work
   */
  constructor(canvas, field) {
    this.#canvas = canvas;
    canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
    canvas.addEventListener("pointermove", (event) => this.#pointer(event));
    canvas.addEventListener("pointerdown", (event) => {
      event.preventDefault();
      field.focus({ preventScroll: true });
      this.#pointer(event);
    });
    canvas.addEventListener("pointerup", (event) => this.#pointer(event));
    canvas.addEventListener("pointercancel", () => this.#releaseAll());
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("wheel", (event) => this.#scroll(event), { passive: false });
    field.addEventListener("keydown", (event) => (event.shiftKey && event.key === "Escape" ? field.blur() : this.#keyDown(event)));
    field.addEventListener("keyup", (event) => this.#keyUp(event.code));
    const flush = () => {
      if (field.value !== "") {
        this.#send({ type: "type", text: field.value });
        field.value = "";
      }
    };
    field.addEventListener("input", (event) => /** @type {InputEvent} */ (event).isComposing || flush());
    field.addEventListener("compositionend", flush);
    // The page never hears of keys that are let go elsewhere.
    field.addEventListener("blur", () => this.#releaseAll());
    addEventListener("blur", () => this.#releaseAll());
  }

  /**
   * Sends actions on this socket from now on. The server has released what the last one held.
   * @param {WebSocket} socket
   */
  use(socket) {
    this.#socket = socket;
    this.#queue = [];
    this.#keys.clear();
    this.#buttons.clear();
    this.#busy = true;
    socket.onopen = socket.onmessage = () => this.#next();
  }

  /** @param {Action} action */
  #send(action) {
    if (!this.#socket || this.#socket.readyState > WebSocket.OPEN) {
      return;
    }
    if (action.type === "move" && this.#queue.at(-1)?.type === "move") {
      this.#queue.pop();
    }
    this.#queue.push(action);
    if (!this.#busy) {
      this.#next();
    }
  }

  // One action goes at a time, so that a slow guest gets the latest position and not every one,
  // and so that a key that the server refuses takes no release down with it.
  #next() {
    const action = this.#queue.shift();
    this.#busy = action !== undefined;
    if (action) {
      this.#socket?.send(JSON.stringify({ id: "viewer", actions: [action] }));
    }
  }

  /** @param {MouseEvent} event */
  #place(event) {
    const box = this.#canvas.getBoundingClientRect();
    /** @type {(offset: number, shown: number, real: number) => number} */
    const scale = (offset, shown, real) => Math.min(real - 1, Math.max(0, Math.floor((offset * real) / shown)));
    return {
      x: scale(event.clientX - box.left, box.width, this.#canvas.width),
      y: scale(event.clientY - box.top, box.height, this.#canvas.height),
    };
  }

  /**
   * A second button, pressed while the first is down, arrives as a move that names it.
   * @param {PointerEvent} event
   */
  #pointer(event) {
    const button = buttons[event.button];
    if (button === undefined) {
      this.#send({ type: "move", ...this.#place(event) });
    } else if (event.type !== "pointerdown" && this.#buttons.delete(button)) {
      this.#send({ type: "button_up", button, ...this.#place(event) });
    } else if (event.type !== "pointerup") {
      this.#buttons.add(button);
      this.#send({ type: "button_down", button, ...this.#place(event) });
    }
  }

  /** @param {WheelEvent} event */
  #scroll(event) {
    event.preventDefault();
    const perNotch = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? pixelsPerNotch : linesPerNotch;
    const [x, y] = [this.#wheel.x + event.deltaX / perNotch, this.#wheel.y + event.deltaY / perNotch];
    const [dx, dy] = [Math.trunc(x), Math.trunc(y)];
    this.#wheel = { x: x - dx, y: y - dy };
    if (dx !== 0 || dy !== 0) {
      this.#send({ type: "scroll", dx, dy, ...this.#place(event) });
    }
  }

  /**
   * Characters are left to the text field and sent as text, which is exact whatever the two layouts are.
   * Other keys are tapped at each of the browser's repeats: held down, a slow link would repeat them too.
   * @param {KeyboardEvent} event
   */
  #keyDown(event) {
    const isCharacter = [...event.key].length === 1;
    const isShortcut = (event.ctrlKey || event.altKey || event.metaKey) && !event.getModifierState("AltGraph");
    if (event.isComposing || localKeys.includes(event.key) || (isCharacter && !isShortcut)) {
      return;
    }
    event.preventDefault();
    if (!modifiers.includes(event.key)) {
      this.#send({ type: "key", key: isCharacter ? event.key.toLowerCase() : event.key });
    } else if (!this.#keys.has(event.code)) {
      this.#keys.set(event.code, event.key);
      this.#send({ type: "key_down", key: event.key });
    }
  }

  /** @param {string} code */
  #keyUp(code) {
    const key = this.#keys.get(code);
    if (this.#keys.delete(code)) {
      this.#send({ type: "key_up", key });
    }
  }

  #releaseAll() {
    for (const code of this.#keys.keys()) {
      this.#keyUp(code);
    }
    for (const button of this.#buttons) {
      this.#send({ type: "button_up", button });
    }
    this.#buttons.clear();
  }
}
