"""What we take Stable-Baselines3's private attributes to mean."""

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from reqward.train.sb3 import internals


def ppo(env, **options):
    return PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=3, seed=0, **options)


def test_only_a_normalised_on_policy_model_has_a_raw_observation():
    plain = ppo(make_vec_env("Pendulum-v1")).learn(8)
    normalised = ppo(env := VecNormalize(make_vec_env("Pendulum-v1"))).learn(8)

    assert internals.last_raw_observation(plain) is None
    raw = internals.last_raw_observation(normalised)
    assert raw.shape == internals.last_observation(normalised).shape == (1, 3)
    np.testing.assert_allclose(
        internals.last_observation(normalised), env.normalize_obs(env.get_original_obs())
    )


def test_the_model_acts_next_on_the_observation_that_is_set():
    model = ppo(make_vec_env("Pendulum-v1")).learn(8)
    internals.set_last_observation(model, np.float32([[1, 0, 2]]))

    model.learn(8, reset_num_timesteps=False)

    assert model.rollout_buffer.observations[0].tolist() == [1, 0, 2]


def test_the_counts_of_steps_and_updates():
    model = ppo(make_vec_env("Pendulum-v1")).learn(8)

    model.learn(24, lambda *_: model.num_timesteps <= 16, reset_num_timesteps=False)

    assert internals.total_steps(model) == 8 + 24
    assert internals.progress_remaining(model) == 1 - 16 / 32
    assert internals.count_update(model) == 2 * 3 + 1  # two rollouts, of three epochs each
