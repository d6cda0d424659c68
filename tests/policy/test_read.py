import io

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from support import DATA, drlp, needs_data, small_network
from torch import nn

from reqward import InputError, verify_network
from reqward.policy.file import Policy
from reqward.policy.wiring import Wiring
from reqward.policy.write import write_network

pytestmark = pytest.mark.filterwarnings("ignore")


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.a, self.b, self.c, self.function = (
            nn.Linear(6, 6),
            nn.Linear(6, 6),
            nn.Linear(6, 3),
            function,
        )

    def forward(self, x):
        return self.function(self, x)


def normalised():
    layer = nn.BatchNorm1d(6)
    layer.running_mean.normal_(), layer.running_var.uniform_(0.5, 2)
    return nn.Sequential(nn.Linear(6, 6), layer, nn.LeakyReLU(0.2), nn.Linear(6, 2), nn.Sigmoid())


def gaussian_policy(m, x):
    """As Stable-Baselines3 exports itself: the action, and other outputs that we need not read."""
    mean = m.c(m.a(x).tanh())
    normal = torch.distributions.Normal(mean, torch.ones_like(mean), validate_args=False)
    return normal.mean, normal.log_prob(mean).sum(1)


MODULES = {
    "batch norm": normalised,
    "conv": lambda: nn.Sequential(
        nn.Unflatten(1, (1, 2, 3)),
        nn.Conv2d(1, 2, 2, padding=1),
        nn.ReLU(),
        nn.Conv2d(2, 2, 2, stride=2, groups=2),
        nn.Flatten(),
        nn.Linear(4, 2),
    ),
    "skip": lambda: Function(lambda m, x: m.c(x + m.b(m.a(x).relu()) + m.a(x))),
    "branches": lambda: Function(
        lambda m, x: torch.cat([m.a(x).tanh()[:, 1:5:2], m.b(x).relu() - x], 1)
    ),
    "split": lambda: Function(lambda m, x: torch.sub(*m.a(x).split(3, 1)).abs()[:, [2, 0, 0]]),
    "scaled": lambda: Function(lambda m, x: m.c(((x - 0.3) / 7).clamp(-0.2, 0.1)).tanh() * 2 + 0.5),
    "view": lambda: Function(
        lambda m, x: m.c(x.view(x.size(0), 2, 3).transpose(1, 2).reshape(x.size(0), -1))
    ),
    "argmax": lambda: Function(lambda m, x: m.c(x).softmax(1).argmax(1)),
    "softmax": lambda: Function(lambda m, x: m.c(x).softmax(-1)),
    "several outputs": lambda: Function(gaussian_policy),
}


def exported(module, opset=17):
    stream = io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": opset}
    torch.onnx.export(module.eval(), torch.zeros(1, 6), stream, dynamo=False, **options)
    return Policy(stream.getvalue())


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize("name", MODULES)
def test_torch_exports_are_read_as_torch_runs_them(name, opset):
    torch.manual_seed(0)
    module, x = MODULES[name](), torch.randn(40, 6) * 2
    policy = exported(module, opset)
    network = policy.wired(Wiring((policy.output_names[0],))).network
    expected = module(x)[0] if name == "several outputs" else module(x)
    np.testing.assert_allclose(
        network.with_head(x.double().numpy()), expected.detach().reshape(40, -1), atol=1e-5
    )
    portable = Policy(write_network(network, portable=True))
    np.testing.assert_allclose(portable.run(x), network(x.double().numpy()), atol=1e-5)


ACTIVATIONS = {
    "elu": nn.ELU(0.5),
    "gelu": nn.GELU(),
    "gelu_tanh": nn.GELU("tanh"),
    "silu": nn.SiLU(),
    "mish": nn.Mish(),
    "softplus": nn.Softplus(),
}


@pytest.mark.parametrize("opset", [11, 17, 20])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_one_neuron_however_torch_spells_it(name, opset):
    layers = nn.Linear(6, 5), ACTIVATIONS[name], nn.Dropout(), ACTIVATIONS[name], nn.Linear(5, 2)
    network = exported(nn.Sequential(*layers), opset).network
    curves = [{curve.name for curve in layer.activation.curves} for layer in network.layers]
    assert curves == [{name}, {name}, {"saturation"}]


