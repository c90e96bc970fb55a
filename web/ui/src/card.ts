// One session on the wall. Its thumbnail is live only while it can be seen.
import { pageOf } from "./api";
import { tag } from "./chrome";
import { age, fill, h, icon } from "./dom";
import { showPictures } from "./pictures";
import { type Session, stateNames } from "./wire";

export class Card {
  #canvas = h("canvas", { width: 480, height: 300 });
  #picture = h("div.picture");
  #caption = h("div.caption");
  #socket?: WebSocket;
  #inView = false;
  #observer = new IntersectionObserver((changes) => {
    this.#inView = changes.at(-1)?.isIntersecting ?? false;
    this.#watch();
  });
  readonly element: HTMLAnchorElement;

  constructor(private session: Session) {
    fill(this.#picture, session.width > 0 ? this.#canvas : icon("terminal"));
    this.element = h("a.card", { href: pageOf("view", session.id) }, this.#picture, this.#caption);
    this.#observer.observe(this.element);
  }

  #watch(): void {
    const wanted = this.#inView && this.session.width > 0 && !document.hidden;
    if (!wanted) {
      this.#socket?.close();
    } else if (!this.#socket || this.#socket.readyState > WebSocket.OPEN) {
      this.#socket = showPictures(this.session.id, this.#canvas, "?thumbnail");
    }
  }

  update(session: Session): void {
    this.session = session;
    const { person, help } = session.control ?? {};
    const state = h("span.state", {}, session.frozen ? "Frozen" : stateNames[session.state]);
    state.dataset.state = state.textContent ?? "";
    this.element.dataset.state = session.state;
    this.element.classList.toggle("wanted", Boolean(session.held) || (help !== undefined && !person));
    const driver = session.held
      ? tag("needs approval", "warm")
      : person
        ? tag("a person has control", "warm")
        : help === undefined
          ? h("span.tag.agent", {}, icon("agent"), "AI agent")
          : tag("needs a person", "warm", help);
    fill(
      this.#caption,
      h("div.row", {}, h("h2.grow", {}, session.name ?? session.id), state),
      h(
        "div.row",
        {},
        h("span.quiet.grow", {}, `${session.image} · ${age(session.created_at)}`),
        session.record && tag("recording", "bad"),
        driver,
      ),
    );
    this.#watch();
  }

  remove(): void {
    this.#observer.disconnect();
    this.#socket?.close();
    this.element.remove();
  }
}
