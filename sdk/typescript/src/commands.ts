// A session's commands and its interpreter.
import type * as api from "./api.js";
import { segment } from "./endpoint.js";
import { type Command, commandFields, Handle, idOf } from "./handle.js";
import type { Stream } from "./stream.js";

export type Running = Omit<api.Exec, "command" | "argv">;
export type Coding = Omit<api.RunCode, "code">;

/** Its `data` is empty unless its type is `stdout` or `stderr`. */
export type ProcessEvent = Omit<api.ProcessEvent, "data"> & { data: Buffer };

const withBytes = (event: api.ProcessEvent): ProcessEvent => ({
  ...event,
  data: Buffer.from(event.data ?? "", "base64"),
});

const processPath = (process: api.Process | string, rest: string): string =>
  `/processes/${segment(idOf(process))}${rest}`;

export abstract class Commands extends Handle {
  /** Runs a command to its end. An exit code is a result, and is not thrown. */
  exec(command: Command, options?: Running): Promise<api.ExecResult> {
    return this.send("POST", "/exec", { ...commandFields(command), ...options });
  }

  /** Runs a command and gives its output as it comes. Closing the stream early ends the command. */
  stream(command: Command, options?: Running): Promise<Stream<ProcessEvent>> {
    const json = { ...commandFields(command), ...options };
    return this.transport.stream("POST", this.path("/exec/stream"), { json }, withBytes);
  }

  /** Runs a command in the background. */
  start(command: Command, options?: Running): Promise<api.Process> {
    return this.send("POST", "/processes", { ...commandFields(command), ...options });
  }

  processes(): Promise<api.Process[]> {
    return this.transport.every("processes", this.path("/processes"));
  }

  /** Follows a command's output, from after the event that had this offset. */
  attach(process: api.Process | string, offset = 0): Promise<Stream<ProcessEvent>> {
    return this.transport.stream("GET", this.path(processPath(process, "/output")), { query: { offset } }, withBytes);
  }

  signal(process: api.Process | string, signal = "TERM"): Promise<void> {
    return this.send("POST", processPath(process, "/signal"), { signal });
  }

  /** Writes to a command that was started with `open_stdin` or `pty`. */
  writeStdin(process: api.Process | string, content: string | Uint8Array, query?: { close?: boolean }): Promise<void> {
    return this.transport.call("POST", this.path(processPath(process, "/stdin")), { query, content });
  }

  resizeTerminal(process: api.Process | string, size: api.TerminalSize): Promise<void> {
    return this.send("POST", processPath(process, "/resize"), size);
  }

  /** Runs code, by default Python, in a context, whose variables last. Its exception is a result, and is not thrown. */
  runCode(code: string, options?: Coding): Promise<api.CodeResult> {
    return this.send("POST", "/code", { code, ...options });
  }

  /** Runs code and gives its output as it comes. Closing the stream early interrupts the code. */
  streamCode(code: string, options?: Coding): Promise<Stream<api.CodeEvent>> {
    return this.transport.stream("POST", this.path("/code/stream"), { json: { code, ...options } });
  }

  /** Starts a kernel with variables of its own. */
  createContext(options: api.CreateContext = {}): Promise<api.Context> {
    return this.send("POST", "/contexts", options);
  }

  contexts(): Promise<api.Context[]> {
    return this.transport.every("contexts", this.path("/contexts"));
  }

  /** Raises KeyboardInterrupt in the code that a context is running. */
  interrupt(context = "default"): Promise<void> {
    return this.send("POST", `/contexts/${segment(context)}/interrupt`);
  }

  restartContext(context = "default"): Promise<void> {
    return this.send("POST", `/contexts/${segment(context)}/restart`);
  }

  deleteContext(context: string): Promise<void> {
    return this.send("DELETE", `/contexts/${segment(context)}`);
  }
}
