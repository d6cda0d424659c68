import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, Scripted, needs_data, saved

from reqward import InputError
from reqward.compat import auto_shaping
from reqward.compat.auto_shaping import Constant, RewardSpec, Variable, wrap
from reqward.compat.auto_shaping.hprs_shaping import HPRSWrapper, SparseSuccessRewardWrapper

X = [Variable(name="x", fn="state[0]", min=0.0, max=8.0)]
REACH = ['ensure "x" <= 6', 'achieve "x" >= "goal"', 'encourage "x" >= 2']
GOAL = [Constant(name="goal", value=4.0)]


def paid(env, actions=None, seed=0):
    env.reset(seed=seed)
    actions = actions or [np.zeros(1)] * (len(env.unwrapped.rows) - 1)
    return [env.step(np.array(a) if isinstance(a, list) else a)[1] for a in actions]


@needs_data
@pytest.mark.parametrize("number", range(12))
def test_golden_episodes_match_the_tool_where_it_is_right(number, tmp_path):
    golden = json.loads((DATA / "golden" / "hprs.json").read_text())
    episode = golden["episodes"][number]
    file = saved(tmp_path / "spec.yaml", golden["specs"][episode["spec"]])

    def ours(reward):
        real = episode["env_id"]
        env = gym.make(real, episode["max_episode_steps"]) if real else None
        env = wrap(env or Scripted(episode["observations"]), reward, file)
        return paid(env, episode["actions"], episode["seed"])

    paper, tool = episode["paper"], episode["tool"]["reward"]
    assert ours("HPRS") == pytest.approx(paper["reward"]["HPRS"], abs=1e-6)
    assert ours("HPRS")[:-1] == pytest.approx(tool["HPRS"][:-1], abs=1e-6)
    for reward in ("TLTL", "PAM"):
        assert sum(ours(reward)) == pytest.approx(paper["whole"][reward], abs=1e-6)
    if episode["name"] == "reach_target_listed_first":  # the order hid a violation from the tool
        tool = golden["episodes"][number - 1]["tool"]["reward"]
    assert ours("BHNR") == pytest.approx(tool["BHNR"], abs=1e-6)
    if not {"PAM", "TLTL"} & {*episode["differs"]}:
        assert ours("RPR") == pytest.approx(tool["RPR"], abs=1e-6)


@settings(max_examples=30)
@given(st.lists(st.integers(0, 7), min_size=2), st.integers(1, 6))
def test_bhnr_equals_its_window_looked_at_afresh(xs, length):
    env = auto_shaping.BHNRWrapper(Scripted(xs), REACH, X, GOAL, window_len=length)
    windows = [np.array(xs[max(t - length + 1, 0) : t + 1]) for t in range(1, len(xs))]
    expected = [(w <= 6).all() * (w >= 4).mean() for w in windows]
    assert paid(env) == pytest.approx(expected)
    assert paid(env) == pytest.approx(expected)  # and nothing is left of the episode before


def test_only_the_reward_changes():
    env = SparseSuccessRewardWrapper(Scripted([0, 7, 4, 0]), REACH, X, GOAL)
    assert env.reset()[1] == {}
    steps = [env.step(np.zeros(1))[1:] for _ in range(3)]
    assert steps == [(1, False, False, {}), (1, False, False, {}), (0, False, True, {})]


def test_the_wrappers_own_arguments():
    rows = [0, 2, 4]  # the potentials are 1, 1 + 0.5 * 2 and 1 + 2
    assert paid(HPRSWrapper(Scripted(rows), REACH, X, GOAL, gamma=0.5)) == pytest.approx(
        [0, 1 + 1.5 - 2]
    )
    padded = auto_shaping.PAMWrapper(Scripted(rows), REACH, X, GOAL, params={"max_length": 8})
    assert paid(padded) == [0, 1.5 + (2 / 8) / 4]
    ranked = auto_shaping.RPRWrapper(Scripted(rows), REACH, X, GOAL, params={"base_coeff": 10})
    assert 1110 < paid(ranked)[1] < 1111


@pytest.mark.parametrize(
    "fn",
    [
        lambda state: state[0],
        lambda s, a: s[0] + a[0],
        lambda s, a, e: e.rows[e.position, 0],
        lambda env, obs: obs[0] * (env.position >= 0),
    ],
)
def test_a_variable_may_be_a_callable(fn):
    env = HPRSWrapper(Scripted([0, 2, 4]), REACH, [Variable("x", fn, 0, 8)], GOAL)
    assert paid(env) == pytest.approx([1, 2])


def test_faults_are_found_at_once_and_text_never_runs():
    RewardSpec(REACH, X, GOAL)
    with pytest.raises(InputError, match='unknown name "goal"'):  # not the other spec's constant
        RewardSpec(REACH, X)
    with pytest.raises(InputError, match='"xx"'):
        RewardSpec(['ensure "xx" <= 1'], X)
    with pytest.raises(InputError):
        RewardSpec(REACH, [Variable("x", "__import__('os').getpid()", 0, 1)], GOAL)
    with pytest.raises(InputError, match="exactly one target"):
        HPRSWrapper(Scripted([0]), REACH[:1], X)
    with pytest.raises(InputError, match="HPRS"):
        wrap("CartPole-v1", "HRPS")
    with pytest.raises(InputError, match="needs a spec"):
        wrap("Pendulum-v1", "HPRS")


@pytest.mark.parametrize("name", ["CartPole-v1", "LunarLanderContinuous-v2", "BipedalWalker-v3"])
def test_an_id_alone_finds_its_spec(name):
    env = wrap(name, "HPRS")
    env.action_space.seed(0)
    assert any(paid(env, [env.action_space.sample() for _ in range(5)]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("reward", auto_shaping.RewardType)
def test_wrappers_pickle_and_pass_check_env(reward):
    env = wrap("CartPole-v1", reward)
    check_env(env, skip_render_check=True)
    for twin in (pickle.loads(pickle.dumps(env)), gym.make(env.spec)):
        assert paid(twin, [1] * 8) == paid(env, [1] * 8)
