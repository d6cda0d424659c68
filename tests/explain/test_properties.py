"""Questions about DRLP properties, whose answers are known in closed form."""

import numpy as np
import pytest
from support import drlp, linear_policy, random_policy, small_network

from reqward import InputError, explain_network, verify_network

IDENTITY, SUM = linear_policy(1), linear_policy(1, 2)
# With y = x the state grows by half at each step, so at depth k it reaches a * 1.5 ** (k - 1).
GROWING = drlp("""
    -a <= x[0] <= a
    for i in range(k-1):
        x[i+1] == x[i] + 0.5 * y[i]
    @Exp
    y <= [[limit]] * k
""")
# The history shifts by one, so y[0] - y[1] = x0 + x1 - 2 x2 for three values in turn.
SHIFTING = drlp("""
    [[-a, -b]] * k <= x <= [[a, b]] * k
    for i in range(k-1):
        x[i+1][0] == x[i][1]
    @Exp
    y[0] - y[1] <= 1
""")


def check(found, truth, precision=1e-3):
    assert found["lower"] <= truth <= found["upper"] <= found["lower"] + precision * (1 + 1e-9)


@pytest.mark.parametrize("search", ["binary", "linear", "iterative"])
@pytest.mark.parametrize("start", ["a", "abs(a)"])  # abs hides the form, so that the line is walked
def test_every_search_finds_the_breakpoint_of_a_run(search, start):
    prop = drlp(GROWING.text.replace("<= a", f"<= {start}"))
    answer = explain_network(
        "breakpoints",
        IDENTITY,
        prop,
        search={"a": (0.1, 3, 0.05, search)},
        variables={"limit": 4},
        depth=3,
    )
    check(answer, 4 / 2.25, 0.05)
    assert answer["proven"] < answer["falsified"]
    assert answer["output"][-1][0] > 4
    assert answer["lines"][0]["monotone"] == (start == "a")
    assert ("does not show that it is monotone" in answer["sentences"][-1]) == (start != "a")


def test_the_boundary_over_two_variables():
    search = {"a": {"lower_bound": 1, "upper_bound": 2, "precise": 0.5}, "limit": (0, 10)}
    answer = explain_network("boundary", IDENTITY, GROWING, search=search, depth=3)
    assert [line["values"] for line in answer["lines"]] == [{"a": 1}, {"a": 1.5}, {"a": 2}]
    for line in answer["lines"]:
        [point] = line["breakpoints"]
        check(point, 2.25 * line["values"]["a"])
        assert point["falsified"] < point["proven"]


@pytest.mark.parametrize("seed", range(6))
def test_the_verifier_agrees_at_both_ends(seed):
    net = random_policy(np.random.default_rng(seed), [2, 6, 1], ["relu", "tanh"][seed % 2], 2)
    prop = drlp(f"""
        top = {net.network(np.zeros(2))[0] + 0.2}
        wide = 2 * a
        @Pre
        [-a, -wide] <= x[0] <= [a, 0]
        for i in range(k-1):
            x[i+1][0] == x[i][0] + 0.1 * y[i][0]
            -a <= x[i+1][1] <= a
        @Exp
        y < [[top + 0.1 - 0.1 * a]] * k
    """)
    answer = explain_network("breakpoints", net, prop, search={"a": (0, 20)}, depth=2)
    assert answer["upper"] - answer["lower"] <= 1e-3
    for end in ("proven", "falsified"):
        given = {"a": answer[end]}
        assert verify_network(net, prop, method="bmc", depth=2, variables=given).verdict == end


@pytest.mark.parametrize("search", ["binary", "linear"])
def test_a_verdict_that_changes_back_is_seen(search):
    prop = drlp("a <= x[0] <= a + 1\n@Exp\nOr(y[0] < 2, y[0] > 3)")
    answer = explain_network("intuitiveness", IDENTITY, prop, search={"a": (-2, 8, 0.125, search)})
    assert answer["intuitive"] is False
    first, second = answer["lines"][0]["breakpoints"]
    check(first, 1, 0.125), check(second, 3, 0.125)


