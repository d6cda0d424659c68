"""The prover's and the audit's bounds against the network as float32 really computes it."""

from dataclasses import replace

import numpy as np
import pytest
from enclosures import random_loop
from kernels import still
from support import ACTIVATIONS, network, policy, random_policy

from reqward.audit.choice import choice
from reqward.audit.controller import AuditController
from reqward.audit.episode import AuditEpisodes
from reqward.audit.forms import Arithmetic
from reqward.evidence.pieces import LEAF
from reqward.expr.functions import FUNCTIONS
from reqward.expr.tree import read
from reqward.loop.enclosures import Encloser
from reqward.loop.episodes import Integration
from reqward.policy import float32
from reqward.policy.file import Policy
from reqward.policy.network import Network
from reqward.policy.write import write_network
from reqward.sets.tables import Weights
from reqward.task.load import parse_task
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.reach import Reach
from reqward.verify.loop.runs import Simulation

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def by_prover(net, points, choices=()):
    """Return the bounds on the first output, or on the index of the choice, at each point."""
    loop = still(net.inputs, [read("action") if choices else read("outputs", 0)], choices)
    encloser = Encloser(loop, Weights(net, rounded=True), np.ones(net.inputs))
    return encloser.enclose(np.stack([points, points], axis=2), 1).tube[:, 1, 0, :2].T


def by_audit(net, points, choices=()):
    do, controller = Arithmetic(), AuditController(net, rounded=True)
    do.restart(len(points), 1)
    inputs = [do.between(x, x) for x in points.T]
    found = (
        choice(do, controller, inputs, choices) if choices else controller.outputs(do, inputs, 1)
    )
    return found[0].low, found[0].high


BOTH = pytest.mark.parametrize("enclose", [by_prover, by_audit])


@BOTH
@pytest.mark.parametrize("weight", [1, 1.7])
@pytest.mark.parametrize("activation", [*ACTIVATIONS, "linear"])
def test_one_neuron_stays_in_its_bounds(activation, weight, enclose):
    """With the weight 1 there is only the rounding of the input, and the activation's error."""
    net, x = policy(([[weight]], [0], activation)), np.linspace(-9.1, 9.1, 3000)[:, None]
    (low, high), y = enclose(net.network, x), net.run(x)[:, 0]
    assert np.all((low <= y) & (y <= high))
    assert np.all(high - low < 3e-6 * (1 + np.abs(y)))


@BOTH
def test_a_leak_is_a_product_that_rounds(enclose):
    leaky = network(([[1]], [0], "relu"))
    leaky = replace(leaky.layers[0], activation=replace(leaky.layers[0].activation, leak=0.3))
    net = Policy(write_network(Network((leaky,))))
    x = np.linspace(-9.1, -0.1, 3000)[:, None]
    (low, high), y = enclose(net.network, x), net.run(x)[:, 0]
    assert np.all((low <= y) & (y <= high) & (high < 0))


@BOTH
def test_the_worst_order_of_a_sum_is_covered_and_nearly_attains_the_bound(enclose):
    """Each small term is half a unit in the last place of 1, so adding it changes nothing."""
    x = np.append(1, np.full(199, float32.UNIT))[None]
    [low], [high] = enclose(network((np.ones((1, 200)), [0], "linear")), x)
    assert np.cumsum(x[0], dtype=np.float32)[-1] == 1
    assert 1 - 10 * float32.UNIT < low <= 1 < x.sum() < high


@BOTH
@pytest.mark.parametrize("seed", range(10))
def test_random_networks_stay_in_their_bounds(seed, enclose):
    rng = np.random.default_rng(seed)
    net = random_policy(rng, [3, 40, 9, 1], [*ACTIVATIONS][seed % len(ACTIVATIONS)], 3)
    x = rng.normal(size=(100, 3)) * 10 ** rng.uniform(-3, 3, (100, 1))
    (low, high), y = enclose(net.network, x), net.run(x)[:, 0]
    assert np.all((low <= y) & (y <= high))


@BOTH
def test_nothing_is_known_where_a_sum_may_overflow(enclose):
    cancelling = network(([[1e30, -1e30]], [0], "clip"))
    assert np.isnan(enclose(cancelling, np.array([[1e9, 1e9]]))).all()


