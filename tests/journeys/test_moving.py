"""Users of the four tools run their scripts, with nothing changed but the imports."""

import re


def moved(script):
    """Change the imports as the manual says."""
    tools = "auto_shaping|reinfier|pycrm|irl_gym"
    script = re.sub(rf"(?m)^from ({tools})\b", r"from reqward.compat.\1", script)
    return re.sub(rf"(?m)^import ({tools})\b", r"from reqward.compat import \1", script)


SPEC = """
specs:
  - ensure abs "x" <= "edge"
  - achieve "x" >= 2.0
  - encourage "effort" <= 0.5
constants:
  - {name: edge, value: 4.0}
variables:
  - {name: x, fn: "state[0]", min: -2.0, max: 4.0}
  - {name: effort, fn: "np.linalg.norm(action)", min: 0.0, max: 1.0, description: the push}
"""
AUTO_SHAPING = """
import math
import gymnasium as gym, numpy as np
import auto_shaping
from auto_shaping import BHNRWrapper, Constant, PAMWrapper, RewardSpec, RewardType, RPRWrapper
from auto_shaping.hprs_shaping import HPRSWrapper, SparseSuccessRewardWrapper
from auto_shaping.spec.reward_spec import Variable
from auto_shaping.tltl_shaping import TLTLWrapper

class Slide(gym.Env):
    observation_space, action_space = gym.spaces.Box(-9, 9), gym.spaces.Box(-1, 1)

    def reset(self, *, seed=None, options=None):
        self.x = np.zeros(1)
        return self.x, {}

    def step(self, action):
        self.x = self.x + action
        return self.x, -1.0, bool(self.x[0] > 2), False, {}

def pays(env, expected):  # along x = 0, 1, 1.5, 2.5
    env.reset()
    steps = [env.step(np.array([push])) for push in (1, 0.5, 1)]
    assert np.allclose([step[1] for step in steps], expected), steps
    assert [step[2:] for step in steps] == [(False, False, {})] * 2 + [(True, False, {})]

def sigmoid(x):
    return 1 / (1 + math.exp(-x))

spec = RewardSpec.from_yaml("slide.yaml")
assert spec.constants["edge"].value == 4 and spec.variables["effort"].description == "the push"
parts = dict(
    specs=[str(each) for each in spec.specs],
    variables=[Variable("x", "state[0]", -2, 4), Variable("effort", "abs(action[0])", 0, 1)],
    constants=[Constant(name="edge", value=4)],
)
# The target's scores are 1/2, 3/4, 7/8, 1 and comfort's 1, 0, 1, 0: potentials 2, 1.75, 2.75, 2.
expected = {
    "HPRS": [-0.25, 1, 1 - 0.75],
    "TLTL": [0, 0, min(4 - 2.5, 2.5 - 2)],
    "BHNR": [0, 0, 1 / 4],
    "PAM": [0, 0, 1 + 1 / 2 + 1 / 3 / 4],
    "RPR": [0, 0, 2.01**3 + 2.01**2 + (sigmoid(1.5) + sigmoid(0.5) + sigmoid(-1 / 3)) / 3],
}
for kind in RewardType:
    assert RewardType.from_str(str(kind)) is kind
    for source in ("slide.yaml", RewardSpec(**parts)):
        pays(auto_shaping.wrap(env=Slide(), reward=str(kind), spec=source), expected[str(kind)])
pays(auto_shaping.wrap(Slide(), "default", spec), [-1, -1, -1])
pays(SparseSuccessRewardWrapper(Slide(), **parts), [0, 0, 1])
pays(HPRSWrapper(Slide(), gamma=0.5, **parts), [0.875 - 2, 1.375 - 1.75, 1 + 1 - 2.75])
pays(TLTLWrapper(Slide(), **parts), expected["TLTL"])
pays(BHNRWrapper(Slide(), window_len=2, **parts), [0, 0, 1 / 2])
pays(PAMWrapper(Slide(), params={"max_length": 10}, **parts), [0, 0, 1.5 + 1 / 10 / 4])
doubled = expected["RPR"][2] - 2.01**3 - 2.01**2 + 2**3 + 2**2
pays(RPRWrapper(Slide(), params={"base_coeff": 2, "max_length": None}, **parts), [0, 0, doubled])

bundled = auto_shaping.wrap("CartPole-v1", "PAM", env_kwargs={"render_mode": "rgb_array"})
bundled.reset(seed=0)
assert bundled.render_mode == "rgb_array" and bundled.step(0)[1] == 0
"""


