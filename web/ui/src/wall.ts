// Every session at a glance, and signing in to see them.
import { call, codeOf, isSignedIn, list, pageOf, signIn, signOut } from "./api";
import { Card } from "./card";
import { ask, button, complain, field, say, showPage } from "./chrome";
import { age, bytes, fill, h, icon } from "./dom";
import type { Recording, Session } from "./wire";

const refreshMs = 1500;
const mostRecordings = 24;

function showSignIn(problem = ""): void {
  const token = h("input", { type: "password", autocomplete: "off", required: true });
  const form = h(
    "form.sign-in",
    {},
    h("h1", {}, "Sign in"),
    h(
      "p",
      {},
      "Run ",
      h("code", {}, "carrel view"),
      " and open its link, or paste the server’s token. The token is not kept.",
    ),
    field("Token", token),
    problem && h("p.error", { role: "alert" }, problem),
    h("button.primary", {}, "Sign in"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    signIn(`Bearer ${token.value.trim()}`).then(showWall, (error: Error) => showSignIn(error.message));
  };
  showPage([], [], form);
  token.focus();
}

async function newSession(): Promise<void> {
  const { images } = await call<{ images: { name: string }[] }>("GET", "/images");
  const image = h("select", {}, ...images.map(({ name }) => h("option", { selected: name === "desktop" }, name)));
  const [name, record] = [h("input"), h("input", { type: "checkbox" })];
  if (
    await ask(
      "New session",
      "Start",
      field("Image", image),
      field("Name, if you like", name),
      h("label.row", {}, record, "Record it"),
    )
  ) {
    say("Starting. An image’s first use takes minutes.");
    await call("POST", "/sessions", { image: image.value, name: name.value, record: record.checked });
  }
}

function matches(session: Session, words: string): boolean {
  const text = [
    session.id,
    session.name,
    session.image,
    session.state,
    ...Object.entries(session.labels).map((pair) => pair.join("=")),
  ]
    .join(" ")
    .toLowerCase();
  return words
    .toLowerCase()
    .split(/\s+/)
    .every((word) => text.includes(word));
}

class Wall {
  #cards = new Map<string, Card>();
  #sessions: Session[] = [];
  #filter = h("input", {
    type: "search",
    placeholder: "Filter",
    ariaLabel: "Filter by name, image, state or label",
    oninput: () => this.#arrange(),
  });
  #count = h("span.quiet", { role: "status" });
  #grid = h("div.grid");
  #recordings = h("section.recordings");
  #shelved = "";

  constructor() {
    this.#grid.dataset.empty = "There are no sessions. “carrel new” starts one.";
    showPage(
      [h("h1", {}, "Sessions"), this.#count],
      [
        this.#filter,
        button("primary", "plus", "New session", newSession),
        button("plain", undefined, "Sign out", signOut),
      ],
      h("div.wall", {}, this.#grid, this.#recordings),
    );
  }

  /** Those that need a person come first. */
  #arrange(): void {
    const isWanted = ({ control }: Session): number => Number(control?.help !== undefined && !control.person);
    const shown = this.#sessions
      .filter((session) => matches(session, this.#filter.value))
      .sort((a, b) => isWanted(b) - isWanted(a));
    const ids = new Set(shown.map(({ id }) => id));
    for (const [id, card] of this.#cards) {
      if (!ids.has(id) && this.#cards.delete(id)) card.remove();
    }
    let next = this.#grid.firstElementChild;
    for (const session of shown) {
      const card = this.#cards.get(session.id) ?? new Card(session);
      this.#cards.set(session.id, card);
      card.update(session);
      // Moving an element takes the focus from it.
      if (card.element === next) next = next.nextElementSibling;
      else this.#grid.insertBefore(card.element, next);
    }
    const wanted = this.#sessions.filter(isWanted).length;
    const running = this.#sessions.filter(({ state }) => state === "running").length;
    const count = `${running} of ${this.#sessions.length} running${wanted > 0 ? ` · ${wanted} waiting for a person` : ""}`;
    if (this.#count.textContent !== count) this.#count.textContent = count;
    document.title = `${wanted > 0 ? `(${wanted}) ` : ""}Carrel`;
  }

  #shelve(recordings: Recording[]): void {
    const ended = recordings
      .filter(({ session }) => !this.#sessions.some(({ id }) => id === session))
      .slice(-mostRecordings)
      .reverse();
    const key = ended.map(({ session }) => session).join();
    if (key === this.#shelved) return;
    this.#shelved = key;
    const link = ({ session, started_at, size_bytes }: Recording): HTMLElement =>
      h(
        "a.button.plain",
        { href: pageOf("replay", session) },
        icon("replay"),
        h("code", {}, session),
        h("span.quiet", {}, `${age(started_at)} · ${bytes(size_bytes)}`),
      );
    fill(
      this.#recordings,
      ended.length > 0 && h("h2", {}, "Recordings of ended sessions"),
      h("div.row.wrap", {}, ...ended.map(link)),
    );
  }

  async refresh(): Promise<void> {
    try {
      const before = this.#sessions.map(({ id }) => id).join();
      this.#sessions = await list<Session>("/sessions", "sessions");
      this.#arrange();
      if (before === "" || before !== this.#sessions.map(({ id }) => id).join()) {
        this.#shelve(await list<Recording>("/recordings", "recordings"));
      }
    } catch (error) {
      if (codeOf(error) === "unauthorized") {
        for (const card of this.#cards.values()) card.remove();
        showSignIn("Your sign-in has ended.");
        return;
      }
      this.#count.textContent = "Reconnecting";
    }
    setTimeout(() => void this.refresh(), refreshMs);
  }
}

export async function showWall(): Promise<void> {
  const invitation = location.hash.slice(1);
  let problem: unknown;
  if (invitation) {
    history.replaceState(null, "", location.pathname);
    await signIn(`Link ${invitation}`).catch((error: unknown) => (problem = error));
  }
  if (isSignedIn()) {
    await new Wall().refresh().catch(complain);
  } else {
    showSignIn(problem ? "That link has been used, or is over five minutes old." : "");
  }
}
