"""The form of an open choice, the prover's and the audit's, against the choices really made."""

from dataclasses import replace

import numpy as np
import pytest
from kernels import forms, still
from support import policy

from reqward.audit.choice import choice
from reqward.audit.controller import AuditController
from reqward.audit.forms import Arithmetic
from reqward.expr.tree import name, read

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BOXES, INPUTS = 12, 2


def by_prover(network, radii, values):
    """The plant's next state holds the value, and the action is the index."""
    loop = still(INPUTS, [read("action"), read("true", 0)], values)
    loop = replace(loop, plant=replace(loop.plant, dynamics=(name("u"),) * INPUTS))
    return forms(loop, np.stack([-radii, radii]).T, 1, network)


def by_audit(network, radii, values):
    do = Arithmetic()
    do.restart(BOXES, 1)
    do.leaning = True
    return choice(
        do, AuditController(network, rounded=False), [do.between(-r, r) for r in radii], values
    )


@pytest.mark.parametrize("enclose", [by_prover, by_audit])
@pytest.mark.parametrize("seed", range(12))
def test_the_chosen_value_stays_within_its_form(seed, enclose):
    rng, count = np.random.default_rng(seed), 2 + seed % 4
    hidden = rng.normal(size=(4, INPUTS)) * 3, np.zeros(4), ("linear", "relu", "tanh")[seed % 3]
    network = policy(
        hidden, (rng.normal(size=(count, 4)), rng.normal(size=count) / 50, "linear")
    ).network
    radii, values = 10 ** rng.uniform(-2.5, 0, (INPUTS, BOXES)), rng.integers(-5, 6, count) / 2

    index, value = enclose(network, radii, values.tolist())

    shares = rng.uniform(-1.2, 1.2, (2000, INPUTS)).clip(-1, 1)
    picked = network(shares[:, None] * radii.T).argmax(axis=2)
    assert np.ptp(picked, axis=0).any()
    assert np.all((index.low <= picked) & (picked <= index.high))
    terms = np.vstack([value.terms, np.zeros((INPUTS, BOXES))])
    off_line = np.abs(values[picked] - terms[0] - shares @ terms[1 : 1 + INPUTS])
    assert np.all(off_line <= np.abs(terms[1 + INPUTS :]).sum(axis=0) + value.slack)