@BOTH
@pytest.mark.parametrize("head", ["softmax", "logsoftmax"])
def test_a_softmax_may_tie_scores_that_differ(head, enclose):
    scores = replace(network(([[0], [1]], [0, 0], "linear")), head=head)
    x, net = np.array([[1e-8], [1e-4]]), Policy(write_network(scores, with_head=True))
    assert net.choose(x).tolist() == [0, 1]
    assert np.array(enclose(net.network, x, (0.0, 1.0))).tolist() == [[0, 1], [1, 1]]


@BOTH
def test_a_written_clip_keeps_its_limits_exactly(enclose):
    clipped = network(([[3]], [0], "linear"))
    clipped.layers[0].activation.low[:], clipped.layers[0].activation.high[:] = -0.1, 0.3
    low, high = enclose(Policy(write_network(clipped)).network, np.array([[-5.0], [5.0]]))
    assert -0.1 <= low[0] < -0.0999999 < 0.2999999 < high[1] <= 0.3


def deployed_runs(loop_task, net):
    """Return (step, variable, episode) of runs in which onnxruntime acts."""
    simulation, scenarios = Simulation(loop_task, "given"), Attack(loop_task, net, np.inf).sampler
    batch = simulation.episodes(None, scenarios.extremes(32), Integration(precise=True), True)
    batch.run_with(net.choose if loop_task.plant.choices else net.run, lambda: False)
    return batch.history[:, simulation.variables]


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("seed", range(16))
def test_deployed_runs_stay_in_the_tube_and_no_tighter_spec_is_proven(seed, single):
    """From a single start, and with no noise, the rounding is all that there is to enclose."""
    loop_task, net = random_loop(seed)
    text = loop_task.text
    if single:
        plant = replace(loop_task.plant, uncertain={"m": (1.0, 1.0)})
        plant = replace(plant, noise=[(0, 0)] * len(plant.noise))
        plant = replace(plant, sensor_noise=[(0, 0)] * len(plant.sensor_noise))
        start = {name: (ends[0], ends[0]) for name, ends in loop_task.start.items()}
        loop_task = replace(loop_task, plant=plant, start=start)
    runs, reach = deployed_runs(loop_task, net), Reach(loop_task, net.network)
    found = reach.enclose(reach.start[None])
    tube = found.tube[0, : found.steps[0] + 1, :, None]
    assert np.all((tube[..., 0] <= runs[: len(tube)]) & (runs[: len(tube)] <= tube[..., 1]))
    for spec in (f"s0 < {runs[-1, 0].max()}", f"s0 > {runs[-1, 0].min()}"):
        tight = parse_task(text.replace("ensure s0 < 1e9", f"conquer {spec}")).requirements
        tight = replace(loop_task, requirements=tight)
        assert not Reach(tight, net.network).enclose(reach.start[None]).proven.any()
        assert not AuditEpisodes(tight, AuditController(net.network, True)).holds(
            reach.start.T[None], LEAF
        )


@pytest.mark.parametrize("name", ["tanh", "sigmoid"])
def test_onnxruntime_keeps_to_the_assumed_error_on_every_float32(name):
    """Below 2^-14 tanh is x, and the sigmoid 1/2 + x / 4, to 2e-9 of itself. From 2^5 on both
    are at their limits."""
    import onnx.parser

    header = '<ir_version: 8, opset_import: ["" : 13]> f (float[N, 1] x) => (float[N, 1] y)'
    model = onnx.parser.parse_model(f"{header} {{y = {name.title()}(x)}}")
    session, block = Policy(model.SerializeToString())._session, np.arange(2**18, dtype=np.uint32)
    exact = np.tanh if name == "tanh" else lambda x: (1 + np.tanh(x / 2)) / 2
    relative, absolute, _ = FUNCTIONS[name].float32
    for first in range(0, 2**32, len(block)):
        x = (block + np.uint32(first)).view(np.float32)
        if not np.isfinite(x[0]):
            continue
        y, size = session.run(None, {"x": x[:, None]})[0][:, 0], abs(x[0])
        if size >= 32 or (absolute and size < 2.0**-30):
            x, y = x[:2], np.array([y.min(), y.max()])
        elif 2.0**-100 < size < 2.0**-14 and relative:
            ratios = y / x  # which rounds by 6e-8
            x, y = x[:2], np.float64([ratios.min(), ratios.max()]) * x[:2]
        truth = exact(x.astype(float))
        allowed = (relative * np.abs(truth) + absolute) / 2 + float32.UNDERFLOW
        assert np.all(np.abs(y - truth) <= allowed), first
