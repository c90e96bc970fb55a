"""These fixtures need a server, at CARREL_URL. `make test-wide` starts one for them."""

import json
from pathlib import Path

import pytest

import carrel

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def client():
    with carrel.Client() as client:
        yield client


@pytest.fixture(scope="session")
def box(client):
    with client.create("headless") as box:
        yield box


class Probe:
    """A window over the whole screen that reports the input it gets."""

    def __init__(self, desk):
        self.desk = desk
        desk.upload(ROOT / ".cache/bin/probe", "/tmp/probe")
        self.process = desk.start(["/tmp/probe"], open_stdin=True)
        self.output = desk.attach(self.process)
        self.events = self._events()
        desk.focus(next(event["w"] for event in self.events if event["t"] == "shown"))
        desk.settle()
        self.seen()

    def _events(self):
        rest = b""
        for event in self.output:
            *lines, rest = (rest + event.data).split(b"\n")
            yield from map(json.loads, lines)

    def seen(self, command="mark"):
        """Describes the presses since the last call: `ctrl+1@x,y` for a button, `^1@x,y` for a release that moved, or a key."""
        self.desk.cursor()
        self.desk.write_stdin(self.process, command + "\n")
        said, pressed_at = [], None
        for event in iter(lambda: next(self.events), {"t": "done"}):
            held = "".join(name for mask, name in ((4, "ctrl+"), (1, "shift+"), (8, "alt+")) if event.get("s", 0) & mask)
            at = f"{event.get('b')}@{event.get('x', 0)},{event.get('y', 0)}"
            if event["t"] == "press":
                said.append(held + (pressed_at := at))
            elif event["t"] == "release" and at != pressed_at:
                said.append("^" + at)
            elif event["t"] == "key" and not 0xFFE1 <= event["k"] <= 0xFFEE:
                said.append(held + {0xFF0D: "Return", 0xFFFF: "Delete", 0xFF54: "Down"}.get(event["k"], chr(event["k"] & 0xFFFFFF)))
        return " ".join(said)


@pytest.fixture(scope="session")
def probed(client):
    with client.create("desktop", width=1920, height=1080) as desk:
        probe = Probe(desk)
        with probe.output:
            yield probe


@pytest.fixture
def probe(probed):
    probed.seen()
    return probed


@pytest.fixture
def desk(probe):
    return probe.desk
