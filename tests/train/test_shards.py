import multiprocessing
import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from support import HALVING, policy, task

from reqward import InputError, load_task
from reqward.check.proof import Prover
from reqward.evaluate.rollout import Rollouts
from reqward.task.revise import revise
from reqward.train.loop import Trainer
from reqward.train.sb3.shards import ShardedVecEnv
from reqward.train.settings import check_settings

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="workers need Linux")
PARENT = os.getpid()


class Faulty(PendulumEnv):
    """It fails in a worker only."""

    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault

    def process(self):
        return os.getpid()

    def step(self, action):
        if os.getpid() != PARENT and self.fault:
            os._exit(7) if self.fault == "exit" else {}[self.fault]
        return super().step(action)


gym.register("Faulty-v0", Faulty, max_episode_steps=20)
PENDULUM = """
env: {id: Faulty-v0, kwargs: {fault: null}}
variables: {spin: {fn: "obs[2]", min: -8, max: 8}}
specs: [ensure abs(spin) <= 3, conquer abs(spin) <= 0.1]
"""


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setenv("REQWARD_THREADS", "2")
    before = multiprocessing.active_children()
    yield
    assert multiprocessing.active_children() == before


def learner(source, **train):
    return Trainer(Prover(revise(source, train=train)), 0, 64, lambda *_: None).learner


def played(source, **train):
    """Return all that the learner would see in 60 steps, and the violations counted."""
    trained = learner(source, envs=5, normalize=False, **train)
    env, rng = trained.model.get_env(), np.random.default_rng(0)
    seen = [env.reset().tolist()]
    for actions in rng.uniform(-1, 1, (60, 5, *env.action_space.shape)).astype(np.float32):
        *arrays, infos = env.step(actions)
        ends = [info["terminal_observation"].tolist() for info in infos if "episode" in info]
        seen.append([ends, *(array.tolist() for array in arrays)])
    trained.close()
    violations = trained.record()["violations"].values()
    assert all(violations)
    return seen, [*violations]


def test_workers_step_single_environments_as_one_process_does():
    assert played(task(PENDULUM), workers=3) == played(task(PENDULUM), workers=1)


def test_a_sharded_batch_gives_the_same_on_one_core(monkeypatch):
    cart = revise(load_task("cartpole-obstacle"), specs=["ensure abs(x) <= 1.5", "achieve x >= 9"])
    on_two = played(cart, workers=2, hold=2)
    monkeypatch.setenv("REQWARD_THREADS", "1")

    assert played(cart, workers=2, hold=2) == on_two
    assert len({tuple(row) for row in on_two[0][0]}) == 5  # no shard repeats another's starts


def test_only_known_simulators_are_forked_unasked():
    for source, forked in ((task(PENDULUM), False), (load_task("lander-obstacle"), True)):
        trained = learner(source, normalize=False)
        assert isinstance(trained.model.get_env().venv, ShardedVecEnv) == forked
        trained.close()


def test_a_callback_reaches_the_members_in_a_worker():
    trained = learner(task(PENDULUM), envs=3, workers=2)
    env = trained.model.get_env()

    assert [process == PARENT for process in env.env_method("process")] == [True, True, False]
    env.set_attr("mark", 4, indices=2)
    assert env.get_attr("mark", 2) == [4]
    assert not env.has_attr("mark")
    trained.close()


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [("exit", InputError, "ended with status 7"), ("lost", RuntimeError, "KeyError: 'lost'")],
)
def test_a_workers_failure_is_raised_here(fault, error, message):
    trained = learner(task(PENDULUM.replace("null", fault)), workers=2)
    with pytest.raises(error, match=message):
        trained.model.learn(64)
    trained.close()


def test_episodes_that_are_spread_over_cores_are_the_same():
    short = revise(load_task("lander-obstacle"), horizon=20)
    pilot = policy((np.random.default_rng(0).normal(size=(2, 14)), [0, 0], "linear"))
    with Rollouts(short) as rollouts:
        alone = rollouts.run(pilot, range(25), record=1)
        spread = rollouts.run_spread(pilot, range(25), record=1)
        assert rollouts.envs[0].unwrapped.np_random_seed == 10  # another process took 20 to 24

    assert [(e.seed, e.shaped_return, e.margins, e.values) for e in spread] == [
        (e.seed, e.shaped_return, e.margins, e.values) for e in alone
    ]


def test_workers_are_refused_where_proofs_feed_the_episodes():
    with pytest.raises(InputError, match="workers cannot go with a plant"):
        check_settings(task(HALVING + "train: {workers: 2}"))
