"""No verdict is "proven" against the evidence, or of less than it says."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
from support import HALVING, Scripted, cli, linear_policy, policy, saved, task

from reqward import (
    InputError,
    Runtime,
    audit_certificate,
    check_task,
    evaluate_policy,
    prove_policy,
    run_task,
    shape,
    write_report,
)
from reqward.evaluate.recording import record


class Stage(gym.Env):
    """x' = x + gain * u, kept and shown in the type of this `name`."""

    def __init__(self, gain, name="float64", start=0):
        self.gain, self.kind, self.start = gain, np.dtype(name), start
        self.observation_space = gym.spaces.Box(-1e3, 1e3, (1,), self.kind)
        self.action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.full(1, self.start, self.kind)
        return self.state, {}

    def step(self, action):
        self.state = (self.state + self.gain * np.asarray(action, float)).astype(self.kind)
        return self.state, 0.0, False, False, {}


gym.register("Stage-v0", Stage)


def stage(gain, real, start, kind="float64", ode=False, limit=1e3):
    equation = (
        f"period: 0.001, ode: {{x: {1000 * gain} * u}}" if ode else f"next: {{x: x + {gain} * u}}"
    )
    return task(f"""
    env: {{id: Stage-v0, kwargs: {{gain: {real}, name: {kind}}}}}
    horizon: 50
    plant: {{state: [x], action: [u], {equation}, env_state: state}}
    specs: [ensure x <= {limit}]
    reward: env
    prove: {{start: {{x: [{start}, {1.01 * start}]}}, forever: false}}
    """)


@pytest.mark.parametrize("ode", [False, True])
@pytest.mark.parametrize(
    ("gain", "start", "kind"),
    [(5e-7, 5e-6, "float32"), (1e-4, 0.1, "float32"), (1e-6, 300, "float64"), (0.5, 1, "float32")],
)
def test_each_step_is_judged_against_its_own_change(gain, start, kind, ode):
    assert check_task(stage(gain, gain, start, kind, ode)).ok
    for real in (-gain, 1.1 * gain, 0):
        assert not check_task(stage(gain, real, start, kind, ode)).ok


def test_steps_that_rounding_hides_are_no_agreement():
    text = """
    env: {id: Stage-v0, kwargs: {gain: 2e-5, name: float32, start: 300}}
    horizon: 50
    plant: {state: [x], action: [u], next: {x: x + 2e-5 * u}}
    specs: [ensure x <= 900]
    reward: env
    """
    assert "too small to be compared" in check_task(task(text)).mismatches[0]


def test_small_differences_that_add_up_to_a_violation_withdraw_the_proof():
    drifting = stage(1e-3, 1.0003e-3, 0, limit=0.050005)  # 50 steps reach 0.05, or really 0.050015
    assert check_task(drifting).ok
    proof = prove_policy(drifting, policy(([[0]], [1], "linear")))
    assert (proof.verdict, "goes on to break" in proof.reason) == ("unknown", True)


def test_the_guard_sees_a_tiny_plant_that_is_wired_backwards(tmp_path):
    text = HALVING.replace("x + u", "x + 1e-6 * u").replace("[-2, 2]", "[-2e-6, 2e-6]")
    network = saved(tmp_path / "p.onnx", linear_policy(-5e5))
    runtime = Runtime(task(text.replace("[-1, 1]", "[-1e-6, 1e-6]")), policy=network, fallback=[0])
    for x in (8e-7, 4e-7, 6e-7):
        runtime.step([x])
    assert [(alarm.kind, alarm.step) for alarm in runtime.alarms] == [("plant", 2)]


def test_a_run_says_no_proven_beside_episodes_that_contradict_it(tmp_path, monkeypatch):
    def failing(*arguments):
        episodes = record(*arguments)
        episodes["eval"]["requirements"]["conquer abs(x) <= 0.1"] = 0.98
        return episodes

    monkeypatch.setattr("reqward.run.stages.record", failing)
    said, run = [], tmp_path / "run"
    result = run_task(task(HALVING), out=run, on_verdict=said.append)
    assert said[0]["verdict"] == result["verdict"] == "unknown"
    assert "fails in 2 of 100 episodes" in said[0]["reason"]
    assert not (run / "certificate.json").exists()


def test_a_replaced_policy_ends_what_was_said_of_it(tmp_path):
    run = tmp_path / "run"
    assert run_task(task(HALVING), out=run)["verdict"] == "proven"
    shutil.copy(saved(tmp_path / "other.onnx", linear_policy(1)), run / "policy.onnx")
    for again in (lambda: run_task(task(HALVING), out=run), lambda: write_report(run)):
        with pytest.raises(InputError, match=r"policy\.onnx: the file is not the one"):
            again()


