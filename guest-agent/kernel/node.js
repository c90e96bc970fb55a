// A kernel for JavaScript and TypeScript. piped.go has its protocol. The arguments are the marker and the language.
"use strict";
(() => {
  const { spawnSync } = require("node:child_process");
  const fs = require("node:fs");
  const inspector = require("node:inspector");
  const readline = require("node:readline");
  const util = require("node:util");
  const vm = require("node:vm");
  const [marker, language] = process.argv.splice(1);
  const [writeOut, writeError] = [process.stdout, process.stderr].map((stream) => {
    // A stream's own write keeps state, which an interrupt in the middle of it would leave broken.
    stream._handle.setBlocking(true);
    return (stream.write = (data, ...more) => {
      fs.writeFileSync(stream.fd, data, typeof more[0] === "string" ? more[0] : "utf8");
      if (typeof more.at(-1) === "function") process.nextTick(more.at(-1));
      return true;
    });
  });
  const send = (write, kind, content) => write(`${marker}${kind} ${JSON.stringify(content)}\n`);
  const hooks = { load: (name, options) => import(name, options) };
  Object.defineProperty(globalThis, "__carrel", { value: hooks });

  function withoutTypes(code) {
    // Without this setting, an import that only a later call uses would be dropped.
    const settings = JSON.stringify({ compilerOptions: { verbatimModuleSyntax: true } });
    const args = ["--loader=ts", "--color=false", "--log-level=error", `--tsconfig-raw=${settings}`];
    const result = spawnSync("esbuild", args, { input: code, encoding: "utf8", maxBuffer: Infinity });
    if (result.error?.code === "ENOENT") {
      throw new Error("this session's image cannot read TypeScript; use the python or dev image, or add the package esbuild");
    }
    if (result.status !== 0) throw result.error ?? new SyntaxError(result.stderr.trim());
    return result.stdout;
  }

  function importAsAwait(node, source) {
    const attributes = (node.attributes ?? []).map(source).join();
    const module = `await __carrel.load(${node.source.raw}, { with: { ${attributes} } })`;
    const statements = node.specifiers.map(({ type, local, imported }) => {
      if (type === "ImportNamespaceSpecifier") return `const ${local.name} = ${module};`;
      return `const { ${imported ? source(imported) : "default"}: ${local.name} } = ${module};`;
    });
    return statements.join("") || `${module};`;
  }

  // Only a script can leave its variables to the next, and a script can neither import nor export.
  function asScript(code) {
    if (!/\b(import|export)\b/.test(code)) return code;
    const tokens = [];
    let program;
    try {
      // This is the parser of Node's own REPL.
      const acorn = require("internal/deps/acorn/acorn/dist/acorn");
      program = acorn.parse(code, { ecmaVersion: "latest", allowImportExportEverywhere: true, allowAwaitOutsideFunction: true, onToken: tokens });
    } catch {
      return code; // V8 words the error better.
    }
    const source = (node) => code.slice(node.start, node.end);
    const edits = tokens
      .filter((token, i) => token.type.keyword === "import" && tokens[i + 1].type.label === "(")
      .filter((token) => !/\.\s*$/.test(code.slice(Math.max(0, token.start - 20), token.start)))
      .map(({ start, end }) => ({ start, end, text: "__carrel.load" }));
    for (const node of program.body) {
      if (node.type === "ImportDeclaration") {
        edits.push({ start: node.start, end: node.end, text: importAsAwait(node, source) });
      } else if (node.type.startsWith("Export")) {
        edits.push({ start: node.start, end: node.declaration?.start ?? node.end, text: "" });
      }
    }
    let script = "";
    let done = 0;
    for (const edit of edits.sort((a, b) => a.start - b.start)) {
      const lineEnds = source(edit).replace(/[^\n]/g, "");
      script += code.slice(done, edit.start) + edit.text + lineEnds;
      done = edit.end;
    }
    return script + code.slice(done);
  }

  // The inspector's REPL mode allows await at the top, and a second let or const of one name.
  const session = new inspector.Session();
  session.connect();
  const post = util.promisify(session.post.bind(session));

  async function valueOf({ objectId, value, unserializableValue }) {
    const { result } = await post("Runtime.evaluate", { expression: "__carrel", objectGroup: "run" });
    await post("Runtime.callFunctionOn", {
      objectId: result.objectId,
      functionDeclaration: "function (value) { this.value = value; }",
      arguments: [{ objectId, value, unserializableValue }],
    });
    return hooks.value;
  }

  const interrupted = () => Object.assign(new Error("the code was interrupted"), { name: "KeyboardInterrupt", stack: "" });

  // As in Node's REPL, a watchdog takes SIGINT. A listener would be taken off around each script, and leave gaps.
  const signals = process.binding("contextify");
  signals.startSigintWatchdog();

  function evaluate(expression) {
    signals.stopSigintWatchdog(); // This forgets one that came too late for the last call.
    signals.startSigintWatchdog();
    let watcher;
    return new Promise((resolve, reject) => {
      watcher = setInterval(() => signals.watchdogHasPendingSigint() && reject(interrupted()), 100);
      hooks.begin = () => {
        send(writeOut, "execute_input", {});
        post("Runtime.evaluate", { expression, replMode: true, awaitPromise: true, objectGroup: "run" }).then(resolve, reject);
      };
      try {
        vm.runInThisContext("__carrel.begin()", { breakOnSigint: true });
      } catch {
        reject(interrupted());
      }
    }).finally(() => clearInterval(watcher));
  }

  function formsOf(value) {
    const forms = { "text/plain": util.inspect(value) };
    if (Array.isArray(value) || (value && Object.getPrototypeOf(value) === Object.prototype)) {
      try {
        const json = JSON.stringify(value);
        if (json.length <= 1 << 20) forms["application/json"] = JSON.parse(json);
      } catch {
        // It has a circle or a BigInt, and so only its text.
      }
    }
    return forms;
  }

  function describe(error) {
    if (!(error instanceof Error)) return { ename: "Error", evalue: util.inspect(error) };
    const isTheKernels = (line) => /^\s+at .*(\[eval\]|node:(inspector|vm|internal)|evalmachine|new Promise)/.test(line);
    const traceback = String(error.stack).split("\n").filter((line) => line && !isTheKernels(line));
    return { ename: String(error.name), evalue: String(error.message), traceback };
  }

  async function run(code) {
    try {
      const typed = language === "typescript" && code !== "";
      const { result, exceptionDetails } = await evaluate(asScript(typed ? withoutTypes(code) : code));
      const value = await valueOf(exceptionDetails?.exception ?? result);
      if (exceptionDetails) throw value;
      if (value !== undefined) send(writeOut, "execute_result", { data: formsOf(value) });
      return {};
    } catch (error) {
      // An interrupt may end the child of an execSync before the watchdog has ended the code.
      return describe(error?.signal === "SIGINT" ? interrupted() : error);
    } finally {
      hooks.value = undefined;
      await post("Runtime.releaseObjectGroup", { objectGroup: "run" });
    }
  }

  async function serve() {
    let count = 0;
    for await (const line of readline.createInterface({ input: process.stdin })) {
      const { code, env } = JSON.parse(line);
      const before = Object.keys(env ?? {}).map((name) => [name, process.env[name]]);
      Object.assign(process.env, env);
      const failure = await run(code);
      for (const [name, value] of before) {
        if (value === undefined) delete process.env[name];
        else process.env[name] = value;
      }
      send(writeOut, "execute_reply", { execution_count: count++, ...failure });
      send(writeError, "status", { execution_state: "idle" });
    }
  }

  // What fails in the background must not take the variables with it.
  process.on("uncaughtException", (error) => writeError(`Uncaught ${util.inspect(error)}\n`));
  serve();
})();
