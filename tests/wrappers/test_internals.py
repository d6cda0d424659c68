"""Each reach into Gymnasium's private parts, and what the library does without it."""

import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from support import Scripted

from reqward.wrappers.internals import keep_info_exact, record_arguments, reset_at_next_step


def test_a_fraction_survives_beside_a_whole_number_in_info():
    def costs(exact):
        members = [lambda cost=cost: Scripted([0, 0], [{"cost": cost}] * 2) for cost in (0, 0.9)]
        env = SyncVectorEnv(members)
        if exact:
            keep_info_exact(env)
        return env.reset()[1]["cost"].tolist()

    assert (costs(exact=False), costs(exact=True)) == ([0, 0], [0, 0.9])


def test_an_argument_that_cannot_be_copied_is_recorded():
    with pytest.raises(TypeError, match="pickle"):
        gym.utils.RecordConstructorArgs(lock=threading.Lock())
    record_arguments(
        gym.utils.RecordConstructorArgs.__new__(gym.wrappers.TimeLimit), lock=threading.Lock()
    )


def test_the_vector_cart_pole_resets_the_chosen_members_at_its_next_step():
    env = gym.make_vec("CartPole-v1", 2, "vector_entry_point").unwrapped
    env.reset(seed=0)

    assert reset_at_next_step(env, np.array([False, True]))
    assert env.step(np.array([1, 1]))[1].tolist() == [1, 0]  # a reset pays nothing
    assert not reset_at_next_step(gym.make_vec("CartPole-v1", 2, "sync"), np.array([False, True]))
