import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from support import HALVING, Rover, Scripted, task

from reqward import InputError, shape

LINE = """
variables: {x: {fn: "obs[0]", min: 0, max: 10}}
specs: [ensure x >= 1, achieve x >= 8, encourage x <= 6]
"""
POLE = """
horizon: 12
variables:
  theta: {fn: "obs[2]", min: -0.2, max: 0.2}
  turn: {fn: "abs(action - prev(action))", min: 0, max: 1}
specs: [ensure abs(theta) <= 0.1, conquer abs(theta) <= 0.02, encourage turn <= 0.5]
"""


def play(env, steps):
    env.reset()
    return [env.step(np.zeros(1))[1:4] for _ in range(steps)]


def test_rewards_and_ends_by_hand():
    # Psi(2) = 1 + 0.25 * 2, Psi(4) = 1 + 0.5 * 2, Psi(8) = 1 + 1 * 1.5, Psi(0) = 0
    np.testing.assert_allclose(
        play(shape(Scripted([2, 4, 8, 9]), task(LINE)), 2), [(0.5, 0, 0), (1.5, 1, 0)]
    )
    np.testing.assert_allclose(play(shape(Scripted([2, 0, 9]), task(LINE)), 1), [(-1.5, 1, 0)])
    assert play(shape(Scripted([2, 4, 9]), task(LINE + "horizon: 1"), "env"), 1) == [
        (7, False, True)
    ]


def test_the_invariant_form_zeroes_only_a_true_end():
    env = shape(Scripted([2, 4, 8, 9]), task(LINE), invariant=True, gamma=0.5)
    np.testing.assert_allclose(play(env, 2), [(0.5 * 2 - 1.5, 0, 0), (1 + 0 - 2, 1, 0)])
    env = shape(Scripted([2, 4]), task(LINE + "reward: {invariant: true}"), gamma=0.5)
    np.testing.assert_allclose(play(env, 1), [(0.5 * 2 - 1.5, 0, 1)])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("env_id", ["CartPole-v1", "reqward/CartPole-v0"])
def test_it_passes_check_env_and_pickles_mid_episode(env_id):
    env = shape(gym.make(env_id), task(POLE))
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    env.step(action := env.action_space.sample())
    assert pickle.loads(pickle.dumps(env)).step(action)[1:] == env.step(action)[1:]


def test_faults_name_the_variable():
    with pytest.raises(InputError, match=r'task.yaml:2: the variable "x" is NaN at step 1'):
        play(shape(Scripted([2, np.nan]), task(LINE)), 1)
    with pytest.raises(InputError, match=r'"x" cannot be read as obs\[3\]'):
        shape(Scripted([2, 3]), task(LINE.replace("[0]", "[3]"))).reset()
    with pytest.raises(InputError, match="exactly one target"):
        shape(Scripted([2, 3]), task(LINE.replace("achieve", "ensure")))


def test_an_info_key_that_reset_lacks_needs_an_initial_value():
    text, env = LINE.replace("obs[0]", "info['x']"), Scripted([0, 0, 0], [{}, {"x": 4}, {}])
    with pytest.raises(InputError, match="initial: 0"):
        shape(env, task(text)).reset()
    shaped = shape(env, task(text.replace("min: 0", "initial: 2, min: 0")))
    assert play(shaped, 1)[0][0] == pytest.approx(0.5)
    with pytest.raises(InputError, match="NaN at step 2"):
        shaped.step(np.zeros(1))


def test_missing_ranges_are_estimated():
    env = shape(gym.make("Pendulum-v1"), task("specs: ['conquer obs[0] >= 0.9']"))
    variable = env.monitor.task.variables["obs[0]"]
    assert (variable.low, variable.high) == pytest.approx((-1.1, 1.1), abs=0.1)


ROVER = """
horizon: 9
variables:
  far: {fn: "info['distance']", min: 0, max: 5}
  move: {fn: "norm(obs['position'] - prev(obs['position'])) + obs['gear']", min: 0, max: 2}
specs: [ensure far <= 2.5, achieve far <= 0.2, encourage move <= 0.2]
"""


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize(
    ("env_id", "text"), [("CartPole-v1", POLE), ("Rover-v0", ROVER)], ids=["pole", "rover"]
)
def test_a_shaped_vector_equals_a_vector_of_shaped_members(env_id, text, mode):
    options = {
        "vectorization_mode": "sync",
        "vector_kwargs": {"autoreset_mode": mode},
        "max_episode_steps": 7,
    }
    outer = shape(gym.make_vec(env_id, 4, **options), task(text))
    inner = gym.make_vec(env_id, 4, wrappers=[lambda env: shape(env, task(text))], **options)
    outer.reset(seed=1), inner.reset(seed=1), inner.action_space.seed(0)
    terminations = 0
    for _ in range(80):
        actions = inner.action_space.sample()
        ours, theirs = outer.step(actions), inner.step(actions)
        np.testing.assert_equal(ours[0], theirs[0])
        np.testing.assert_allclose(ours[1:4], theirs[1:4], atol=1e-12)
        np.testing.assert_equal(
            list(ours[4].get("final_obs", [])), list(theirs[4].get("final_obs", []))
        )
        terminations += ours[2].sum()
        if mode == AutoresetMode.DISABLED and (done := ours[2] | ours[3]).any():
            outer.reset(options={"reset_mask": done}), inner.reset(options={"reset_mask": done})
    assert terminations > 3


