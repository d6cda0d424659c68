"""What the search for a closed loop's proof does where one box does not settle it."""

import json

import numpy as np
import pytest
from enclosures import simulated
from support import HALVING, linear_policy, network, policy, task

from reqward import audit_certificate, prove_policy
from reqward.policy.file import Policy
from reqward.policy.write import write_network
from reqward.task.timing import settled
from reqward.verify.loop import forever, prove
from reqward.verify.loop.region import Parallelotope

SATURATING = """
horizon: 60
plant: {state: {x: [-5, 5]}, action: [u], next: {x: x + 0.1 * u}}
specs: [ensure abs(u) <= 1]
prove: {start: {x: [-4, 4]}}
"""


def test_what_holds_only_in_exact_arithmetic_is_not_proven():
    """onnxruntime's tanh exceeds 1 near 8.5, and a clip after it mends that."""
    tanh, limited = ([[-3]], [0], "tanh"), ([[1]], [0], "linear")
    proof = prove_policy(task(SATURATING.replace("[-4, 4]", "[4, 5]")), policy(tanh), timeout=20)
    assert proof.verdict != "proven"
    assert proof.verdict == "falsified" or "holds in exact arithmetic" in proof.reason
    net = network(tanh, limited)
    net.layers[1].activation.low[:], net.layers[1].activation.high[:] = -1, 1
    proof = prove_policy(task(SATURATING), Policy(write_network(net)))
    assert (proof.verdict, "float32" in proof.assumptions["arithmetic"]) == ("proven", True)


def test_the_audit_rejects_a_proof_that_holds_only_in_exact_arithmetic(tmp_path, monkeypatch):
    real, path = prove.Reach, tmp_path / "c.json"
    monkeypatch.setattr(prove, "Reach", lambda *args: real(*args, rounded=False))
    monkeypatch.setattr("reqward.verify.loop.attack.replay", lambda *args: None)
    text = SATURATING.replace("<= 1]", "<= 1.0000001]").replace("4]}", "4]}, forever: false")
    assert prove_policy(task(text), policy(([[-3]], [0], "tanh")), certificate=path).certificate
    assert "the bounds do not show" in audit_certificate(path).reason
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"version": 2}))
    assert "Arithmetic is exact" in " ".join(audit_certificate(path).assumptions)


@pytest.mark.parametrize("kind", ["next: {x: x + TERM, w: 0}", "period: 1, ode: {x: TERM, w: -w}"])
def test_an_unknown_names_the_step_the_variable_and_the_term(kind):
    """The two terms cancel, but the errors of their bounds add up."""
    equations = kind.replace("TERM", "1.5 * sin(2 * w) + 3 * sin(-w) * cos(w)")
    proof = prove_policy(
        task(f"""
        horizon: 40
        plant: {{state: [x, w], action: [u], {equations}, noise: {{w: [-1, 1]}}}}
        specs: [ensure abs(x) <= 2]
        prove: {{start: {{x: [-1, 1], w: 0}}}}
        """),
        linear_policy(0, 0),
    )
    for words in ("are lost at step", "where x is only known", "sin(", "More time cannot help"):
        assert words in proof.reason


def test_a_limit_that_is_just_met_is_named_as_the_cause():
    proof = prove_policy(task(HALVING.replace("<= 0.1", "<= 0.015625")), linear_policy(-0.5))
    assert (proof.verdict, "More time cannot help" in proof.reason) == ("unknown", True)


def test_the_search_ends_at_the_first_counterexample():
    specs = ["ensure x <= 0.9", "ensure abs(sin(40 * x) - sin(40 * x + 1e-9)) <= 1e-3"]
    text = f"{HALVING.split('specs:')[0]}specs: {specs}\nprove: {{start: {{x: [-1, 1]}}}}"
    proof = prove_policy(task(text), linear_policy(-0.5))
    assert [r.verdict for r in proof.requirements] == ["falsified", "unknown"]
    assert proof.pieces == 1


@pytest.fixture
def merging(monkeypatch):
    monkeypatch.setattr(prove, "_MERGE_FROM_PIECES", 2)
    monkeypatch.setattr(prove, "_MERGE_AFTER_SECONDS", 0)
    monkeypatch.setattr(prove, "_INVARIANT_TIME", 1e4)


@pytest.mark.usefixtures("merging")
def test_merged_pieces_must_each_be_shown_to_enter_the_region():
    """No simulation meets the one start that jumps away."""
    text = HALVING.replace("x + u", "3 if x == 0.7123 else x + u")
    text = text.replace("horizon: 6", "horizon: 60")
    assert prove_policy(task(text), linear_policy(-0.5), timeout=5).verdict != "proven"


@pytest.mark.usefixtures("merging")
def test_pieces_that_have_contracted_share_one_proof_and_one_tube(tmp_path, monkeypatch):
    monkeypatch.setattr(prove, "prove_forever", None)
    wavy = task("""
        horizon: 60
        plant:
          state: [x]
          action: [u]
          next: {x: x + u + 0.3 * x * (sin(5 * x)**2 + cos(5 * x)**2 - 1)}
          noise: {x: 0.001}
        specs: [ensure abs(x) <= 4.02, conquer abs(x) <= 0.3]
        prove: {start: {x: [-4, 4]}}
    """)
    net = linear_policy(-0.2)
    proof = prove_policy(wavy, net, certificate=tmp_path / "c.json")
    assert (proof.verdict, proof.scope, proof.pieces > 1) == ("proven", "unbounded", True)
    assert audit_certificate(tmp_path / "c.json").valid
    runs, (low, high) = simulated(wavy, net)[:, 0], np.array(proof.tube["bounds"]["x"])[..., None]
    assert len(low) == len(runs)
    assert np.all((low <= runs) & (runs <= high))
    assert np.abs(runs[proof.requirements[1].holds_from :]).max() <= 0.3


WELLS = """
horizon: 20
plant:
  state: [x]
  action: [u]
  next: {x: 0.5 * x + (0.5 if x > 0 else -0.5) + 0.1 * u}
  noise: {x: 0.02}
specs: [ensure abs(x) <= 2, conquer abs(x) >= 0.6]
prove: {start: {x: [-1.5, 1.5]}, forever: true}
"""


def test_two_resting_places_are_proven_for_all_time_by_two_boxes(tmp_path):
    path = tmp_path / "c.json"
    assert prove_policy(task(WELLS), linear_policy(-0.1), certificate=path).scope == "unbounded"
    assert audit_certificate(path).valid
    record = json.loads(path.read_text())
    first, second = record["region"]["boxes"]
    unsafe = {"weight": [[0.5]], "bias": [0], "pieces": ["leaf"]}
    for boxes in ([first], [first, second, unsafe], []):
        path.write_text(json.dumps(record | {"region": {"steps": 30, "boxes": boxes}}))
        assert not audit_certificate(path).valid


@pytest.mark.parametrize(("middle", "returns"), [(-1.0, True), (-2.0, False)])
def test_no_union_is_taken_with_a_box_that_does_not_return(middle, returns):
    """Each box is 0.6 wide. Runs from the one about -2 come to rest outside both."""
    side, moving = np.array([[-1.0, 1.0]]), np.ones(1, bool)
    guess = [
        Parallelotope(np.eye(1) / 0.3, np.array([-x / 0.3]), side, moving) for x in (1.0, middle)
    ]
    work = forever._prove_return(settled(task(WELLS), 30), linear_policy(-0.1), guess, np.inf)
    assert any(work) == returns
