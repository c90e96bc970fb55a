// The end-to-end tests run these files, with a server and E2B's variables set.
import assert from "node:assert/strict";
import { get } from "node:http";
import { env } from "node:process";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/** Outlasts any test, however slow the machine. */
export const lasting = { timeoutMs: 3_600_000, requestTimeoutMs: 240_000 };

/** Calls Carrel's own API, to see an effect by another door than the one under test. */
export async function native(method, path, body, authorization = `Bearer ${env.CARREL_TOKEN}`) {
  const response = await fetch(`${env.CARREL_URL}/v1${path}`, { method, body: JSON.stringify(body), headers: { authorization } });
  const answer = await response.text();
  return answer ? JSON.parse(answer) : undefined;
}

export const inGuest = async (box, command) => (await native("POST", `/sessions/${box.sandboxId}/exec`, { command })).stdout;

export const journal = async (box) => (await native("GET", `/sessions/${box.sandboxId}/journal?limit=1000`)).entries;

export async function eventually(look, want) {
  for (const deadline = Date.now() + 120_000; ; await sleep(100)) {
    try {
      return assert.deepEqual(await look(), want);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Kills a sandbox when the test ends. */
export function owned(t, box) {
  t.after(() => box.kill());
  return box;
}

/** Gives the status and the text of a sandbox's host. Node would not resolve its name. */
export async function visit(host, headers) {
  const response = await new Promise((resolve, reject) => get(env.CARREL_URL, { headers: { host, ...headers } }, resolve).on("error", reject));
  return [response.statusCode, await text(response)];
}
