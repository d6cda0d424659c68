import gymnasium as gym
import numpy as np
import pytest
from support import HALVING, Scripted, task

from reqward import InputError, load_task
from reqward.check.proof import Prover
from reqward.task.revise import revise
from reqward.train.loop import Trainer
from reqward.train.sb3.algorithm import build
from reqward.train.sb3.batched import BatchedVecEnv
from reqward.train.settings import check_settings
from reqward.wrappers.factory import task_env
from reqward.wrappers.hold import ActionRepeat


def trainer(**train):
    revised = revise(load_task("cartpole-obstacle"), train={"normalize": False, **train})
    return Trainer(Prover(revised), 0, 64, lambda *_: None).learner


@pytest.mark.parametrize(("horizon", "cut"), [(7, True), (400, False)])
def test_a_batch_feeds_the_learner_what_one_environment_would(horizon, cut):
    learner = trainer(envs=1, hold=3, horizon=horizon)
    batch, push = learner.model.get_env(), np.float32([1])
    assert isinstance(batch.venv, BatchedVecEnv)
    single = ActionRepeat(task_env(revise(load_task("cartpole-obstacle"), horizon=horizon)), 3)
    batch.seed(5)
    np.testing.assert_array_equal(batch.reset()[0], single.reset(seed=5)[0])
    done = False
    while not done:
        (obs,), (reward,), (done,), (info,) = batch.step(push[None])
        seen, paid, terminated, truncated, _ = single.step(push)
        np.testing.assert_array_equal(info.get("terminal_observation", obs), seen)
        assert (reward, done) == (pytest.approx(paid, abs=1e-6), terminated or truncated)
    assert (info["TimeLimit.truncated"], obs[4]) == (cut, 1)  # a new episode has a full battery
    assert sum(learner._feedback.state.violations.values()) == 1 + (not cut)


def test_holding_adds_up_rewards_and_stops_at_the_end():
    env = ActionRepeat(Scripted([0, 1, 2, 3]), 2)
    env.reset()
    assert [env.step(0)[1::2] for _ in range(2)] == [(14, False), (7, True)]


def test_holding_is_refused_where_every_step_is_checked():
    with pytest.raises(InputError, match="hold cannot go with a plant"):
        check_settings(task(HALVING + "train: {hold: 2}"))


def test_a_learning_rate_may_fall_over_the_budget():
    model = build(task(HALVING + "train: {options: {learning_rate: [0.5, 0.1]}}"), 0)[0]
    assert [model.lr_schedule(left) for left in (1, 0.5, -0.2)] == pytest.approx([0.5, 0.3, 0.1])
    for wrong in ("[1]", "[a, b]", "[-1, 1]"):
        with pytest.raises(InputError, match="learning_rate"):
            build(task(HALVING + f"train: {{options: {{learning_rate: {wrong}}}}}"), 0)


def test_a_batch_resets_on_the_next_step_by_itself():
    env = gym.make_vec("reqward/CartPoleObstacle-v0", 2, max_episode_steps=2)
    env.reset(seed=0)
    steps = [env.step(np.ones((2, 1))) for _ in range(3)]
    assert [step[3].all() for step in steps] == [False, True, False]
    assert [step[0][0, 4] for step in steps] == pytest.approx([0.925, 0.85, 1])


def test_whole_number_observations_reach_the_learner_normalised_and_not_cut():
    text = "env: reqward/GridWorld-v0\nhorizon: 9\nspecs: ['ensure action <= 9']\nreward: env\n"
    model = build(task(text + "train: {envs: 1, options: {n_steps: 8, batch_size: 8}}"), 0)[0]
    seen = model.learn(8).rollout_buffer.observations
    assert (seen != seen.round()).any()
