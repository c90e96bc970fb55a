// What can be done to a session as a whole.
import { call, pageOf, root, sessionPath } from "./api";
import { ask, button, field, say } from "./chrome";
import { type Child, h, icon } from "./dom";
import type { Session, State, Status } from "./wire";

async function takeSnapshot(id: string): Promise<void> {
  const name = h("input", { maxLength: 128 });
  if (await ask("Take a snapshot", "Take it", field("Name, if you like", name))) {
    await call("POST", sessionPath(id, "/snapshots"), { name: name.value });
    say("Snapshot taken");
  }
}

async function fork(id: string): Promise<void> {
  const count = h("input", { type: "number", min: "1", max: "256", value: "1", required: true });
  if (await ask("Fork this session", "Fork", field("How many copies", count))) {
    const { sessions } = await call<{ sessions: Session[] }>("POST", sessionPath(id, "/fork"), {
      count: count.valueAsNumber,
    });
    say(sessions.length === 1 ? `Forked as ${sessions[0]?.id}` : `Forked into ${sessions.length} sessions`);
  }
}

async function share(id: string): Promise<void> {
  const access = h(
    "select",
    {},
    h("option", { value: "view" }, "Watch"),
    h("option", { value: "control" }, "Watch and take over"),
    h("option", { value: "manage" }, "Also pause, snapshot, fork and restore"),
  );
  if (
    await ask("Share this session", "Make a link", field("Until your sign-in ends, whoever has the link may", access))
  ) {
    const { url } = await call<{ url: string }>("POST", sessionPath(id, "/links"), { access: access.value });
    const shown = h("input", { value: url, readOnly: true, onfocus: () => shown.select() });
    if (await ask("The link is ready", "Copy", field("Link", shown))) await navigator.clipboard.writeText(url);
  }
}

async function remove(id: string): Promise<void> {
  if (
    await ask(
      "Delete this session?",
      "Delete",
      h("p", {}, "Its memory and disk are removed. Its snapshots, journal and recording stay."),
    )
  ) {
    await call("DELETE", sessionPath(id));
    location.assign(root);
  }
}

const runButtons: Record<State, [verb: string, route: string]> = {
  running: ["Pause", "/pause"],
  paused: ["Resume", "/resume"],
  stopped: ["Start", "/resume"],
  failed: ["Reboot", "/reboot"],
  lost: ["Resume", "/resume"],
};

/** tookOver is called once the person has control. */
export function toolsFor(status: Status, tookOver: () => void): Child[] {
  const { id, state, control } = status;
  if (!status.can_control) return [];
  const post = (route: string) => (): Promise<unknown> => call("POST", sessionPath(id, route));
  const [isMine, isAnothers] = [
    control.person === status.you,
    control.person !== undefined && control.person !== status.you,
  ];
  const takeover = isMine
    ? button("primary", "agent", "Hand back", () => call("DELETE", sessionPath(id, "/takeover")))
    : button("primary", "person", "Take over", () => post("/takeover")().then(tookOver));
  const [verb, route] = runButtons[state];
  const run = button("plain.tight", state === "running" ? "pause" : "play", verb, post(route));
  const managing = [
    run,
    button("plain.tight", "snapshot", "Snapshot", () => takeSnapshot(id)),
    button("plain.tight", "fork", "Fork", () => fork(id)),
  ];
  for (const tool of managing) {
    tool.disabled = !status.can_manage || isAnothers || status.frozen;
    if (!status.can_manage) tool.title = "This link does not allow it. “carrel view --manage” makes one that does.";
  }
  Object.assign(takeover, { id: "takeover", disabled: isAnothers });
  run.id = "run";
  return [
    takeover,
    ...managing,
    status.frozen
      ? status.can_thaw && button("plain.tight", "freeze", "Thaw", post("/thaw"))
      : status.can_freeze && button("bare", "freeze", "Freeze", post("/freeze")),
    status.record &&
      h(
        "a.button.plain.tight",
        { href: pageOf("replay", id), title: "Replay" },
        icon("replay"),
        h("span", {}, "Replay"),
      ),
    status.can_operate && status.has_display && button("bare", "link", "Share", () => share(id)),
    status.can_operate && button("bare", "trash", "Delete", () => remove(id)),
  ];
}
