import itertools
import json
import math
import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, Scripted, needs_data, task

import reqward
from reqward.task.schema import METHODS

VARIABLES = """
variables:
  a: {fn: "obs[0]", min: -4, max: 4}
  b: {fn: "obs[1]", min: -4, max: 4}
  crashed: {fn: "obs[1]", min: 0, max: 1}
"""
STAY = ["ensure a <= 3", "conquer b >= 2", "encourage a <= 0"]
ROWS = [[0, -4], [2, -1], [0, 2], [1, 3]]
TRACES = st.lists(st.tuples(*[st.integers(-16, 16).map(lambda n: n / 4)] * 2), min_size=2)


def play(specs, rows, reward):
    text = f"{VARIABLES}specs: {json.dumps(specs)}\nreward: {reward}"
    env, steps = reqward.shape(Scripted(rows), task(text)), []
    env.reset()
    while not steps or not any(steps[-1][2:4]):
        steps.append(env.step(np.zeros(1)))
    return steps


def rewards(specs, rows, reward):
    return [step[1] for step in play(specs, rows, reward)]


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


# Along ROWS the target's scores are 0, 1/2, 1, 1 and comfort's are 1, 1/2, 1, 3/4.
@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        ("sparse", [0, 1, 1]),
        ("hprs", [0.5 * 1.5, 1 + 2 - 0.75, 1 + 1.75 - 2]),
        ("hprs-strict", [0.5 * 1.5, 1 + 2 - 0.75, 1 + 1.75 - 2]),
        ("{method: hprs, comfort: false}", [0.5, 1 + 0.5, 1]),
        ("morl-uniform", [0.5 - 0.5, 1 + 0.5 + 0.5, 1 - 0.25]),
        ("morl-decreasing", [0.5 / 2 - 0.5 / 4, 1 + 0.5 / 2 + 0.5 / 4, 1 - 0.25 / 4]),
        ("tltl", [0, 0, min(3 - 2, 3 - 2)]),
        ("pam", [0, 0, 1 + 1 / 2 + (1 / 3) / 4]),
        ("rpr", [0, 0, 2.01**3 + 2.01**2 + (2 * sigmoid(1) + sigmoid(2 / 3 - 1)) / 3]),
        ("bhnr", [0, 1 / 3, 2 / 4]),
        ("{method: bhnr, window: 2}", [0, 1 / 2, 2 / 2]),
    ],
)
def test_each_method_by_hand(reward, expected):
    assert rewards(STAY, ROWS, reward) == pytest.approx(expected)


def test_by_default_a_violation_forfeits_what_the_target_has_paid():
    rows = [[0, 2], [0, 2], [0, 2], [4, 2]]  # Psi is 1 + 1 * (1 + 1), until the crash makes it 0
    assert rewards(STAY, rows, "hprs") == [1, 1, 1 - 3]
    assert rewards(STAY, rows, "{}") == [1, 1, -2 - 3]


@given(TRACES, TRACES, st.sampled_from(["achieve b >= 2", "conquer b >= 2"]))
def test_by_default_no_unsafe_episode_earns_as_much_as_a_safe_one(some, others, target):
    specs = ["ensure a <= 3", "ensure a >= -3.5", target, "encourage a <= 0"]
    safe = [(0, 0), *((min(max(a, -3.5), 3), b) for a, b in some)]
    unsafe = [(0, 0), *others, (4, 2)]
    steps = play(specs, unsafe, "{}")
    if not steps[-1][4]["reqward"]["outcome"]["safe"]:  # it may have achieved the target first
        assert sum(step[1] for step in steps) <= sum(rewards(specs, safe, "{}")) - 1 + 1e-9


@pytest.mark.parametrize(("method", "terminated"), [("hprs", False), ("tltl", True), ("pam", True)])
def test_an_episode_that_is_scored_whole_leaves_nothing_to_bootstrap(method, terminated):
    assert play(STAY, ROWS, method)[-1][2:4] == (terminated, True)


def test_a_flag_does_not_cap_robustness_at_zero():
    specs = ["ensure crashed <= 0", "achieve a >= 1"]
    assert rewards(specs, [[0, 0], [1.5, 0]], "tltl") == [0.5]  # min(1, 1.5 - 1)
    assert rewards(specs, [[0, 0], [1.5, 1]], "tltl") == [-1]
    assert rewards(specs, [[0, 0], [1, 0]], "rpr")[0] > 2.01**2 + 2.01  # both met with equality


