"""Has an OSWorld checkout check, set up or grade tasks for `carrel eval`, which runs this in that checkout.

It reads one request as JSON on standard input, and writes answer.json in the folder `scratch`.
"""

import importlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


def harness(module: str) -> Any:
    return importlib.import_module("desktop_env." + module)


def listed(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item]


def read_task(path: str) -> Json:
    with open(path, encoding="utf-8-sig") as file:
        task: Json = json.load(file)
    return task


def lacks(task: Json) -> list[str]:
    """Names the parts of a task that the checkout does not have."""
    evaluator = task["evaluator"]
    steps = task.get("config", []) + evaluator.get("postconfig", [])
    getters = listed(evaluator.get("result")) + listed(evaluator.get("expected"))
    parts = [
        *(("step", step["type"], harness("controllers.setup").SetupController, "_{}_setup") for step in steps),
        *(("getter", getter["type"], harness("evaluators.getters"), "get_{}") for getter in getters),
        *(("metric", name, harness("evaluators.metrics"), "{}") for name in listed(evaluator["func"])),
    ]
    return [f"the {kind} {name} in OSWorld" for kind, name, owner, form in parts if not hasattr(owner, form.format(name))]


class RunningDesktop:
    """Stands for OSWorld's provider and its manager. The runner starts, resets and ends the desktop."""

    def __init__(self, address: str) -> None:
        self._address = address

    def get_ip_address(self, *_: object) -> str:
        return self._address

    def start_emulator(self, *_: object) -> None:
        pass

    def stop_emulator(self, *_: object) -> None:
        pass


def connect(request: Json, cache: str) -> Any:
    module = harness("desktop_env")
    desktop = RunningDesktop(request["address"])
    module.create_vm_manager_and_provider = lambda *_, **__: (desktop, desktop)
    size = (request["width"], request["height"])
    env = module.DesktopEnv(provider_name="docker", path_to_vm="carrel", cache_dir=cache, screen_size=size, require_a11y_tree=False)
    perform = env.setup_controller.setup

    def perform_or_fail(*arguments: Any) -> bool:
        # OSWorld would go on with a desktop that it could not reach.
        if perform(*arguments) is False:
            raise ConnectionError("OSWorld's server in the guest does not answer")
        return True

    env.setup_controller.setup = perform_or_fail
    return env


def set_up(request: Json) -> None:
    task = read_task(request["task"])
    env = connect(request, request["cache"])
    env.reset(task)
    # Each grading has a copy of the cache, so what it would download is fetched here, once.
    for getter in listed(task["evaluator"].get("expected")):
        if getter["type"] == "cloud_file":
            harness("evaluators.getters").get_cloud_file(env, getter)


def grade(request: Json) -> Json:
    task = read_task(request["task"])
    findings: list[Json] = []
    # OSWorld keeps a trial's files in the task's cache, where trials that run at once would grade each other's.
    with tempfile.TemporaryDirectory(dir=request["scratch"]) as cache:
        shutil.copytree(os.path.join(request["cache"], task["id"]), os.path.join(cache, task["id"]))
        env = connect(request, cache)
        env.reset({**task, "config": []})

        def show(value: object) -> str:
            return (value if isinstance(value, str) else json.dumps(value, default=str)).replace(cache + os.sep, "")

        def noting(name: str, metric: Callable[..., Any]) -> Callable[..., Any]:
            def measure(got: object, *expected: object, **options: object) -> Any:
                score = metric(got, *expected, **options)
                shown = {"got": None if got is None else show(got), "expected": show(expected[0]) if expected else ""}
                findings.append({"metric": name, "score": float(score), **shown})
                return score

            return measure

        names = task["evaluator"]["func"]
        env.metric = list(map(noting, names, env.metric)) if isinstance(names, list) else noting(names, env.metric)
        score = float(env.evaluate())
        # Its getters give None both for what the agent did not make and for a server that has gone.
        env.setup_controller.setup([])
    return {"score": score, "failed_checks": [finding for finding in findings if finding["score"] < 1]}


def main() -> None:
    request = json.load(sys.stdin)
    answer: object = None
    if request["method"] == "check":
        harness("desktop_env")
        answer = {path: lacks(read_task(path)) for path in request["tasks"]}
    elif request["method"] == "set_up":
        set_up(request)
    else:
        answer = grade(request)
    with open(os.path.join(request["scratch"], "answer.json"), "w", encoding="utf-8") as file:
        json.dump(answer, file)


main()
