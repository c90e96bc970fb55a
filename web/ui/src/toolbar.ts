// What can be done to a session as a whole.
import { call, pageOf, root, sessionPath } from "./api";
import { button, field, say } from "./chrome";
import { isFramed } from "./credential";
import { ask } from "./dialog";
import { h, icon, type Icon } from "./dom";
import type { Outbox } from "./outbox";
import { share } from "./share";
import { type Keyed, reconcile, unsettle } from "./steady";
import type { Session, State, Status } from "./wire";

function takeSnapshot(id: string, outbox: Outbox): Promise<unknown> {
  const name = h("input", { maxLength: 128 });
  const work = async (): Promise<void> => {
    await outbox.drained();
    await call("POST", sessionPath(id, "/snapshots"), { name: name.value });
    say("Snapshot taken");
  };
  const what = h("p", {}, "A snapshot saves the whole session as it is now, to go back to later.");
  return ask({ heading: "Take a snapshot", verb: "Take it", content: [what, field("Name, if you like", name)], work });
}

function fork(id: string, outbox: Outbox): Promise<unknown> {
  const count = h("input", { type: "number", min: "1", max: "256", value: "1", required: true });
  const work = async (): Promise<void> => {
    const request = { count: count.valueAsNumber };
    await outbox.drained();
    const { sessions } = await call<{ sessions: Session[] }>("POST", sessionPath(id, "/fork"), request);
    say(sessions.length === 1 ? `Forked as ${sessions[0]?.id}` : `Forked into ${sessions.length} sessions`);
  };
  const what = h("p", {}, "Each copy is a new session, with this one’s files and open programs.");
  return ask({ heading: "Fork this session", verb: "Fork", content: [what, field("How many copies", count)], work });
}

function remove(id: string): Promise<unknown> {
  const work = async (): Promise<void> => {
    await call("DELETE", sessionPath(id));
    location.assign(root);
  };
  const what = h("p", {}, "Its memory and disk are removed. Its snapshots, journal and recording stay.");
  return ask({ heading: "Delete this session?", verb: "Delete", content: [what], work });
}

const replayLink = (id: string): HTMLElement =>
  h(
    "a.button.plain.tight",
    { href: pageOf("replay", id), title: "Replay", target: isFramed ? "_blank" : "" },
    icon("replay"),
    h("span", {}, "Replay"),
  );

/** For each state, the label of the button that changes it, and its operation, which is also its route. */
const runButtons: Record<State, [label: string, op: string]> = {
  running: ["Pause", "pause"],
  paused: ["Resume", "resume"],
  stopped: ["Start", "resume"],
  failed: ["Reboot", "reboot"],
  lost: ["Resume", "resume"],
};

interface Tool {
  /** A button that takes another's place has the same id, and so gets its focus. */
  id: string;
  /** It is shown to those who may do this operation. */
  op: string;
  classes: string;
  symbol: Icon;
  label: string;
  work: () => Promise<unknown>;
  disabled?: boolean;
}

export class Toolbar {
  readonly element = h("div.row");
  /** Set from the person's own hand-back until their next takeover. */
  isHandingBack = false;
  /** Set from the person's press of Take over until they are known to have control, or are refused. */
  #isTakingOver = false;

  /** tookOver is called once the person has control. */
  constructor(
    private outbox: Outbox,
    private tookOver: () => void,
  ) {}

  /** With no status, there is nothing to press. */
  update(status?: Status): void {
    const focused = this.element.contains(document.activeElement) ? document.activeElement?.id : undefined;
    const tools = status ? this.#toolsFor(status).filter(({ op }) => status.may.includes(op)) : [];
    const buttons = tools.map(({ id, classes, symbol, label, work, disabled = false }): Keyed => [
      `${label} ${disabled}`,
      () => Object.assign(button(classes, symbol, label, work), { id, disabled }),
    ]);
    if (status?.record && status.may.includes("recording")) buttons.push(["Replay", () => replayLink(status.id)]);
    if (reconcile(this.element, buttons)) unsettle(this.element);
    if (focused) document.getElementById(focused)?.focus();
    if (status && status.control.person === status.you) this.#finishTakeover();
  }

  /** The news of a takeover may come before its answer. Keys typed in between would go to the button Hand back. */
  #finishTakeover(): void {
    if (!this.#isTakingOver) return;
    this.#isTakingOver = this.isHandingBack = false;
    this.tookOver();
  }

  #toolsFor({ id, state, control, you, frozen, has_display }: Status): Tool[] {
    const post = (route: string) => (): Promise<unknown> => call("POST", sessionPath(id, `/${route}`));
    // These go by another way than the person's keys, and must not overtake them. A dialog opens at once, since the
    // person may be typing its answer already, and waits in its own work.
    const afterInput = (work: () => Promise<unknown>) => (): Promise<unknown> => this.outbox.drained().then(work);
    const takeOver = async (): Promise<void> => {
      this.#isTakingOver = true;
      try {
        await post("takeover")();
        this.#finishTakeover();
      } finally {
        this.#isTakingOver = false;
      }
    };
    const handBack = afterInput(() => {
      this.isHandingBack = true;
      return call("DELETE", sessionPath(id, "/takeover"));
    });
    const isAnothers = control.person !== undefined && control.person !== you;
    const driving = { id: "takeover", classes: "primary", disabled: isAnothers };
    const managing = { classes: "plain.tight", disabled: isAnothers || frozen };
    const freezing = { id: "freeze", symbol: "freeze" } as const;
    const [label, op] = runButtons[state];
    const sharing: Tool = {
      id: "share",
      op: "link",
      classes: "bare",
      symbol: "link",
      label: "Share",
      work: () => share(id),
    };
    return [
      control.person === you
        ? { ...driving, op: "hand_back", symbol: "agent", label: "Hand back", work: handBack }
        : { ...driving, op: "take_over", symbol: "person", label: "Take over", work: takeOver },
      { ...managing, id: "run", op, symbol: state === "running" ? "pause" : "play", label, work: afterInput(post(op)) },
      {
        ...managing,
        id: "snapshot",
        op: "snapshot",
        symbol: "snapshot",
        label: "Snapshot",
        work: () => takeSnapshot(id, this.outbox),
      },
      { ...managing, id: "fork", op: "fork", symbol: "fork", label: "Fork", work: () => fork(id, this.outbox) },
      frozen
        ? { ...freezing, op: "thaw", classes: "plain.tight", label: "Thaw", work: post("thaw") }
        : { ...freezing, op: "freeze", classes: "bare", label: "Freeze: stop it at once", work: post("freeze") },
      ...(has_display ? [sharing] : []),
      { id: "delete", op: "delete", classes: "bare", symbol: "trash", label: "Delete", work: () => remove(id) },
    ];
  }
}