COUNTING = HALVING.split("specs:")[0] + "prove: {start: {x: [0, 0.1]}}\n"
ONE = policy(([[0]], [1], "linear"))


@pytest.mark.parametrize(
    ("specs", "verdict", "words"),
    [
        (["ensure x <= 6.5 during [0, 7]"], "unknown", "raise the horizon to 7"),
        (["ensure x <= 6.5 during [0, 6]"], "proven", "for 6 steps"),
        (
            ["ensure x <= -9 during [2, 5]", "achieve x >= 0.5"],
            "unknown",
            "before its window opens",
        ),
        (["ensure x <= 9", "achieve x >= 0.5"], "proven", "is achieved, by step 1 at the latest"),
    ],
)
def test_a_claim_is_no_more_than_what_was_covered(specs, verdict, words, tmp_path):
    files = saved(tmp_path / "t.yaml", f"{COUNTING}specs: {specs}"), saved(tmp_path / "p.onnx", ONE)
    said = cli("prove", files[0], "--policy", files[1]).stdout
    assert (said.split(",")[0].lower(), words in said) == (verdict, True), said


def test_a_proof_for_all_time_covers_a_window_after_the_horizon(tmp_path):
    late = task(HALVING.replace("<= 1.5", "<= 1.5 during [0, 99]"))
    assert (
        prove_policy(late, linear_policy(-0.5), certificate=tmp_path / "c.json").scope
        == "unbounded"
    )
    assert audit_certificate(tmp_path / "c.json").valid


@pytest.mark.parametrize(
    ("spec", "wrong"), [("conquer x <= 0", "proven"), ("ensure x > 0", "falsified")]
)
def test_underflow_decides_nothing(spec, wrong):
    text = COUNTING.replace("x + u", "1e-60 * x").replace("[0, 0.1]", "[1, 2]")
    assert prove_policy(task(f"{text}specs: [{spec}]"), ONE, timeout=2).verdict != wrong


class Falling(Scripted):
    """Ends by itself after three steps, with x at 0 and its legs as given."""

    def __init__(self, legs=0):
        super().__init__([[1, 0], [1, 0], [0, 0], [0, legs]])

    def step(self, action):
        obs, reward, _, last, info = super().step(action)
        return obs, reward, last, False, info


gym.register("Falling-v0", Falling)
LANDING = (
    "variables: {x: {fn: 'obs[0]', min: 0, max: 1}, legs: 'obs[1]'}\nspecs: [conquer x <= 0.5]\n"
)
THEIRS = "variables: [{name: x, fn: 'state[0]', min: 0, max: 1}]\nspecs: ['conquer \"x\" <= 0.5']\n"


@pytest.mark.parametrize(
    ("text", "legs", "met"),
    [
        (LANDING + "horizon: 9", 1, False),
        (LANDING + "horizon: 3", 0, True),  # it is not early
        (LANDING + "horizon: 9\ngood_end: legs", 0, False),
        (LANDING + "horizon: 9\ngood_end: legs", 1, True),
        (LANDING + "horizon: 9\ngood_end: obs[1] > 0", 1, True),
        (LANDING + "horizon: 9\ngood_end: true", 0, True),
        (THEIRS + "horizon: 9", 0, True),
    ],
)
def test_an_early_end_meets_a_conquer_only_if_it_is_good(text, legs, met):
    landing = task(f"env: {{id: Falling-v0, kwargs: {{legs: {legs}}}}}\n{text}")
    assert evaluate_policy(landing, linear_policy(0, 0), episodes=2).rates["S+T"] == met
    for method, least in (("pam", 1.5), ("tltl", 0)):
        both = shape(gym.make_vec("Falling-v0", 2, legs=legs), landing, method)
        both.reset()
        paid = [both.step(np.zeros((2, 1)))[1] for _ in range(3)]
        assert (paid[-1] > least).tolist() == [met] * 2


@pytest.mark.parametrize("vector", [False, True])
def test_the_sum_of_one_number_in_info_is_refused_when_it_is_seen(vector):
    def play(cost):
        def make():
            return Scripted([0, 0], [{}, {"cost": cost}])

        text = "variables: {all: {fn: \"sum(info['cost'])\", initial: 0}}\nspecs: [ensure all <= 2]"
        env = shape(gym.vector.SyncVectorEnv([make]) if vector else make(), task(text), "env")
        env.reset()
        return env.step(np.zeros((1, 1)))[2]

    assert play(np.array([1.0, 2.0]))
    with pytest.raises(InputError, match="does not run over time"):
        play(1.0)
