"""A researcher has an environment with Dict observations, and a model under VecNormalize."""

import csv
import json
from itertools import groupby
from statistics import fmean

import pytest

ROVER = """
import json
import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

class Rover(gym.Env):
    observation_space = Dict(  # not in alphabetical order
        position=Box(-50, 50, (2,)), battery=Box(0, 100, (1,)), gear=Discrete(3)
    )
    action_space = Box(-2, 2, (2,))

    def __init__(self, diary=None):
        self.diary = diary

    def observe(self):
        battery = np.float32([self.battery])
        return {"position": np.float32(self.at), "battery": battery, "gear": self.gear}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seed, self.at, self.battery, self.gear = seed, np.zeros(2), 100.0, 0
        return self.observe(), {"distance": 1.0}

    def step(self, action):
        self.at = self.at + 0.2 * action + self.np_random.normal(0, 0.4, 2)
        power = float(np.abs(action).sum() + self.np_random.uniform(0, 2))
        self.battery, self.gear = self.battery - power, min(int(power), 2)
        distance = float(np.hypot(self.at[0] - 1, self.at[1]))
        info = {"distance": distance, "crashed": bool(self.at[0] < -0.8), "motor": {"power": power}}
        if power > 1.8:
            info["hot"] = True
        if self.diary:
            with open(self.diary, "a") as diary:
                print(json.dumps([self.seed, info]), file=diary)
        return self.observe(), -distance, False, False, info | {"weather": "fine"}

gym.register("Rover-v0", Rover, max_episode_steps=8)
"""
VARIABLES = """
horizon: 8
variables:
  east: "obs['position'][0]"
  distance: {fn: "info['distance']", min: 0, max: 4}
  crashed: {fn: "info['crashed']", initial: 0}
  power: {fn: "info['motor']['power']", min: 0, max: 6, initial: 0}
fallback: [0, 0]
train: {steps: 64, envs: 1, options: {n_steps: 64, n_epochs: 1}}
"""
SPECS = "specs: [ensure not crashed, achieve distance <= 0.5, encourage power <= 1.5]\n"
MACHINE = """
events: {near: distance <= 0.9, hot: "info.get('hot', 0)"}
machine:
  otherwise: stay
  states: {out: [{when: near, to: back, reward: 0.25}], back: [{when: hot, to: success}]}
specs: [ensure not crashed]
"""
INPUTS = ["east", "position[1]", "battery[0]", "gear_is_0", "gear_is_1", "gear_is_2"]

TRAIN = """
import gymnasium as gym, numpy as np, onnxruntime, pytest, reqward, rover
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

def make(method="hprs"):
    return reqward.shape(gym.make("Rover-v0"), "task.yaml", method)

envs = make_vec_env(make, 2, seed=0)
envs = VecNormalize(envs, norm_obs_keys=["position", "battery"], clip_obs=3)
model = PPO("MultiInputPolicy", envs, n_steps=64, n_epochs=2, learning_rate=0.01, seed=0).learn(128)
model.save("model.zip")
envs.save("statistics.pkl")
reqward.export(model, "policy.onnx")

loaded = PPO.load("model.zip")
with pytest.raises(reqward.InputError, match="trained under VecNormalize"):
    reqward.export(loaded, "wrong.onnx")
with pytest.raises(reqward.InputError, match="PPO.load"):
    reqward.export("model.zip", "wrong.onnx")
with pytest.raises(reqward.InputError, match="reqward.export"):
    reqward.evaluate_policy("task.yaml", model)
reqward.export(loaded, "loaded.onnx", normalizer=VecNormalize.load("statistics.pkl", envs.venv))
assert open("loaded.onnx", "rb").read() == open("policy.onnx", "rb").read()

def predict(obs):
    return model.predict(envs.normalize_obs(obs), deterministic=True)[0]

env, session = gym.make("Rover-v0"), onnxruntime.InferenceSession("policy.onnx")
env.observation_space.seed(0)
for obs in [env.observation_space.sample() for _ in range(20)]:  # mostly beyond clip_obs
    flat = np.float32([[*obs["position"], *obs["battery"], *np.eye(3)[obs["gear"]]]])
    assert np.allclose(session.run(None, {"observation": flat})[0][0], predict(obs), atol=1e-5)

spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
runtime = reqward.Runtime("task.yaml", policy="policy.onnx", log="log.csv", **spaces)
assert runtime.info_keys == ["crashed", "distance", "motor"] and not runtime.covered
ends, robust = {}, make("tltl")
for seed in range(30):  # each episode has its own log
    (obs, info), done, nearest = robust.reset(seed=seed), False, 1.0
    while not done:
        action = runtime.step(obs, info)
        assert np.allclose(action, predict(obs), atol=1e-5)
        obs, reward, done, _, info = robust.step(action)
        nearest = min(nearest, info["distance"])
    assert reward == pytest.approx(min(-1 if info["crashed"] else 1, 0.5 - nearest))
    last = runtime.step(obs, info)
    if info["crashed"]:
        assert runtime.alarms[0].kind == "safety" and not last.any()
    scored, outcome = reqward.monitor_log("task.yaml", runtime.log), info["reqward"]["outcome"]
    assert (scored["score"], scored["steps"]) == (pytest.approx(outcome["score"]), outcome["steps"])
    ends[outcome["safe"], outcome["target"]] = runtime.log
    runtime.reset()
assert len(ends) == 3
ends[False, False].rename("crash.csv")
with pytest.raises(reqward.InputError, match="-1 is not in Discrete"):
    runtime.step(obs | {"gear": -1}, info)

reqward.run_task("staged.yaml", out="staged")  # here, since starting torch again is slow
"""

