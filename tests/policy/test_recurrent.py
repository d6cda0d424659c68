"""Recurrent networks and functions are evaluated and guarded, and never proven."""

import json

import gymnasium as gym
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import cli, saved, task

import reqward
from reqward import InputError, Runtime, evaluate_policy, load_policy
from reqward.policy.carried import carried_state

# Episodes end at different steps, so that a batch of them keeps changing.
WALK = """
horizon: 8
reward: env
fallback: [0]
plant: {state: [x], action: [u], next: {x: x + 0.3 * u}, reward: x + u}
specs: [ensure abs(x) <= 1]
prove: {start: {x: [-1, 1]}}
"""
CHOICE = WALK.replace("action: [u]", "choices: {u: [-1, 0, 1]}")
HIDDEN, LAYERS = 3, 2


def written(path, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, path)
    return path


def summing(path, h="h_in", after="h_out"):
    """The action is the sum of all observations so far."""
    ends = f"(float[1,1] obs, float[1,1] {h}) => (float[1,1] actions, float[1,1] {after})"
    return written(path, f"g {ends} {{ actions = Add(obs, {h}) {after} = Identity(actions) }}")


class Summing:
    def reset(self):
        self.total = np.float32(0)

    def __call__(self, obs):
        self.total = self.total + obs
        return self.total


class Lstm:
    """Two layers, in NumPy and as torch exports them: a node for each, on slices of the state."""

    def __init__(self, outputs):
        rng, self.weights = np.random.default_rng(0), {}
        for k, size in enumerate([1, HIDDEN]):
            self.weights[f"w{k}"] = np.float32(rng.normal(size=(1, 4 * HIDDEN, size)))
            self.weights[f"r{k}"] = np.float32(rng.normal(size=(1, 4 * HIDDEN, HIDDEN)))
        self.weights["head"] = np.float32(20 * rng.normal(size=(HIDDEN, outputs)))

    def reset(self):
        self.h, self.c = np.zeros((2, LAYERS, HIDDEN))

    def __call__(self, x):
        for k in range(LAYERS):
            sums = self.weights[f"w{k}"][0] @ x + self.weights[f"r{k}"][0] @ self.h[k]
            *gates, new = sums.reshape(4, HIDDEN)
            enters, leaves, stays = 1 / (1 + np.exp(-np.array(gates)))
            self.c[k] = stays * self.c[k] + enters * np.tanh(new)
            x = self.h[k] = leaves * np.tanh(self.c[k])
        scores = x @ self.weights["head"]
        return scores.argmax() if len(scores) > 1 else scores

    def file(self, path):
        """Its names say nothing, its outputs are in another order, and its batch is left open."""
        state, index = f"float[{LAYERS},n,{HIDDEN}]", self.weights["head"].shape[1] > 1
        action = "int64[n] action" if index else "float[n,1] action"
        last = "ArgMax<axis=1, keepdims=0>" if index else "Identity"
        text = f"""g (float[n,1] obs, {state} p, {state} q) => ({action}, {state} s, {state} t) {{
            p0, p1 = Split(p)  q0, q1 = Split(q)  x = Unsqueeze(obs, zero)
            y0, t0, s0 = LSTM<hidden_size={HIDDEN}>(x, w0, r0, , , p0, q0)
            y1, t1, s1 = LSTM<hidden_size={HIDDEN}>(t0, w1, r1, , , p1, q1)
            s = Concat<axis=0>(s0, s1)  t = Concat<axis=0>(t0, t1)
            y = Squeeze(t1, zero)  scores = MatMul(y, head)  action = {last}(scores) }}"""
        return written(path, text, zero=np.array([0]), **self.weights)


def figures(evaluation):
    return [evaluation.env_return, evaluation.score, *evaluation.rates.values()]


@pytest.mark.parametrize(("text", "outputs"), [(WALK, 1), (CHOICE, 3)], ids=["box", "choices"])
def test_an_lstm_is_evaluated_and_guarded_as_its_equations_say(text, outputs, tmp_path):
    parsed, function = task(text), Lstm(outputs)
    file = function.file(tmp_path / "net.onnx")
    theirs, ours = (evaluate_policy(parsed, x, episodes=25) for x in (file, function))
    assert figures(theirs) == pytest.approx(figures(ours), abs=1e-4)
    assert 0 < theirs.rates["S"] < 1
    assert (
        theirs.network_note == 'used with a state that starts at 0 ("t" fed to "p", "s" fed to "q")'
    )
    guards = [Runtime(parsed, policy=x, skip=["plant"]) for x in (file, function)]
    episodes = []
    for _ in range(2):
        for guard in guards:
            guard.reset()
            episodes.append([guard.step([x]) for x in (0.9, 0.9, -0.9, -0.9, -0.9, 0.9)])
    np.testing.assert_allclose(episodes[1:], episodes[:1] * 3, atol=1e-4)
    assert len(np.unique(episodes[0])) > 1


@pytest.mark.parametrize("kind", ["file", "function"])
def test_the_guard_carries_the_state_and_falls_back(kind, tmp_path):
    policy = summing(tmp_path / "net.onnx") if kind == "file" else Summing()
    runtime = Runtime(task(WALK), policy=policy, skip=["plant"])
    assert [runtime.step([x])[0] for x in (0.5, 0.25, 2, 0.5)] == [0.5, 0.75, 0, 0]
    assert [(alarm.kind, alarm.step) for alarm in runtime.alarms] == [("safety", 2)]
    runtime.reset()
    assert runtime.step([0.25]) == 0.25


