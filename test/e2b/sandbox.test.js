import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { env } from "node:process";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { URL } from "node:url";

import { ALL_TRAFFIC, AuthenticationError, FileNotFoundError, Sandbox, SandboxNotFoundError, TimeoutError } from "e2b";

import { eventually, inGuest, journal, lasting, native, owned, visit } from "./support.js";

const stateOf = async (box) => {
  const session = await native("GET", `/sessions/${box.sandboxId}`);
  return session.state ?? session.code;
};

test("commands and terminals", async (t) => {
  const box = owned(t, await Sandbox.create({ ...lasting, envs: { A: "1" } }));
  await inGuest(box, "echo 'export C=3' >>.profile");
  assert.equal((await box.commands.run("echo $A$B$C $PWD $USER é", { envs: { B: "2" }, cwd: "/tmp" })).stdout, "123 /tmp user é\n");
  assert.equal((await box.commands.run("id -u", { user: "root" })).stdout, "0\n");
  await assert.rejects(box.commands.run("echo no >&2; exit 3"), { name: "CommandExitError", exitCode: 3, stderr: "no\n" });
  assert.equal((await box.commands.run("head -c 5000000 /dev/zero", lasting)).stdout.length, 5_000_000);
  await assert.rejects(box.commands.run("sleep 777", { timeoutMs: 2000 }), TimeoutError);
  await eventually(() => inGuest(box, "pgrep -cx sleep"), "0\n");

  const started = await box.commands.run("echo early; cat", { background: true, stdin: true, timeoutMs: 0 });
  await eventually(() => started.stdout, "early\n");
  await started.disconnect();
  assert.deepEqual(await box.commands.list(), [{ pid: started.pid, cmd: "/bin/bash", args: ["-l", "-c", "echo early; cat"], envs: {} }]);
  const again = await box.commands.connect(started.pid, lasting);
  await again.sendStdin("late");
  await again.closeStdin();
  assert.equal((await again.wait()).stdout, "late");

  const doomed = await box.commands.run("sleep 1d", { background: true });
  assert.equal(await doomed.kill(), true);
  await assert.rejects(doomed.wait(), { exitCode: 137 });
  assert.equal(await doomed.kill(), false);

  let screen = "";
  const terminal = await box.pty.create({ ...lasting, cols: 80, rows: 24, onData: (data) => (screen += Buffer.from(data)) });
  await box.pty.resize(terminal.pid, { cols: 101, rows: 33 });
  await box.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(screen, /33 101/);
});

test("files", async (t) => {
  const box = owned(t, await Sandbox.create(lasting));
  const bytes = Buffer.from(Array.from({ length: 300_000 }, (_, i) => i * 7));
  assert.equal((await box.files.write("a/é b.txt", "one")).path, "/home/user/a/é b.txt");
  await box.files.write([{ path: "/tmp/x/empty", data: "" }, { path: "a/deep/bytes", data: new Blob([bytes]) }]);
  await box.files.write("a/zipped", "two", { gzip: true });
  await box.files.write("own", "three", { user: "root" });
  assert.equal(await inGuest(box, "cat 'a/é b.txt' a/zipped; sudo stat -c ' %U %s' /root/own a/deep/bytes"), "onetwo root 5\n user 300000\n");
  assert.deepEqual(Buffer.from(await box.files.read("a/deep/bytes", { format: "bytes" })), bytes);
  assert.equal(await box.files.read("/tmp/x/empty"), "");
  await assert.rejects(box.files.read("missing"), FileNotFoundError);
  await assert.rejects(box.files.remove(""), /a path is required/);

  const names = async (depth) => (await box.files.list("a", { depth })).map((entry) => `${entry.type} ${entry.name}`);
  assert.deepEqual(await names(1), ["dir deep", "file zipped", "file é b.txt"]);
  assert.deepEqual(await names(2), ["dir deep", "file bytes", "file zipped", "file é b.txt"]);
  const { size, mode, permissions, owner } = await box.files.rename("a/é b.txt", "a/zipped");
  assert.deepEqual([size, mode, permissions, owner], [3, 0o644, "-rw-r--r--", "user"]);
  assert.deepEqual([await box.files.makeDir("new/inner"), await box.files.makeDir("new")], [true, false]);

  const seen = new Set();
  const watch = await box.files.watchDir("new", (event) => seen.add(`${event.type} ${event.name}`), { ...lasting, recursive: true });
  await box.files.write("new/inner/f", "x");
  await inGuest(box, "rm new/inner/f");
  await eventually(() => [...seen], ["create inner/f", "write inner/f", "remove inner/f"]);
  await watch.stop();

  await inGuest(box, "ln -s zipped a/link; ln -s a/link link; ln -s nowhere broken");
  const link = await box.files.getInfo("link");
  assert.deepEqual([link.type, link.symlinkTarget, link.mode], ["file", "/home/user/a/zipped", 0o644]);
  assert.equal((await box.files.getInfo("broken")).symlinkTarget, "nowhere");

  // The blocking Python SDK watches by these calls.
  const call = async (name, body) => {
    const headers = { "content-type": "application/json", "e2b-sandbox-id": box.sandboxId, "x-access-token": box.envdAccessToken };
    const options = { method: "POST", headers, body: JSON.stringify(body) };
    return (await fetch(`${env.E2B_SANDBOX_URL}/filesystem.Filesystem/${name}`, options)).json();
  };
  const watcher = await call("CreateWatcher", { path: "new", includeEntry: true });
  await box.files.write("new/polled", "four");
  const polled = [];
  await eventually(async () => {
    polled.push(...(await call("GetWatcherEvents", watcher)).events);
    return polled.map((event) => `${event.type} ${event.name} ${event.entry.size}`);
  }, ["EVENT_TYPE_CREATE polled 4", "EVENT_TYPE_WRITE polled 4"]);
  await call("RemoveWatcher", watcher);
  assert.equal((await call("GetWatcherEvents", watcher)).code, "not_found");
  assert.equal((await call("CreateWatcher", { path: "missing" })).code, "not_found");

  await box.files.remove("a");
  await box.files.remove("a");
  assert.deepEqual([await box.files.exists("a"), await box.files.exists("new")], [false, true]);
});

