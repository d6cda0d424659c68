import csv
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, HALVING, drlp, linear_policy, needs_data, policy, saved, small_network

from reqward import InputError, audit_certificate, prove_policy, run_task, verify_network
from reqward.query.property import fit
from reqward.query.query import FALSE, Var, atoms

IDENTITY = policy(([[1]], [0], "linear"))
INDEX = DATA / "drlp" / "index.csv"
ROWS = list(csv.DictReader(INDEX.read_text().splitlines())) if INDEX.exists() else [{}]


@needs_data
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.get("drlp"))
def test_every_known_case_gets_its_verdict_and_depth(row):
    method = {"k-induction": "induction", "fixed-depth": "fixed", "bmc": "bmc"}[row["method"]]
    depth = int(row["depth"]) if method == "fixed" else None
    answer = verify_network(
        INDEX.parent / row["onnx"], INDEX.parent / row["drlp"], method=method, depth=depth
    )
    assert (answer.verdict, answer.depth) == (row["expected"], int(row["depth"]))
    assert (answer.scope == "unbounded") == (method == "induction" and answer.verdict == "proven")


def variables_of(line, depth=3):
    [claim] = fit(drlp(f"{line}\n@Exp\ny >= 0"), policy(([[1, 1, 1]], [0], "linear")).network, {})
    return sorted(
        {(var.step, var.item) for atom in atoms(claim.query(depth).pre) for var, _ in atom.terms}
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("x[0:1] >= 0", [(0, 0), (0, 1), (0, 2)]),
        ("x[-1] >= 0", [(2, 0), (2, 1), (2, 2)]),
        ("x[0][0:3:2] >= [0, 0]", [(0, 0), (0, 2)]),
        ("x[1][1:] >= 0", [(1, 1), (1, 2)]),
        ("x[:, 2] >= 0", [(0, 2), (1, 2), (2, 2)]),
        ("for i in range(k):\n for j in range(i):\n  x[i][j] >= 0", [(1, 0), (2, 0), (2, 1)]),
        ("if k > 5:\n x[0][0] >= 0\nelse:\n x[0][1] >= 0", [(0, 1)]),
        ("Impiles(x[0][0] > 0, x[1][0] > 0)", [(0, 0), (1, 0)]),
    ],
)
def test_indices_mean_what_the_paper_says(line, expected):
    assert variables_of(line) == expected


def test_an_empty_or_is_false_and_states_differ_if_any_item_does():
    [claim] = fit(
        drlp("for i in orange(0):\n x[0] >= 0\n@Exp\nx[0] != x[1]"), small_network().network, {}
    )
    query = claim.query(2)
    assert query.pre == FALSE
    assert not query.bad.either  # a violation has every item equal
    assert {a.terms[0][0] for a in query.bad.parts} == {Var(0, "x", 0), Var(0, "x", 1)}


COUNTING = "for i in range(0, k-1):\n    x[i+1] == x[i] + 1\n"


@pytest.mark.parametrize(
    ("pre", "exp"),
    [
        # Starts that Reinfier keeps in its induction step.
        ("x[0][0] == 0\n" + COUNTING, "y <= [[3.5]]*k"),
        ("x[0] == [0]\n" + COUNTING, "y <= 3.5"),
        ("Or(x[0] == [0], x[0] == [-1])\n" + COUNTING, "y <= 3.5"),
        ("with orange:\n    x[0] == [0]\n    x[0] == [-1]\n" + COUNTING, "y <= 3.5"),
        ("for i in range(0, 1):\n    x[i] == 0\n" + COUNTING, "y <= 3.5"),
        ("for i in range(k-1):\n    x[0] == 0\n    x[i+1] == x[i] + 1", "x[k-1] - x[0] <= 3.5"),
        # Rules that change along the run, or with its length.
        ("x[0] == 0\nfor i in range(k-1):\n    x[i+1] == x[i] + i", "y <= 3.5"),
        ("x[0] == 0\nfor i in range(k-1):\n    if i < 3:\n        x[i+1] == x[i]", "y <= 3.5"),
        ("x[0] == 0\nfor i in range(min(k-1, 3)):\n    x[i+1] == x[i]", "y <= 3.5"),
        ("x[0] == k\nfor i in range(k-1):\n    x[i+1] == x[i]", "y <= 4.5"),
        ("x[0] == 0\nfor i in range(k-1):\n    x[i+1] == x[i]", "y <= [[4.5 - k]]*k"),
        ("x[0] == 0\n" + COUNTING, "for i in range(4, k):\n    y[i] <= 3.5"),
        ("x[0] == 0\n" + COUNTING, "y[0] <= 0\ny <= 3.5"),
    ],
    ids=range(13),
)
def test_induction_does_not_prove_what_fails_later(pre, exp):
    prop = drlp(f"{pre}\n@Exp\n{exp}")
    if "x[k-1] - x[0]" not in exp:
        assert verify_network(IDENTITY, prop, depth=4).verdict == "unknown"
    answer = verify_network(IDENTITY, prop)
    assert (answer.verdict, answer.depth) == ("falsified", 5)


