import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { test } from "node:test";

import { Sandbox, TimeoutError } from "@e2b/code-interpreter";

import { lasting, owned } from "./support.js";

test("the interpreter", async (t) => {
  const box = owned(t, await Sandbox.create(lasting));
  const run = (code, options) => box.runCode(code, { ...lasting, ...options });

  const first = await run("import os, sys; x = 41; print('é日本😀' * 50000); print('e', file=sys.stderr); x + 1");
  assert.deepEqual([first.text, first.logs.stderr.join(""), first.executionCount], ["42", "e\n", 1]);
  assert.ok(first.logs.stdout.join("") === "é日本😀".repeat(50000) + "\n");
  const { error } = await run("x / 0");
  assert.deepEqual([error.name, error.traceback.includes("x / 0")], ["ZeroDivisionError", true]);
  const [chart] = (await run("import matplotlib.pyplot as plt; plt.plot([1, x]); plt.show()")).results;
  assert.deepEqual([chart.isMainResult, Buffer.from(chart.png, "base64").toString("latin1", 1, 4)], [false, "PNG"]);

  const read = "os.getenv('ONCE'), os.getenv('USER')";
  assert.equal((await run(read, { envs: { ONCE: `"'`, USER: "lent" } })).text, `('"\\'', 'lent')`);
  assert.equal((await run(read)).text, "(None, 'user')");
  await assert.rejects(run("print(flush=True); import time; time.sleep(9999)", { timeoutMs: 500 }), TimeoutError);
  assert.equal((await run("x")).text, "41");
  const stamps = [];
  assert.equal((await run("print(1); 'word'", { onStdout: (output) => stamps.push(output.timestamp) })).text, "word");
  assert.ok(stamps[0] > 0);
  await assert.rejects(run("1", { language: "r" }), /does not serve the language/);
  assert.equal((await run("await Promise.resolve(process.env.ONCE)", { language: "js", envs: { ONCE: "lent" } })).text, "lent");
  assert.deepEqual((await run("echo $PWD", { language: "bash" })).logs.stdout, ["/home/user\n"]);

  const context = await box.createCodeContext({ cwd: "/tmp" });
  assert.equal((await run("import os; y = 1; os.getcwd(), 'x' in dir()", { context })).text, "('/tmp', False)");
  assert.deepEqual((await box.listCodeContexts()).map(({ id }) => id), ["default", "default-javascript", "default-bash", context.id]);
  await box.restartCodeContext(context);
  assert.equal((await run("y", { context })).error.name, "NameError");
  await box.removeCodeContext(context);
  await assert.rejects(run("1", { context }), /not found/);

  const killed = run("print(flush=True); import time; time.sleep(9999)", { onStdout: () => void box.kill() });
  await assert.rejects(killed, /killed while the request was in progress/);
});