def test_auto_shaping(user):
    user.write("slide.yaml", SPEC)
    user.python(moved(AUTO_SHAPING))


REINFIER = """
import numpy as np, onnx
import reinfier as rf
from reinfier import DRLP, NN, BatchConfig, Reintrainer
from reinfier.interpretor import analyze_breakpoints, answer_importance_analysis
from reinfier.verifier import bmc, k_induction

network, property = rf.res.get_example()
result, depth, violation = rf.verify(network, property)
assert (result, depth) == (False, 2) and network.run(violation[1])[0, 0] > 1
assert rf.reach(network, property).depth == rf.reachability(network, property).depth == 2
assert rf.verify(network, property, k_max=1).result is None
assert rf.verify(network, property, "marabou", k_max=1, to_induct=False) == (True, 1, None)

network = NN(onnx.parser.parse_model('''<ir_version: 8, opset_import: ["" : 13]>
sum (float[1, 2] x) => (float[1, 1] y) <float[2, 1] w = {1, 1}> { y = MatMul(x, w) }'''))
network.save("sum.onnx")
assert NN("sum.onnx").size() == NN(onnx.load("sum.onnx")).size() == NN(network.obj).size() == (2, 1)

BOX = "@Pre\\n[[0, 0]]*k <= x <= [[a, b]]*k\\n@Exp\\ny <= [[1]]*k"  # holds if a + b <= 1
box = DRLP(BOX).set_variables({"a": 0.4, "b": np.float32(0.5)})
box.save("box.drlp")
assert k_induction(network, DRLP("box.drlp")) == (True, 1, None)
assert bmc(network, box.set_variable("a", 0.6)).result is False
assert bmc(network, box.append("a = 0.1"), k_max=2).result is True
assert bmc(network, box.overwrite("a = 0.1\\nb = 1")).result is False

batch = DRLP("_a = [0, 0.4]\\n_b = [0.5, 0.8, 1.1]\\n" + BOX)
assert [holds for _, _, holds in rf.verify_linear(network, batch)] == [1, 1, 0, 1, 0, 0]
assert len(rf.verify_hypercubic(network, batch)) == 5

kwargs = {
    "a": {"lower_bound": 0, "upper_bound": 0.8, "precise": 0.4, "method": "linear"},
    "b": BatchConfig(0, 2, precise=0.01, step_method=BatchConfig.BINARY),
}
found = rf.search_breakpoints(network, DRLP(BOX), kwargs, verify_kwargs={"k_max": 1})
assert (found[0].ans.result, found[0].ans.depth) == (True, 1)
points, lines = analyze_breakpoints(found)
assert np.allclose([at["a"] + at["b"] for [(_, _, at)] in points], [1, 1, 1], atol=0.011)
for question in (
    answer_importance_analysis,
    rf.interpreter.answer_sensitivity_analysis,
    rf.interpretor.answer_counterfactual_explanation,
):
    assert np.allclose(question(points)[0], [0.4, 0.6], atol=0.011)
assert rf.interpreter.answer_intuitiveness_examination(points)[0]

def train(next_model_dirpath, **_):  # halves the weights in each round
    model = network.obj
    weights = np.full((2, 1), 0.5 ** trainer.round / 2, np.float32)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, f"{next_model_dirpath}/model.onnx")

trainer = Reintrainer([DRLP(BOX, {"a": 1.5, "b": 1.5})], train)
assert trainer.train(9)[0].result and trainer.round == 2  # 3 and 1.5 are over 1; 0.75 is not
"""


