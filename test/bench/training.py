"""The client's side of the section `training`. It prints its samples as JSON."""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx

from carrel.actions import click
from carrel.gym import DesktopEnv, DesktopVectorEnv
from carrel.tasks import Suite

PYAUTOGUI = "import pyautogui; import time; pyautogui.FAILSAFE = False; pyautogui.click(600, 400)"


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def steps(suite: Suite, count: int) -> dict[str, list[float]]:
    """Steps all the desktops once in each way, in turn. The first round only warms them."""
    headers = {"Authorization": f"Bearer {os.environ['CARREL_TOKEN']}"}
    with (
        closing(DesktopVectorEnv(count, suite)) as envs,
        httpx.Client(base_url=os.environ["CARREL_URL"], headers=headers, timeout=None, trust_env=False) as http,
        ThreadPoolExecutor(count) as pool,
    ):

        def ours() -> None:
            *_, info = envs.step([click(600, 400)] * count)
            assert not {"failure", "mistake"} & info.keys(), info

        def as_osworld(env: DesktopEnv) -> None:
            routes = f"/osworld/{env.episode.desk.id}"
            done = http.post(f"{routes}/execute", json={"command": ["python", "-c", PYAUTOGUI]}).json()
            assert done["returncode"] == 0, done
            http.get(f"{routes}/screenshot").raise_for_status()

        def theirs() -> None:
            list(pool.map(as_osworld, envs.envs))

        rounds = [(milliseconds(ours) / count, milliseconds(theirs) / count) for _ in range(1 + max(3, 16 // count))]
    return {"ours": [pair[0] for pair in rounds[1:]], "theirs": [pair[1] for pair in rounds[1:]]}


def memory(suite: Suite) -> dict[str, list[float]]:
    """Gives the peak in MiB after 10,000 steps, and after the first 1,000."""
    peaks = []
    with DesktopEnv(suite, max_steps=500) as env:
        for step in range(1, 10_001):
            *_, truncated, _ = env.step(click(300, 200))
            if truncated:
                env.reset()
            if step in (1000, 10_000):
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return {"ours": peaks[1:], "theirs": peaks[:1]}


program, folder, what = sys.argv[1:]
with Suite(folder, shot={"settle": False}, program=program) as opened:
    print(json.dumps(memory(opened) if what == "memory" else steps(opened, int(what))))
