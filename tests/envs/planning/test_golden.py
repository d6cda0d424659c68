"""irl-gym's recorded outputs. Every row is reproduced, with these exceptions, each a fault of its:

1. Stickbug's run `slow_command_ignored`: our base obeys the command.
2. `reqward/Sailing-v0` numbers its actions from 0, so the recorded ones are shifted by 1 there.
3. SailingBR's episodes hold under `p_break: 0`; its single transitions hold as it is.
"""

import json

import gymnasium as gym
import numpy as np
import pytest
from support import DATA, needs_data

from reqward.compat.irl_gym import envs

pytestmark = [needs_data, pytest.mark.parametrize("home", ["reqward", "compat"])]
GRIDS = ["gridworld_default", "gridworld_small", "gridtunnel_documented", "gridtunnel_overlap"]
SEAS = ["sailing_default", "sailing_small"]


@pytest.fixture(scope="module")
def golden():
    recorded = json.loads((DATA / "golden" / "planning_envs.json").read_text())
    assert [case["name"] for case in recorded["cases"]] == GRIDS + SEAS
    return {case["name"]: case for case in recorded["cases"]} | recorded["stickbug"]


def make(home, name, params):
    if home == "compat":
        return getattr(envs, f"{name}Env")(seed=0, params=params)
    return gym.make(f"reqward/{name}-v0", seed=0, params=params).unwrapped


def close(value):
    return pytest.approx(value, rel=0, abs=1e-9)


def check_transitions(env, case, shift=0, **more):
    for row in case["transitions"]:
        before, _ = env.reset(options={"state": {"pose": row["pose"], **more}})
        after, reward, terminated, truncated, info = env.step(row["action"] + shift)
        assert after["pose"].tolist() == row["next_pose"]
        assert (terminated, truncated) == (row["terminated"], False)
        assert [reward, info["distance"]] == close([row["reward"], row["distance"]])
        assert env.reward(before, row["action"] + shift, after) == close(row["reward"])


def check_episodes(env, case, shift=0, **more):
    for episode in case["episodes"]:
        env.reset(options={"state": {"pose": episode.get("start") or case["start"], **more}})
        steps = [env.step(action + shift) for action in episode["actions"]]
        assert [step[0]["pose"].tolist() for step in steps] == episode["poses"]
        assert [step[1] for step in steps] == close(episode["rewards"])
        assert [step[2] for step in steps] == episode["terminated"]


@pytest.mark.parametrize("name", GRIDS)
def test_grids(golden, home, name):
    case = golden[name]
    env = make(home, case["env"], case["params"] | {"p": 0})
    assert env.reset()[0]["pose"].tolist() == case["start"]
    for cell, reward in np.ndenumerate(case["reward_by_next_pose"]):
        assert abs(env.reward(None, None, {"pose": cell}) - reward) <= 1e-9
    for row in case["get_actions"]:
        actions, states = env.get_actions({"pose": row["pose"]})
        assert actions == row["actions"]
        assert [state["pose"].tolist() for state in states] == row["next_poses"]
    check_transitions(env, case)
    check_episodes(env, case)


@pytest.mark.parametrize("boat", ["Sailing", "SailingBR"])
@pytest.mark.parametrize("name", SEAS)
def test_sailing(golden, home, name, boat):
    case, shift = golden[name], int(home == "reqward")
    env = make(home, boat, case["params"] | {"p": 0})
    check_transitions(env, case, shift, wind=case["wind"])
    if boat == "SailingBR":
        env.reset(options={"p_break": 0})
    check_episodes(env, case, shift, wind=case["wind"])


def test_stickbugs_runs(golden, home):
    for run in golden["runs"]:
        env = make(home, "Stickbug", golden["params"])
        viewer = make("compat", "Stickbug", golden["params"])
        for number, row in enumerate(run["steps"]):
            _, reward, _, _, info = env.step(row["action"])
            obs, _ = viewer.observe(env.get_state())
            assert [reward, info["time"]] == close([row["reward"], row["time"]])
            if run["name"] == "slow_command_ignored":
                assert row["base_velocity"] == [0, 0, 0, 0]
                assert obs["base"]["velocity"] == close([0.05, 0, 0, 0])
                assert obs["base"]["pose"] == close([1.35 + 0.005 * number, -5, 0, 0])
                continue
            assert obs["base"]["pose"] == close(row["base_pose"])
            assert obs["base"]["velocity"] == close(row["base_velocity"])
            positions = {name: arm["position"] for name, arm in obs["arms"].items()}
            assert positions == {name: close(arm) for name, arm in row["arms"].items()}


def test_stickbugs_rewards(golden, home):
    for row in golden["rewards"]:
        flowers = {"orchard": {"flowers": [[3, 0, 1]] * row["flowers"]}}
        env = make(home, "Stickbug", golden["params"] | flowers)
        before, after = (
            env.get_state()._replace(time=time, pollinated=frozenset(range(row[count])))
            for time, count in ((0, "pollinated_before"), (row["dt"], "pollinated_after"))
        )
        assert env.reward(before, None, after) == close(row["reward"])


def test_stickbugs_defaults_are_the_samples(golden, home):
    sample, default = (make(home, "Stickbug", params) for params in (golden["params"], None))
    actions = np.random.default_rng(0).uniform(-1, 1, (20, 39))
    for action in actions:
        sample.step(action), default.step(action)
    assert sample.get_state() == default.get_state()
