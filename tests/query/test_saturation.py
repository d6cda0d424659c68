import numpy as np
import pytest
from support import ROOT, drlp, network

from reqward import audit_certificate, verify_network
from reqward.policy.file import Policy
from reqward.policy.write import write_network
from reqward.query.problem import lower
from reqward.query.property import fit

# Both inputs are shifted, scaled and clipped to [-0.5, 0.25], as normalisation does.
SHIFT, CLIP = (np.eye(2), [-1, 0], "linear"), ([[0.125, 0], [0, -0.25]], [0, 0], "clip")
SUM = ([[1, 1]], [0], "linear")


def box(pre, *layers):
    net = network(*layers)
    [claim] = fit(drlp(f"@Pre\n{pre}\n@Exp\ny[0][0] <= 0"), net, {})
    [case] = lower(claim.query(1), net).cases
    return [case.low.tolist(), case.high.tolist()]


def test_an_input_is_cut_off_where_its_clip_begins():
    assert box("x[0][0] >= 0", SHIFT, CLIP, SUM) == [[0, -1], [3, 2]]  # (3 - 1) / 8 = 0.25
    assert box("x[0][0] >= 7", SHIFT, CLIP, SUM)[1][0] == 7
    assert box("x[0][0] > 7", SHIFT, CLIP, SUM)[1][0] > 7


@pytest.mark.parametrize(
    ("pre", "layers"),
    [
        ("x[0][0] >= x[0][1]", (SHIFT, CLIP, SUM)),
        ("x[0][0] >= 0", (([[1, 1], [0, 1]], [0, 0], "clip"), SUM)),
        ("x[0][0] >= 0", (([[1, 0], [1, 0]], [0, 0], "linear"), CLIP, SUM)),
        *(("x[0][0] >= 0", ((*CLIP[:2], f), SUM)) for f in ("relu", "leaky", "tanh", "linear")),
    ],
)
def test_an_input_that_matters_further_out_stays_unbounded(pre, layers):
    assert box(pre, *layers)[1][0] == np.inf


@pytest.mark.parametrize(("limit", "verdict"), [(0.24, "falsified"), (0.26, "proven")])
def test_a_violation_far_out_is_still_found(limit, verdict, tmp_path):
    prop = drlp(f"@Pre\nx[0][0] > 1000\nx[0][1] >= 0\n@Exp\ny[0][0] <= {limit}")
    policy = Policy(write_network(network(SHIFT, CLIP, SUM)))
    assert verify_network(policy, prop, certificate=tmp_path / "c.json").verdict == verdict
    assert verdict != "proven" or audit_certificate(tmp_path / "c.json").valid


def test_a_stored_proof_over_the_whole_unbounded_range_still_audits():
    assert audit_certificate(ROOT / "tests/fixtures/unbounded-v1.json").valid