OTHERS = {
    "layer norm": lambda m, x: m.c(nn.functional.layer_norm(m.a(x), [6], m.b.bias, m.a.bias)),
    "attention": lambda m, x: (
        (m.a(x).view(-1, 2, 3) @ m.b(x).view(-1, 3, 2)).softmax(-1) @ x.view(-1, 2, 3)
    ).mean(1),
    "gates": lambda m, x: m.c(m.a(x).sigmoid() * m.b(x) / (1 + x.square().sum(1, keepdim=True))),
    "not quite gelu": lambda m, x: x * 0.5 * (1 + (x / 1.4142).erf()),
    "unit vector": lambda m, x: nn.functional.normalize(m.c(x)),
    "logarithm": lambda m, x: (m.c(x).log() + m.c(x).exp().sin()).amax(1),
    "two softmaxes": lambda m, x: torch.cat([x[:, :2].softmax(1), x[:, 2:].log_softmax(1)], 1),
    "only a shape": lambda m, x: m.c(x) + torch.ones_like(m.c(x).floor().cumsum(1)),
}


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", OTHERS)
def test_products_and_reductions_are_read_as_torch_runs_them(name, opset):
    torch.manual_seed(0)
    module, x = Function(OTHERS[name]), torch.randn(40, 6) * 2
    found = exported(module, opset).network(x.double().numpy())
    np.testing.assert_allclose(found, module(x).detach().reshape(40, -1), 1e-4, 1e-5)


def test_a_shape_that_depends_on_the_values_is_refused():
    counted = Function(lambda m, x: x * torch.ones_like(x.relu().nonzero()).sum().float())
    with pytest.raises(InputError, match="NonZero"):
        exported(counted).network  # noqa: B018


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_the_action_is_found_in_the_export_of_the_sb3_manual(env):
    from stable_baselines3 import PPO

    class Onnxable(nn.Module):
        def __init__(self):
            super().__init__()
            self.policy = model.policy

        def forward(self, observation):
            return self.policy(observation, deterministic=True)

    model, stream = PPO("MlpPolicy", env, seed=0), io.BytesIO()
    x = torch.randn(20, *model.observation_space.shape)
    torch.onnx.export(Onnxable(), x[:1], stream, opset_version=17, dynamo=False)
    network = Policy(stream.getvalue()).network
    expected = model.policy(x, deterministic=True)[0].detach().reshape(20, 1)
    np.testing.assert_allclose(network.with_head(x.double().numpy()), expected, atol=1e-6)
    assert (len(network.layers), network.may_tie) == (3, env == "CartPole-v1")


def test_a_gemm_of_opset_6_takes_an_image():
    gemm = helper.make_node("Gemm", ["x", "w", "b"], ["y"], transB=1, broadcast=1)
    model = graph([gemm], {"w": [[1, 2]], "b": [3]}, (1, 1, 1, 2))
    model.opset_import[0].version = 6
    net = Policy(model.SerializeToString())
    assert net.network(np.ones(2)) == net.run([1, 1]) == 6
    assert net.content == model.SerializeToString()


def graph(nodes, weights, shape=(1, 2)):
    tensors = [numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()]
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    body = helper.make_graph(nodes, "g", inputs, outputs, tensors)
    return helper.make_model(body, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])


def read(*args):
    return Policy(graph(*args).SerializeToString()).network


def test_the_forms_that_keras_and_matlab_write():
    node, weight = helper.make_node, [[1, 2], [3, 4]]
    keras = read(
        [node("MatMul", ["x", "w"], ["m"]), node("Add", ["b", "m"], ["y"])],
        {"w": weight, "b": [1, 0]},
        ("n", 2),
    )
    assert keras(np.array([1.0, 1.0])).tolist() == [5, 6]
    columns = read([node("MatMul", ["w", "x"], ["y"])], {"w": weight}, (2, 1))
    assert columns(np.array([1.0, 1.0])).tolist() == [3, 7]
    matlab = [
        node("Sub", ["x", "mean"], ["s"]),
        node("Conv", ["s", "w", "b"], ["c"]),
        node("Flatten", ["c"], ["y"]),
    ]
    weights = {"mean": [[[[1, 0]]]], "w": np.reshape(weight, (2, 1, 1, 2)), "b": [1, 0]}
    assert read(matlab, weights, (1, 1, 1, 2))(np.array([2.0, 1.0])).tolist() == [4, 7]
    gemm = node("Gemm", ["x", "w", "b"], ["y"], alpha=2.0, beta=0.5, transA=1)
    assert read([gemm], {"w": weight, "b": [2, 0]}, (2, 1))(np.array([1.0, 1.0])).tolist() == [
        9,
        12,
    ]


