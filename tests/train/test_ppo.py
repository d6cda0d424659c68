import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from reqward.train.sb3 import ppo
from reqward.train.sb3.mlp import ACTIVATIONS
from reqward.train.sb3.ppo import DirectPPO


def trained(algorithm, env, activation=torch.nn.Tanh, net=(8, 5), **options):
    policy = {"activation_fn": activation, "net_arch": list(net)}
    options = {"n_steps": 16, "batch_size": 21, "n_epochs": 3, "learning_rate": 0.02} | options
    with pytest.warns(UserWarning, match="mini-batch"):  # the last one has a single row
        model = algorithm(
            "MlpPolicy", make_vec_env(env, 4), policy_kwargs=policy, seed=3, **options
        )
    return model.learn(128)


def assert_same(ours, theirs, tolerance=2e-4):
    for (name, a), b in zip(
        ours.policy.named_parameters(), theirs.policy.parameters(), strict=True
    ):
        np.testing.assert_allclose(a.detach(), b.detach(), atol=tolerance, rtol=0, err_msg=name)
    assert ours._n_updates == theirs._n_updates


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_it_learns_the_weights_that_the_library_does(env, activation):
    options = {"ent_coef": 0.05, "clip_range": 0.02}
    ours, theirs = (trained(kind, env, activation, **options) for kind in (DirectPPO, PPO))

    assert ours._direct
    assert_same(ours, theirs)
    logged, expected = ours.logger.name_to_value, theirs.logger.name_to_value
    assert logged.keys() == expected.keys()
    assert expected["train/clip_fraction"] > 0
    for name in expected.keys() - {"train/loss", "train/approx_kl"}:  # there, of the last ones only
        assert logged[name] == pytest.approx(expected[name], rel=1e-3, abs=1e-3), name


@pytest.mark.parametrize(
    "options",
    [
        {"target_kl": 0.002},
        {"normalize_advantage": False, "vf_coef": 0.01, "max_grad_norm": 100},
        {"net": ()},
        {"use_sde": True},
        {"clip_range_vf": 0.1},
    ],
)
def test_it_follows_the_librarys_options(options):
    assert_same(*(trained(kind, "Pendulum-v1", **options) for kind in (DirectPPO, PPO)))


def test_a_second_thread_changes_nothing(monkeypatch):
    alone = trained(DirectPPO, "Pendulum-v1")
    monkeypatch.setattr(ppo, "_WORTH_A_THREAD", 0)
    monkeypatch.setenv("REQWARD_THREADS", "2")

    assert_same(trained(DirectPPO, "Pendulum-v1"), alone, tolerance=0)


def test_the_library_loads_what_it_saves(tmp_path):
    model, obs = trained(DirectPPO, "Pendulum-v1"), gym.make("Pendulum-v1").reset(seed=0)[0]
    model.save(tmp_path / "model.zip")

    loaded = PPO.load(tmp_path / "model.zip")

    assert loaded.predict(obs, deterministic=True)[0] == model.predict(obs, deterministic=True)[0]
