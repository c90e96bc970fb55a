"""What the server answers with. The OpenAPI document describes each field."""

from base64 import b64decode
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Dialect = Literal["anthropic", "openai", "gemini", "qwen", "ui-tars", "functions"]
Box = tuple[int, int, int, int]
"""x, y, width and height."""

_Bytes = Annotated[bytes, BeforeValidator(lambda v: b64decode(v) if isinstance(v, str) else v), Field(repr=False)]


class Model(BaseModel):
    # Fields of a newer server are kept, under their own names.
    model_config = ConfigDict(extra="allow", defer_build=True, ser_json_bytes="base64")


class Failure(Model):
    code: str
    detail: str


class Control(Model):
    person: str | None = None
    since: datetime | None = None
    help: str | None = None


class Egress(Model):
    allow: list[str | dict[str, Any]]
    hint: str = ""


class Budget(Model):
    running_seconds: int = 0
    actions: int = 0
    network_bytes: int = 0
    sessions: int = 0
    memory_mb: int = 0
    storage_bytes: int = 0


class Lease(Model):
    seconds: int
    then: str
    until: datetime


class SessionInfo(Model):
    id: str
    name: str = ""
    tenant: str = ""
    state: str
    node: str = ""
    reason: str = ""
    image: str
    accel: str
    width: int
    height: int
    cpus: int
    memory_mb: int
    disk_mb: int
    labels: dict[str, str]
    ttl_seconds: int = 0
    idle_seconds: int = 0
    egress: Egress | None = None
    secrets: list[str | dict[str, str]] = []
    record: bool = False
    policy: str = ""
    budget: Budget | None = None
    control: Control | None = None
    durable: bool = True
    rebooting: bool = False
    shutdown: str = ""
    frozen: bool = False
    held: int = 0
    token: str = Field(default="", repr=False)
    snapshot: str = ""
    from_snapshot: str = ""
    forked_from: str = ""
    created_at: datetime
    expires_at: datetime | None = None
    lease: Lease | None = None


class Server(Model):
    version: str
    driver: str
    accel: str
    limits: dict[str, int]
    pool: dict[str, int] | None


class Window(Model):
    id: int
    title: str
    class_: str = Field(alias="class")
    x: int
    y: int
    width: int
    height: int
    focused: bool


class Node(Model):
    """An element of the accessibility tree."""

    ref: str = ""
    role: str
    name: str
    value: str = ""
    states: list[str]
    box: Box | None = None
    depth: int
    window: int = 0
    mark: int = 0


class Result(Model):
    """How one action went. Which fields are filled depends on the action."""

    ok: bool
    error: Failure | None = None
    image: _Bytes = b""
    format: str = ""
    width: int = 0
    height: int = 0
    x: int = 0
    y: int = 0
    text: str = ""
    settled: bool | None = None
    busy: str = ""
    """Says which program kept the screen from settling, if one did."""
    changed: bool | None = None
    changes: list[Box] = []
    windows: list[Window] = []
    window: Window | None = None
    nodes: list[Node] = []
    truncated: bool = False
    timed_out: bool = False
    unresponsive: list[Window] = []


class Tools(Model):
    """A session's computer, declared in a vendor's format."""

    tools: list[Any]
    betas: list[str]
    version: str
    width: int
    height: int


class SafetyCheck(Model):
    id: str
    code: str = ""
    message: str = ""


class Outcome(Model):
    """How one of a model's calls went."""

    ok: bool
    error: Failure | None = None
    settled: bool | None = None
    busy: str = ""
    changed: bool | None = None
    changes: list[Box] = []


class End(Model):
    """A model's own word that its task is over."""

    status: str
    """success, failure or needs_person."""
    answer: str = ""


class Exit(Model):
    exit_code: int
    timed_out: bool
    out_of_memory: bool = False


class ExecResult(Exit):
    stdout: str
    stderr: str
    stdout_base64: _Bytes = b""
    """The exact bytes, when they are not UTF-8."""
    stderr_base64: _Bytes = b""
    truncated: bool


class Process(Model):
    id: str
    pid: int
    argv: list[str]
    pty: bool
    started_at: datetime
    written: int = 0
    exit: Exit | None = None


class ProcessEvent(Model):
    type: str
    """start, stdout, stderr, gap or exit."""
    process: Process | None = None
    data: _Bytes = b""
    offset: int = 0
    lost: int = 0
    exit: Exit | None = None


Language = Literal["python", "javascript", "typescript", "bash"]


class Context(Model):
    name: str
    language: str = "python"
    cwd: str
    busy: bool
    created_at: datetime