test("pause, connect, fork, snapshot, list and kill", async (t) => {
  const metadata = { "whose key": "a&b=c é%" };
  const box = owned(t, await Sandbox.create({ ...lasting, metadata }));
  const keeper = await box.commands.run("read word; echo $word >/tmp/heard", { background: true, stdin: true, timeoutMs: 0 });
  assert.deepEqual([await box.pause(), await box.pause(), await box.isRunning(), await stateOf(box)], [true, false, false, "paused"]);
  await assert.rejects(box.commands.run("true"), SandboxNotFoundError);
  await assert.rejects(box.files.exists("a"), /paused/);

  const resumed = await Sandbox.connect(box.sandboxId, lasting);
  const forks = (await resumed.fork({ ...lasting, count: 2 })).map((fork) => owned(t, fork));
  for (const [i, each] of [resumed, ...forks].entries()) {
    await each.commands.sendStdin(keeper.pid, `word${i}\n`);
    await eventually(() => inGuest(each, "cat /tmp/heard"), `word${i}\n`);
  }

  await forks[0].pause();
  const listed = async (query, order) => {
    const ids = [];
    for (const pages = Sandbox.list({ query: { metadata, ...query }, order, limit: 2 }); pages.hasNext; ) {
      ids.push(...(await pages.nextItems()).map((item) => item.sandboxId));
    }
    return ids;
  };
  const all = await listed({ template: "base" }, "asc");
  assert.deepEqual([all[0], all.length, await listed()], [box.sandboxId, 3, all.toReversed()]);
  assert.deepEqual(await listed({ state: ["paused"] }), [forks[0].sandboxId]);
  const info = await forks[1].getInfo();
  assert.deepEqual([info.metadata, info.state, info.memoryMB, Math.round((info.endAt - info.startedAt) / 600_000)], [metadata, "running", 512, 6]);

  const { snapshotId } = await forks[1].createSnapshot({ name: "e2b-kept" });
  assert.deepEqual(await forks[1].listSnapshots().nextItems(), [{ snapshotId, names: ["e2b-kept"] }]);
  assert.equal(await owned(t, await Sandbox.create("e2b-kept", lasting)).files.read("/tmp/heard"), "word2\n");
  assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false]);

  const sleeping = assert.rejects((await box.commands.run("sleep 9999", { ...lasting, background: true })).wait(), /sandbox was killed/);
  assert.deepEqual([await box.kill(), await box.kill(), await box.isRunning(), await stateOf(box)], [true, false, false, "not_found"]);
  await sleeping;
  await assert.rejects(Sandbox.connect(box.sandboxId), SandboxNotFoundError);
});

