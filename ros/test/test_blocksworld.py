"""The learning node, the executive node and the client, over real services and actions."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import rclpy
from ament_index_python import get_package_share_path
from cx_rl_interfaces.srv import GetStatus
from rclpy.executors import SingleThreadedExecutor

from reqward import InputError
from reqward.symbolic.env import SymbolicEnv
from reqward.symbolic.worlds import read_rules

ROOT = Path(__file__).parents[2]
CONFIG = get_package_share_path("reqward_cx") / "config"
PATIENT = {"env.patience": 60}
PLAN = [
    action
    for n in (2, 3, 4)
    for action in (f"pickup(robot1#block{n})", f"stack(robot1#block{n}#block{n - 1})")
]
STEPS, HANGS_AT = 212, 150
# The robot never finishes one decision, so the executive can be killed at a known step.
HANGING = """
(defrule count (declare (salience 20)) (rl-action (is-selected TRUE)) => (assert (rl-get-status)))
(defrule hang (declare (salience 10)) (cx-rl-node (total-steps {}))
  ?action <- (rl-action (is-selected TRUE) (name ~hang)) => (modify ?action (name hang)))
"""
SECONDS = 300  # for any one wait


@pytest.fixture
def node(spawn, tmp_path):
    """Return a function that starts a node on one core, with its output in the file `.log`."""
    core = {min(os.sched_getaffinity(0))}

    def start(name, config="blocksworld", **parameters):
        pairs = (("-r" if k == "__node" else "-p", f"{k}:={v}") for k, v in parameters.items())
        settings = [word for pair in pairs for word in pair]
        log = tmp_path / f"{name}{len(list(tmp_path.iterdir()))}.log"
        with log.open("w") as stream:
            process = spawn(
                *("reqward_cx", name, "--ros-args"),
                *("--params-file", CONFIG / f"{config}.yaml", *settings),
                stdout=stream,
                stderr=subprocess.STDOUT,
            )
        os.sched_setaffinity(process.pid, core)
        process.log = log
        return process

    yield start
    for log in sorted(tmp_path.glob("*.log")):
        print(log.name, text := log.read_text(), file=sys.stderr)
        assert "Traceback" not in text


def until(condition, *alive):
    deadline = time.monotonic() + SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline
        assert all(process.poll() is None for process in alive)
        time.sleep(0.5)
    return value


@pytest.fixture
def status():
    context = rclpy.Context()
    context.init()
    asker = rclpy.create_node("asker", context=context)
    client = asker.create_client(GetStatus, "/cx_rl_node/get_status")
    executor = SingleThreadedExecutor(context=context)
    executor.add_node(asker)

    def ask():
        future = client.call_async(GetStatus.Request())
        executor.spin_until_future_complete(future, 1.0)
        return future.result() or GetStatus.Response()

    yield ask
    asker.destroy_node()
    context.shutdown()


def test_training_outlives_its_executive_and_the_plan_is_executed(node, status, tmp_path):
    """Every step of learning goes over ROS. With gamma 1, timing has no part in the result."""
    rules, run = tmp_path / "hanging.clp", tmp_path / "cx_rl_data/trained_agents/blocksworld"
    rules.write_text(read_rules("blocksworld") + HANGING.format(HANGS_AT))
    place = PATIENT | {"storage_dir": tmp_path}
    training = place | {"training.timesteps": STEPS, "model.gamma": 1, "model.n_steps": 64}

    executive = node("executive", world=rules)
    until(lambda: "serving" in executive.log.read_text(), executive)
    learner = node("learner", **training | {"env.patience": 8})
    until(lambda: status().total_steps == HANGS_AT, executive, learner)
    assert (status().mode, status().model_loaded) == ("TRAINING", True)
    executive.send_signal(signal.SIGKILL)
    assert learner.wait(SECONDS) == 2
    assert "the executive has not answered on /cx_rl_node/" in learner.log.read_text()
    assert "The run is saved at step" in learner.log.read_text()

    executive, learner = node("executive"), node("learner", **training)
    assert learner.wait(SECONDS) == 0
    assert f"step 0 of {STEPS}" not in learner.log.read_text()
    record = json.loads((run / "training.json").read_text())
    assert (record["steps"], record["masked_picks"]) == (STEPS, 0)
    assert "return 1200" in learner.log.read_text()
    assert "training has ended" in executive.log.read_text()

    learner = node("learner", rl_mode="EXECUTION", **place)
    until(lambda: "the episode has ended" in executive.log.read_text(), executive, learner)
    lines = executive.log.read_text().splitlines()
    assert [line.split("selected ")[1] for line in lines if "selected " in line] == PLAN


class Announced(SymbolicEnv):
    def check(self, policy):
        print("my own class")
        super().check(policy)


def act(env):
    return env.step(np.flatnonzero(env.action_masks())[0])


def test_three_robots_overlap_and_every_wait_is_quiet_and_ends(node, monkeypatch, tmp_path):
    (rules := tmp_path / "hanging.clp").write_text(read_rules("logistics") + HANGING.format(15))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    node("executive", "logistics", world=rules, rl_node="/yard")
    env = SymbolicEnv(ros="/yard", patience=60)
    assert env.vocabulary == SymbolicEnv("logistics").vocabulary
    start, _ = env.reset()
    act(env), act(env)
    began = time.monotonic()
    assert env.reset()[0].tolist() == start.tolist()  # it has waited, and not seen the old episode

    earned, done, most = 0, False, 0
    while not done:
        if barrier := len(env.plan) == 4:
            env.hold(0)
        _, reward, done, _, _ = act(env)
        earned, most = earned + reward, max(most, len(env.executive.running))
        assert not (barrier and env.executive.running)
    assert (len(env.plan), len({robot for _, robot, _ in env.plan}), most) == (12, 3, 2)
    assert env.facts["all-delivered"]
    assert 24 <= 120 - earned <= 20 * (time.monotonic() - began) + 1  # parcel5 alone takes 24 s

    stored = ROOT / "tests/fixtures/run-symbolic-v1"  # of blocksworld
    mine = PATIENT | {"env.entrypoint": "test_blocksworld:Announced"}
    learner = node("learner", __node="yard", rl_mode="EXECUTION", model_name=stored, **mine)
    assert learner.wait(SECONDS) == 2
    assert "my own class" in learner.log.read_text()
    assert "new facts all-delivered, at(robot1#depot)" in learner.log.read_text()

    env, turns = SymbolicEnv(ros="/yard", patience=60, timeout=2.5, robots=1), []
    spin = env.executive._executor.spin_once
    monkeypatch.setattr(env.executive._executor, "spin_once", lambda x: turns.append(spin(x)))
    env.reset()
    with pytest.raises(InputError, match=r"robot1 has not finished fetch\(robot1#\w+\) within 2.5"):
        act(env)
    assert len(turns) < 100  # a busy wait would take thousands