PRE_LINES = [
    "x[0] == 0",
    "0 <= x[0] <= 1",
    "x[1] >= 1",
    "x >= [[0]]*k",
    "x <= 6",
    "x[k-1] <= 4",
    "x[-1] >= k - 2",
    "Or(x <= 2, x >= 1)",
    "x[1:] <= x[:-1] + 1",
    *(
        f"for i in {span}:\n {body}"
        for span in ("range(k-1)", "range(1, k-1)", "range(0, k-1, 2)", "range(k-2)", "orange(k-1)")
        for body in (
            "x[i+1] == x[i]",
            "x[i] <= x[i+1] <= x[i] + 1",
            "x[i+1] <= x[0] + i",
            "Implies(y[i] > 1, x[i+1] < 3)",
        )
    ),
]
EXP_LINES = [
    "y <= 3",
    "y >= 0",
    "y[0] <= 1",
    "y[k-1] <= 3",
    "for i in range(2, k):\n y[i] <= 2",
    "for i in range(k-1):\n y[i+1] <= y[i] + 1",
    "for i in range(k):\n y[i] <= y[0] + 2",
]


@settings(max_examples=250)
@given(
    st.lists(st.sampled_from(PRE_LINES), min_size=1, max_size=4),
    st.lists(st.sampled_from(EXP_LINES), min_size=1, max_size=2),
)
def test_what_induction_proves_holds_at_greater_depths(pre, exp):
    prop = drlp("\n".join([*pre, "@Exp", *exp]))
    try:
        proven = verify_network(IDENTITY, prop, depth=3).verdict == "proven"
    except InputError:  # some mixtures have no meaning at depth 1
        return
    if proven:
        assert all(
            verify_network(IDENTITY, prop, method="fixed", depth=d).verdict != "falsified"
            for d in range(2, 9)
        )


def test_state_bounds_in_a_loop_keep_their_first_row(tmp_path):
    prop = drlp(
        f"for i in range(k):\n    0 <= x[i] <= 1\n{COUNTING.replace('==', '<=')}@Exp\ny < 1.5"
    )
    answer = verify_network(IDENTITY, prop, certificate=tmp_path / "c.json")
    assert (answer.verdict, answer.scope, answer.depth) == ("proven", "unbounded", 1)
    assert "at every depth" in audit_certificate(tmp_path / "c.json").claims[0]


def test_bounded_model_checking_says_how_far_it_got():
    answer = verify_network(
        IDENTITY, drlp(f"x[0] == 0\n{COUNTING}@Exp\ny <= 3.5"), method="bmc", depth=4
    )
    assert (answer.verdict, answer.scope, answer.depth) == ("proven", "bounded", 4)
    assert "up to depth 4" in answer.reason


def test_runs_that_die_out_are_reported():
    answer = verify_network(
        IDENTITY, drlp(f"x[0] == 0\nx <= 2\n{COUNTING}@Exp\ny <= 3.5"), method="bmc"
    )
    assert (answer.verdict, answer.vacuous) == ("unknown", True)


@pytest.mark.parametrize(
    ("move", "depth", "expected"),
    [
        ("x[i] + 1 <= x[i+1]", 10, ("proven", 4)),
        ("x[i] + 1 <= x[i+1]", 3, ("unknown", 3)),  # slow is not wrong
        ("x[i+1] == 1 - x[i]", 10, ("falsified", 3)),  # 0, 1, 0, ...
        ("x[i] + i <= x[i+1]", 10, ("proven", 4)),  # 0, 0 is no loop here
    ],
)
def test_eventually_fails_only_by_a_loop(move, depth, expected):
    prop = drlp(f"x[0] == 0\nfor i in range(k-1):\n {move}\n@Exp\nfor i in orange(k):\n y[i] >= 3")
    answer = verify_network(IDENTITY, prop, depth=depth)
    assert (answer.verdict, answer.depth) == expected