test("a timeout kills or pauses a sandbox that runs, and leaves one that is paused", async (t) => {
  const [killed, sleeper, kept] = await Promise.all(
    [undefined, { onTimeout: "pause", autoResume: true }, undefined].map(async (lifecycle) => owned(t, await Sandbox.create({ ...lasting, lifecycle }))),
  );
  await kept.pause();
  for (const box of [kept, killed, sleeper]) await box.setTimeout(1000);
  await eventually(() => Promise.all([killed, sleeper, kept].map(stateOf)), ["not_found", "paused", "paused"]);
  await sleeper.setTimeout(lasting.timeoutMs);
  assert.equal((await sleeper.commands.run("echo awake")).stdout, "awake\n");
  assert.ok((await sleeper.getInfo()).endAt > Date.now() + 3_000_000);

  // A connect comes before, during and after the pause at the end of a timeout.
  for (const wait of [900, 1000, 1050, 1500]) {
    await sleeper.setTimeout(1000);
    await sleep(wait);
    await Sandbox.connect(sleeper.sandboxId, lasting);
    assert.equal(await stateOf(sleeper), "running");
  }
});

test("a sandbox whose kernel has crashed is paused, and a connect boots it", async (t) => {
  const box = owned(t, await Sandbox.create({ ...lasting, network: { allowPublicTraffic: true } }));
  await inGuest(box, "echo kept >note; sync; echo c | sudo tee /proc/sysrq-trigger");
  await eventually(() => stateOf(box), "failed");
  assert.deepEqual([(await box.getInfo()).state, await box.pause()], ["paused", false]);
  assert.equal(await (await Sandbox.connect(box.sandboxId, lasting)).files.read("note"), "kept\n");
});

test("the network is closed until rules open it", async (t) => {
  const reach = (box) => inGuest(box, "for host in a b; do curl -sf $host.test || echo shut; done");
  assert.equal(await reach(owned(t, await Sandbox.create(lasting))), "shut\nshut\n");
  const box = owned(t, await Sandbox.create({ ...lasting, network: { allowOut: ["a.test"], denyOut: [ALL_TRAFFIC] } }));
  assert.equal(await reach(box), "a.test\nshut\n");
  await box.updateNetwork({ allowOut: ["b.test"], denyOut: [ALL_TRAFFIC] });
  assert.equal(await reach(box), "shut\nb.test\n");
  assert.deepEqual((await box.getInfo()).network.allowOut, ["b.test"]);
});

test("an SDK's own default opens no network, and its addresses name only this server", async (t) => {
  // This is what the Python SDK, and this one before 2.51, send unless they are told otherwise.
  const body = JSON.stringify({ templateID: "base", timeout: 3600, secure: true, allow_internet_access: true });
  const made = await (await fetch(`${env.E2B_API_URL}/sandboxes`, { method: "POST", body, headers: { "X-API-Key": env.E2B_API_KEY } })).json();
  const box = owned(t, await Sandbox.connect(made.sandboxID, lasting));
  assert.deepEqual((await box.getInfo()).network.allowOut, []);
  await inGuest(box, "getent hosts a.test");
  await eventually(async () => (await journal(box)).some((entry) => entry.args?.reason?.includes("egress.e2b_internet")), true);

  const open = owned(t, await Sandbox.create({ ...lasting, allowInternetAccess: true }));
  assert.deepEqual((await open.getInfo()).network.allowOut, [ALL_TRAFFIC]);
  for (const each of [box, open]) {
    const preview = await native("POST", `/sessions/${each.sandboxId}/previews`, { port: 3000 });
    assert.equal(each.getHost(3000), new URL(preview.url).host);
  }
});

