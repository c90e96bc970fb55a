"""The tasks of `carrel eval`, for an agent that runs in this process.

    with Suite("tasks") as suite, suite.start("greet") as episode:
        episode.step(type("hello"), key("ctrl+s"))
        print(episode.evaluate().score)

The `carrel` command must be on the PATH. A failure of the environment is always an exception, and never a score.
"""

import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel

from . import actions
from ._runner import Runner
from .actions import Action
from .client import Client
from .errors import CarrelError, ConflictError
from .options import Shot

# The errors that an agent can bring about by a bad action. Any other is the environment's.
_MISTAKES = {"invalid", "denied", "not_found", "conflict", "too_large", "timeout", "unsupported", "no_display"}


class FailedCheck(BaseModel):
    metric: str
    score: float
    expected: str
    got: str | None


class Grade(BaseModel):
    score: float
    failed_checks: list[FailedCheck] = []


@dataclass(frozen=True)
class Observation:
    image: bytes | None
    """The screen, or None if the task's image has no display."""
    mistake: str | None = None
    """Why one of the step's actions was refused. Those after it did not run."""


@dataclass(frozen=True)
class Checkpoint:
    """A moment of an episode. It takes disk space and no memory, until `Suite.forget` or the suite's end."""

    id: str
    task: str
    steps: int


class Suite:
    """A task's file, or a folder of them. Threads may share it, and closing it deletes all its episodes and checkpoints.

    `tasks` and `folders`, and the options from there to `skip_lacking`, are as the flags of `carrel eval`. `shot` says how
    each observation is taken: by default a PNG, once the screen has settled.
    """

    instructions: dict[str, str]
    """Each task's instruction, by its id."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        client: Client | None = None,
        *,
        tasks: Sequence[str] = (),
        folders: Sequence[str] = (),
        cache: str | os.PathLike[str] = "",
        grader: str = "",
        image: str = "",
        allow: Sequence[str] = (),
        osworld: str | os.PathLike[str] = "",
        python: str = sys.executable,
        skip_lacking: bool = False,
        capacity_wait_seconds: float = 600,
        shot: Shot | None = None,
        program: str = "carrel",
    ) -> None:
        with ExitStack() as own:
            self._endpoint = (client or own.enter_context(Client()))._transport.endpoint
        self._shot: Shot = {"settle": True, **(shot or {})}
        arguments = [
            *_each("--task", tasks),
            *_each("--folder", folders),
            f"--cache={os.fspath(cache)}",
            f"--grader={grader}",
            f"--image={image}",
            *_each("--allow", allow),
            f"--osworld={os.fspath(osworld)}",
            f"--python={python}",
            f"--skip-lacking={skip_lacking}",
            f"--capacity-wait={capacity_wait_seconds:f}s",
            "--",
            os.fspath(path),
        ]
        self._runner = Runner(program, arguments, self._endpoint)
        try:
            self.instructions = self._runner.call("tasks")
        except BaseException:
            self._runner.abort()
            raise

    def start(self, at: str | Checkpoint) -> "Episode":
        """Begins an episode at a checkpoint, or at the start of the task with that id. A task is set up only once."""
        if isinstance(at, Checkpoint):
            return Episode(self, at.task, at.steps, self._runner.call("start", checkpoint=at.id))
        return Episode(self, at, 0, self._runner.call("start", task=at))

    def forget(self, checkpoint: Checkpoint) -> None:
        """Deletes a checkpoint. Episodes that began there go on."""
        self._runner.call("forget", checkpoint=checkpoint.id)

    def close(self) -> None:
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _each(flag: str, values: Sequence[str]) -> list[str]:
    return [f"{flag}={value}" for value in ([values] if isinstance(values, str) else values)]


class Episode:
    """One desktop on one task. Use it from one thread at a time."""

    def __init__(self, suite: Suite, task: str, steps: int, started: dict[str, Any]) -> None:
        self.task = task
        self.instruction = suite.instructions[task]
        self.steps = steps
        """How many steps lead here from the task's start."""
        self.width: int = started["width"]
        self.height: int = started["height"]
        self._suite = suite
        self._client = Client(suite._endpoint.url, started["token"])
        self.desk = self._client.session(started["session"])
        """The session, with only the rights that `carrel eval` gives an agent. Use it for `tools` and `run_calls`."""
        self._is_over = False
        self._is_closed = False

    def observe(self) -> Observation:
        return Observation(self.desk.screenshot(**self._suite._shot).image if self.width else None)

    def step(self, *batch: Action) -> Observation:
        """Runs actions in order, and looks at the screen."""
        self._require_going_on()
        self.steps += 1
        look = [actions.screenshot(**self._suite._shot)] if self.width else []
        try:
            results = self.desk.act(*batch, *look)
        except CarrelError as error:
            if error.code not in _MISTAKES:
                raise
            # A session that has died or gone gives some of the same codes.
            self._call("check")
            return Observation(self.observe().image, error.detail)
        return Observation(results[-1].image if look else None)

    def reset(self, to: Checkpoint | None = None) -> Observation:
        """Restores the desktop to the task's start, or to any checkpoint of this task."""
        self._call("reset", checkpoint=to.id if to else "")
        self.steps = to.steps if to else 0
        self._is_over = False
        return self.observe()

    def checkpoint(self) -> Checkpoint:
        self._require_going_on()
        return Checkpoint(self._call("save"), self.task, self.steps)

    def branch(self, count: int = 1) -> list["Episode"]:
        """Begins more episodes from this step, all or none."""
        here = self.checkpoint()
        try:
            with ThreadPoolExecutor() as pool:
                starts = [pool.submit(self._suite.start, here) for _ in range(count)]
        finally:
            self._suite.forget(here)
        branches = [start.result() for start in starts if not start.exception()]
        for start in starts:
            if error := start.exception():
                for branch in branches:
                    branch.close()
                raise error
        return branches

    def evaluate(self, answer: object = None, *, gave_up: bool = False, go_on: bool = False) -> Grade:
        """Grades the desktop as it is. `gave_up` claims that the task cannot be done.

        Grading leaves traces in the guest, so the episode is then over until it is reset. With `go_on`, a fork is graded
        in its place.
        """
        self._require_going_on()
        self._is_over = not go_on
        return Grade.model_validate(self._call("grade", status="fail" if gave_up else "done", answer=answer, goes_on=go_on))

    def close(self) -> None:
        was_closed, self._is_closed = self._is_closed, True
        self._client.close()
        if not was_closed and self._suite._runner.is_open:
            self._call("end")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: str, **fields: object) -> Any:
        return self._suite._runner.call(method, session=self.desk.id, **fields)

    def _require_going_on(self) -> None:
        if self._is_closed:
            raise ConflictError("the episode has been closed")
        if self._is_over:
            raise ConflictError("the episode has been graded; reset it, or give evaluate go_on=True")
