import numpy as np
import pytest
from operators import around
from support import HALVING, cli, linear_policy, network, policy, random_policy, saved, task

from reqward import InputError, audit_certificate, load_task, prove_policy, repair_policy, run_task
from reqward.check.proof import Prover
from reqward.evaluate.rollout import Rollouts
from reqward.evidence.verdict import Proof
from reqward.policy.file import Policy
from reqward.policy.network import TANH, Activation, Layer, Network
from reqward.policy.write import write_network
from reqward.progress import silent
from reqward.sets.tables import Weights
from reqward.train.gradient.networks import unsquashed
from reqward.train.history import History
from reqward.train.learner import CandidatePolicy
from reqward.train.loop import repair
from reqward.train.selection import Selector

STILL = """
horizon: 3
reward: env
plant: {state: [x, v], ACTION, next: {x: x, v: v}, reward: 0}
properties: [p.drlp]
prove: {start: {x: [-1, 1], v: [-1, 1]}}
"""
CORNER = "@Pre\n[0.6, 0.6] <= x[0] <= [1, 1]\n@Exp\n"


@pytest.mark.parametrize("head", [None, "argmax", "softmax", "logsoftmax"])
def test_any_network_survives_the_round_trip(head):
    rng, leaky = np.random.default_rng(0), Activation.of(2, low=0.0, leak=0.125)
    skips = [Activation.of(2, TANH).padded(1), leaky.padded(1), Activation.of(3)]
    layers = (Layer(rng.normal(size=(3, 3)), rng.normal(size=3), f) for f in skips)
    original, x = Network(tuple(layers), head), rng.normal(size=(20, 3))
    tuned = Policy(write_network(Weights(original).network(), with_head=True))
    np.testing.assert_allclose(tuned.run(x), original.with_head(x), atol=1e-5)
    assert tuned.network.head == head


def repaired(folder, text, before, prop=""):
    saved(folder / "p.drlp", prop)
    path, old = saved(folder / "task.yaml", text), saved(folder / "old.onnx", before)
    assert prove_policy(path, old).verdict == "falsified"
    result = repair_policy(path, old, certificate=folder / "proof.json")
    assert (result["verdict"], result["out"]) == ("proven", str(folder / "old-repaired.onnx"))
    assert prove_policy(path, result["out"]).verdict == "proven"
    assert audit_certificate(folder / "proof.json").reason == ""
    return Policy.load(result["out"])


def test_a_property_is_repaired_where_it_fails_and_the_rest_is_kept(tmp_path):
    old = random_policy(np.random.default_rng(1), [2, 32, 32, 1], "relu")
    new = repaired(tmp_path, STILL.replace("ACTION", "action: [u]"), old, corner_limit(old))
    far = np.random.default_rng(0).uniform(-1, 0, (200, 2))
    assert np.abs(new.run(far) - old.run(far)).mean() < 0.02


def corner_limit(old):
    return CORNER + f"y[0][0] <= {old.run([1, 1]).item() - 0.2}"


@pytest.mark.parametrize("name", ["Elu", "Gelu", "SiLU", "Mish", "Softplus"])
def test_each_smooth_activation_is_repaired(name, tmp_path):
    text, old = STILL.replace("ACTION", "action: [u]"), around(name)
    assert repaired(tmp_path, text, old, corner_limit(old)).network.kinds == old.network.kinds


@pytest.mark.parametrize("name", ["LayerNorm", "Mul", "Exp"])
def test_more_than_an_activation_is_refused(name, tmp_path):
    text, old = STILL.replace("ACTION", "action: [u]"), around(name)
    with pytest.raises(InputError, match="can be proven, but not repaired"):
        repaired(tmp_path, text, old, corner_limit(old))


def test_a_saturated_action_comes_back_and_keeps_its_limits(tmp_path):
    old = policy(([[3, 3]], [0], "clip"))
    new = repaired(tmp_path, STILL.replace("ACTION", "action: [u]"), old, CORNER + "y[0][0] <= 0")
    assert np.ptp(new.run(np.random.default_rng(0).normal(size=(99, 2)) * 1e3)) == 0.75


def test_a_network_that_gives_the_action_itself(tmp_path):
    scores = network(([[1, 0], [0, 1]], [0, 0], "relu"), ([[1, 1], [-1, 0]], [0, 1], "linear"))
    old = Policy(write_network(Network(scores.layers, "argmax"), with_head=True))
    text = STILL.replace("ACTION", "choices: {u: [0, 1]}")
    assert repaired(tmp_path, text, old, CORNER + "y[0][0] == 1").gives_index


def test_a_property_of_several_steps(tmp_path):
    prop = """
        @Pre
        [0, 0] <= x[0] <= [1, 0]
        x[1] == [x[0][0] + y[0][0], 0]
        x[2] == [x[1][0] + y[1][0], 0]
        @Exp
        x[2][0] <= 0.5
    """
    repaired(tmp_path, STILL.replace("ACTION", "action: [u]"), linear_policy(-0.2, 0), prop)


@pytest.mark.parametrize(
    ("text", "old"),
    [
        (HALVING, linear_policy(0.1)),
        (
            HALVING.replace("conquer", "achieve").replace(
                "  next", "  noise: {x: [-0.01, 0.01]}\n  next"
            ),
            linear_policy(-0.1),
        ),
        (
            HALVING.replace("action: [u]", "choices: {u: [-0.25, 0.25]}").replace("0.1", "0.4"),
            policy(([[1], [-1]], [0, 0.8], "linear")),
        ),
    ],
)
def test_a_closed_loop_is_repaired(text, old, tmp_path):
    repaired(tmp_path, text, old)