def test_an_input_that_marks_the_start_is_1_only_there(tmp_path):
    ends = (
        "(float[1,1] x, float[1,1] h, bool[1] episode_starts) => (float[1,1] a, float[1,1] h_next)"
    )
    body = "{ first = Cast<to=1>(episode_starts) a = Add(h, first) h_next = Add(h, x) }"
    network = written(tmp_path / "net.onnx", f"g {ends} {body}")
    runtime = Runtime(task(WALK), policy=network, skip=["plant"])
    assert [runtime.step([0.25])[0] for _ in range(3)] == [1, 0.25, 0.5]


@pytest.mark.parametrize(
    ("inputs", "outputs", "paired"),
    [
        ("h_in c_in", "h_out c_out", True),
        ("h0 c0", "hn cn", True),
        ("state_in_0 state_in_1", "state_out_0 state_out_1", True),
        ("out_state.1 hidden_state.1", "out_state hidden_state", True),
        ("lstm_pi_h lstm_vf_h", "next_lstm_pi_h next_lstm_vf_h", True),
        ("hiddenIn", "hiddenOut", True),
        ("input_1", "output_1", False),
        ("prev_action", "action_out", False),
        ("goal", "value", False),
    ],
)
def test_ends_that_are_named_alike_are_one_state(inputs, outputs, paired):
    ends = (
        [helper.make_tensor_value_info(name, 1, [1]) for name in names]
        for names in (["obs", *inputs.split()], [*outputs.split()[::-1], "mu"])
    )
    state = dict(zip(inputs.split(), outputs.split(), strict=True))
    assert carried_state(helper.make_graph([], "g", *ends)) == (state if paired else {})


def test_a_state_that_nothing_shows_is_named(tmp_path):
    file, expected = summing(tmp_path / "net.onnx", "p", "q"), Summing()
    with pytest.raises(InputError, match="2 inputs"):
        evaluate_policy(task(WALK), file)
    found = evaluate_policy(task(WALK), load_policy(file, state={"p": "q"}), episodes=12)
    assert figures(found) == figures(evaluate_policy(task(WALK), expected, episodes=12))
    with pytest.raises(InputError, match='no output "r"'):
        load_policy(file, state={"p": "r"})


def test_a_task_that_feeds_every_input_is_proven_as_it_is(tmp_path):
    text = WALK.replace("abs(x) <= 1", "abs(x) <= 20") + "memory: {h_in: 0 * x}\n"
    assert reqward.prove_policy(task(text), summing(tmp_path / "net.onnx")).verdict == "proven"


def test_nothing_is_proven_of_a_policy_that_remembers(tmp_path):
    file, parsed = summing(tmp_path / "net.onnx"), task(WALK)
    for use in (reqward.prove_policy, reqward.explain_margins):
        with pytest.raises(InputError, match='is recurrent: its input "h_in"'):
            use(parsed, file)
        with pytest.raises(InputError, match="function can only be evaluated and guarded"):
            use(parsed, Summing())


def test_a_function_gets_the_environments_observation_or_else_the_stack():
    text, seen = "env: Rover-v0\nhorizon: 2\nreward: env\nspecs: [ensure v <= 9]\n", []
    text += "variables: {v: \"obs['speed']\"}\n"
    for more in ("", "stack: 2"):
        evaluate_policy(task(text + more), lambda obs: seen.append(obs) or [0], episodes=1)
    assert seen[0] in gym.make("Rover-v0").observation_space
    assert seen[-1].shape == (8,)


@pytest.mark.parametrize("action", [3, 0.5, None, [0, 1], (1, None), "left"])
def test_a_function_that_gives_no_action_is_refused(action):
    with pytest.raises(InputError, match=r"which is no action of Discrete\(3\)"):
        evaluate_policy(task(CHOICE), lambda _: action, episodes=1)


@pytest.mark.parametrize("text", [WALK, CHOICE], ids=["box", "choices"])
def test_a_functions_nan_is_an_alarm(text):
    runtime = Runtime(task(text), policy=lambda _: np.nan)
    assert runtime.step([0.5]) == runtime.fallback
    assert [alarm.kind for alarm in runtime.alarms] == ["nan"]


@pytest.mark.parametrize("text", [WALK, CHOICE], ids=["box", "choices"])
def test_a_functions_nan_is_not_scored(text):
    with pytest.raises(InputError, match=r"gives NaN at step 0 with the seed \d+"):
        evaluate_policy(task(text), lambda _: np.nan, episodes=1)


def test_a_networks_nan_is_no_choice(tmp_path):
    body = "g (float[n,1] x) => (float[n,3] y) { root = Sqrt(x) y = MatMul(root, w) }"
    file = written(tmp_path / "net.onnx", body, w=np.float32([[2, 1, 0]]))
    with pytest.raises(InputError, match="gives NaN at step"):
        evaluate_policy(task(CHOICE), file, episodes=10)


def test_a_function_may_give_a_tensor_with_a_gradient():
    import torch

    gain = torch.tensor([-1.0], requires_grad=True)
    result = evaluate_policy(task(WALK), lambda obs: gain * float(obs[0]), episodes=2)
    assert result.rates["S"] == 1


def test_the_commands_that_run_episodes_take_a_named_state(tmp_path):
    """The state sums the observations, so x runs away."""
    given = saved(tmp_path / "t.yaml", WALK), "--policy", summing(tmp_path / "net.onnx", "p", "q")
    options = "--state", "p=q", "--json"
    seed, *_ = json.loads(cli("eval", *given, "--episodes", 5, *options).stdout)["failures"]
    done = cli("replay", *given, "--seed", seed, *options)
    replay = json.loads(done.stdout)
    assert (done.returncode, [*replay["broken"]]) == (1, ["ensure abs(x) <= 1"])
    totals = np.cumsum(replay["observations"][:-1])
    np.testing.assert_allclose(np.ravel(replay["actions"]), totals, atol=1e-5)
