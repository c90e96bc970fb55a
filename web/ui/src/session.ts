// A session's page: its screen, who is driving it, and the panels.
import { call, codeOf, isSignedIn, openSocket, root, sessionPath } from "./api";
import { agentTag, button, complain, say, showPage, tag } from "./chrome";
import { Controls } from "./controls";
import { fill, h, icon } from "./dom";
import { clipboardPanel, filesPanel } from "./files";
import { Held } from "./held";
import { journalPanel, networkPanel } from "./journal";
import { Overlay } from "./overlay";
import { type Context, type Panel, tabs } from "./panel";
import { showScreen, type Transport } from "./screen";
import { snapshotsPanel } from "./snapshots";
import { terminalPanel } from "./terminal";
import { toolsFor } from "./toolbar";
import { type Entry, type Status, stateNames } from "./wire";
import { whoIs } from "./words";

const retryMs = 1000;

/** What to say, by error code, when trying again would not help. */
const endings: Record<string, string> = {
  unauthorized: "This link has expired, has been revoked or is not valid. “carrel view” makes a new one.",
  denied: "This link is not for this session, or a policy denies it.",
  not_found: "This session has ended.",
};

const notices = {
  running: "",
  paused: "This session is paused.",
  stopped: "This session is switched off. It can be started from its disk.",
  failed: "This session’s VM has died. It can be restored or rebooted.",
  lost: "This session’s node is down. It can be resumed from its last snapshot or pause.",
};

const transports: Record<Transport, string> = { video: "WebRTC", pictures: "HTTP stream" };