def test_an_unknown_is_no_verdict():
    """Induction cannot prove a state that keeps growing, however small it starts."""
    answer = explain_network(
        "breakpoints",
        IDENTITY,
        GROWING,
        search={"a": (0.1, 3, 0.2)},
        variables={"limit": 4},
        method="induction",
        depth=3,
    )
    [line] = answer["lines"]
    assert [stretch["verdict"] for stretch in line["stretches"]] == ["unknown", "falsified"]
    assert (line["breakpoints"], answer["lower"], answer["complete"]) == ([], None, False)


def test_an_empty_precondition_is_no_proof():
    answer = explain_network(
        "breakpoints", IDENTITY, drlp("0 <= x[0] <= a\n@Exp\ny[0] < 0"), search={"a": (-1, 1)}
    )
    assert "nothing meets the precondition" in answer["lines"][0]["reason"]


@pytest.mark.parametrize(("norm", "truth"), [(1, 1 / 2), (2, 1 / 5**0.5), ("inf", 1 / 3)])
@pytest.mark.parametrize("start", ["a", "abs(a)"])
def test_the_nearest_values_that_break_a_property(norm, truth, start):
    """The output reaches a + 2 b."""
    prop = drlp(f"[[0, 0]] * k <= x <= [[{start}, b]] * k\n@Exp\ny <= [[1]] * k")
    search = dict.fromkeys("ab", (0, 1))
    answer = explain_network(
        "counterfactual", SUM, prop, search=search, norm=norm, depth=2, precision=0.02
    )
    check(answer, truth, 0.02)
    assert answer["values"]["a"] + 2 * answer["values"]["b"] > 1
    assert answer["monotone"] == (start == "a")


def test_inputs_that_steps_share_obey_both_variables():
    """x1 is within both a and b, so the difference reaches a + min(a, b) + 2 b."""
    search = {"a": (0, 1), "b": (0, 1)}
    answer = explain_network(
        "counterfactual", SUM, SHIFTING, search=search, method="fixed", precision=0.01
    )
    check(answer, 2**0.5 / 4, 0.01)  # at a = b


def test_the_nearest_values_that_mend_a_property():
    prop = drlp("[a, b] <= x[0] <= [2, 2]\n@Exp\ny[0] >= 1")
    answer = explain_network("importance", SUM, prop, search=dict.fromkeys("ab", (0, 2)))
    first, second = answer["features"]
    check(first, 1), check(second, 0.5)
    assert answer["monotone"]
    assert answer["sentences"][0].endswith("before the property holds.")


def test_the_spread_of_an_output():
    prop = drlp("-a <= x[0] <= a\n@Exp\ny[0] >= 0")
    check(explain_network("sensitivity", small_network(), prop, search={"a": (0, 1)}), 9 + 6.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search": {"b": (0, 1)}}, 'no variable "b"'),
        ({"search": {"a": (1, 0)}}, "lower_bound <= upper_bound"),
        ({"search": {"a": {"lower": 0}}}, "cannot read the range"),
        ({"search": {"a": (0, 1, 0.1, "binery")}}, 'Did you mean "binary"'),
        ({"search": {"a": (0, 1, 1e-9, "linear")}}, "over 10,000 steps"),
        ({"search": {"limit": (0, 1)}}, "both searched and set"),
        ({"variables": {"a": 1, "limit": 1}}, "no variable is given"),
        ({"search": {"a": (0, 1)}, "depth": 0}, "depth must be"),
        ({"at": [0]}, "--at has no meaning"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        explain_network("breakpoints", IDENTITY, GROWING, **{"variables": {"limit": 1}} | settings)


def test_alternatives_that_name_later_steps_count():
    prop = drlp("_n = [0, 1]\n@Pre\n0 <= x[n] <= a * (1 + n)\n@Exp\ny[n] <= 1")
    check(explain_network("breakpoints", IDENTITY, prop, search={"a": (0, 2)}), 0.5)


def test_a_variable_that_repeats_a_list_is_not_taken_for_a_factor():
    prop = drlp("0 <= x[0] <= [1] * a\n@Exp\ny[0] <= 1.5")
    with pytest.raises(InputError, match=r"on lists|different sizes"):
        explain_network("breakpoints", IDENTITY, prop, search={"a": (1, 2)})