def test_output_ranges_bracket_the_true_ones():
    [ends] = verify_network(
        small_network(), drlp("-1 <= x <= 1\n@Exp\ny >= -7"), method="reach", depth=2
    ).ranges
    assert -6.51 <= ends["lower"] <= -6.5 <= ends["least_seen"] <= -6.48
    assert 8.98 <= ends["most_seen"] <= 9 <= ends["upper"] <= 9.02


def test_searches_over_variables():
    prop = drlp(
        "import numpy as np\n_a = range(2)\n_b = np.linspace(0, 2, 3)\n"
        "@Pre\nx[0] == a + b\n@Exp\ny[0] <= 1.5"
    )

    def tried(search):
        answer = verify_network(IDENTITY, prop, search=search)
        assert (answer.verdict, answer.parameters) == ("falsified", {"a": 0, "b": 2})
        return "".join(row["verdict"][0] for row in answer.combinations)

    assert [tried(None), tried("linear"), tried("hypercubic")] == ["ppf", "ppfpff", "ppfpf"]
    assert verify_network(IDENTITY, prop, variables={"b": 0.5}).verdict == "proven"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("for i in range(10**9):\n x[0] >= i", "p.drlp:1: the property unrolls to more"),
        ("x[0] >= [0] * 10**9", "unrolls to more"),
        ("_a = range(10**9)\n@Pre", "unrolls to more"),
        ("a = [[0] * 9999] * 9999\n@Pre", "unrolls to more"),
        ("x[0][2] >= 0", "the index 2 is outside"),
        ("for i in range(k):\n x[i-1] >= 0", "p.drlp:2: the index -1 is outside"),
        ("x[0] >= [0, 0, 0]", "different sizes"),
        ("x_size = 3", "x_size does not fit"),
        ("x[0] >= [0, 0] - 1", "on lists"),
        ("x[0] * x[0] >= 1", "not linear"),
        ("abs(x[0]) <= 1", "write -c <= a <= c"),
        ("x[0] ~= 1", "There is no ~="),
        ("x[0] >= eps", '"eps" has no value'),
        ("x[0] = 1", 'write "=="'),
        ("x[0]", "a comparison is needed"),
        ("if x[0] > 0:\n x[0] > 1", "Use Implies"),
        ("a = open('made', 'w')\n@Pre", "no meaning"),
        ("a = __import__(1)\n@Pre", "unknown function"),
        ("while True:\n x[0] > 1", "not part of DRLP"),
    ],
    ids=lambda value: value[:25],
)
def test_bad_drlp(text, message):
    with pytest.raises(InputError, match=message):
        verify_network(small_network(), drlp(f"{text}\n@Exp\ny >= 0"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("line", ["x * 1e999 >= 0", "x * 1e308 * 1e308 >= 0", "x / 1e-320 >= 0"])
def test_an_infinite_coefficient_is_refused_without_a_warning(line):
    with pytest.raises(InputError, match="infinite or not a number"):
        verify_network(small_network(), drlp(f"{line}\n@Exp\ny >= 0"))


WORDS = """x y k x[0] y[0] [ ] [0] ( ) , : - + * / ** 0 1 2 1e999 <= == != and not
Or( Implies( range( len("""


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=8).map(" ".join))
def test_any_drlp_is_read_or_refused(line):
    try:
        [claim] = fit(drlp(f"{line}\n@Exp\ny >= 0"), IDENTITY.network, {})
        assert claim.query(2).depth == 2
    except InputError as error:
        assert error.file == "p.drlp"  # noqa: PT017