@pytest.mark.parametrize(
    ("op", "inputs", "weight", "message"),
    [
        ("Floor", ["x"], 0, 'Floor node "culprit": this operator is not supported'),
        ("Conv", ["x", "x"], 0, "must be a constant"),
        ("Pow", ["w", "x"], -1, "base must be above 0"),
        ("Dropout", ["x", "w", "w"], 1, "training mode"),
        ("Div", ["x", "w"], 0, "divides by zero"),
        ("MatMul", ["x", "w"], [[np.nan], [1]], "NaN"),
        ("Add", ["x", "w"], np.inf, "infinity"),
        ("MatMul", ["x", "w"], [[1], [1], [1]], "malformed"),
    ],
)
def test_refusals_name_the_node(op, inputs, weight, message):
    with pytest.raises(InputError, match=message):
        read([helper.make_node(op, inputs, ["y"], "culprit")], {"w": weight})


def test_a_random_number_is_not_taken_for_a_constant():
    nodes = [
        helper.make_node("RandomNormal", [], ["r"], shape=[1, 2], scale=1e-9),
        helper.make_node("Add", ["x", "r"], ["y"]),
    ]
    with pytest.raises(InputError, match="RandomNormal"):
        read(nodes, {})


def test_every_truncation_of_a_file_is_refused():
    content = small_network().content
    for length in range(0, len(content), 7):
        with pytest.raises(InputError):
            Policy(content[:length]).network  # noqa: B018


def test_the_hash_covers_external_weights(tmp_path):
    model = graph([helper.make_node("MatMul", ["x", "w"], ["y"])], {"w": [[1], [2]]})
    onnx.save(
        model, tmp_path / "n.onnx", save_as_external_data=True, location="n.data", size_threshold=0
    )
    before = Policy.load(tmp_path / "n.onnx")
    assert before.network(np.ones(2)) == 3
    (tmp_path / "n.data").write_bytes(np.float32([1, 5]).tobytes())
    assert Policy.load(tmp_path / "n.onnx").sha256 != before.sha256
    (tmp_path / "n.data").unlink()
    with pytest.raises(InputError, match="external weights"):
        Policy.load(tmp_path / "n.onnx")


def test_properties_see_through_a_final_argmax_or_softmax():
    def verdict(function, claim):
        return verify_network(
            exported(Function(function)),
            drlp(f"[0,1,2,0,0,0] <= x[0] <= [1.5,2,3,0,0,0]\n@Exp\n{claim}"),
        ).verdict

    assert verdict(lambda m, x: x[:, :3].argmax(1), "y[0] >= 1") == "proven"
    assert verdict(lambda m, x: x[:, :2].argmax(1), "y[0] == 1") == "falsified"
    assert verdict(lambda m, x: x[:, :3].softmax(1), "y[0][2] > y[0][0]") == "proven"
    # The least is 1 / (1 + e^0 + e^-0.5) = 0.3837.
    assert verdict(lambda m, x: x[:, :3].softmax(1), "y[0][2] >= 0.38") == "proven"
    assert verdict(lambda m, x: x[:, :3].softmax(1), "y[0][2] >= 0.39") == "falsified"
    assert verdict(lambda m, x: x[:, :3].log_softmax(1), "y[0][2] >= -0.96") == "proven"


@needs_data
def test_every_outside_network_is_read():
    paths = [path for path in DATA.rglob("*.onnx") if "cases" not in path.parts]  # some are refused
    assert len(paths) > 50
    assert all(Policy.load(path).network.layers for path in paths)


def test_a_batch_that_does_not_stay_first_and_an_empty_output():
    nodes = [
        helper.make_node("Transpose", ["x"], ["t"]),
        helper.make_node("MatMul", ["w", "t"], ["y"]),
    ]
    assert read(nodes, {"w": [[1, 2], [3, 4]]}, ("n", 2))(np.ones(2)).tolist() == [3, 7]
    with pytest.raises(InputError, match="does not depend"):
        exported(Function(lambda m, x: x[:, 3:3])).network  # noqa: B018