def test_reinfier(user):
    user.python(moved(REINFIER))


PYCRM = """
import enum, warnings
import gymnasium as gym, numpy as np
from pycrm.agents.sb3.ddpg import CounterfactualDDPG
from pycrm.agents.sb3.dqn import CounterfactualDQN
from pycrm.agents.sb3.sac import CounterfactualSAC
from pycrm.agents.sb3.td3 import CounterfactualTD3
from pycrm.agents.sb3.wrapper import DispatchSubprocVecEnv
from pycrm.agents.tabular import QLearningAgent
from pycrm.agents.tabular.cql import CounterfactualQLearningAgent
from pycrm.automaton import CountingRewardMachine, RewardMachine, RmToCrmAdapter
from pycrm.automaton.compiler import compile_transition_expression
from pycrm.crossproduct import CrossProduct
from pycrm.label import LabellingFunction

Symbol = enum.Enum("Symbol", "A B")

class Corridor(gym.Env):  # A is in cell 0, and B in cell 2
    observation_space, action_space = gym.spaces.Box(0, 2), gym.spaces.Discrete(2)

    def reset(self, **_):
        self.cell = 1
        return np.float32([1]), {}

    def step(self, action):
        self.cell = min(max(self.cell + 2 * int(action) - 1, 0), 2)
        return np.float32([self.cell]), 0, False, False, {}

class Labels(LabellingFunction[np.ndarray, int]):
    @LabellingFunction.event
    def at_a(self, obs, action, next_obs):
        return Symbol.A if next_obs[0] == 0 else None

    @LabellingFunction.event
    def at_b(self, obs, action, next_obs):
        return Symbol.B if next_obs[0] == 2 else None

class Twice(CountingRewardMachine):  # A twice, and then B
    u_0, c_0 = 0, (2,)

    def table(self, *column):
        return {0: dict(zip(["A / (NZ)", "B not A / (Z)", "/ (-)"], column))}

    def _get_state_transition_function(self):
        return self.table(0, -1, 0)

    def _get_counter_transition_function(self):
        return self.table((-1,), (0,), (0,))

    def _get_reward_transition_function(self):
        return self.table(0, lambda obs, action, next_obs: 5 * next_obs[0], -1)

    def sample_counter_configurations(self):
        return [(0,), (1,), (2,)]

class InOrder(RewardMachine):
    u_0 = 0

    def _get_state_transition_function(self):
        return {0: {"A": 1, "not A": 0}, 1: {"B": 2, "not B": 1}}  # as PyCRM's own office does

    def _get_reward_transition_function(self):
        return {0: {"A": 0.1, "not A": 0}, 1: {"B": 1, "not B": 0}}

class Product(CrossProduct[np.ndarray, np.ndarray, int, None]):
    def __init__(self, machine):
        super().__init__(Corridor(), machine, Labels(), max_steps=12)
        self.observation_space = gym.spaces.Box(0, 2, (4,), np.float32)
        self.action_space = self.ground_env.action_space

assert compile_transition_expression("A and NOT B / (Z,-)", Symbol)({Symbol.A}, (0, 3))
crm = Twice(env_prop_enum=Symbol)
assert (crm.U, crm.F) == ([0], [1]) and crm.transition(0, (2,), {Symbol.A})[:2] == (0, (1,))
assert crm.encode_machine_state(1).tolist() == crm.encode_counter_state((0, 3)).tolist() == [0, 1]
assert crm.encode_counter_configuration((3,), scale=2).tolist() == [1.5]

env = Product(crm)
obs, _ = env.reset()
assert obs.tolist() == [1, 1, 0, 2] and obs in env.observation_space
rows = env.generate_counterfactual_experience(env.to_ground_obs(obs), 1, np.float32([2]))
assert (rows[3].tolist(), rows[4].tolist()) == ([10, -1, -1], [True, False, False])

for Agent in (QLearningAgent, CounterfactualQLearningAgent):
    np.random.seed(0)
    agent = Agent(env, epsilon=0.2, learning_rate=0.5, discount_factor=0.9)
    assert len(agent.learn(total_episodes=100)) == 100
    obs, _ = env.reset()
    for expected in (0, 0, -1, 10):
        obs, reward, terminated, *_ = env.step(agent.get_action(obs))
        assert reward == expected
    assert terminated and agent.q_table[1, 1, 0, 0].argmax() == 1

with warnings.catch_warnings(record=True) as said:
    plain = CrossProduct(Corridor(), RmToCrmAdapter(InOrder(Symbol)), Labels(), 9)
assert "write -1" in str(said[0].message)
plain.reset()
assert [plain.step(a)[1:3] for a in (0, 1, 1)] == [(0.1, False), (0, False), (1, True)]

model = CounterfactualDQN("MlpPolicy", Product(crm), buffer_size=99, learning_starts=9, seed=0)
assert model.learn(12).replay_buffer.size() == 12 * 3
"""


