"""Which output of a user's file is read, and what its inputs are fed."""

import gymnasium as gym
import numpy as np
import pytest
from onnx import parser
from support import Scripted, cli, drlp, saved, task, vnnlib

from reqward import InputError, audit_certificate, load_policy, prove_policy, verify_network
from reqward.evaluate.wiring import wired_to_task
from reqward.policy.file import Policy

CART = """
horizon: 10
plant: {state: [x, v], action: [u], next: {x: x + 0.5 * u, v: 0.5 * v}}
specs: [ensure abs(x) <= 1.5]
prove: {start: {x: [-1, 1], v: [-0.1, 0.1]}}
"""


def onnx(inputs, outputs, body):
    text = f'<ir_version: 8, opset_import: ["" : 13]> g ({inputs}) => ({outputs}) {{{body}}}'
    return Policy(parser.parse_model(text).SerializeToString())


def ends(*names, size=1):
    return ", ".join(f"float[1, {size}] {name}" for name in names)


def difference(first, second):
    return onnx(ends(first, second), ends("y"), f"y = Sub({first}, {second})")


def both_signs(first, second):
    """The first output steadies the cart, and the second drives it away."""
    body = f"a, b = Split<axis = 1>(obs) {first} = Neg(a) {second} = Identity(a)"
    return onnx(ends("obs", size=2), ends(first, second), body)


@pytest.mark.parametrize(
    ("names", "verdict"),
    [
        (("v", "x"), "proven"),
        (("V", "obs_x"), "proven"),
        (("v", "place"), "proven"),
        (("x", "v"), "falsified"),
        (("input_0", "input_1"), "falsified"),
    ],
)
def test_inputs_are_fed_by_name(names, verdict, tmp_path):
    proof = prove_policy(task(CART), difference(*names), certificate=tmp_path / "c.json")
    assert proof.verdict == verdict
    if verdict == "proven":
        fed = f'its input "{names[0]}" fed observation [1]'
        assert fed in proof.assumptions["network_note"]
        assert fed in " ".join(audit_certificate(tmp_path / "c.json").assumptions)


def test_inputs_of_unknown_names_must_be_listed():
    policy = difference("speed", "place")
    with pytest.raises(InputError, match="unclear which observations"):
        prove_policy(task(CART), policy)
    assert (
        prove_policy(task(CART), load_policy(policy, inputs=["place", "speed"])).verdict == "proven"
    )
    with pytest.raises(InputError, match='leave out "speed"'):
        load_policy(policy, inputs=["place"])


def test_the_keys_of_a_dict_and_a_stack_are_followed():
    rover = task("env: support:Rover-v0\nstack: 2\nspecs: ['ensure info[\"distance\"] <= 9']")
    inputs = f"{ends('speed', 'position', size=2)}, float[1, 2, 2] gear"
    body = "g = Flatten(gear) y = Concat<axis = 1>(position, speed, g)"
    policy, space = (
        wired_to_task(onnx(inputs, ends("y", size=8), body), rover),
        gym.make("Rover-v0").observation_space,
    )
    frames = [
        {"position": [1], "speed": [2], "gear": 0},
        {"position": [3], "speed": [4], "gear": 1},
    ]
    flat = np.hstack([gym.spaces.flatten(space, frame) for frame in frames])
    assert (
        policy.run(flat).tolist()
        == policy.network(flat[None]).tolist()
        == [[1, 3, 2, 4, 1, 0, 0, 1]]
    )


class Camera(Scripted):
    def __init__(self, shape):
        super().__init__([0])
        self.observation_space = gym.spaces.Box(0, 255, shape)


gym.register("Camera-v0", Camera)


@pytest.mark.parametrize(
    ("shown", "stack", "taken", "axes"),
    [
        ((4, 5, 3), 1, "3, 4, 5", (0, 3, 1, 2)),
        ((4, 5, 3), 2, "6, 4, 5", (0, 3, 1, 2)),
        ((3, 4, 5), 1, "4, 5, 3", (0, 2, 3, 1)),
        ((4, 5, 3), 1, "4, 5, 3", (0, 1, 2, 3)),
        ((4, 5, 1), 2, "2, 4, 5", (0, 1, 2, 3)),
        ((4, 5, 3), 1, "5, 4, 3", None),
    ],
)
def test_an_image_is_transposed_for_its_input(shown, stack, taken, axes):
    env = f"env: {{id: Camera-v0, kwargs: {{shape: {list(shown)}}}}}\nstack: {stack}"
    camera = task(f"{env}\nspecs: ['ensure obs[0, 0, 0] >= 0']")
    frames = np.arange(stack * np.prod(shown)).reshape(stack, *shown)
    policy = onnx(f"float[1, {taken}] image", ends("y", size=frames.size), "y = Flatten(image)")
    if not axes:
        with pytest.raises(InputError, match="has the shape"):
            wired_to_task(policy, camera)
        return
    assert (
        wired_to_task(policy, camera).run(frames)[0].tolist()
        == frames.transpose(axes).ravel().tolist()
    )


@pytest.mark.parametrize(
    "names", [("value", "action"), ("other", "actions"), ("values", "mu"), ("action_2", "u")]
)
def test_the_output_that_is_the_action_is_taken_and_named(names):
    proof = prove_policy(task(CART), both_signs(*names))
    assert proof.verdict == "falsified"
    assert proof.assumptions["network_note"] == f'used with its output "{names[1]}"'


def test_an_unclear_output_must_be_named(tmp_path):
    files = (
        saved(tmp_path / "t.yaml", CART),
        "--policy",
        saved(tmp_path / "p.onnx", both_signs("p", "q")),
    )
    refused = cli("prove", *files)
    assert (refused.returncode, "--output NAME" in refused.stderr) == (2, True)
    assert (
        cli("prove", *files, "--output", "p", "--certificate", tmp_path / "c.json").returncode == 0
    )
    assert 'its output "p"' in cli("audit", tmp_path / "c.json").stdout
    assert cli("eval", *files, "--output", "q", "--json").json["rates"]["S"] < 1


def test_a_property_takes_all_outputs_if_it_declares_that_many(tmp_path):
    policy, box = both_signs("value", "action"), "(assert (<= 1 X_0 2)) (assert (<= 0 X_1 1))"
    whole = vnnlib(2, 2, box + "(assert (>= Y_0 Y_1))")
    assert verify_network(policy, whole, certificate=tmp_path / "c.json").verdict == "proven"
    assert audit_certificate(tmp_path / "c.json").valid
    assert verify_network(policy, vnnlib(2, 1, box + "(assert (>= Y_0 0))")).verdict == "falsified"
    with pytest.raises(InputError, match="unclear which is the action"):
        verify_network(both_signs("p", "q"), drlp("x[0] == [1, 1]\n@Exp\ny[0] <= 0"))
