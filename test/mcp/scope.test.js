// Checks what `carrel mcp` keeps from a model, with the official TypeScript clients. The end-to-end tests run this,
// with CARREL_BINARY and a server on which every *.test host answers.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { env } from "node:process";
import { test } from "node:test";

import * as v2 from "@modelcontextprotocol/client";
import { StdioClientTransport as StdioV2 } from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const me = { name: "test", version: "1" };
const carrel = (...args) => execFileSync(env.CARREL_BINARY, args, { stdio: "pipe" }).toString().trim();
const idIn = (text) => text.split(/[ :]/)[1];
const egressOf = (session) => JSON.parse(carrel("info", session)).egress?.allow ?? [];

/** Each makes a client, which has `user` answer its forms if there is one, and its transport. */
const clients = {
  "version 1": (command, user) => {
    const client = new Client(me, { capabilities: user ? { elicitation: {} } : {} });
    if (user) client.setRequestHandler(ElicitRequestSchema, user);
    return [client, new StdioClientTransport(command)];
  },
  "the newest protocol": (command, user) => {
    const client = new v2.Client(me, { versionNegotiation: { mode: "auto" }, capabilities: user ? { elicitation: { form: {} } } : {} });
    if (user) client.setRequestHandler("elicitation/create", user);
    return [client, new StdioV2(command)];
  },
};

async function connect(t, flags, { kind = "version 1", user } = {}) {
  const [client, transport] = clients[kind]({ command: env.CARREL_BINARY, args: ["mcp", ...flags], env }, user);
  await client.connect(transport);
  t.after(() => client.close());
  return async (name, input, failing = false) => {
    const { content, isError } = await client.callTool({ name, arguments: input }, ...(kind === "version 1" ? [undefined] : []), { timeout: 240_000 });
    const text = content.map((part) => part.text).join("");
    assert.equal(Boolean(isError), failing, `${name}: ${text}`);
    return text;
  };
}

test("a model has the sessions that it made, and those that the user named", async (t) => {
  const theirs = carrel("new", "headless", "--name", "theirs", "-l", "team=blue");
  carrel("exec", theirs, "--", "sh", "-c", "echo private >file");
  carrel("snapshot", theirs, "--name", "their-snapshot");
  const [{ id: theirSnapshot }] = JSON.parse(carrel("snapshot", "ls", "--json", theirs));

  const call = await connect(t, []);
  assert.equal(await call("list_sessions", {}), "There are none.");
  const mine = idIn(await call("create_session", { image: "headless", name: "mine" }));
  for (const session of [theirs, "theirs", theirs.slice(0, -1)]) {
    for (const [tool, input] of [["delete_session"], ["fork"], ["snapshot"], ["read_file", { path: "file" }], ["run_command", { command: "rm file" }]]) {
      assert.match(await call(tool, { session, ...input }, true), /^not_found: .*--session/);
    }
  }
  await call("delete_session", { session: mine, Session: theirs }, true);
  for (const snapshot of [theirSnapshot, "their-snapshot"]) {
    assert.match(await call("create_session", { snapshot }, true), /^not_found: .*--snapshot/);
    assert.match(await call("restore", { session: mine, snapshot }, true), /^not_found: /);
  }
  await call("create_session", { Snapshot: theirSnapshot }, true);
  assert.equal(carrel("exec", theirs, "--", "cat", "file"), "private");

  // Its own snapshot outlives its session.
  await call("write_file", { session: "mine", path: "file", content: "own" });
  await call("snapshot", { session: "mine", name: "my-snapshot" });
  await call("delete_session", { session: mine });
  const copy = idIn(await call("create_session", { snapshot: "my-snapshot" }));
  assert.equal(await call("read_file", { session: copy, path: "file" }), "own");
  assert.match(await call("list_sessions", {}), new RegExp(`^session ${copy}.*\nsnapshot .*"my-snapshot".*\n$`));

  for (const flags of [["--session", "theirs"], ["--label", "team=blue"]]) {
    const named = await connect(t, flags);
    assert.equal(await named("read_file", { session: "theirs", path: "file" }), "private\n");
    assert.match(await named("list_sessions", {}), new RegExp(`^session ${theirs}.*\nsnapshot ${theirSnapshot}.*\n$`));
    await named("delete_session", { session: copy }, true);
  }
  const starter = await connect(t, ["--snapshot", "their-snapshot"]);
  const started = idIn(await starter("create_session", { snapshot: "their-snapshot" }));
  assert.equal(await starter("read_file", { session: started, path: "file" }), "private\n");
  carrel("rm", theirs, copy, started);
});

test("a session's network is what the user gave", async (t) => {
  const closed = await connect(t, []);
  assert.match(await closed("create_session", { image: "headless", allow: ["public"] }, true), /^denied: .*carrel mcp --allow/);

  const limited = { host: "b.test", methods: ["GET"] };
  const call = await connect(t, ["--allow", "a.test", "--allow", JSON.stringify(limited)]);
  for (const host of ["c.test", "*.test", "a.test:22", '{"host": "c.test"}']) {
    await call("create_session", { image: "headless", allow: ["a.test", host] }, true);
  }
  const session = idIn(await call("create_session", { image: "headless", allow: ["b.test"] }));
  assert.deepEqual(egressOf(session), ["a.test", limited]);
  assert.match(await call("run_command", { session, command: "curl -sS a.test c.test" }), /hello from a.test[^]*Could not resolve host: c.test/);
  carrel("rm", session);
});

for (const kind of Object.keys(clients)) {
  test(`the user is asked about any other host, by a client of ${kind}`, async (t) => {
    const answers = [{ action: "decline" }, { action: "cancel" }, { action: "accept", content: { allow: false } }, { action: "accept", content: { allow: true } }];
    const questions = [];
    const user = (request) => answers[questions.push(request.params.message) - 1];
    const call = await connect(t, ["--allow", "a.test"], { kind, user });
    const wanted = { image: "headless", allow: ["a.test", "c.test"] };
    for (let refusals = 0; refusals < 3; refusals++) {
      assert.match(await call("create_session", wanted, true), /^denied: the user did not approve c.test/);
    }
    assert.equal(await call("list_sessions", {}), "There are none.");
    for (let approved = 0; approved < 2; approved++) {
      const session = idIn(await call("create_session", wanted));
      assert.deepEqual(egressOf(session), ["a.test", "c.test"]);
      carrel("rm", session);
    }
    assert.equal(questions.length, 4);
    assert.match(questions[0], /can reach: c\.test\./);
  });
}
