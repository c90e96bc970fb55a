"""Episodes and the Gymnasium environments, on real sessions."""

import json
import math
import subprocess
import sys
import time
import warnings

import gymnasium
import pytest
from conftest import ROOT
from gymnasium.utils.env_checker import check_env

import carrel
from carrel.actions import click, key, type
from carrel.tasks import Suite

PROGRAM = str(ROOT / "bin/carrel")
DESKTOP = "carrel.gym:carrel/Desktop-v0"
DONE = {"type": "done"}


def run(command):
    return {"type": "execute", "parameters": {"command": command, "shell": True}}


def write_suite(folder, settings, **tasks):
    (folder / "suite.yaml").write_text(settings)
    for name, task in tasks.items():
        (folder / f"{name}.json").write_text(json.dumps({"id": name, "instruction": f"Do {name}", **task}))
    return folder


def leftovers(client):
    return [
        *client.sessions({"eval": None}),
        *(snapshot for snapshot in client.snapshots() if (snapshot.name or "").startswith("eval-")),
        *(token for token in client.tokens() if token.actor == "agent:evaluated"),
    ]


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    counts_lines = {"func": "reward", "options": {"max": 4}, "result": {"type": "vm_command_line", "command": "grep -c . lines"}}
    return write_suite(
        tmp_path_factory.mktemp("counting"),
        "{image: headless, scopes: [commands]}",
        lines={"config": [run("date +%N >lines")], "evaluator": {"postconfig": [run("touch graded")], **counts_lines}},
        judged={"evaluator": {"func": "grader"}},
        broken={"config": [run("echo no room >&2; false")], "evaluator": counts_lines},
    )


def test_an_episode_is_graded_branched_and_reset(client, counting):
    grader = f"""{sys.executable} -c 'import json, sys; print(len(json.load(sys.stdin)["answer"]) / 10)'"""
    with Suite(counting, grader=grader, program=PROGRAM) as suite:
        assert suite.instructions == {"broken": "Do broken", "judged": "Do judged", "lines": "Do lines"}
        episode = suite.start("lines")
        first = episode.desk.exec("cat lines").stdout
        episode.desk.exec("echo b >>lines")
        assert episode.evaluate(go_on=True).score == 0.5
        assert episode.desk.exec("ls").stdout.split() == ["lines"], "nothing of the grader has entered"

        here = episode.checkpoint()
        left, right = episode.branch(2)
        left.desk.exec("echo c >>lines; echo d >>lines")
        assert [branch.evaluate().score for branch in (left, right)] == [1, 0.5]
        with pytest.raises(carrel.ConflictError, match="has been graded"):
            left.step()
        left.reset(here)
        assert left.evaluate().failed_checks[0].model_dump() == {"metric": "reward", "score": 0.5, "expected": "4", "got": "2"}
        right.reset()
        assert right.desk.exec("ls; cat lines").stdout == "lines\n" + first
        assert right.evaluate(gave_up=True).score == 0

        with pytest.raises(carrel.DeniedError):
            episode.desk.read_file("lines")
        assert "display" in episode.step(click(1, 1)).mistake
        with suite.start("judged") as judged:
            with pytest.raises(carrel.InvalidError, match="of the task lines"):
                judged.reset(here)
            assert judged.evaluate("abc").score == 0.3
        with pytest.raises(carrel.NotFoundError, match='did you mean "lines"'):
            suite.start("line")
        with pytest.raises(carrel.CarrelError, match="no room"):
            suite.start("broken")

        episode.desk.exec("rm lines")
        with pytest.raises(carrel.CarrelError, match="the reward must be a number"):
            episode.evaluate()
    assert leftovers(client) == []


def test_a_suite_that_cannot_run_says_why(counting):
    with pytest.raises(carrel.CarrelError, match=r"judged\.json: lacks a command to grade it"):
        Suite(counting, program=PROGRAM)
    with Suite(counting, skip_lacking=True, tasks=["l*", "judged"], program=PROGRAM) as suite:
        assert list(suite.instructions) == ["lines"]


def test_a_suite_closes_while_a_forked_worker_lives(counting):
    program = f"""import os, carrel.tasks
with carrel.tasks.Suite({str(counting)!r}, tasks=["lines"], program={PROGRAM!r}):
    wait, hold = os.pipe()
    if os.fork() == 0:
        os.close(hold)
        os.read(wait, 1)
        os._exit(0)"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=180)


def test_a_trainer_that_is_killed_leaves_nothing(client, counting):
    program = f"""import os, carrel.tasks
episode = carrel.tasks.Suite({str(counting)!r}, tasks=["lines"], program={PROGRAM!r}).start("lines")
episode.checkpoint()
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    deadline = time.monotonic() + 120
    while leftovers(client):
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module")
def editing(tmp_path_factory):
    note = {
        "config": [
            {"type": "launch", "parameters": {"command": ["mousepad", "~/note.txt"]}},
            {"type": "activate_window", "parameters": {"window_name": "note.txt"}},
        ],
        "evaluator": {
            "func": "exact_match",
            "result": {"type": "vm_file", "path": "note.txt"},
            "expected": {"type": "rule", "rules": {"expected": "hello"}},
        },
    }
    impossible = {"evaluator": {"func": "infeasible"}}
    return write_suite(tmp_path_factory.mktemp("editing"), "{width: 1024, height: 768}", note=note, impossible=impossible)


@pytest.mark.slow
def test_gymnasium_accepts_the_environment(client, editing):
    with gymnasium.make(DESKTOP, suite=str(editing), tasks=["impossible"], program=PROGRAM) as env, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        check_env(env.unwrapped)
    assert leftovers(client) == []


@pytest.mark.slow
def test_desktops_step_at_once_and_a_failure_is_no_reward_of_zero(client, editing):
    save = key("ctrl+s")
    envs = gymnasium.make_vec(DESKTOP, 2, suite=str(editing), max_steps=3, program=PROGRAM)
    try:
        screens, info = envs.reset(options={"task": ["note", "impossible"]})
        assert (screens.shape, list(info["instruction"])) == ((2, 768, 1024, 3), ["Do note", "Do impossible"])
        typed, rewards, terminated, _, info = envs.step([type("hel"), {"type": "fail"}])
        assert (list(rewards), list(terminated)) == ([0, 1], [False, True])
        assert (typed[0] != screens[0]).any()

        envs.reset(options={"checkpoint": envs.envs[0].episode.checkpoint()})
        _, rewards, terminated, _, info = envs.step([[type("lo"), save, {"type": "settle"}, DONE], [click(5000, 5), DONE]])
        assert (list(rewards), list(terminated)) == ([1, 0], [True, False])
        assert "5000" in info["mistake"][1]
        _, rewards, terminated, truncated, info = envs.step([DONE, [type("p"), save]])
        assert (list(rewards), list(terminated), list(truncated)) == ([0, 0], [False, False], [False, True])
        assert info["grade"][1].failed_checks[0].got == "help"

        client.session(envs.envs[0].episode.desk.id).delete()
        _, rewards, _, truncated, info = envs.step([DONE, DONE])
        assert (math.isnan(rewards[0]), rewards[1], list(truncated)) == (True, 0, [True, False])
        assert isinstance(info["failure"][0], carrel.CarrelError)
        _, rewards, *_ = envs.step([DONE, [type("lo"), save, DONE]])
        assert list(rewards) == [0, 1]
        assert envs.step([[type("lo"), save, DONE], DONE])[1][0] == 1, "the desktop that failed has been replaced"
    finally:
        envs.close()
    assert leftovers(client) == []
