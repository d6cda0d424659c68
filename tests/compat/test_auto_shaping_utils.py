import sys

import gymnasium as gym
import numpy as np
import pytest
from support import Scripted, saved

from reqward import InputError
from reqward.compat.auto_shaping import Constant, RewardSpec, Variable, wrap
from reqward.compat.auto_shaping.utils import monitor_stl_episode
from reqward.compat.auto_shaping.utils.dictionary_wrapper import DictWrapper
from reqward.compat.auto_shaping.utils.utils import clip_and_norm, extend_state

FILE = """\
specs: ['achieve "gap" <= 0']
variables: [{name: gap, fn: "twice - state[0]", min: 0, max: "2 * four"}]
constants:
  - {name: four, value: 4}
  - {name: goal, value: env.unwrapped.goal}
  - {name: twice, value: 2 * goal}
"""
EPISODE = {"time": [0, 1, 2], "x": [1.0, 4.0, 2.0]}


def test_a_constant_reads_the_environment_in_every_state(tmp_path):
    inner = Scripted([0, 2, 2])
    inner.goal = 4
    spec = RewardSpec.from_yaml(saved(tmp_path / "spec.yaml", FILE))
    assert (list(spec.variables), spec.variables["gap"].max) == (["gap"], 8)
    env = wrap(inner, "HPRS", spec)
    env.reset()
    assert env.step(np.zeros(1))[1] == pytest.approx((8 - 6) / 8)  # the gap, over its range
    inner.goal = 1
    assert env.step(np.zeros(1))[1] == pytest.approx(1 + (6 - 0) / 8)


def test_such_a_constant_may_bound_safety_but_not_a_scored_spec():
    x, limit = [Variable("x", "state[0]", 0, 8)], [Constant("limit", "env.limit")]
    inner = Scripted([0, 2])
    inner.limit = 5
    env = wrap(inner, "TLTL", RewardSpec(['ensure "x" <= "limit"'], x, limit))
    env.reset()
    assert env.step(np.zeros(1))[1] == 5 - 2
    with pytest.raises(InputError, match='"limit" reads env, so it has no range'):
        RewardSpec(['achieve "x" >= "limit"'], x, limit)
    with pytest.raises(InputError, match="a variable and a constant"):
        RewardSpec(['achieve "x" >= 1'], x, [Constant("x", "env.limit")])


@pytest.mark.parametrize("value", ["env.close()", "env._secret", "env.goal +"])
def test_such_a_constant_runs_no_code(value, tmp_path):
    file = saved(tmp_path / "spec.yaml", FILE.replace("env.unwrapped.goal", value))
    with pytest.raises(InputError, match=r"spec\.yaml.*(unknown function|underscore|cannot read)"):
        RewardSpec.from_yaml(file)


def test_extend_state_gives_every_name_its_value():
    variables = [
        Variable("x", "state[0] + half", 0, 8),
        Variable("push", lambda action: 10 * action[0], 0, 8),
    ]
    constants = [Constant("one", 1), Constant("half", "one / 2"), Constant("wall", "env.wall")]
    spec, env = RewardSpec(['ensure "x" <= 6'], variables, constants), Scripted([0])
    for env.wall in (3, 4):
        assert extend_state(env, [env.wall], [0.5], spec) == {
            "state": [env.wall], "action": [0.5], "one": 1, "half": 0.5, "wall": env.wall,
            "x": env.wall + 0.5, "push": 10 * 0.5,
        }  # fmt: skip


def test_clip_and_norm():
    assert [clip_and_norm(v, 2, 6) for v in (0, 3, 9)] == [0, (3 - 2) / (6 - 2), 1]
    assert clip_and_norm(5, 2, 2) == 0
    with pytest.raises(InputError, match="reversed"):
        clip_and_norm(3, 6, 2)


def test_monitor_stl_episode_gives_the_robustness_from_each_step_on():
    pytest.importorskip("rtamt")
    trace = monitor_stl_episode("always(x <= 5)", ["x"], EPISODE)
    assert trace == [[0, 5 - 4], [1, 5 - 4], [2, 5 - 2]]


def test_monitor_stl_episode_names_what_it_lacks(monkeypatch):
    with pytest.raises(InputError, match='has no "y"'):
        monitor_stl_episode("always(y <= 5)", ["y"], EPISODE)
    with pytest.raises(InputError, match=r"one length of 2 or more, not \[2, 3\]"):
        monitor_stl_episode("always(x <= 5)", ["x"], EPISODE | {"time": [0, 1]})
    monkeypatch.setitem(sys.modules, "rtamt", None)
    with pytest.raises(InputError, match="pip install rtamt"):
        monitor_stl_episode("always(x <= 5)", ["x"], EPISODE)


def test_dict_wrapper_names_the_entries():
    env = DictWrapper(Scripted([[1, 2], [3, 4]]), ["y", "x"])
    assert env.reset()[0] == {"y": [1], "x": [2]}
    obs, reward, *_ = env.step(np.zeros(1))
    assert (obs, reward, obs in env.observation_space) == ({"y": [3], "x": [4]}, 7, True)
    own = DictWrapper(Scripted([[1, 2]]), ["y"], lambda obs, done, info: {"y": obs[1:] + done})
    assert own.reset()[0] == {"y": [2]}
    for inner in (Scripted([1]), gym.make("FrozenLake-v1")):
        with pytest.raises(InputError, match="2 names need a vector"):
            DictWrapper(inner, ["y", "x"])
