"""Matrices, tables, sets and the new keys are read as written, and their misuse is named."""

import re

import numpy as np
import pytest
from support import Scripted, linear_policy, task

from reqward import InputError, check_task, load_task, prove_policy, shape
from reqward.expr.numeric import FLOATS
from reqward.wrappers.factory import base_env

A, B = np.array([[1, 0.1], [-0.2, 0.9]]), np.array([[0.0], [0.1]])
SERVO = """
horizon: 20
constants: {A: [[1, 0.1], [-0.2, 0.9]], B: [[0], [0.1]]}
memory: {z: z + r - x}
plant:
  state: [x, v]
  action: [u]
  period: 0.1
  delay: 1
  disturbance: {w: 0.1}
  reference: {r: {range: [0, 1], holds: 0.5}}
  next: A @ state + B @ action
specs:
  - ensure x <= 9
prove: {start: {x: 1, v: 0}}
"""


def test_a_task_can_be_a_dict_of_numpy_matrices():
    written = {
        "horizon": np.int64(20),
        "constants": {"A": A, "B": B},
        "plant": {"state": ["x", "v"], "action": ["u"], "next": "A @ state + B @ action"},
        "specs": ["ensure abs(x) <= 2"],
        "prove": {"start": {"x": np.array([-1.0, 1.0]), "v": np.float32(0)}},
    }
    env = base_env(load_task(written))
    env.reset(options={"state": [0.5, -1]})
    assert env.step(np.float32([0.5]))[0] == pytest.approx(A @ [0.5, -1] + B @ [0.5])
    assert prove_policy(written, linear_policy(0, -1)).verdict == "proven"


@pytest.mark.parametrize("column", ["[[0], [0.1]]", "[0, 0.1]"])
@pytest.mark.parametrize("action", ["u", "action", "[u]"])
def test_one_action_may_stand_for_its_vector(column, action):
    text = SERVO.replace("[[0], [0.1]]", column).replace("@ action", f"@ {action}")
    assert task(text).plant.dynamics == task(SERVO).plant.dynamics


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"specs": ["ensure x < 1", "ensure y < 1"]}, "specs.1"),
        ({"train": {"step": 1}}, "train.step"),
        ({"constants": {"k": np.nan}}, "constants.k"),
        ({"specs": ["ensure x < 1"]}, "specs"),  # it has no target, which only shaping finds
    ],
)
def test_an_error_in_a_dict_names_the_key(change, place):
    with pytest.raises(InputError, match=f"^<task>:{place}: "):
        shape(Scripted([1, 2]), {"horizon": 2, "variables": {"x": "obs[0]"}} | change)


@pytest.mark.parametrize(("train", "said"), [("", False), ("train: {algorithm: ppo}", True)])
def test_only_learning_from_a_reward_needs_a_target(train, said):
    assert (
        any("cannot be trained" in note for note in check_task(task(SERVO + train)).notes) == said
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_table_is_numpys_interpolation(seed):
    rng = np.random.default_rng(seed)
    xs, ys = np.sort(rng.choice(20, rng.integers(2, 7), replace=False)), rng.normal(size=7)
    table = f"interp(x, {xs.tolist()}, {ys[: len(xs)].tolist()})"
    plant = task(f'plant: {{state: [x], action: [u], next: {{x: "{table}"}}}}\n'
                 "specs: [ensure x < 9]\nprove: {start: {x: 0}}").plant  # fmt: skip
    step = plant.motion.function(FLOATS)
    for x in [*xs, *rng.uniform(-3, 23, 20)]:
        assert step([x], [0], [])[0][0] == pytest.approx(np.interp(x, xs, ys[: len(xs)]))


def test_an_action_is_applied_after_the_delay_and_a_reference_holds():
    env = base_env(task(SERVO.replace("horizon: 20", "horizon: 200")))
    env.reset(seed=0)
    rows = np.array([env.step(np.float32([step == 0]))[0] for step in range(200)])
    assert rows[:2, 1] == pytest.approx([-0.2, -0.38 + 0.1])
    jumps = np.flatnonzero(np.diff(rows[:, 2]))
    assert len(jumps) > 3
    assert np.diff(jumps).min() >= 5


def test_specs_read_the_time_the_end_and_the_reward():
    text = """
        period: 0.5
        horizon: 9
        reward: env
        variables: {x: "obs[0]", t: time, paid: total(reward), over: terminated}
        specs: [ensure x + t + paid + over >= 0]
    """
    env = shape(Scripted([1, 2, 3, 4]), task(text))
    env.reset(), env.step([0]), env.step([0])
    values = dict(zip(env.monitor.names, env.monitor.values, strict=True))
    assert [values[name] for name in ("t", "paid", "over")] == [1, 14, 0]


def test_a_name_of_the_users_comes_before_ours():
    text = 'horizon: 3\nvariables: {time: "obs[0]", within: "obs[0]"}\nreward: env\n'
    env = shape(Scripted([5, 5]), task(text + "specs: [ensure time == 5 and within == 5]"))
    env.reset()
    assert env.monitor.truths == (True,)


MISTAKES = [
    ("ensure x <= 9", "always(x <= 9)", '"ensure p" for always'),
    ("ensure x <= 9", "ensure eventually[0,2](x <= 9)", '"achieve p within T"'),
    ("ensure x <= 9", "ensure G(x > 1 -> F[0,1] v < 0)", "whenever q"),
    ("x <= 9", "x <= 9 within 5 whenever v > 0", "horizon"),
    ("x <= 9", "x <= 9 within -1 whenever v > 0", "from 0 on"),
    ("x <= 9", "x <= 9 until v > 0 within 1", "no requirement of the form"),
    ("x <= 9", "x <= 9 until 2", '"until time >= 2"'),
    ("x <= 9", "x <= 9 until A[0][1] > 0", '"until time >= 2"'),
    ("x <= 9", "x <= 9 within 1 whenever 2", '"whenever time >= 2"'),
    ("x <= 9", "duration(3) < 5 or x <= 9", "this is a constant"),
    ("x <= 9", "x <= 9 settles within whenever v > 0", "takes a time"),
    ("B @ action", "C @ action", 'unknown name "C"'),
    ("A @ state", "A @ x", "cannot multiply"),
    ("A @ state", "A[0] @ x", "cannot multiply"),
    ("x <= 9", "x in [0, 9]", '"0 <= x <= 1"'),
    ("x <= 9", "x <= w", "disturbance"),
    ("x <= 9", "z <= 9", "memory"),
    ("x <= 9", '"x <= interp(v, [1, 0], [2, 3])"', "rising points"),
    ("z + r - x", "z + w", 'cannot see "w"'),
    ("z + r - x", "total(x)", "not available here"),
    ("A @ state", "B @ state", "@"),
    ("[-0.2, 0.9]", "[-0.2]", "row"),
    ("delay: 1", "delay: 0.5", "whole"),
    ("delay: 1", "delay: 101", "100"),
    ("holds: 0.5", "holds: -1", "holds"),
]


@pytest.mark.parametrize(("old", "new", "words"), MISTAKES)
def test_a_mistake_is_named_with_its_line(old, new, words):
    with pytest.raises(InputError, match=re.escape(words)) as caught:
        task(SERVO.replace(old, new).replace('ensure "', '"ensure '))
    assert caught.value.line