FOLLOW = """
import gymnasium as gym, numpy as np, reqward, rover

env, runtime = gym.make("Rover-v0"), reqward.Runtime("staged")
shaped, finished = reqward.shape(gym.make("Rover-v0"), "staged.yaml", "sparse"), 0
for seed in range(30):
    (obs, info), _, state, done = env.reset(seed=seed), shaped.reset(seed=seed), "out", False
    runtime.reset()
    action = runtime.step(obs, info)
    while not done:
        obs, *_, info = env.step(action)
        flat, reward, terminated, truncated, _ = shaped.step(action)
        if state == "out":
            state, due = ("back", 0.25) if info["distance"] <= 0.9 else ("out", 0)
        else:
            state, due = ("success", 1) if "hot" in info else ("back", 0)
        action, done = runtime.step(obs, info), terminated or truncated
        assert (reward, runtime.status()["machine"]["state"]) == (due, state)
        assert flat[-2:].tolist() == [state == "out", state == "back"]
    finished += state == "success"
assert 0 < finished < 30
"""


@pytest.fixture
def researcher(user):
    user.write("rover.py", ROVER)
    user.write("task.yaml", f"env: rover:Rover-v0{VARIABLES}{SPECS}")
    user.write("staged.yaml", f"env: rover:Rover-v0{VARIABLES}{MACHINE}")
    return user


def count(diary):
    """Return (safe, on target, comfort, return) for each episode that the environment noted."""
    rows = sorted(map(json.loads, diary.read_text().splitlines()), key=lambda row: row[0])
    episodes = [[info for _, info in steps] for _, steps in groupby(rows, lambda row: row[0])]
    return [
        (
            not any(step["crashed"] for step in steps),
            any(step["distance"] <= 0.5 for step in steps),
            fmean(step["motor"]["power"] <= 1.5 for step in steps),
            -sum(step["distance"] for step in steps),
        )
        for steps in episodes
    ]


def test_from_an_own_model_to_its_score_its_proof_and_its_guard(researcher):
    user = researcher
    draft = user.reqward("init", "--env", "rover:Rover-v0").stdout
    assert """info_crashed: {fn: "info['crashed']", min: 0.0, max: 1.0, initial: 0}""" in draft
    assert "info['motor']['power']" in draft
    assert "info.get('hot', 0)" in draft
    assert "weather" not in draft

    user.python(TRAIN)
    crash = user.reqward("monitor", "task.yaml", "crash.csv", "--json", status=1).json
    assert (crash["safe"], crash["ended"]) == (False, "violation")

    user.write(
        "noted.yaml", f"env: {{id: 'rover:Rover-v0', kwargs: {{diary: d}}}}{VARIABLES}{SPECS}"
    )
    measured = user.reqward("eval", "noted.yaml", "--policy", "policy.onnx", "--json").json
    episodes = count(user.folder / "d")
    assert len(episodes) == 100
    assert measured["rates"] == pytest.approx(
        {
            "S": fmean(safe for safe, *_ in episodes),
            "S+T": fmean(safe and target for safe, target, *_ in episodes),
            "S+T+C": fmean(safe * target * comfort for safe, target, comfort, _ in episodes),
        }
    )
    assert 0 < measured["rates"]["S+T+C"] < measured["rates"]["S+T"] < measured["rates"]["S"] < 1
    assert measured["env_return"] == pytest.approx(fmean(paid for *_, paid in episodes))

    answer = user.reqward("explain", "sensitivity", "policy.onnx", "--task", "task.yaml", "--json")
    assert [feature["name"] for feature in answer.json["features"]] == INPUTS
    assert answer.json["at"] == [0, 0, 100, 1, 0, 0]

    # At a start, moving east by 0.1 changes the action by no more than the proven upper end.
    (push, _), limit = answer.json["at_output"], answer.json["features"][0]["upper"] + 1e-4
    box = "[-0.1, 0, 100, 1, 0, 0] <= x[0] <= [0.1, 0, 100, 1, 0, 0]"
    user.write("calm.drlp", f"@Pre\n{box}\n@Exp\n{push - limit} <= y[0][0] <= {push + limit}")
    verdict = user.reqward("verify", "policy.onnx", "calm.drlp", "--method", "fixed", "--json")
    assert verdict.json["verdict"] == "proven"

    # The same environment in stages, by a machine over its info keys.
    names = enumerate([*INPUTS, "state_is_out", "state_is_back"])
    listed = ", ".join(f"{place} {name}" for place, name in names)
    assert f"inputs are {listed}." in user.reqward("check", "staged.yaml").stdout

    result = json.loads((user.folder / "staged" / "result.json").read_text())
    assert result["verdict"] != "proven"
    assert 0 < result["eval"]["requirements"]["complete the machine"] < 1
    user.python(FOLLOW)


def test_a_study_compares_rewards_on_the_own_environment(researcher):
    user = researcher
    user.write("s.yaml", "tasks: [task.yaml]\nmethods: [hprs, tltl]\nseeds: 2\nepisodes: 20")
    study = user.reqward("study", "s.yaml", "--jobs", "1", "--out", "study", "--json").json
    runs, summary = (
        list(csv.DictReader((user.folder / "study" / name).read_text().splitlines()))
        for name in ("results.csv", "summary.csv")
    )
    assert (study["failed"], len(runs)) == (0, 4)
    means = {r["method"]: float(r["mean"]) for r in summary if r["task"] and r["measure"] == "PAM"}
    assert means == pytest.approx(
        {m: fmean(float(r["PAM"]) for r in runs if r["method"] == m) for m in ("hprs", "tltl")}
    )
    for run in runs:  # PAM = safe + target / 2 + comfort / 4
        safe, target, comfort = map(float, [*run.values()][-3:])
        assert float(run["PAM"]) == pytest.approx(safe + target / 2 + comfort / 4)
