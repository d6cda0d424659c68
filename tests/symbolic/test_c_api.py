"""What is used of clipspy's private parts. Run this before raising its version bound."""

import clips
import pytest

from reqward.symbolic.c_api import ClipsHandle


@pytest.fixture
def engine():
    environment = clips.Environment()
    return environment, ClipsHandle(environment)


def test_a_built_in_function_can_be_renamed(engine):
    environment, handle = engine
    handle.remove("eval")
    handle.define_builtin("evaluate", "EvalFunction")
    assert "eval" not in environment.call("get-function-list")
    assert environment.call("evaluate", "(+ 1 2)") == 3


def test_a_deeper_call_has_a_lower_address(engine):
    (environment, handle), addresses = engine, []
    handle.define_probe("probe", addresses.append)
    handle.define_filter("shout", addresses.append, str.upper)
    assert environment.eval('(progn (probe) (progn (progn (shout "a"))))') == "A"
    assert addresses[0] > addresses[1]


def test_memory_is_counted_in_bytes(engine):
    environment, handle = engine
    before = handle.memory_used()
    environment.build(f'(defglobal ?*text* = "{"x" * 10_000}")')
    assert 10_000 < handle.memory_used() - before < 1_000_000


def test_an_exception_halts_the_engine_and_is_kept(engine):
    environment, handle = engine
    handle.define_probe("fail", lambda _: 1 / 0)
    with pytest.raises(clips.CLIPSError):
        environment.eval("(while TRUE do (fail))")
    assert isinstance(handle.raised, ZeroDivisionError)
