// The operations that await a person's approval.
import { call } from "./api";
import { button, complain } from "./chrome";
import { clock, fill, h, icon } from "./dom";
import type { Approval, Status } from "./wire";
import { verbOf } from "./words";

/** Every argument that is set is shown, since any of them may be the one that matters. */
function particulars({ args, text }: Approval): string {
  const isBlank = (name: string, value: unknown): boolean =>
    ["null", '""', "{}", "false"].includes(JSON.stringify(value ?? null)) || (name.endsWith("_length") && value === 0);
  const given = Object.entries({ ...args, text }).filter(
    ([name, value]) => name !== "process" && !isBlank(name, value),
  );
  return given
    .map(([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`)
    .join("\n");
}

function card(approval: Approval, mayApprove: boolean): HTMLElement {
  const answer = (decision: string) => (): Promise<unknown> =>
    call("POST", `/approvals/${encodeURIComponent(approval.id)}`, { decision });
  return h(
    "div.banner.held",
    {},
    icon("agent"),
    h(
      "div.grow",
      {},
      h("p", {}, h("b", {}, `${verbOf(approval)}: `), `${approval.actor} needs approval, by ${approval.why}.`),
      h("pre", { tabIndex: 0 }, particulars(approval)),
      h("small.quiet", {}, `It is denied at ${clock(approval.expires_at)} if no one answers.`),
    ),
    mayApprove &&
      h(
        "div.row.wrap",
        {},
        button("primary", undefined, "Allow once", answer("once")),
        button("plain", undefined, "Allow for the session", answer("session")),
        button("plain", undefined, "Deny", answer("deny")),
      ),
  );
}

export class Held {
  readonly element = h("div", { id: "held", role: "alert" });
  #latest = 0;
  #cards = new Map<string, HTMLElement>();

  update(status: Status): void {
    const reading = ++this.#latest;
    const show = (approvals: Approval[]): void => {
      if (reading !== this.#latest) return;
      const cards = new Map(
        approvals.map((approval) => [approval.id, this.#cards.get(approval.id) ?? card(approval, status.can_approve)]),
      );
      if (String([...cards.keys()]) !== String([...this.#cards.keys()])) fill(this.element, ...cards.values());
      this.#cards = cards;
    };
    if (status.held === 0 || !status.can_control) {
      show([]);
    } else {
      call<{ approvals: Approval[] }>("GET", `/approvals?session=${encodeURIComponent(status.id)}`).then(
        ({ approvals }) => show(approvals),
        complain,
      );
    }
  }
}