@pytest.mark.parametrize("native", ["cartpole", "plant"])
def test_native_vectors_restart_the_members_that_the_task_ends(native):
    if native == "plant":
        env, action, limit = (
            shape(gym.make_vec("reqward/Plant-v0", 5, task=task(HALVING)), task(HALVING)),
            [[0.7]] * 5,
            1,
        )
    else:
        env, action, limit = shape(gym.make_vec("CartPole-v1", 5), task(POLE)), [1] * 5, 0.05
    env.reset(seed=0)
    env, ended, restarts = pickle.loads(pickle.dumps(env)), np.zeros(5, bool), 0
    for _ in range(30):
        obs, reward, terminated, truncated, _ = env.step(np.array(action))
        assert np.all(np.abs(obs[ended]) <= limit)
        assert not reward[ended].any()
        restarts, ended = restarts + ended.sum(), terminated | truncated
    assert restarts >= 10


def test_a_vector_that_cannot_reset_one_member_is_refused():
    class Stubborn(gym.vector.SyncVectorEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)

    env = shape(Stubborn([Rover] * 8), task(ROVER))
    env.reset(seed=0)
    with pytest.raises(InputError, match="cannot reset one member"):
        [env.step(np.full((8, 1), 10.0)) for _ in range(9)]


def test_env_attributes_are_read_from_each_member():
    text = ROVER.replace("info['distance']", "abs(env.unwrapped.x)")
    envs = [shape(gym.make_vec("Rover-v0", 3), task(t)) for t in (text, ROVER)]
    np.testing.assert_equal(*(env.reset(seed=0)[1]["reqward"] for env in envs))


def test_an_info_key_that_comes_and_goes_has_a_default():
    def make():
        return Scripted([0, 0, 0, 0], [{}, {"cost": 3}, {}, {"won": True}])

    specs = """specs: ["achieve info.get('won', 0)", "encourage info.get('cost', 1) <= 2"]"""
    env = shape(make(), task(specs), "pam")
    env.reset()
    paid = [env.step(np.zeros(1))[1] for _ in range(3)]
    assert paid == pytest.approx([0, 0, 1 + 1 / 2 + (2 / 3) / 4])
    vector = shape(gym.vector.SyncVectorEnv([make]), task(specs), "pam")
    vector.reset()
    assert [vector.step(np.zeros((1, 1)))[1][0] for _ in range(3)] == paid
    with pytest.raises(InputError, match="takes a key of info, and a number"):
        task("""specs: ["ensure obs.get('a', 0) <= 1"]""")


def test_a_large_entry_that_reset_lacks_does_not_cut_the_sampled_episodes_short():
    env = Scripted(range(9), [{}, *[{"heat": 300}] * 8])
    text = """
    horizon: 8
    variables: {x: "obs[0]", heat: {fn: "info['heat']", initial: 0}}
    specs: [conquer x >= 5, encourage heat <= 200]
    """
    assert shape(env, task(text)).monitor.task.variables["x"].high == 8.4  # 8 + 8 / 20


class Costly(Scripted):
    """Its cost is `nothing` at reset and at each step but the last, where it is 0.9."""

    def __init__(self, steps, nothing):
        super().__init__([0] * (steps + 1), [{"cost": nothing}] * steps + [{"cost": 0.9}])


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(
    "kind",  # only a forked process knows this file's classes
    [gym.vector.SyncVectorEnv, partial(gym.vector.AsyncVectorEnv, context="fork")],
    ids=["sync", "async"],
)
@pytest.mark.parametrize("nothing", [0, False, np.int8(0)])
def test_an_integer_in_one_members_info_does_not_truncate_anothers(mode, kind, nothing):
    members = [lambda n=n: Costly(n, nothing) for n in (2, 3, 5)]
    env = shape(
        kind(members, autoreset_mode=mode), task("specs: ['ensure info[\"cost\"] <= 0.5']"), "env"
    )
    env.reset(seed=0)
    ends = np.array([env.step(np.zeros((3, 1)))[2:4] for _ in range(14)])
    env.close()
    assert ends[:, 1].sum(axis=0).min() >= 2
    np.testing.assert_array_equal(ends[:, 0], ends[:, 1])  # each last step is a violation
