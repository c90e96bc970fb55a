import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readFileSync } from "node:fs";
import { env } from "node:process";
import { test } from "node:test";

import { Sandbox } from "@e2b/desktop";

import { eventually, inGuest, journal, lasting, native, owned } from "./support.js";

/** Starts a window over the whole screen, and returns a function that describes the presses that it has got since the last call. */
async function probe(desk) {
  await desk.files.write("/tmp/probe", new Blob([readFileSync(env.CARREL_PROBE)]));
  const process = await desk.commands.run("chmod +x /tmp/probe && exec /tmp/probe", { background: true, stdin: true, timeoutMs: 0 });
  const events = () => process.stdout.split("\n").slice(0, -1).map((line) => JSON.parse(line));
  await eventually(() => events().some((event) => event.t === "shown"), true);
  const window = events().find((event) => event.t === "shown").w;
  await native("POST", `/sessions/${desk.sandboxId}/actions`, { actions: [{ type: "focus", window }, { type: "settle" }] });
  let read = 0;
  return async () => {
    await process.sendStdin("mark\n");
    await eventually(() => events().slice(read).some((event) => event.t === "done"), true);
    const fresh = events().slice(read);
    read += fresh.length;
    const key = ({ k, s }) => (k >> 8 === 0xff ? "" : (s & 4 ? "^" : "") + String.fromCodePoint(k & 0xffffff));
    return fresh.map((event) => (event.t === "press" ? `[${event.b}@${event.x},${event.y}]` : event.t === "key" ? key(event) : "")).join("");
  };
}

test("the desktop", async (t) => {
  const desk = owned(t, await Sandbox.create({ ...lasting, resolution: [1000, 700], dpi: 120 }));
  assert.deepEqual(await desk.getScreenSize(), { width: 1000, height: 700 });
  assert.deepEqual(await desk.getCursorPosition(), { x: 500, y: 350 });
  await eventually(() => inGuest(desk, "xfconf-query -c xsettings -p /Xft/DPI"), "120\n");
  const png = Buffer.from(await desk.screenshot());
  assert.deepEqual([png.readUInt32BE(16), png.readUInt32BE(20)], [1000, 700]);

  const seen = await probe(desk);
  await desk.leftClick(10, 20);
  await desk.doubleClick(300, 400);
  await desk.rightClick();
  await desk.scroll("up", 2);
  await desk.drag([50, 60], [70, 80]);
  assert.equal(await seen(), "[1@10,20][1@300,400][1@300,400][3@300,400][4@300,400][4@300,400][1@50,60]");
  assert.deepEqual(await desk.getCursorPosition(), { x: 70, y: 80 });
  const text = `-it's "a private" $(thought); é and more than a chunk`;
  await desk.write(text);
  await desk.press(["ctrl", "a"]);
  assert.equal(await seen(), text + "^a");

  const entries = (await journal(desk)).filter((entry) => entry.door === "e2b");
  const ops = new Set(entries.map((entry) => entry.op));
  assert.deepEqual(["resize", "screenshot", "move", "click", "scroll", "button_down", "button_up", "type", "key"].filter((op) => !ops.has(op)), []);
  assert.doesNotMatch(JSON.stringify(entries), /private/);

  const session = `/sessions/${desk.sandboxId}`;
  const person = `Link ${(await native("POST", `${session}/links`, {})).url.split("#")[1]}`;
  await native("POST", `${session}/takeover`, {}, person);
  for (const attempt of [() => desk.leftClick(), () => desk.write("x"), () => desk.screenshot(), () => desk.commands.run("true; xdotool key x"), () => desk.pause()]) {
    await assert.rejects(attempt, /human_in_control/);
  }
  await native("DELETE", `${session}/takeover`, undefined, person);
  await native("PUT", `${session}/policy`, { policy: "rules: [{deny: click}]" });
  await assert.rejects(desk.leftClick(), /denied/);
  await desk.press("y");
  assert.equal(await seen(), "y");

  await desk.launch("org.xfce.mousepad");
  await eventually(async () => desk.getWindowTitle((await desk.getApplicationWindows("mousepad").catch(() => []))[0]).catch(String), "Untitled 1 - Mousepad");
});
