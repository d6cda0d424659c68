import math

import numpy as np
import pytest
from enclosures import compiled
from hypothesis import given, settings
from hypothesis import strategies as st

from reqward import InputError
from reqward.expr.numeric import ARRAYS, FLOATS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("X - Y + 1", 8),  # 3 + 4 + 1, grouped from the left
        ("((X)) - -Y", -1),
        ("-X**2", -9),
        ("7 // X + Y % X", 4),  # 2 + 2
        ("0 <= X <= 2", 0),
        ("not X > 5 and (Y > 0 or c == 2)", 1),
        ("np.linalg.norm(obs)", 5),
        ("norm(obs[:2] - 1)", math.sqrt(29)),
        ("np.min(obs[-2:]) + max(X, Y, c) + sum([X, c]) + mean(obs)", 3.5),  # -4 + 3 + 5 - 0.5
        ("hypot(X, Y) * math.cos(np.pi)", -5),
        ("clip(Y, -c, c) + float(X > 0)", -1),
        ("1 / (X - 3) if X != 3 else 9", 9),
        ("sqrt(Y) if Y > 0 else degrees(pi)", 180),
        ("1e-3 * X", 0.003),
    ],
)
def test_values_on_floats_and_arrays(text, expected):
    assert compiled(text, FLOATS)(np.array([3.0, -4.0]))[0][0] == pytest.approx(expected)
    assert compiled(text, ARRAYS)(np.array([[3.0, -4.0]] * 3))[0][0] == pytest.approx(
        [expected] * 3
    )


@pytest.mark.parametrize("text", ["max(0, X)", "max(X, 0)", "min(0, X)", "clip(X, 0, 1)"])
def test_nan_is_not_hidden(text):
    assert math.isnan(compiled(text, FLOATS)([math.nan])[0][0])


def test_prev_is_the_present_at_the_start():
    run = compiled("X - prev(prev(X))", FLOATS)
    memory, results = None, []
    for x in (1.0, 3.0, 7.0, 15.0):
        (result,), memory = run([x], memory)
        results.append(result)
    assert results == [0, 2, 6, 12]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').system('true')", "unknown function"),
        ("obs.__class__", "only env has attributes"),
        ("(lambda: 1)()", "not allowed"),
        ("[x for x in obs]", "not allowed"),
        ("obs[0] ^ 2", r"x\*\*2"),
        ("sni(obs[0])", 'Did you mean "sin"'),
        ("clip(obs[0], 1)", "takes 3"),
        ("obs[0.5]", "whole number"),
        ("9**9**9", "no finite value"),
        ("1 / 0", "no finite value"),
        ("c = 1", "not an expression"),
        ("-" * 500 + "1", "nested"),
        ("(" * 5000 + "1" + ")" * 5000, "nested"),
        ("1+" * 20000 + "1", "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        compiled(text, FLOATS)


TOKENS = "obs [ ] ( ) 0 1 1e308 c + - * / % ** , : . <= == and not if else min norm prev 'a' np"


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(TOKENS.split()), max_size=9).map(" ".join))
def test_any_text_compiles_or_is_refused(text):
    try:
        assert callable(compiled(text, FLOATS))
    except InputError as error:
        assert error.cause  # noqa: PT017
