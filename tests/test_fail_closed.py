"""What a later change adds to a task or a network must be refused until each reader knows it."""

from dataclasses import dataclass, fields, replace

import pytest
from support import HALVING, linear_policy, small_network, task, vnnlib

from reqward import InputError, prove_policy
from reqward.audit.common import RejectedError
from reqward.audit.loop import check_loop
from reqward.audit.query import check_query
from reqward.expr.tree import call, name
from reqward.policy import network
from reqward.policy.write import write_network
from reqward.task import plant
from reqward.task.closing import closed
from reqward.task.timing import unending_past
from reqward.verify.loop.prove import prove_loop

GOOD, CERTIFICATE = linear_policy(-0.5), {"version": 2, "pieces": ["leaf"]}


def with_field(record):
    @dataclass(frozen=True, eq=False)
    class Later(type(record)):
        backlash: int = 0

    return Later(**{part.name: getattr(record, part.name) for part in fields(record)}, backlash=1)


def changed(what):
    halving = task(HALVING)
    first, second = halving.requirements
    return {
        "kind": replace(halving, requirements=(first, replace(second, kind="recur"))),
        "requirement": replace(halving, requirements=(first, with_field(second))),
        "plant": replace(halving, plant=with_field(halving.plant)),
        "task": with_field(halving),
    }[what]


def test_the_task_as_it_is_passes_both():
    assert prove_policy(task(HALVING), GOOD).verdict == "proven"
    assert check_loop(task(HALVING), GOOD.network, CERTIFICATE)[0] == 1


@pytest.mark.parametrize("what", ["kind", "requirement", "plant", "task"])
def test_neither_the_prover_nor_the_audit_passes_over_a_new_part(what):
    proof, named = prove_loop(changed(what), GOOD, 5), "recur" if what == "kind" else "backlash"
    assert proof.verdict == "unknown"
    assert named in proof.reason
    with pytest.raises(RejectedError, match=named):
        check_loop(changed(what), GOOD.network, CERTIFICATE)


def test_a_past_that_obliges_is_not_forgotten_in_a_proof_for_all_time():
    """A run from the region forgets a "once". That is safe for an `until`, which it releases."""
    halving = task(HALVING.replace("<= 1.5", "<= 1.5 until x > 0.9"))
    until = halving.requirements[0]
    released, p = until.condition.args
    since = replace(until, condition=call("or", call("lt", *released.args), p))
    assert unending_past(closed(halving)) == ""
    assert unending_past(closed(replace(halving, requirements=(since,)))) == until.text


def test_an_operation_without_a_rule_is_unknown():
    halving = task(HALVING)
    later = replace(halving.plant, dynamics=(call("gamma", name("x")),))
    proof = prove_loop(replace(halving, plant=later), GOOD, 5)
    assert (proof.verdict, '"gamma"' in proof.reason) == ("unknown", True)


def test_a_key_that_the_plants_reader_does_not_know_is_refused(monkeypatch):
    monkeypatch.setattr(plant, "_KEYS", plant._KEYS.replace("uncertain", ""))
    with pytest.raises(InputError, match='"uncertain" cannot be read'):
        task(HALVING.replace("  next", "  uncertain: {m: [1, 2]}\n  next"))


def test_a_new_activation_is_no_sigmoid():
    with pytest.raises(ValueError, match="no activation number 99"):
        network.Activation.of(1, 99)
    small, loop = small_network(), linear_policy(-0.5)
    for changed_policy in (small, loop):
        changed_policy.network.layers[0].activation.kind[:] = 3
    prop = vnnlib(2, 1, "(assert (<= -1 X_0 1)) (assert (<= -1 X_1 1)) (assert (>= Y_0 99))")
    with pytest.raises(RejectedError, match='activation "sqrt"'):
        check_query(prop.query, small.network, [["leaf"]])
    with pytest.raises(RejectedError, match='activation "sqrt"'):
        check_loop(task(HALVING), loop.network, CERTIFICATE)
    with pytest.raises(ValueError, match='function "sqrt"'):
        write_network(small.network)