class Display(Model):
    """One thing that code has shown, in each form that it has."""

    text: str = ""
    html: str = ""
    markdown: str = ""
    latex: str = ""
    svg: str = ""
    png: _Bytes = b""
    jpeg: _Bytes = b""
    json_: Any = Field(None, alias="json")
    data: Any = None


class CodeException(Model):
    name: str
    value: str
    traceback: str


class CodeEnd(Model):
    exception: CodeException | None = None
    execution_count: int
    timed_out: bool
    out_of_memory: bool = False
    truncated: bool


class CodeResult(CodeEnd):
    stdout: str
    stderr: str
    value: Display | None = None
    displays: list[Display]


class CodeEvent(Model):
    type: str
    """stdout, stderr, display, value or end."""
    text: str = ""
    display: Display | None = None
    end: CodeEnd | None = None


class File(Model):
    name: str
    path: str
    path_base64: _Bytes = b""
    type: str
    size: int
    mode: str
    uid: int
    gid: int
    modified_at: datetime
    target: str = ""
    attributes: dict[str, str] = {}


class FileEvent(Model):
    type: str
    path: str = ""


class Snapshot(Model):
    id: str
    name: str = ""
    session: str
    parent: str = ""
    image: str
    cpus: int = 0
    memory_mb: int = 0
    size_bytes: int
    frozen_ms: float
    method: str
    durable: bool
    error: Failure | None = None
    created_at: datetime


class Entry(Model):
    """A line of the journal."""

    seq: int
    time: datetime
    session: str = ""
    actor: str
    op: str
    args: dict[str, Any] | None
    outcome: str
    duration_ms: float
    tenant: str = ""
    door: str = ""
    decision: str = ""
    why: str = ""
    key: str = ""
    trace_id: str = ""
    result: dict[str, Any] = {}
    erased: bool = False


class Link(Model):
    id: str
    url: str
    expires_at: datetime


class IssuedLink(Model):
    id: str
    access: str
    expires_at: datetime


class Template(Model):
    cpus: int = 0
    memory_mb: int = 0
    boot_ms: int


class Image(Model):
    name: str
    description: str = ""
    built_in: bool
    built: bool
    display: bool
    firmware: str = ""
    size_bytes: int
    templates: list[Template]


class BuildEvent(Model):
    message: str = ""
    image: Image | None = None


class Secret(Model):
    name: str
    kind: str = ""
    hosts: list[str] = []
    header: str = ""
    placeholder: str = ""
    updated_at: datetime


class Recording(Model):
    session: str
    name: str = ""
    image: str = ""
    labels: dict[str, str] = {}
    started_at: datetime
    updated_at: datetime
    size_bytes: int
    full: bool = False


class Step(Model):
    """A line of a trajectory."""

    step: int
    seq: int = 0
    time: datetime
    video_ms: int
    actor: str = ""
    op: str
    args: dict[str, Any] = {}
    outcome: str = ""
    image: _Bytes = b""
    screenshot: str = ""


class Event(Model):
    cursor: int
    node: str = ""
    phase: str = ""
    entry: Entry | None = None


class Token(Model):
    id: str
    actor: str
    tenant: str
    scopes: list[str]
    session: str = ""
    made_by: str
    made_with: str = ""
    created_at: datetime
    expires_at: datetime
    token: str = Field(default="", repr=False)


class Finding(Model):
    level: str
    effect: str
    why: str


class Ruling(Model):
    effect: str
    levels: list[Finding]


class Approval(Model):
    """An operation that is held until someone decides on it."""

    id: str
    tenant: str
    session: str = ""
    actor: str
    op: str
    args: dict[str, Any]
    text: str = ""
    why: str
    created_at: datetime
    expires_at: datetime


class Usage(Model):
    used: Budget
    budget: Budget


class Holder(Model):
    kind: str
    id: str
    session: str = ""


class Receipt(Model):
    """What a purge destroyed, and what still has the data."""

    status: str
    tenant: str
    selector: str = ""
    time: datetime
    sessions: list[str]
    snapshots: list[str]
    volumes: list[str]
    images: list[str] = []
    recordings: int
    layers: int
    entries: int
    held_by: list[Holder]
    key: str
    signature: str


class Dropped(Model):
    path: str
    what: str


class Volume(Model):
    """One version of a volume."""

    name: str
    version: int
    session: str
    actor: str
    created_at: datetime
    files: int
    size_bytes: int
    sha256: str
    kept: list[str] = []
    dropped: list[Dropped]
    dropped_count: int


class FleetNode(Model):
    """One server of a fleet, as it last described itself."""

    name: str
    state: str
    version: str
    accel: str
    cpu_models: list[str]
    running: int
    used_mb: int
    free_mb: int


class Drained(Model):
    """The ids of the sessions that ran on a node, by what became of them."""

    moved: list[str]
    paused: list[str]
