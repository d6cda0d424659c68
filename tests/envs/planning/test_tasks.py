"""The bundled tasks: they do not pay for loitering, and they train."""

import numpy as np
import pytest

from reqward import load_task, train_task
from reqward.train.sb3.algorithm import build
from reqward.wrappers.factory import task_env

WEST, SOUTH, STAY, ON, RIGHT = 1, 0, 4, 1, 2
BOAT = {"p": 0, "state": {"pose": [20, 20, 1]}}
# Options, a way to the goal, and a way to wait near it, or near the trap, that ends in a cycle.
ROUTES = [
    ("grid-world", {"p": 0}, [WEST, SOUTH] * 10, [WEST, SOUTH] * 9 + [WEST] + [STAY] * 81),
    ("grid-tunnel", {"p": 0}, [WEST] * 15, [WEST] * 14 + [STAY] * 86),
    ("grid-tunnel", {"p": 0}, [WEST] * 15, [STAY] * 100),
    ("sailing", BOAT, [ON] * 10, [ON] * 8 + [RIGHT] * 92),
    ("sailing-br", BOAT | {"p_break": 0}, [ON] * 10, [ON] * 8 + [RIGHT] * 92),
]


def play(env, options, actions):
    """Return the task's rewards, the environment's own, and whether the target was met."""
    env.reset(seed=0, options=options)
    steps = [env.step(action) for action in actions]
    assert [any(step[2:4]) for step in steps] == [False] * (len(steps) - 1) + [True]
    own = [step[4]["reqward"]["env_reward"] for step in steps]
    return [step[1] for step in steps], own, steps[-1][4]["reqward"]["outcome"]["target"]


@pytest.mark.parametrize(("name", "options", "finishing", "loitering"), ROUTES)
def test_the_original_reward_pays_for_loitering_and_the_tasks_does_not(
    name, options, finishing, loitering
):
    env = task_env(load_task(name))
    *finished, arrived = play(env, options, finishing)
    *loitered, arrived_late = play(env, options, loitering)
    assert (arrived, arrived_late) == (True, False)
    assert sum(loitered[1]) > 5 * sum(finished[1]) > 0
    assert sum(loitered[0][-8:]) == pytest.approx(0)  # a boat's circle is 8 steps
    for gamma in (0.9, 0.99, 1):
        returns = [np.polyval(rewards[0][::-1], gamma) for rewards in (finished, loitered)]
        assert returns[0] > returns[1]


def test_stickbugs_task_pays_for_flowers_and_not_for_waiting_beside_them():
    env = task_env(load_task("stickbug"))
    options = {"orchard": {"flowers": [[1.58, -4.1, 1.5]] * 20}}  # at the top left hand
    rule = {"flower": {"flower": {"pollination_params": {"probability": 1}}}}
    waited, _, arrived = play(env, options, np.zeros((80, 39)))
    assert (set(waited), arrived) == ({0}, False)
    paid, _, arrived = play(env, {"plant": rule}, [[0] * 8 + [1] + [0] * 30] * 8)
    assert arrived
    assert min(paid) > 0


@pytest.mark.parametrize("name", ["grid-world", "grid-tunnel", "sailing", "sailing-br", "stickbug"])
def test_a_learner_can_step_each_task(name):
    model, _ = build(load_task(name), 0)
    assert model.observation_space.shape[0] <= 62
    before = model.policy.parameters_to_vector()
    assert not np.array_equal(model.learn(1).policy.parameters_to_vector(), before)


def test_the_tunnel_is_learnt(tmp_path):
    result = train_task("grid-tunnel", out=tmp_path / "run", steps=4000)
    assert result["eval"]["rates"]["S+T"] == 1
