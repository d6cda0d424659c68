import enum
import importlib
import pickle

import gymnasium as gym
import numpy as np
import pytest
from golden_machines import golden, pycrm_machine, recorded_machine
from stable_baselines3.common.vec_env import DummyVecEnv
from support import needs_data

from reqward import InputError
from reqward.compat import pycrm
from reqward.compat.pycrm.agents.sb3.sac import CounterfactualSAC
from reqward.compat.pycrm.agents.tabular import CounterfactualQLearningAgent, QLearningAgent
from reqward.compat.pycrm.automaton import (
    RewardMachine,
    RmToCrmAdapter,
    compile_transition_expression,
)
from reqward.compat.pycrm.crossproduct import CrossProduct
from reqward.compat.pycrm.label import LabellingFunction

pytestmark = pytest.mark.filterwarnings("ignore:a transition is missing")
Symbol = enum.Enum("Symbol", "A B C")
NAMES = ["letter_world", "letter_world_as_printed", "office_world", "sequence", "three_counters"]
PAPER = [
    (0, "A / (-)", 0, (1,), -0.1),
    (0, "B / (-)", 1, (0,), np.float32(-0.125)),
    (1, "C / (NZ)", 1, (-1,), -0.1),
    (1, "C / (Z)", -1, (0,), 1.0),
]


class Letters(LabellingFunction[np.ndarray, int]):
    @LabellingFunction.event
    def letter(self, obs, action, next_obs):
        return {(0, 1, 1): Symbol.A, (1, 1, 1): Symbol.B, (1, 1, 5): Symbol.C}.get(tuple(next_obs))


class Compact(CrossProduct[np.ndarray, np.ndarray, int, None]):
    def _get_obs(self, ground_obs, u, c):
        return np.array([*ground_obs, u, *c])


def letter_world(kind=CrossProduct, transitions=PAPER, samples=None):
    machine = pycrm_machine(transitions, Symbol, (0,), samples)
    return kind(gym.make("reqward/LetterWorld-v0"), machine, Letters(), max_steps=50)


@needs_data
@pytest.mark.parametrize("name", NAMES)
def test_the_recorded_runs_and_counterfactuals(name):
    entry, made = recorded_machine(name)
    product = Compact(gym.Env(), made, lambda _, events, __: props(events), 9)
    machine, width = product.crm, len(entry["initial_counters"])

    def props(events):
        return {machine.env_prop_enum[event] for event in events}

    def number(u):
        return -1 if u in machine.F else u

    for run in entry["runs"]:
        u, c = machine.u_0, machine.c_0
        for step in run:
            if "error" in step:
                with pytest.raises(ValueError, match="no transition"):
                    machine.transition(u, c, props(step["events"]))
                continue
            u, c, pays = machine.transition(u, c, props(step["events"]))
            ours = [number(u), list(c[:width]), pays(None, None, None), u in machine.F]
            assert ours == [step[key] for key in ("state", "counters", "reward", "done")]
    for batch in entry.get("counterfactual", ()):
        columns = product.generate_counterfactual_experience([], batch["events"], [])
        assert batch["rows"] == [
            [before[0], [*before[1:]], number(after[0]), [*after[1:]], reward, done]
            for before, _, after, reward, done, _ in zip(*columns, strict=True)
        ]


@needs_data
def test_the_recorded_guards():
    for entry in golden("guards"):
        holds = compile_transition_expression(entry["guard"], Symbol)
        for events, counters, expected in entry["cases"]:
            assert holds([Symbol[event] for event in events], counters) == expected


@needs_data
@pytest.mark.parametrize("position", [2, 3])
def test_the_recorded_office_episodes(position):
    entry, (_, machine) = golden("products")[position], recorded_machine("office_world")
    marks = {(2, 6, 1): "C", (6, 6, 1): "P", (6, 10, 0): "M", (6, 10, 1): "E"}

    def label(obs, action, next_obs):
        return {machine.env_prop_enum[mark] for mark in marks.get(tuple(next_obs), "")}

    env = Compact(gym.make("reqward/MailOffice-v0"), machine, label, 99)
    env.reset(options={"letters": entry["total_mail"]})
    for step in entry["steps"]:
        obs, *rest = env.step(step["action"])[:3]
        assert obs.tolist() == [*step["ground"], step["state"] % 4, *step["counters"]]
        assert rest == [step["reward"], step["done"]]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ((0, "D / (-)", 0, (1,), 0), 'unknown name "D"'),
        ((0, "exit() / (-)", 0, (1,), 0), "unknown function"),
        ((0, "A) or (B / (-)", 0, (1,), 0), "cannot read"),
        ((0, "A / (-,-)", 0, (1,), 0), "a test for each of the 1"),
        ((0, "A / (z)", 0, (1,), 0), "Z, NZ or -"),
        ((0, "A / (-)", 0, (1, 1), 0), "needs 1 increment"),
        ((0, "A / (-)", 3, (1,), 0), 'no state "3"'),
    ],
)
def test_faults_are_found_when_the_machine_is_made(changed, message):
    with pytest.raises(InputError, match=message):
        letter_world(transitions=[changed, *PAPER[1:]])