def test_pycrm(user):
    user.python(moved(PYCRM))


IRL_GYM = """
import copy
import gymnasium as gym
import irl_gym
from irl_gym.envs import GridTunnelEnv, SailingBREnv, SailingEnv, StickbugEnv
from irl_gym.envs.grid_world import GridWorldEnv

params = {"dimensions": [9, 9], "goal": [2, 3], "state": {"pose": [4, 4]}, "p": 0, "render": "none"}
env, model = gym.make("irl_gym/GridWorld-v0", params=params), GridWorldEnv(seed=0, params=params)
(s, _), rewards, done = env.reset(), [], False
while not done:  # look one step ahead, with a second environment as the simulator
    def value(a):
        model.reset(options={"state": s})
        return model.step(a)[1]

    actions, successors = env.get_actions(s)
    assert [value(a) for a in actions] == [env.reward(s, *x) for x in zip(actions, successors)]
    s, reward, done, _, info = env.step(max(actions, key=value))
    rewards.append(round(reward, 9))
assert rewards == [0.92, 0.96, 1] and info == {"distance": 0}  # 1 - d^2 / 25, for d^2 = 2, 1, 0
assert copy.deepcopy(env).get_actions(s)[0] == gym.make(env.spec).get_actions(s)[0]

tunnel = gym.make("irl_gym/GridTunnel-v0")
assert type(tunnel.unwrapped) is GridTunnelEnv and tunnel.reset()[0]["pose"].tolist() == [25, 10]

for name, Boat in (("Sailing", SailingEnv), ("SailingBR", SailingBREnv)):
    boat = gym.make(f"irl_gym/{name}-v0", max_episode_steps=1, params={"p_break": 0})
    s, _ = boat.reset(seed=1, options={"state": {"pose": [20, 20, 0]}})
    assert type(boat.unwrapped) is Boat and boat.get_actions(s)[0] == [-1, 0, 1]
    s, _, _, truncated, _ = boat.step(-1)
    assert s["pose"].tolist() == [21, 19, 7] and s["wind"].shape == (40, 40) and truncated

robot = gym.make("irl_gym/StickbugEnv-v0")
robot.reset(seed=0)
arm = {"mode": "velocity", "command": [0.1] * 7, "is_joint": True, "pollinate": True}
for _ in range(2):
    action = {"base": {"mode": "velocity", "command": [0, 1, 0]}, "arms": {"TR": arm}}
    s, reward, _, _, info = robot.step(action)
assert isinstance(robot.unwrapped, StickbugEnv) and (info["time"], round(reward, 9)) == (0.2, -0.01)
assert round(s["base"]["pose"][1], 9) == -5 + 0.1 * 0.1  # the second step, at the first's speed
"""


def test_irl_gym(user):
    user.python(moved(IRL_GYM))
