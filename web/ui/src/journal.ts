// The live journal, and the network's decisions.
import { call, sessionPath } from "./api";
import { button, complain, say, tag } from "./chrome";
import { clock, fill, h, icon } from "./dom";
import { Log } from "./log";
import type { Context, Panel } from "./panel";
import type { Entry, Rule } from "./wire";
import { detailOf, verbOf, whoIs } from "./words";

/** Of what a person does, these would drown all else. */
const routine = [
  "watch",
  "move",
  "button_down",
  "button_up",
  "scroll",
  "type",
  "key",
  "key_down",
  "key_up",
  "process_stdin",
  "process_resize",
  "file_list",
  "release",
  "recording",
];

function outcomeTag({ op, outcome, why }: Entry): HTMLElement | false {
  if (outcome === "pending") return tag(op === "ask" ? "waiting" : "running", "plain", why);
  return outcome !== "ok" && tag(outcome.replaceAll("_", " "), "bad", why);
}

export function journalPanel(): Panel {
  const log = new Log("Journal", "Nothing has been done yet.", (entry) => {
    const who = whoIs(entry);
    return h(
      "li",
      {},
      h("time", {}, clock(entry.time)),
      h(`span.who.${who}`, { title: `${who} (${entry.actor})` }, who !== "server" && icon(who)),
      h("div.what", {}, h("b", {}, verbOf(entry)), " ", h("code", {}, detailOf(entry))),
      outcomeTag(entry),
    );
  });
  const heard = (entry: Entry): void => {
    if (entry.op !== "egress" && (whoIs(entry) === "agent" || !routine.includes(entry.op))) log.put(entry);
  };
  return { name: "Journal", element: h("section", {}, log.element), heard };
}

export function networkPanel(context: Context): Panel {
  const path = sessionPath(context.id, "/egress");
  const summary = h("div.row.wrap.pad");
  const read = async (): Promise<Rule[]> => (await call<{ allow: Rule[] }>("GET", path)).allow;
  const refresh = (): void => {
    const words = (rule: Rule): string => (typeof rule === "string" ? rule : Object.values(rule).flat().join(" "));
    read().then(
      (rules) =>
        fill(
          summary,
          h("span.quiet", {}, rules.length > 0 ? "May reach" : "The network is closed."),
          ...rules.map((rule) => tag(words(rule))),
        ),
      complain,
    );
  };
  const allow = async (rule: string): Promise<void> => {
    await call("PUT", path, { allow: [...(await read()).filter((other) => other !== rule), rule] });
    say(`Allowed ${rule}`);
  };
  const log = new Log("Network decisions", "The session has not tried the network.", (entry) => {
    const { kind, host = "", port, method, path, reason, rule, count = 1, allow: wanted, secrets } = entry.args;
    const target =
      kind === "unrecorded"
        ? "too many to record"
        : `${host}${port && port !== 443 ? `:${port}` : ""}${typeof path === "string" ? path : ""}`;
    const why = [
      reason ?? rule,
      typeof secrets === "string" && `with the secret ${secrets}`,
      count > 1 && `${count} times`,
    ]
      .filter(Boolean)
      .join(" · ");
    return h(
      "li",
      {},
      h("time", {}, clock(entry.time)),
      h("div.what", {}, h("b", {}, method ?? kind?.toUpperCase()), " ", h("code", {}, target), h("small", {}, why)),
      entry.outcome === "ok" ? tag("allowed", "good") : outcomeTag(entry),
      context.status.can_operate &&
        typeof wanted === "string" &&
        button("small", undefined, "Allow", () => allow(wanted)),
    );
  });
  const element = h("section", {}, summary, log.element);
  const heard = (entry: Entry): void => {
    if (entry.op === "egress") log.put(entry);
    if (entry.op === "egress_set" && entry.outcome === "ok" && !element.hidden) refresh();
  };
  return { name: "Network", element, heard, shown: refresh };
}