class Sequence(RewardMachine):
    u_0 = 0

    def _get_state_transition_function(self):
        return {0: {"A": 1}, 1: {"B": 2}, 2: {"C": -1}}

    def _get_reward_transition_function(self):
        return {0: {"A": 0.1}, 1: {"B": 0.1}, 2: {"C": 1.0}}


def test_the_papers_plain_machine_runs_as_printed_and_pickles():
    with pytest.warns(UserWarning, match="missing from the state"):
        machine = pickle.loads(pickle.dumps(RmToCrmAdapter(Sequence())))
    env = CrossProduct(gym.make("reqward/LetterWorld-v0"), machine, Letters(), 2)
    assert env.reset(seed=0)[0].tolist() == [0, 1, 3, 1, 0, 0, 0, 0]
    assert env.step(1)[1:4] == (0, False, False)
    obs, *rest = env.step(1)[:4]  # the first draw of seed 0 is 0.64, so A stays
    assert (obs.tolist(), rest) == ([0, 1, 1, 0, 1, 0, 0, 0], [0.1, False, True])
    assert env.to_ground_obs(obs).tolist() == [0, 1, 1]
    assert env.observation_space.contains(obs)


def test_the_default_observations_are_those_of_an_override():
    class Same(CrossProduct):
        def _get_obs(self, ground_obs, u, c):
            return super()._get_obs(ground_obs, u, c)

    step = np.array([1, 1, 4]), 0, np.array([1, 1, 5])
    quick, slow = (
        letter_world(k).generate_counterfactual_experience(*step) for k in (CrossProduct, Same)
    )
    assert len(quick[0]) == 6  # with no samples given, 0 to 5; state 0 has no guard for C
    for ours, theirs in zip(quick, slow, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("kind", [QLearningAgent, CounterfactualQLearningAgent])
def test_an_agent_learns_the_real_counter_beyond_its_samples(kind):
    np.random.seed(0)
    waits = [(u, "/ (-)", u, (0,), -0.1) for u in (0, 1)]
    agent = kind(letter_world(Compact, PAPER + waits, [(0,)]), learning_rate=1)
    assert agent.learn(total_episodes=50).max() == pytest.approx(1 - 4 * 0.1 - 0.125)
    assert agent.get_action(np.array([1, 1, 4, 1, 0])) == 0  # right, to C
    assert agent.q_table[1, 1, 2, 1, 1].any()


def test_sac_pays_for_the_executed_action_of_every_environment(tmp_path):
    def make():
        paid = [(0, "/ (-)", 0, (0,), lambda obs, action, next_obs: action[0])]
        machine = pycrm_machine(paid, Symbol, (0,), [(0,), (1,), (2,)])
        return CrossProduct(gym.make("reqward/PuckWorld-v0"), machine, Letters(), 3)

    env, options = DummyVecEnv([make] * 2), {"buffer_size": 99, "policy_kwargs": {"net_arch": [4]}}
    CounterfactualSAC("MlpPolicy", env, **options).save(tmp_path / "model")
    buffer = CounterfactualSAC.load(tmp_path / "model", env).learn(8).replay_buffer
    assert buffer.size() == 8 * 3
    np.testing.assert_allclose(buffer.rewards[:24], 0.1 * buffer.actions[:24, :, 0], atol=1e-7)
    assert len(np.unique(buffer.rewards[:24])) == 8


def test_the_submodules():
    for name in ("DQN", "SAC", "TD3", "DDPG"):
        module = importlib.import_module(f"reqward.compat.pycrm.agents.sb3.{name.lower()}")
        assert getattr(module, f"Counterfactual{name}") is getattr(pycrm, f"Counterfactual{name}")
    assert CounterfactualSAC.__mro__[2].__name__ == "SAC"
