"""Bounds, replays and the search for a failing episode, where there is only an environment."""

import json
import re
import shlex
import shutil
from collections import Counter
from statistics import median

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import approx_fprime
from support import ROOT, Scripted, cli, linear_policy, saved, task

from reqward import InputError, evaluate_policy, prove_policy, replay_episode, shape, write_report
from reqward.evaluate.search.draws import RecordingGenerator, draws
from reqward.evaluate.search.surrogate import Surrogate

ASKED = Counter()
STILL = linear_policy(0, 0, 0)
SHARED = np.random.default_rng(0)


class Pocket(gym.Env):
    """From its first step on, `gap` is the distance of (at[0], at[1], p) from a point. A ball of
    radius 0.0288 has 1e-4 of the unit cube's volume. `source` says where the start is drawn."""

    observation_space = gym.spaces.Box(-9, 9, (3,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, source="np_random"):
        self.uses = 0
        self.source, self.p, self.own = source, 0.4, np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        assert not options
        ASKED["resets"] += 1
        sources = {"np_random": self.np_random, "once": self.own, "shared": SHARED}
        self.at = (sources.get(self.source) or np.random.RandomState(seed)).random(3)
        self.uses += 1
        self.at[0] += self.source == "worn" and self.uses > 1  # which no new environment repeats
        self.fresh = True
        return self.at, {"gap": 1.0}

    def step(self, action):
        ASKED.update(steps=1, episodes=self.fresh)
        self.fresh = False
        gap = np.linalg.norm([self.at[0] - 0.3, self.at[1] - 0.8, self.p - 0.4])
        return self.at, 0.0, False, False, {"gap": gap}


class Ending(Scripted):
    def __init__(self, rows, terminates=False):
        super().__init__(rows)
        self.terminates = terminates

    def step(self, action):
        obs, reward, _, last, info = super().step(action)
        return obs, reward, last and self.terminates, last and not self.terminates, info


gym.register("Pocket-v0", Pocket)
gym.register("Ending-v0", Ending)


def pocket(spec="ensure gap >= 0.0288", source="np_random", more=""):
    return f"""
    env: {{id: Pocket-v0, kwargs: {{source: {source}}}}}
    horizon: 2
    variables: {{gap: "info['gap']", a: "obs[0]"}}
    specs: [{spec}]
    randomize: {{parameters: {{p: [0, 1]}}{more}}}
    """


def scripted(spec, rows, horizon=9, terminates=False):
    return task(f"""
    env: {{id: Ending-v0, kwargs: {{rows: {rows}, terminates: {terminates}}}}}
    horizon: {horizon}
    variables: {{x: {{fn: "obs[0]", min: -9, max: 9}}}}
    specs: ["{spec}"]
    """)


@pytest.mark.parametrize(
    ("spec", "options", "end", "margin", "step"),
    [
        ("ensure x <= 6", {}, "truncated", 6 - 5, None),
        ("ensure x <= 4", {}, "violated", 4 - 5, 2),
        ("ensure x <= 4", {"horizon": 1}, "horizon", 4 - 3, None),
        ("ensure x <= 4 during [3, 4]", {"terminates": True}, "terminated", 4 - 2, None),
        ("ensure x <= 0 during [7, 8]", {}, "truncated", None, None),
        ("achieve x >= 4", {}, "achieved", 5 - 4, None),
        ("achieve x >= 4 within 1", {}, "truncated", 3 - 4, 1),
        ("conquer x <= 3", {}, "truncated", 3 - 1, None),
        ("conquer x <= 3 within 1", {}, "truncated", 3 - 5, 2),
        ("conquer x <= 3", {"terminates": True}, "terminated", 0, 4),  # cut short
        ("encourage x >= 1", {}, "truncated", 1 - 1, None),  # the start does not count
        ("minimize x", {}, "truncated", None, None),
    ],
)
def test_how_an_episode_ends_and_by_what_margin(spec, options, end, margin, step):
    written = scripted(spec, [0, 3, 5, 2, 1], **options)
    result = evaluate_policy(written, linear_policy(0), episodes=2)
    assert {key: count for key, count in result.ends.items() if count} == {end: 2}
    assert (result.margins, len(result.failures)) == ({spec: margin}, 2 * (step is not None))
    assert replay_episode(written, linear_policy(0), 0).broken.get(spec) == step
    found = prove_policy(written, linear_policy(0), episodes=3).counterexample
    assert (found and found.step) == step


def test_each_failure_of_an_evaluation_replays_from_its_seed_alone():
    noisy = task(pocket("ensure gap >= 0.3", more=", sensor_noise: 0.1, action_delay: [0, 2]"))
    result = evaluate_policy(noisy, STILL, episodes=120)
    assert (
        0 < len(result.failures) == result.ends["violated"] == round(120 * (1 - result.rates["S"]))
    )
    replays = [replay_episode(noisy, STILL, seed) for seed in result.failures]
    assert (
        min(r.margins["ensure gap >= 0.3"] for r in replays) == result.margins["ensure gap >= 0.3"]
    )
    assert all(r.broken for r in replays)
    assert result.confidence["S"] == result.bounds["ensure gap >= 0.3"] < result.rates["S"]

    first = replays[0]  # given parameters leave the start and the noise as they were
    assert replay_episode(noisy, STILL, first.seed, parameters=first.parameters) == first
    moved = replay_episode(noisy, STILL, first.seed, parameters={"p": 1})
    assert (moved.broken, moved.observations[:2]) == ({}, first.observations)


@pytest.mark.parametrize(
    ("given", "words"),
    [({"q": 1}, 'draws no "q"'), ({"p": 2}, "from 0 to 1"), ({"action_delay": 0.5}, "whole")],
)
def test_only_values_that_could_be_drawn_are_replayed(given, words):
    delayed = task(pocket(more=", action_delay: [0, 2]"))
    with pytest.raises(InputError, match=words):
        replay_episode(delayed, STILL, 0, parameters=given)
    with pytest.raises(InputError, match=words):
        shape(Pocket(), delayed, "env").reset(options={"randomize": given})


@pytest.mark.parametrize(("rate", "reached"), [(0.5, True), (0.89, None), (0.97, False)])
def test_a_rate_is_reached_missed_or_left_open(rate, reached):
    result = evaluate_policy(task(pocket("ensure a <= 0.9")), STILL, episodes=200, rate=rate)
    assert result.reached is reached


def test_too_few_episodes_for_a_rate_are_refused_before_any_is_run():
    ASKED.clear()
    with pytest.raises(InputError, match="at least 299"):
        evaluate_policy(task(pocket()), STILL, episodes=298, rate=0.99)
    assert not ASKED


def test_episodes_that_repeat_each_other_count_once():
    with pytest.warns(UserWarning, match="repeat each other"):
        result = evaluate_policy(task(pocket("ensure a <= 2", "once")), STILL)
    assert result.confidence["S"] == pytest.approx(0.05 ** (1 / 10))


@pytest.mark.parametrize(
    ("spec", "source"),
    [
        ("ensure gap >= 0.0288", "np_random"),
        ("ensure gap >= 0.0288", "legacy"),
        ("conquer gap >= 0.0288 and a / 1000 >= -0.001", "np_random"),  # the second is the least
        ("ensure (1 if gap < 0.0288 else 0) <= 0", "np_random"),  # a flag
        ("ensure a >= 0.0001", "np_random"),
    ],
)
def test_a_failure_of_one_in_10_000_is_found_in_a_tenth_of_the_episodes(spec, source):
    planted, spent = task(pocket(spec, source)), []
    for seed in range(3):
        ASKED.clear()
        proof = prove_policy(planted, STILL, seed=seed)
        assert (proof.search.resets, proof.search.steps) == (ASKED["resets"], ASKED["steps"])
        spent.append(proof.search.resets if source == "np_random" else ASKED["episodes"])
        found = proof.counterexample
        again = replay_episode(planted, STILL, found.seed, parameters=found.parameters)
        assert (again.broken, again.observations) == ({spec: found.step}, found.states)
    assert median(spent) <= np.log(2) / 1e-4 / 10


def test_a_search_that_finds_nothing_is_unknown_within_its_limits_and_repeats():
    safe = task(pocket("ensure gap >= -0.1, encourage a <= 0"))
    proof, again = (prove_policy(safe, STILL, episodes=200) for _ in range(2))
    assert [r.verdict for r in proof.requirements] == ["unknown", "measured"]
    assert (proof.verdict, proof.search.episodes, again.search) == ("unknown", 200, proof.search)
    assert prove_policy(safe, STILL, timeout=1e-9).search.episodes == 0


def test_a_failure_that_does_not_replay_is_no_counterexample():
    proof = prove_policy(task(pocket("ensure a <= 1", "worn")), STILL)
    assert (proof.verdict, proof.counterexample) == ("unknown", None)
    assert "not again from the same seed" in proof.reason
    with pytest.warns(UserWarning, match="does not follow its seed"):
        assert prove_policy(task(pocket("ensure a <= -1", "shared")), STILL).verdict == "falsified"


@pytest.mark.parametrize(
    ("text", "verdict", "of_spec"),
    [
        (pocket("ensure a <= 2"), "proven", "unknown"),
        (pocket("ensure a <= 0.5"), "falsified", "falsified"),
        (pocket("ensure a <= 1", "worn"), "unknown", "unknown"),
        (pocket().replace("Pocket-v0", "Absent-v0"), "proven", "measured"),
        (pocket().replace("source: np_random", "ros: /node"), "proven", "measured"),
    ],
)
def test_properties_are_proven_beside_the_search(text, verdict, of_spec, tmp_path):
    saved(tmp_path / "p.drlp", "0 <= x[0] <= 1\n@Exp\ny[0] <= 1")
    path = saved(tmp_path / "t.yaml", f"{text}properties: [p.drlp]")
    certificate = tmp_path / "c.json"
    proof = prove_policy(path, STILL, episodes=40, certificate=certificate)
    assert (proof.verdict, [r.verdict for r in proof.requirements]) == (
        verdict,
        [of_spec, "proven"],
    )
    assert certificate.exists() == (verdict == "proven") == ("no part of" in proof.reason)


def test_the_commands_replay_what_they_print(tmp_path):
    text = "env: Pendulum-v1\nhorizon: 5\nspecs: ['ensure abs(obs[2]) <= 4']\n"
    saved(tmp_path / "t.yaml", text + "randomize: {parameters: {g: [9, 11]}}")
    given = (tmp_path / "t.yaml", "--policy", saved(tmp_path / "p.onnx", STILL))
    measured = cli("eval", *given, "--rate", 0.99)
    assert (measured.returncode, "Over 299 episodes" in measured.stdout) == (1, True)
    seed = re.search(r'--seed": (\d+)', measured.stdout)[1]
    assert cli("replay", *given, "--seed", seed).returncode == 1

    proved = cli("prove", *given)
    again = cli("replay", *given, *shlex.split(proved.stdout.splitlines()[-1]), "--json")
    assert (proved.returncode, again.returncode) == (1, 1)
    assert f"fails at step {again.json['steps']}," in proved.stdout
    assert cli("replay", *given, "--seed", 0, "--set", "g").returncode == 2


def test_the_report_gives_the_bound_and_an_old_record_none(tmp_path):
    out = shutil.copytree(ROOT / "tests/fixtures/run-folder-v2", tmp_path / "run")
    assert "confidence" not in write_report(out).read_text()
    record = json.loads((out / "episodes.json").read_text())
    record["eval"] = evaluate_policy(out / "task.yaml", out / "policy.onnx", episodes=30).to_json()
    (out / "episodes.json").write_text(json.dumps(record))
    (out / "result.json").unlink()
    page = write_report(out).read_text()
    # 0.05^(1/30) = 0.90497
    assert "measured only: met in at least 90.4% of episodes, with 95% confidence" in page
    assert ">proven<" not in page


def test_the_recorded_calls_give_what_any_seed_draws():
    def reset(rng):
        rng.shuffle(names := ["a", "b", "c"])
        rng.choice(names)
        return [*rng.uniform([0, 5], [1, 6]), rng.normal(scale=2), rng.choice(7), rng.integers(9)]

    assert reset(recorder := RecordingGenerator(1)) == reset(np.random.default_rng(1))
    expected = [reset(np.random.default_rng(seed)) for seed in (2, 3)]
    assert draws(recorder.calls, [2, 3]).tolist() == expected


def test_the_surrogate_has_its_gradient_and_ignores_what_does_not_matter():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(2, 40, 4))
    fitted = Surrogate(x, np.sin(x[:, 1]))
    assert np.median(np.abs(fitted.mean(new) - np.sin(new[:, 1]))) < 0.02
    at = rng.normal(size=6)
    slopes = approx_fprime(at, lambda point: fitted._loss(point)[0], 1e-6)
    np.testing.assert_allclose(fitted._loss(at)[1], slopes, atol=1e-3)
