import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { env } from "node:process";
import { test } from "node:test";

import { Sandbox, Template, waitForFile } from "e2b";

import { inGuest, lasting, owned } from "./support.js";

test("a template is built from a registry's image, cached by step, tagged and started", async (t) => {
  const folder = mkdtempSync(join(tmpdir(), "carrel-"));
  t.after(() => rmSync(folder, { recursive: true }));
  mkdirSync(join(folder, "src/deep"), { recursive: true });
  writeFileSync(join(folder, "src/deep/a b"), "copied");
  const login = { username: env.REGISTRY_USER, password: env.REGISTRY_PASSWORD };
  const steps = (last) => Template({ fileContextPath: folder })
    .fromImage(`${env.REGISTRY}/box:1`, login)
    .setEnvs({ WORD: "private" })
    .copy("src", "app/", { mode: 0o750 })
    .runCmd(last)
    .setStartCmd("sleep 1; echo $WORD $(id -un) >/tmp/started", waitForFile("/tmp/started"));
  const logs = [];
  const options = { cpuCount: 1, memoryMB: 256, onBuildLogs: (entry) => logs.push(entry.message) };

  await assert.rejects(Template.build(steps("echo the last words; false"), "made", options), /step 3, RUN .*\n(.*\n)*the last words/);
  assert.equal(await Template.exists("made"), false);
  await assert.rejects(Template.build(Template().fromImage("elsewhere.test/box"), "made", options), /no rule allows it/);

  logs.length = 0;
  const built = await Template.build(steps("wget -qO fetched http://a.test; echo $WORD >word"), "made:v1", options);
  assert.ok(logs.some((line) => /COPY.*\(cached\)/.test(line)), logs.join("\n"));
  await Template.assignTags("made:v1", "default");
  assert.deepEqual((await Template.getTags("made")).map(({ tag }) => tag).sort(), ["default", "v1"]);
  for (const name of [built.templateId, "made:v1", "made"]) {
    const box = owned(t, await Sandbox.create(name, lasting));
    const facts = await inGuest(box, `echo $(cat /tmp/started fetched word; stat -c '%U %a' app/deep/*; cat app/deep/*) "[$WORD]"`);
    assert.equal(facts, "private user a.test private user 750 copied []\n");
    assert.equal((await box.getInfo()).memoryMB, 256);
  }
  await Template.removeTags("made", "v1");
  assert.deepEqual([await Template.exists("made:v1"), await Template.exists("made")], [false, true]);
});
