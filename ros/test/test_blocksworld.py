"""The learning node, the executive node and the client, over real services and actions."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from cx_nodes import HANGING, PATIENT, PLAN, ROOT, SECONDS, selected, until

from reqward import InputError
from reqward.symbolic.env import SymbolicEnv
from reqward.symbolic.worlds import read_rules

STEPS, HANGS_AT = 212, 150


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
    assert selected(executive) == PLAN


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