class SessionPage {
  #canvas = h("canvas", { id: "screen", width: 1280, height: 800, role: "img", ariaLabel: "The session's screen" });
  #field = h("textarea", {
    id: "keys",
    ariaLabel: "Keyboard input for the desktop. Shift+Escape leaves it.",
    autocapitalize: "off",
    autocomplete: "off",
    spellcheck: false,
    hidden: true,
  });
  #overlay = new Overlay(() => [this.#canvas.width, this.#canvas.height]);
  #controls = new Controls(this.#canvas, this.#field);
  #notice = h("p.notice", { id: "notice", role: "alert", hidden: true });
  #frame = h("div.frame", {}, this.#canvas, this.#overlay.element, this.#field);
  #banner = h("div.banner", { id: "banner", role: "status", hidden: true });
  #held = new Held();
  #state = h("span.state", { id: "status", role: "status" }, "Connecting");
  #transport = h("span", { id: "transport" });
  #emulated = Object.assign(
    tag(
      "software emulation",
      "plain",
      "This host has no KVM. The desktop is slow, and emulation is not a security boundary.",
    ),
    { id: "emulated", hidden: true },
  );
  #title = h("div.row");
  #tools = h("div.row");
  #hint = h("span.hint");
  #keyboard = button("bare.touch", "keyboard", "Show the keyboard", () => this.#field.focus());
  #stage = h("div.stage", {}, this.#frame, this.#notice);
  #layout = h(
    "div.split",
    {},
    h(
      "section.display",
      {},
      this.#banner,
      this.#held.element,
      this.#stage,
      h(
        "footer",
        {},
        this.#state,
        this.#transport,
        this.#emulated,
        this.#hint,
        this.#keyboard,
        button("bare", "expand", "Full screen", () => this.#stage.requestFullscreen()),
      ),
    ),
  );
  #context?: Context;
  #panels: Panel[] = [];

  constructor(private id: string) {
    this.#canvas.onresize = () => {
      this.#frame.style.setProperty("--width", String(this.#canvas.width));
      this.#frame.style.setProperty("--height", String(this.#canvas.height));
    };
    this.#controls.onrefused = (detail) => say(detail, "error");
    showPage([this.#title], [this.#tools], this.#layout);
  }

  #show(state: string, notice = ""): void {
    this.#state.textContent = this.#state.dataset.state = state;
    this.#notice.textContent = notice;
    this.#notice.hidden = notice === "";
  }

  #describe(status: Status): void {
    const name = status.name ?? status.id;
    const { person, help } = status.control;
    const isMine = person === status.you;
    document.title = `${status.held > 0 || (help !== undefined && !person) ? "● " : ""}${name} · Carrel`;
    fill(
      this.#title,
      h("h1", {}, name),
      name !== status.image && h("span.quiet.roomy", {}, status.image),
      agentTag(),
      status.record && tag("recording", "bad"),
      !status.can_control && tag("view only"),
    );
    const focused = this.#tools.contains(document.activeElement) ? document.activeElement?.id : undefined;
    fill(this.#tools, ...toolsFor(status, () => this.#field.focus()));
    if (focused) document.getElementById(focused)?.focus();
    this.#emulated.hidden = status.accel === "kvm";
    this.#field.hidden = this.#keyboard.hidden = !status.can_control;
    this.#frame.hidden = !status.has_display;
    this.#layout.dataset.driver = isMine ? "you" : person ? "another" : "agent";
    this.#hint.textContent =
      !status.can_control || !status.has_display
        ? ""
        : isMine
          ? "Shift+Esc leaves the desktop"
          : "Your input mixes with the agent’s until you take over";
    this.#show(
      stateNames[status.state],
      notices[status.state] || (status.has_display ? "" : "This session has no display."),
    );
    if (status.frozen) this.#show("Frozen", "This session is frozen. Nothing makes it run until it is thawed.");
    this.#held.update(status);
    this.#banner.hidden = !person && help === undefined;
    if (person) {
      this.#overlay.hide();
      fill(
        this.#banner,
        icon("person"),
        h(
          "p",
          {},
          h("b", {}, isMine ? "You have control. " : "A person has control. "),
          "The agent cannot see or touch this session. Programs that it started keep running.",
          isMine &&
            status.as_agent &&
            " An agent made this link, so the journal counts what you type, and a policy may keep it.",
          help && h("q", {}, help),
        ),
      );
    } else {
      fill(
        this.#banner,
        icon("agent"),
        h("p", {}, h("b", {}, "The agent is asking for a person. "), help && h("q", {}, help)),
      );
    }
    if (this.#context) {
      this.#context.status = status;
    } else {
      this.#addPanels((this.#context = { id: status.id, status }));
    }
  }

  #addPanels(context: Context): void {
    if (!context.status.can_control) return;
    const clipboard = context.status.has_display ? [clipboardPanel(context)] : [];
    this.#panels = [
      journalPanel(),
      networkPanel(context),
      terminalPanel(context),
      filesPanel(context),
      ...clipboard,
      snapshotsPanel(context),
    ];
    this.#layout.append(tabs(this.#panels));
  }

  #tell(entry: Entry): void {
    for (const panel of this.#panels) panel.heard?.(entry);
  }

  /** Opens all that goes with an activity socket, and returns a function that closes it. */
  #follow(status: Status, activity: WebSocket): () => void {
    let actions: WebSocket | undefined;
    if (status.can_control) {
      call<{ entries: Entry[] }>("GET", sessionPath(this.id, "/journal?last=500")).then(
        ({ entries }) => entries.forEach((entry) => this.#tell(entry)),
        complain,
      );
    }
    if (!status.has_display) return () => undefined;
    if (status.can_control) {
      actions = openSocket(this.id, "/ws");
      actions.onclose = () => activity.close();
      this.#controls.use(actions);
    }
    const stopScreen = showScreen(this.id, this.#canvas, (transport) => {
      if (this.#canvas.dataset.transport !== transport) this.#transport.textContent = transports[transport];
      this.#canvas.dataset.transport = transport;
    });
    return () => {
      stopScreen();
      actions?.close();
    };
  }

  connect(): void {
    const activity = openSocket(this.id, "/activity");
    let stop: (() => void) | undefined;
    activity.onmessage = ({ data }: MessageEvent<string>) => {
      const { status, entry } = JSON.parse(data) as { status?: Status; entry?: Entry };
      if (status) {
        this.#describe(status);
        stop ??= this.#follow(status, activity);
      } else if (entry) {
        if (entry.outcome === "pending" && whoIs(entry) === "agent" && !this.#context?.status.control.person) {
          this.#overlay.show(entry);
        }
        this.#tell(entry);
      }
    };
    activity.onclose = async ({ reason }) => {
      stop?.();
      // A browser hides why a websocket was refused, so ask plainly.
      const ending =
        endings[reason] ?? endings[await call("GET", sessionPath(this.id, "/control")).then(() => "", codeOf)];
      this.#transport.textContent = "";
      this.#show(ending ? "Disconnected" : "Reconnecting", ending);
      if (ending) {
        fill(this.#tools);
      } else {
        setTimeout(() => this.connect(), retryMs);
      }
    };
  }
}

export function showSession(id: string): void {
  if (!location.hash && !isSignedIn()) {
    location.replace(root);
    return;
  }
  new SessionPage(id).connect();
}
