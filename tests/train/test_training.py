import json

import pytest
from support import HALVING, linear_policy, policy, task

from reqward import InputError, train_task
from reqward.check.proof import Prover
from reqward.evaluate.rollout import Rollouts
from reqward.evidence.verdict import Proof
from reqward.train.history import History
from reqward.train.learner import CandidatePolicy
from reqward.train.sb3 import checkpoint
from reqward.train.sb3.algorithm import build
from reqward.train.selection import RepairResult, Selector

TRIVIAL = """
horizon: 4
plant:
  state: {x: [-1, 1]}
  ACTION
  next: {x: u}
specs: [conquer x >= 0.5]
prove: {start: {x: [-1, 0]}}
"""
QUICK = {
    "ppo": {"n_steps": 32, "batch_size": 64, "learning_rate": 0.01},
    "a2c": {"n_steps": 4, "learning_rate": 0.005},
}


def trivial(algorithm):
    action = "choices: {u: [-1, 0, 1]}" if algorithm == "dqn" else "action: [u]"
    options = QUICK.get(
        algorithm, {"learning_starts": 50, "batch_size": 32, "learning_rate": 0.005, "gamma": 0.5}
    )
    return task(
        TRIVIAL.replace("ACTION", action)
        + f"train: {json.dumps({'algorithm': algorithm, 'options': options})}"
    )


@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "sac", "tqc", "crossq", "td3", "ddpg", "dqn"])
def test_each_algorithm_learns_a_trivial_task_the_same_way_twice(algorithm, tmp_path):
    for name in "ab":
        result = train_task(
            trivial(algorithm), out=tmp_path / name, steps=4000 if algorithm in QUICK else 800
        )
        assert result["eval"]["rates"]["S+T"] == 1
    assert (tmp_path / "a/policy.onnx").read_bytes() == (tmp_path / "b/policy.onnx").read_bytes()
    assert list((tmp_path / "a/tensorboard").glob("events.*"))


@pytest.mark.parametrize("algorithm", ["ppo", "sac", "crossq"])
def test_a_checkpoint_holds_the_whole_state(algorithm, tmp_path):
    model, fresh = build(trivial(algorithm), 0)[0].learn(120), build(trivial(algorithm), 1)[0]
    checkpoint.save(tmp_path / "c.pt", model, {"note": 1})
    assert checkpoint.restore(tmp_path / "c.pt", fresh) == {"note": 1}
    assert fresh.num_timesteps == model.num_timesteps
    assert (
        fresh.predict([0.3], deterministic=True)[0] == model.predict([0.3], deterministic=True)[0]
    )
    if algorithm != "ppo":
        assert (fresh.replay_buffer.rewards == model.replay_buffer.rewards).all()
        assert (fresh.replay_buffer.pos, fresh.log_ent_coef) == (120, model.log_ent_coef)
    else:
        assert fresh.env.obs_rms.mean == model.env.obs_rms.mean


def test_the_best_policy_is_kept_and_a_failed_proof_trains_on():
    halving, history = task(HALVING), History()
    selector = Selector(Prover(halving), Rollouts(halving), history)
    almost = selector.consider(
        CandidatePolicy(linear_policy(-0.318)), 1
    )  # 0.682^6 = 0.1006, at the edge
    assert (almost["rates"]["S+T"], almost["proof"], selector.finished) == (1, "falsified", False)
    assert selector.consider(CandidatePolicy(good := linear_policy(-0.5)), 2)["proof"] == "proven"
    selector.consider(CandidatePolicy(linear_policy(0.1)), 3)
    assert (history.best_step, history.policy().sha256, selector.finished) == (2, good.sha256, True)


def test_a_repaired_policy_that_passes_every_episode_is_kept_though_its_proof_is_unknown():
    halving, history = task(HALVING), History()
    selector = Selector(Prover(halving), Rollouts(halving), history)
    assert selector.consider(CandidatePolicy(linear_policy(-0.1)), 1)["rates"]["S+T"] < 0.5
    better = RepairResult(
        linear_policy(-0.5), Proof("unknown", [], "the time limit was reached"), 1
    )
    selector.conclude(lambda *_: better)
    assert (history.policy().sha256, history.repair["kept"]) == (better.policy.sha256, True)


def test_of_policies_that_always_fail_the_one_that_lasts_longer_is_kept():
    falling = task("""
        env: CartPole-v1
        variables:
          x: {fn: "obs[0]", min: -2.4, max: 2.4}
          angle: {fn: "obs[2]", min: -0.3, max: 0.3}
        specs: [ensure abs(angle) <= 0.1, achieve x >= 2]
    """)
    history = History()
    selector = Selector(Prover(falling), Rollouts(falling), history)
    for step, gain in enumerate([-1, 1, -1]):  # it pushes against the tilt, or with it
        pushing = policy(([[0, 0, 0, 0], [0, 0, gain, 0]], [0, 0], "linear"))
        point = selector.consider(CandidatePolicy(pushing), step)
        assert point["rates"]["S"] == 0
    assert history.best_step == 1


def test_dict_observations_and_the_environments_own_reward(tmp_path):
    rover = task("""
        env: Rover-v0
        reward: env
        specs: ["ensure info['distance'] <= 50"]
        train: {steps: 6000, options: {n_steps: 64, batch_size: 128, learning_rate: 0.005}}
    """)
    assert train_task(rover, out=tmp_path)["eval"]["env_return"] > -12  # standing still gives -30


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ("{options: {learning_rat: 0.1}}", 'Did you mean "learning_rate"'),
        ("{options: {batch_size: 1}}", "refuses the options"),
        ("{options: {gamma: high}}", "gamma"),
        ("{algorithm: dqn}", "cannot learn"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(train, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_task(task(HALVING + f"train: {train}"), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_divergence_is_named(tmp_path):
    with pytest.raises(InputError, match="diverged"):
        train_task(
            task(HALVING + "train: {options: {learning_rate: 1e30}}"), out=tmp_path, steps=64
        )


@pytest.mark.parametrize(
    ("algorithm", "option"),
    [("ppo", "n_epochs: 0"), ("ppo", "gamma: null"), ("ppo", "target_kl: [1]"),
     ("sac", "batch_size: 0.5"), ("sac", "train_freq: [1]"), ("td3", "action_noise: -1")],
)  # fmt: skip
def test_an_option_that_would_fail_at_the_first_update_is_refused(algorithm, option):
    with pytest.raises(InputError, match=f"option {option.split(':')[0]} must be"):
        build(task(HALVING + f"train: {{algorithm: {algorithm}, options: {{{option}}}}}"), 0)


def test_a_checkpoint_without_the_models_statistics_is_refused(tmp_path):
    raw, scaled = (build(task(HALVING + f"train: {{normalize: {x}}}"), 0)[0] for x in (False, True))
    checkpoint.save(tmp_path / "c.pt", raw, {})
    with pytest.raises(InputError, match="scaled its observations in another way"):
        checkpoint.restore(tmp_path / "c.pt", scaled)


def test_a_count_may_have_an_exponent():
    model, _ = build(task(HALVING + "train: {algorithm: sac, options: {buffer_size: 1e3}}"), 0)
    assert model.replay_buffer.buffer_size == 1000
