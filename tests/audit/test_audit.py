import copy
import csv
import json

import numpy as np
import pytest
from support import (
    CARTPOLE,
    DATA,
    HALVING,
    ROOT,
    balancing_policy,
    drlp,
    linear_policy,
    needs_data,
    policy,
    random_policy,
    saved,
    small_network,
    task,
)

from reqward import audit_certificate, prove_policy, verify_network
from reqward.evidence.certificate import digest

BOX = "-1 <= x[0] <= 1\n@Exp\ny[0] >= {}"
STEPS = """
-1 <= x <= 1
0.4 <= x[0] <= 0.6
for i in range(k-1):
    Implies(y[i] > 0, x[i] <= x[i+1] <= x[i] + 0.5)
    Implies(y[i] <= 0, x[i] - 0.5 <= x[i+1] <= x[i])
@Exp
y >= 0.5
"""


class Certified:
    """A certificate beside its network, to be tampered with."""

    def __init__(self, folder, net, claim):
        self.path, self.network = folder / "c.json", saved(folder / "n.onnx", net)
        if claim.startswith(("version", "\nhorizon")):
            assert (
                prove_policy(task(claim), self.network, certificate=self.path).verdict == "proven"
            )
        else:
            assert (
                verify_network(self.network, drlp(claim), certificate=self.path).verdict == "proven"
            )
        self.record = json.loads(self.path.read_text())
        assert audit_certificate(self.path).valid

    def reason(self, record=None):
        self.path.write_text(json.dumps(record or self.record))
        result = audit_certificate(self.path)
        assert not result.valid
        assert not result.claims
        return result.reason

    def trees(self, record):
        if "pieces" in record:
            return [record["pieces"]]
        return [tree for claim in record["claims"] for proof in claim["proofs"] for tree in proof]


def lifted(offset):
    """A network whose least output on the box is about -0.9 + offset."""
    net = random_policy(np.random.default_rng(1), [2, 20, 20, 1], "relu", 2).network
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 300)] * 2), -1).reshape(-1, 2)
    first, second, last = net.layers
    bias = last.bias - net(grid).min() - 0.9 + offset
    return policy(
        (first.weight, first.bias, "relu"),
        (second.weight, second.bias, "relu"),
        (last.weight, bias, "linear"),
    )


CASES = {
    "boxes": (lifted(0), BOX.format(-0.92), lifted(-0.021)),
    "programs": (
        small_network(),
        STEPS,
        policy(([[2, 2], [-3, 1]], [1, 3], "relu"), ([[2, -1]], [-2.5], "linear")),
    ),
    "step": (
        small_network(),
        STEPS,
        policy(([[2, 2], [1, 0]], [1, -0.9], "relu"), ([[1, -99]], [0], "linear")),
    ),
    "cartpole": (
        balancing_policy(),
        CARTPOLE + "  forever: false\n",
        policy(([[0.1, 0.85, 5.0, 1.2]], [0], "tanh")),
    ),
    "halving": (linear_policy(-0.5), HALVING, linear_policy(-0.318)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_certificate_cannot_be_moved_to_a_network_that_fails(name, tmp_path):
    good, claim, bad = CASES[name]
    proof = Certified(tmp_path, good, claim)
    saved(proof.network, bad)
    assert "not the one" in proof.reason()
    proof.record["network"]["sha256"] = bad.sha256
    assert any(words in proof.reason() for words in ("bounds do not", "do not refute"))


@pytest.mark.parametrize("name", ["boxes", "programs", "cartpole"])
def test_a_certificate_needs_every_leaf(name, tmp_path):
    proof = Certified(tmp_path, *CASES[name][:2])
    places = [
        (t, i)
        for t, tree in enumerate(proof.trees(proof.record))
        for i, entry in enumerate(tree)
        if entry == "leaf" or "atoms" in entry
    ]
    assert places
    for t, i in {*places[:3], *places[-3:]}:
        record = copy.deepcopy(proof.record)
        del proof.trees(record)[t][i]
        assert "one is missing" in proof.reason(record)


def test_a_claim_cannot_be_strengthened(tmp_path):
    proof = Certified(tmp_path, linear_policy(-0.5), HALVING)
    entry = proof.record["task"]
    entry["text"] = HALVING.replace("<= 0.1", "<= 0.015")
    assert "is not what the certificate is about" in proof.reason()
    entry["sha256"] = digest(entry["text"])
    assert "bounds do not" in proof.reason()
    entry.update(text=(text := HALVING.replace("x + u", "x + 1.1 * u")), sha256=digest(text))
    assert "the plant is not the one" in proof.reason()


def test_an_argument_cannot_be_shortened(tmp_path):
    proof = Certified(tmp_path, small_network(), STEPS)
    [claim] = proof.record["claims"]
    claim["proofs"].pop()
    assert "every depth" in proof.reason()
    claim.update(argument="eventually")
    assert "every depth" in proof.reason()
    claim.update(argument="induction", depth="deep")
    assert "malformed" in proof.reason()


@pytest.mark.parametrize(
    "name",
    [
        "run-v1/certificate.json",
        "boxes-v1.json",
        "induction-v1.json",
        "ode-forever-v2.json",
        "branching-v2.json",
        "second-order-v2.json",
        "union-v3.json",
        "jumps-v3.json",
    ],
)
def test_stored_certificates_are_accepted(name):
    assert audit_certificate(ROOT / "tests" / "fixtures" / name).reason == ""


@needs_data
@pytest.mark.parametrize("suite", ["acasxu", "rl_benchmarks"])
def test_the_proven_sample_instances_are_accepted(suite, tmp_path):
    folder = DATA / "vnncomp" / suite
    for row in csv.DictReader((folder / "sample.csv").read_text().splitlines()):
        if row["expected"] == "unsat":
            verify_network(
                folder / row["onnx"], folder / row["vnnlib"], certificate=tmp_path / "c.json"
            )
            assert audit_certificate(tmp_path / "c.json").reason == ""
            (tmp_path / "c.json").unlink()
