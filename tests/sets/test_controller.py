"""A network's forms in a loop, the prover's and the audit's, against its real outputs."""

import numpy as np
import pytest
from kernels import forms, still
from support import ACTIVATIONS, network

from reqward.audit.controller import AuditController
from reqward.audit.forms import Arithmetic
from reqward.expr.tree import read

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BOXES = 50


def by_prover(net, low, high, fold):
    """It always folds."""
    return forms(still(1, [read("outputs", 0)]), np.stack([low, high], 1)[:, None], 1, net)


def by_audit(net, low, high, fold):
    do = Arithmetic()
    do.restart(BOXES, 1)
    return AuditController(net, rounded=False).outputs(do, [do.between(low, high)], fold)


@pytest.mark.parametrize("enclose", [by_prover, by_audit])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_output_stays_within_its_form(activation, enclose):
    """With one neuron that bends, first or last, the error is attained and leaves no room."""
    low, high = np.sort(np.random.default_rng(0).normal(size=(2, BOXES)), axis=0)
    shares = np.linspace(-1, 1, 401)[:, None]
    x = np.clip((low + high) / 2 + shares * (high - low) / 2, low, high)
    bent, straight = ([[2]], [0.1], activation), ([[-1.5]], [0.2], "linear")
    for net in (network(bent, straight), network(straight, bent)):
        y = net(x[..., None])[..., 0]
        for fold in (True, False):
            [form] = enclose(net, low, high, fold)
            off_line = np.abs(y - form.terms[0] - shares * form.terms[1])
            error = np.abs(form.terms[2:]).sum(axis=0) + form.slack
            assert np.all((form.low <= y) & (y <= form.high) & (off_line <= error))
            np.testing.assert_allclose(off_line.max(axis=0), error, atol=0.02)