def test_the_command_writes_only_what_is_proven_and_replaces_nothing_unasked(tmp_path):
    saved(tmp_path / "t.yaml", HALVING.replace("abs(x) <= 1.5", "x <= 0.5"))  # not at the start
    saved(tmp_path / "p.onnx", good := linear_policy(-0.5))
    done = cli(
        "repair", "t.yaml", "--policy", "p.onnx", "--out", "new.onnx", "--json", cwd=tmp_path
    )
    assert (done.returncode, done.json["verdict"], done.json["out"]) == (1, "falsified", None)
    assert not (tmp_path / "new.onnx").exists()
    with pytest.raises(InputError, match="already exists"):
        repair_policy(task(HALVING), tmp_path / "p.onnx", out=tmp_path / "t.yaml")
    result = repair_policy(
        task(HALVING), tmp_path / "p.onnx", out=tmp_path / "t.yaml", overwrite=True
    )
    assert (result["rounds"], (tmp_path / "t.yaml").read_bytes()) == (0, good.content)
    with pytest.raises(InputError, match="nothing to repair towards"):
        repair_policy(task("env: Pendulum-v1\nspecs: ['ensure obs[0] > 0']"), tmp_path / "p.onnx")


@pytest.mark.parametrize(
    ("train", "verdict"),
    [("", "proven"), ("repair: false", "falsified"), ("plain: true", "falsified")],
)
def test_a_run_ends_with_a_repair(train, verdict, tmp_path, monkeypatch):
    monkeypatch.setattr("reqward.report.page.fill_report", lambda folder: None)
    brief = task(HALVING + f"train: {{envs: 1, options: {{n_steps: 8, batch_size: 8}}, {train}}}")
    result = run_task(brief, out=tmp_path, steps=8)
    assert (result["verdict"], bool(result["repair"])) == (verdict, verdict == "proven")
    assert verdict != "proven" or audit_certificate(tmp_path / "certificate.json").valid


def test_a_property_that_nothing_meets_is_not_repaired(tmp_path):
    saved(tmp_path / "p.drlp", "@Pre\n1 <= x[0][0] <= 0\n@Exp\ny[0][0] <= 0")
    path = saved(tmp_path / "task.yaml", STILL.replace("ACTION", "action: [u]"))
    result = repair_policy(path, saved(tmp_path / "p.onnx", linear_policy(1, 1)))
    assert (result["verdict"], result["rounds"], result["out"]) == ("unknown", 0, None)


def test_a_policy_whose_proof_timed_out_is_proven_without_a_change_of_character():
    """x' = -0.98 x keeps its spec from every start. The prover is said to have timed out."""
    loose = task(HALVING.replace("  - conquer abs(x) <= 0.1\n", ""))
    timed_out = Proof("unknown", [], "the time limit was reached")
    attempt = repair(Prover(loose), linear_policy(-1.98), 60, 0, silent, timed_out)
    assert attempt.proof.verdict == "proven"
    assert -1.98 <= attempt.policy.run([1]).item() - attempt.policy.run([0]).item() < -1


BRAKING = """
horizon: 60
reward: env
plant:
  state: [x, v]
  action: [u]
  next: {x: x + 0.1 * v, v: v + 0.1 * (u + 0.8 * sin(x))}
  reward: -x**2 - 0.1 * v**2
properties: [p.drlp]
prove: {start: {x: [-1, 1], v: [-0.3, 0.3]}}
"""
GENTLY = "@Pre\n[-0.1, -0.1] <= x[0] <= [0.1, 0.1]\n@Exp\n-0.4 <= y[0][0] <= 0.4"


def bang_bang(seed):
    """u = -tanh(30 x + 20 v), as a fit to 32 random ReLU neurons."""
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(32, 2)), 0.3 * rng.normal(size=32), "relu"
    states = rng.uniform(-1.5, 1.5, (2000, 2))
    features = np.c_[network(hidden)(states), np.ones(len(states))]
    *weight, bias = np.linalg.lstsq(features, states @ [-30, -20], 1e-2)[0]
    return policy(hidden, ([weight], [bias], "tanh"))


@pytest.mark.parametrize("seed", range(2))
def test_a_repair_beside_full_force_keeps_the_return(seed, tmp_path):
    saved(tmp_path / "p.drlp", GENTLY)
    path, old = saved(tmp_path / "task.yaml", BRAKING), saved(tmp_path / "p.onnx", bang_bang(seed))
    result = repair_policy(path, old, seed=seed)
    assert (prove_policy(path, old).verdict, result["verdict"]) == ("falsified", "proven")
    assert result["eval"]["env_return"] >= 1.03 * result["before"]["env_return"]  # both below 0


def test_a_repair_ends_only_with_a_proven_policy_that_earns_as_much(tmp_path):
    """On 100 episodes, the gentle law earns far less than the old one."""
    saved(tmp_path / "p.drlp", GENTLY)
    prover = Prover(load_task(saved(tmp_path / "task.yaml", BRAKING)))
    old, gentle = linear_policy(-2.1, -2.1), linear_policy(-1, -1)
    with Rollouts(prover.task) as rollouts:
        selector = Selector(prover, rollouts, History(), proves=True)
        selector.begin_with(old, selector.prove(old))
        assert not selector.finished
        selector.consider(CandidatePolicy(gentle, provable=True), 0)
        assert (selector.history.proven, selector.finished) == (True, False)
        selector.consider(CandidatePolicy(linear_policy(-2.5, -1.49), provable=True), 0)
        assert selector.finished


def test_only_the_squashing_of_the_outputs_is_taken_off():
    layers = ([[1], [-1]], [0, 0], "relu"), ([[3, 1]], [0], "tanh"), ([[2]], [1], "linear")
    assert unsquashed(network(*layers))(np.array([[5.0], [-5.0]])).tolist() == [[31], [11]]