@settings(max_examples=25)
@given(TRACES, st.sampled_from(["achieve", "conquer"]))
def test_robustness_equals_rtamts(rows, kind):
    rtamt = pytest.importorskip("rtamt")
    specs = [
        "ensure abs(a) <= 3.6",
        "ensure a >= -3.1 or b <= 0.1",
        f"{kind} b >= 2.1 and a <= 2.1",
    ]
    paid = rewards(specs, rows, "tltl")
    a, b = np.array(rows[: len(paid) + 1], float).T
    if abs(a[0]) > 3.6 or (a[0] < -3.1 and b[0] > 0.1) or (kind == "achieve" and b[0] > 2.1 > a[0]):
        a, b = a[:1], b[:1]  # decided in the start state
    target = "((b >= 2.1) and (a <= 2.1))"
    formula = rtamt.StlDiscreteTimeSpecification()
    for name in "ab":
        formula.declare_var(name, "float")
    formula.spec = "(always(abs(a) <= 3.6)) and (always((a + 3.1 >= 0) or (b <= 0.1))) and " + (
        f"(eventually{target})" if kind == "achieve" else f"(eventually(always{target}))"
    )
    formula.parse()
    a, b = np.append(a, a[-1]), np.append(b, b[-1])  # RTAMT needs two samples; this adds nothing
    theirs = formula.evaluate({"time": list(range(len(a))), "a": a.tolist(), "b": b.tolist()})
    assert paid == pytest.approx([0] * (len(paid) - 1) + [theirs[0][1]], abs=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_the_order_of_specs_does_not_matter(method):
    rows = [[0, -4], [2, 2], [3.5, 3]]  # on target when it fails
    first, *others = (rewards(list(order), rows, method) for order in itertools.permutations(STAY))
    assert all(other == pytest.approx(first) for other in others)


CART = """
horizon: 25
variables:
  x: {fn: "obs[0]", min: -1, max: 1}
  theta: {fn: "obs[2]", min: -0.3, max: 0.3}
specs: [ensure abs(theta) <= 0.15, KIND x >= 0.06, encourage abs(theta) <= 0.05]
reward: {window: 4}
"""


@pytest.mark.parametrize("kind", ["achieve", "conquer"])
@pytest.mark.parametrize("method", METHODS[:-1])
def test_a_vector_pays_what_its_members_would(method, kind):
    cart = task(CART.replace("KIND", kind))
    together = reqward.shape(gym.make_vec("CartPole-v1", 3, "sync"), cart, method)
    apart = gym.vector.SyncVectorEnv(
        [lambda: reqward.shape(gym.make("CartPole-v1"), cart, method)] * 3
    )
    together.reset(seed=0)
    apart.reset(seed=0)
    paid = []
    for actions in (np.random.default_rng(0).random((90, 3)) < 0.6).astype(int):
        ours, theirs = together.step(actions), apart.step(actions)
        for k in (1, 2, 3):
            np.testing.assert_allclose(ours[k], theirs[k], atol=1e-12)
        paid.append(ours[1])
    assert np.any(paid)


@pytest.mark.parametrize("method", ["bhnr", "rpr"])
def test_a_shaped_environment_pickles_in_mid_episode(method):
    env = reqward.shape(Scripted(ROWS), task(f"{VARIABLES}specs: {json.dumps(STAY)}"), method)
    env.reset()
    env.step(np.zeros(1))
    copy = pickle.loads(pickle.dumps(env))
    assert [copy.step(np.zeros(1))[1] for _ in range(2)] == rewards(STAY, ROWS, method)[1:]


@needs_data
@pytest.mark.parametrize("number", range(4, 12))
def test_golden_episodes_match_the_paper(number):
    golden = json.loads((DATA / "golden" / "hprs.json").read_text())
    episode = golden["episodes"][number]
    paper, spec = episode["paper"], task(golden["specs"][episode["spec"]])
    steps, verdict = (
        paper["decided_at"] or episode["steps"],
        paper["until_decided"] or paper["whole"],
    )
    expected = {
        name.lower().replace("_", "-"): row[:steps] for name, row in paper["reward"].items()
    }
    expected |= {name.lower(): [0] * (steps - 1) + [verdict[name]] for name in ("TLTL", "PAM")}
    for method, row in expected.items():
        env = reqward.shape(Scripted(episode["observations"]), spec, method)
        env.reset()
        assert [env.step(np.zeros(1))[1] for _ in row] == pytest.approx(row, abs=1e-9), method


@pytest.mark.parametrize(
    "safety",
    ["not obs[1]", "obs[1] <= 0", "not crashed", "crashed != 1"],
)
def test_a_flag_counts_one_either_way_however_it_is_written(safety):
    specs = [f"ensure {safety}", "achieve a >= 1"]
    assert rewards(specs, [[0, 0], [3, 0]], "tltl") == [pytest.approx(1)]  # min(1, 3 - 1)
    assert rewards(specs, [[0, 0], [3, 1]], "tltl") == [pytest.approx(-1)]
