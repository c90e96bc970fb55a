"""A session's commands and its interpreter."""

from collections.abc import Mapping
from typing import Unpack

from ._handle import Handle, command_fields
from ._plans import Plan, Request, call, every, one, segment, streaming
from .models import CodeEvent, CodeResult, Context, ExecResult, Language, Process, ProcessEvent
from .options import Command, Running


def _process_path(process: Process | str, rest: str) -> str:
    return f"/processes/{segment(process.id if isinstance(process, Process) else process)}{rest}"


class Commands(Handle):
    @call
    def exec(self, command: Command, **options: Unpack[Running]) -> Plan[ExecResult]:
        """Runs a command to its end. An exit code is a result, and is not raised."""
        return one(ExecResult, self._post("/exec", **command_fields(command), **options))

    @streaming
    def stream(self, command: Command, **options: Unpack[Running]) -> tuple[type[ProcessEvent], Request]:
        """Runs a command and gives its output as it comes. Closing the stream early ends the command."""
        return ProcessEvent, self._post("/exec/stream", **command_fields(command), **options)

    @call
    def start(self, command: Command, **options: Unpack[Running]) -> Plan[Process]:
        """Runs a command in the background."""
        return one(Process, self._post("/processes", **command_fields(command), **options))

    @call
    def processes(self) -> Plan[list[Process]]:
        return every(Process, "processes", self._path("/processes"))

    @streaming
    def attach(self, process: Process | str, offset: int = 0) -> tuple[type[ProcessEvent], Request]:
        """Follows a command's output, from after the event that had this offset."""
        return ProcessEvent, self._request("GET", _process_path(process, "/output"), offset=offset)

    @call
    def signal(self, process: Process | str, signal: str = "TERM") -> Plan[None]:
        yield self._post(_process_path(process, "/signal"), signal=signal)

    @call
    def write_stdin(self, process: Process | str, data: bytes | str, *, close: bool = False) -> Plan[None]:
        """Writes to a command that was started with `open_stdin` or `pty`."""
        content = data.encode() if isinstance(data, str) else data
        yield Request("POST", self._path(_process_path(process, "/stdin")), query={"close": close}, content=content)

    @call
    def resize_terminal(self, process: Process | str, rows: int, cols: int) -> Plan[None]:
        yield self._post(_process_path(process, "/resize"), rows=rows, cols=cols)

    @call
    def run_code(
        self,
        code: str,
        *,
        language: Language | None = None,
        context: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_ms: int | None = None,
    ) -> Plan[CodeResult]:
        """Runs code, by default Python, in a context, whose variables last. Its exception is a result, and is not raised."""
        return one(CodeResult, self._post("/code", code=code, language=language, context=context, env=env, timeout_ms=timeout_ms))

    @streaming
    def stream_code(
        self,
        code: str,
        *,
        language: Language | None = None,
        context: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_ms: int | None = None,
    ) -> tuple[type[CodeEvent], Request]:
        """Runs code and gives its output as it comes. Closing the stream early interrupts the code."""
        return CodeEvent, self._post("/code/stream", code=code, language=language, context=context, env=env, timeout_ms=timeout_ms)

    @call
    def create_context(
        self, name: str | None = None, *, language: Language | None = None, cwd: str | None = None, env: Mapping[str, str] | None = None
    ) -> Plan[Context]:
        """Starts a kernel with variables of its own."""
        return one(Context, self._post("/contexts", name=name, language=language, cwd=cwd, env=env))

    @call
    def contexts(self) -> Plan[list[Context]]:
        return every(Context, "contexts", self._path("/contexts"))

    @call
    def interrupt(self, context: str = "default") -> Plan[None]:
        """Raises KeyboardInterrupt in the code that a context is running."""
        yield self._post(f"/contexts/{segment(context)}/interrupt")

    @call
    def restart_context(self, context: str = "default") -> Plan[None]:
        yield self._post(f"/contexts/{segment(context)}/restart")

    @call
    def delete_context(self, context: str) -> Plan[None]:
        yield self._request("DELETE", f"/contexts/{segment(context)}")