test("a key is a token, with its tenant, its policy and its end", async (t) => {
  const [mine, theirs] = await Promise.all(["one", "two"].map((tenant) => native("POST", "/tokens", { name: "e2b", tenant })));
  await assert.rejects(Sandbox.create({ apiKey: "wrong" }), AuthenticationError);
  const [box, other] = [await Sandbox.create({ ...lasting, apiKey: mine.token }), owned(t, await Sandbox.create(lasting))];
  t.after(() => Sandbox.kill(box.sandboxId));
  await assert.rejects(Sandbox.connect(box.sandboxId, { apiKey: theirs.token }), SandboxNotFoundError);
  assert.deepEqual(await Sandbox.list({ apiKey: theirs.token }).nextItems(), []);

  const status = async (id, token) => (await fetch(`${env.E2B_SANDBOX_URL}/health`, { headers: { "E2b-Sandbox-Id": id, "X-Access-Token": token } })).status;
  const token = box.trafficAccessToken;
  assert.deepEqual(await Promise.all([status(box.sandboxId, token), status(other.sandboxId, token), status(box.sandboxId, "")]), [204, 401, 401]);
  await assert.rejects(Sandbox.list({ apiKey: token }).nextItems(), AuthenticationError);

  await native("PUT", `/sessions/${box.sandboxId}/policy`, { policy: "rules: [{deny: exec, commands: ['touch *']}, {deny: file_write}, {deny: delete}]" });
  await assert.rejects(box.commands.run("touch ran"), /denied/);
  await assert.rejects(box.files.write("ran", ""), /denied/);
  await assert.rejects(box.setTimeout(1000), /denied/);
  const denials = (await journal(box)).filter((entry) => entry.outcome === "denied").map((entry) => [entry.actor, entry.door, entry.op].join(" "));
  assert.deepEqual(denials, ["agent:e2b e2b exec", "agent:e2b e2b file_write", "agent:e2b e2b lease"]);
  await native("PUT", `/sessions/${box.sandboxId}/policy`, { policy: "" });

  await native("DELETE", `/tokens/${mine.id}`);
  await assert.rejects(box.commands.run("touch ran"), AuthenticationError);
  assert.equal(await inGuest(box, "ls ran"), "");
});

test("metadata, signed URLs, metrics, and a pause without memory", async (t) => {
  const box = owned(t, await Sandbox.create(lasting));
  await box.files.write("noted", "1", { metadata: { Author: "ann", old: "1" } });
  assert.deepEqual((await box.files.write("noted", "2", { metadata: { author: "bob" } })).metadata, { author: "bob" });
  assert.equal(await inGuest(box, `python3 -c 'import os; print(os.listxattr("noted"), os.getxattr("noted", "user.e2b.author"))'`), "['user.e2b.author'] b'bob'\n");
  assert.deepEqual((await box.files.list(".")).find(({ name }) => name === "noted").metadata, { author: "bob" });

  const [reading, writing] = [await box.downloadUrl("noted"), await box.uploadUrl("é &.txt", { useSignatureExpiration: 600 })];
  const send = (url) => fetch(url, { method: "POST", body: "sent" });
  assert.equal(await (await fetch(reading)).text(), "2");
  assert.equal((await send(writing)).status, 200);
  const expired = await box.downloadUrl("noted", { useSignatureExpiration: -5 });
  for (const misuse of [send(reading), fetch(writing), fetch(reading.replace("noted", ".bashrc")), fetch(`${reading}&username=root`), fetch(expired)]) {
    assert.equal((await misuse).status, 401);
  }
  assert.equal(await inGuest(box, "cat noted 'é &.txt'"), "2sent");
  assert.equal((await visit(box.getHost(8000)))[0], 401, "no port is public by default");

  const [before] = await box.getMetrics();
  await inGuest(box, "fallocate -l 64M big");
  const [after] = await box.getMetrics();
  assert.equal(Math.round((after.diskUsed - before.diskUsed) / 2 ** 20), 64);
  assert.equal(await inGuest(box, "free -b | awk '/Mem/ { print $2 }'"), `${after.memTotal}\n`);

  await inGuest(box, "echo kept >unsynced; echo lost >/dev/shm/memory");
  await box.pause({ keepMemory: false });
  assert.equal((await native("GET", `/sessions/${box.sandboxId}`)).state, "stopped");
  await box.connect(lasting);
  assert.equal(await inGuest(box, "cat unsynced /dev/shm/memory"), "kept\n");
  await box.kill();
  assert.equal((await fetch(reading)).status, 401);

  const brief = owned(t, await Sandbox.create({ timeoutMs: 1000, lifecycle: { onTimeout: { action: "pause", keepMemory: false } } }));
  await eventually(async () => (await native("GET", `/sessions/${brief.sandboxId}`)).state, "stopped");
});

test("what is not served says so", async (t) => {
  const box = owned(t, await Sandbox.create(lasting));
  for (const attempt of [
    () => box.files.read("a", { user: "nobody" }),
    () => box.updateNetwork({ allowInternetAccess: true, denyOut: ["192.0.2.1"] }),
    () => Sandbox.create({ mcp: {} }),
    () => Sandbox.create({ volumeMounts: { "/a": "a" } }),
  ]) {
    await assert.rejects(attempt, /does not serve/);
  }
  await assert.rejects(Sandbox.create("ofice"), /neither an image nor a snapshot/);
});
