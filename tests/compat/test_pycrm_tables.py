import enum
import itertools
import pickle

import pytest
from golden_machines import pycrm_machine

from reqward import InputError
from reqward.compat.pycrm import RmToCrmAdapter, compile_transition_expression

pytestmark = pytest.mark.filterwarnings("ignore:a transition is missing")
Symbol = enum.Enum("Symbol", "A B Z")
COUNTING = [
    (0, "A / (-)", 0, (1,), -0.5),
    (0, "A or B / (NZ)", 3, (0,), lambda obs, action, next_obs: next_obs - obs),
    (3, "B / (NZ)", 3, (-1,), 0),
    (3, "/ (Z)", -1, (0,), 1),
]


def test_the_tables_hold_what_was_written_under_shared_guards():
    machine = pycrm_machine(COUNTING, Symbol, (0,))
    rows = [
        (u, guard.expression, to, machine.delta_c[u][guard], machine.delta_r[u][guard](2, None, 9))
        for u, row in machine.delta_u.items()
        for guard, to in row.items()
    ]
    assert rows == [
        (0, "A / (-)", 0, (1,), -0.5),
        (0, "A or B / (NZ)", 3, (0,), 9 - 2),
        (3, "B / (NZ)", 3, (-1,), 0),
        (3, "/ (Z)", 3 + 1, (0,), 1),  # the end is one above the largest state
    ]


def test_the_first_guard_that_holds_is_the_transition_taken():
    machine = pycrm_machine(COUNTING, Symbol, (0,))
    events = [set(), {Symbol.A}, {Symbol.B}, {Symbol.A, Symbol.B}]
    for u, count, props in itertools.product(machine.U, (0, 2), events):
        if guard := next((g for g in machine.delta_u[u] if g(props, (count,))), None):
            counters = (count + machine.delta_c[u][guard][0],)
            expected = machine.delta_u[u][guard], counters, machine.delta_r[u][guard]
            assert machine.transition(u, (count,), props) == expected
        else:
            with pytest.raises(InputError, match="no transition"):
                machine.transition(u, (count,), props)


def test_a_plain_machines_tables_need_no_enum_and_pickle_but_cannot_be_changed():
    machine = RmToCrmAdapter(pycrm_machine([(0, "A", -1, (), 1), (0, "not A", 0, (), 0)], None))
    tables = machine.delta_u, machine.delta_c
    delta_u, delta_c = pickle.loads(pickle.dumps(tables))
    found, missed = delta_u[0]
    assert (found([Symbol.A], (0,)), missed([Symbol.A], (0,))) == (True, False)
    assert (delta_u[0][found], delta_c[0][found]) == (1, (0,))
    with pytest.raises(TypeError):
        delta_u[0][found] = 0


def test_a_forgotten_slash_is_named_but_an_event_may_be_called_z():
    with pytest.raises(InputError, match='has no "/"'):
        compile_transition_expression("A and not B (Z, -)", Symbol)
    assert compile_transition_expression("A and not (Z)", Symbol)([Symbol.A], ())