def test_a_tasks_properties_are_proven_with_it(tmp_path):
    steer = "0.5 <= x[0] <= 1\n@Exp\ny[0] < {}"
    path = saved(tmp_path / "t.yaml", textwrap.dedent(HALVING) + "properties: [steer.drlp]")
    saved(tmp_path / "steer.drlp", steer.format(-0.3))
    proof = prove_policy(path, linear_policy(-0.5))
    assert [r.verdict for r in proof.requirements] == ["proven", "proven", "falsified"]
    assert proof.verdict == "falsified"

    saved(tmp_path / "steer.drlp", steer.format(0))
    assert run_task(path, out=tmp_path / "run")["verdict"] == "proven"
    (tmp_path / "steer.drlp").unlink()
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert (
        "steer.drlp holds at every depth." in audit_certificate(moved / "certificate.json").claims
    )
    assert prove_policy(moved / "task.yaml", moved / "policy.onnx").verdict == "proven"


def test_the_default_depth_reaches_what_is_claimed():
    late = drlp(f"x[0] == 0\n{COUNTING}@Exp\nfor i in range(12, k):\n y[i] <= 5")
    for method in ("fixed", "bmc"):
        assert verify_network(IDENTITY, late, method=method).depth == 13
    assert "claims nothing" in verify_network(IDENTITY, late, method="fixed", depth=3).reason


def test_without_a_plant_the_verdict_says_that_it_leaves_the_specs_out(tmp_path):
    saved(tmp_path / "p.drlp", "0 <= x[0] <= 1\n@Exp\ny[0] <= 1")
    path = saved(tmp_path / "t.yaml", "specs: ['ensure obs[0] > 9']\nproperties: [p.drlp]")
    proof = prove_policy(path, linear_policy(0.5))
    assert [r.verdict for r in proof.requirements] == ["measured", "proven"]
    assert "no part of this verdict" in proof.reason


def test_a_loop_through_a_shifting_history_is_found():
    """y is at least 0 only if neighbours differ by 1, so the shortest loop has two steps."""
    net = policy(([[1, -1, 0], [-1, 1, 0]], [0, 0], "relu"), ([[1, 1]], [-1], "linear"))
    shift = "for i in range(k-1):\n x[i+1][0:2] == x[i][1:3]"
    answer = verify_network(
        net, drlp(f"0 <= x <= 2\n{shift}\n@Exp\nfor i in orange(k):\n y[i] < 0")
    )
    first, second, third = answer.counterexample.x
    assert (answer.verdict, answer.scope) == ("falsified", "unbounded")
    assert first == third != second


@pytest.mark.parametrize(
    ("head", "fails_for"),
    [
        ("r = 1\n_r = [1, 10]\nhi = 2 * r", {"r": 10}),
        ("_r = [1, 10]\nhalf = r\nhi = 1\nhi = hi * half", {"r": 10}),
        ("_hi = np.linspace(1, 3, 3) * 2", {"hi": 6}),
        ("a = np.arange(1, 4, 1)\n_hi = a + a[::-1] + [0, 0, 2]", {"hi": 6}),
        ("e = 0.1\nhi = 2 * math.e", {}),
    ],
)
def test_variables_mean_what_they_do_in_python(head, fails_for):
    answer = verify_network(IDENTITY, drlp(f"{head}\n@Pre\n0 <= x[0] <= hi\n@Exp\ny[0] <= 5"))
    assert (answer.verdict, answer.parameters) == ("falsified", fails_for)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("b = 1\n-b <= x[0] <= b\n@Exp\nb = 0.1\ny[0] <= b", ':4: "b" is assigned again'),
        ("_b = [1]\nx[0] <= b\n@Exp\n_b = [0.1]\ny[0] <= b", "assigned again"),
        ("_b = [1]\nb = 2 * b\n@Exp\ny[0] <= b", "assigned again"),
        ("_a = [1]\n_b = [a]\n@Exp\ny[0] <= b", "cannot depend"),
        ("i = 0\nfor i in range(2):\n x[i] <= 1\n@Exp\ny[i] <= 1", 'would change "i"'),
    ],
)
def test_a_name_with_two_values_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        verify_network(IDENTITY, drlp(text))


@pytest.mark.parametrize("method", ["induction", "bmc", "fixed", "reach"])
@pytest.mark.parametrize(
    "claim",
    ["for j in range(1, 1):\n y[0][j] <= -5", "if 1 > 2:\n y[0] <= -5", "Or(y[0] <= 1, y[0] >= 0)"],
)
def test_an_empty_claim_is_not_proven(claim, method):
    answer = verify_network(IDENTITY, drlp(f"0 <= x[0] <= 1\n@Exp\n{claim}"), method=method)
    assert (answer.verdict, answer.vacuous) == ("unknown", True)
