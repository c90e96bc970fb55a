// The viewer page: connects the screen and the controls to the session that its link names.
import { Controls } from "./controls.js";
import { draw } from "./screen.js";

/** @typedef {{id: string, name?: string, image: string, state: string, accel: string, can_control: boolean}} Status */

const retryMs = 1000;

/** What to say, by error code, when trying again would not help. @type {Record<string, string>} */
const endings = {
  unauthorized: "This link has expired or is not valid. “carrel view” makes a new one.",
  denied: "This link is not for this session.",
  not_found: "This session has ended.",
  no_display: "This session has no display.",
};

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const canvas = /** @type {HTMLCanvasElement} */ (element("screen"));

/** @param {string} route */
function address(route) {
  const url = new URL(`../v1/sessions/${location.pathname.split("/").pop() ?? ""}/${route}`, location.href);
  url.searchParams.set("link", location.hash.slice(1));
  return url;
}

/** @param {string} route */
function open(route) {
  const url = address(route);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url);
}

/**
 * @param {string} status
 * @param {string} [notice]
 */
function show(status, notice = "") {
  element("status").textContent = status;
  element("status").classList.toggle("live", status === "Live");
  element("notice").textContent = notice;
  element("notice").hidden = notice === "";
}

/** @param {Status} status */
function describe(status) {
  const name = status.name ?? status.id;
  document.title = `${name} · Carrel`;
  element("session").textContent = name === status.image ? name : `${name} · ${status.image}`;
  element("emulated").hidden = status.accel === "kvm";
  element("view-only").hidden = status.can_control;
  element("hint").hidden = !status.can_control;
  if (status.state === "running") {
    show("Live");
  } else if (status.state === "paused") {
    show("Paused", "This session is paused.");
  } else {
    show("Failed", "This session’s VM has stopped. It can be restored or rebooted.");
  }
}

/** A browser hides why a websocket was refused, so ask the same route plainly. */
async function whyRefused() {
  try {
    const problem = /** @type {{code?: string}} */ (await (await fetch(address("screen"))).json());
    return problem.code ?? "";
  } catch {
    return "";
  }
}

const controls = new Controls(canvas, /** @type {HTMLTextAreaElement} */ (element("keys")));

function connect() {
  const screen = open("screen");
  screen.binaryType = "arraybuffer";
  /** @type {WebSocket | undefined} */
  let actions;
  let drawing = Promise.resolve();
  screen.onmessage = (/** @type {MessageEvent<string | ArrayBuffer>} */ { data }) => {
    if (typeof data !== "string") {
      drawing = drawing.then(() => draw(canvas, data)).then(() => screen.send("drawn"), () => screen.close());
      return;
    }
    const status = /** @type {Status} */ (JSON.parse(data));
    describe(status);
    if (status.can_control && !actions) {
      actions = open("ws");
      actions.onclose = () => screen.close();
      controls.use(actions);
    }
  };
  screen.onclose = async ({ reason }) => {
    actions?.close();
    const ending = endings[reason] ?? endings[await whyRefused()];
    show(ending ? "Disconnected" : "Reconnecting", ending);
    if (!ending) {
      setTimeout(connect, retryMs);
    }
  };
}

addEventListener("hashchange", () => location.reload());
connect();
