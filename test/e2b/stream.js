// Starts a desktop's stream, and prints the sandbox's id and the stream's address.
import assert from "node:assert/strict";
import { exit, stdout } from "node:process";

import { Sandbox } from "@e2b/desktop";

import { lasting, visit } from "./support.js";

const desk = await Sandbox.create(lasting);
await assert.rejects(desk.stream.start(), /start it with requireAuth/);
await desk.stream.start({ requireAuth: true });
await assert.rejects(desk.stream.start(), /already running/);
assert.equal((await visit(desk.getHost(6080)))[0], 200);
await desk.stream.stop();
assert.equal((await visit(desk.getHost(6080)))[0], 401);
await desk.stream.start({ requireAuth: true });
stdout.write(`${desk.sandboxId} ${desk.stream.getUrl({ authKey: desk.stream.getAuthKey() })}`, () => exit());
