"""Questions about one input: maps, kinds of action, names, limits and bad settings."""

import numpy as np
import onnx
import pytest
from support import ACTIVATIONS, CARTPOLE, linear_policy, policy, random_policy, task

from reqward import InputError, explain_network
from reqward.explain.bracket import Bracket
from reqward.policy.file import Policy
from reqward.verify.network.solve import CaseSearch

# y = 1 - |x0| - |x1|
DIAMOND = policy(([[1, 0], [-1, 0], [0, 1], [0, -1]], [0] * 4, "relu"), ([[-1] * 4], [1], "linear"))


@pytest.mark.parametrize("seed", range(24))
def test_both_searches_agree_and_no_sample_is_nearer(seed, monkeypatch):
    rng, norm = np.random.default_rng(seed), (1, 2, 2, np.inf)[seed % 4]
    net = random_policy(rng, [3, 6, 4, 2], list(ACTIVATIONS)[seed // 4], 2)
    at, scales = rng.normal(size=3), rng.choice([0.3, 1, 3], 3)
    settings = {"at": at, "norm": norm, "scales": dict(enumerate(scales)), "radius": 2}
    settings |= {"bounds": {0: (at[0] - 0.05, np.inf)}, "tolerance": 0.05}
    boxes = explain_network("counterfactual", net, **settings)
    monkeypatch.setattr(CaseSearch, "_pace", lambda _: (-1e9, 9.0))  # linear programs alone
    programs = explain_network("counterfactual", net, **settings)

    assert boxes["complete"]
    assert programs["lower"] == pytest.approx(boxes["lower"], abs=1e-3)
    ways = rng.normal(size=(5000, 3)) ** 3
    ways *= max(boxes["lower"], programs["lower"]) / np.linalg.norm(ways, norm, 1, keepdims=True)
    samples = np.maximum(at + ways * scales, [at[0] - 0.05, -np.inf, -np.inf])
    assert np.abs(net.network(samples) - net.network(at)).max() <= 0.05


def test_the_map_of_a_diamond():
    answer = explain_network("boundary", DIAMOND, at=[0, 0], radius=2)
    outside, inside = answer["regions"]
    assert 0.11 < inside["lower"] <= 2 / 16 <= inside["upper"] < 0.14  # area 2, in a square of 16
    assert outside["output"][0] < 0 < inside["output"][0]
    assert answer["lower"] <= 0.5**0.5 <= answer["upper"] <= answer["lower"] + 1e-3
    for left, right, bottom, top, region in answer["cells"]:
        corners = DIAMOND.network(np.array([[a, b] for a in (left, right) for b in (bottom, top)]))
        assert region is None or np.all((corners > 0) == region)


def test_an_action_that_returns_is_not_intuitive():
    answer = explain_network("intuitiveness", DIAMOND, at=[0.25, 0], radius=2, bounds={1: (0, 2)})
    twice, once = answer["features"]
    assert (answer["intuitive"], twice["intuitive"], once["intuitive"]) == (False, False, True)
    for found, truth in zip(twice["breakpoints"] + once["breakpoints"], (-1, 1, 0.75), strict=True):
        assert found["lower"] <= truth <= found["upper"] <= found["lower"] + 1e-3


def test_an_output_that_rests_on_the_border_is_left_open():
    answer = explain_network("intuitiveness", policy(([[1]], [0], "relu")), at=[0], precision=0.1)
    assert (answer["intuitive"], answer["complete"], answer["upper"]) == (None, False, None)


@pytest.mark.parametrize("head", [None, "ArgMax", "Softmax"])
def test_discrete_actions_with_any_head(head):
    """The scores are 1, x0 and x1 - 1."""
    model = onnx.load_from_string(policy(([[0, 0], [1, 0], [0, 1]], [1, 0, -1], "linear")).content)
    if head:
        model.graph.node.append(onnx.helper.make_node(head, ["action"], ["shown"], axis=1))
        model.graph.output[0].CopyFrom(onnx.ValueInfoProto(name="shown"))
    net = Policy(model.SerializeToString())
    for target, action, truth in ((None, 1, 1), (2, 2, 2)):
        answer = explain_network("counterfactual", net, at=[0, 0], target=target)
        assert answer["lower"] <= truth <= answer["upper"] <= truth + 1e-3
        assert net.choose(answer["witness"]) == [action]
    assert explain_network("sensitivity", net, at=[0, 0])["lower"] == pytest.approx(0.1, abs=1e-3)


def test_a_task_names_the_inputs_and_gives_a_start():
    answer = explain_network(
        "importance", policy(([[1, 0, 4, 0]], [1], "tanh")), task=task(CARTPOLE)
    )
    assert [feature["name"] for feature in answer["features"]] == ["x", "v", "theta", "omega"]
    assert answer["at"] == [0, 0, 0, 0]
    assert answer["sentences"][0].startswith("theta must change by 0.2")
    assert answer["sentences"][-1].endswith("up to 1000 and it never happens that u changes sign.")


def test_no_counterfactual_within_the_bounds():
    bounds = {":": (-0.4, 0.4)}
    answer = explain_network("counterfactual", DIAMOND, at=[0, 0], bounds=bounds)
    assert (answer["upper"], answer["witness"], answer["complete"]) == (None, None, True)


@pytest.mark.parametrize("question", ["sensitivity", "counterfactual"])
def test_out_of_time_the_bracket_is_wide_but_true(question):
    net = random_policy(np.random.default_rng(0), [20, 64, 64, 1], "tanh", 2)
    settings = {"at": [0] * 20, "groups": {"all": ":"}, "radius": 0.3}
    settings |= {"tolerance": 3} if question == "counterfactual" else {}
    answer = explain_network(question, net, timeout=0.5, **settings)
    assert not answer["complete"]
    assert "time limit" in answer["sentences"][0]
    assert 0 <= answer["lower"] < (answer["upper"] or np.inf)


@pytest.mark.parametrize(
    ("ends", "text"),
    [
        ((0.03101, 0.03192), "0.0310 to 0.0320"),
        ((-1234.5, 6789), "-1240 to 6790"),
        ((0, 0), "0"),
        ((2.71828, np.inf), "at least 2.718"),
    ],
)
def test_sentences_round_outwards(ends, text):
    assert str(Bracket(*ends)) == text


@pytest.mark.parametrize(
    ("question", "settings", "message"),
    [
        ("importnce", {}, 'Did you mean "importance"'),
        ("importance", {"at": None}, "needs an input"),
        ("importance", {"at": [1]}, "has 1 number"),
        ("importance", {"at": [1, np.nan]}, "takes numbers"),
        ("importance", {"norm": 1}, "--norm has no meaning"),
        ("importance", {"radus": 1}, 'Did you mean "radius"'),
        ("importance", {"fixed": ["x2"]}, 'no input "x2"'),
        ("importance", {"fixed": [":"]}, "every input is held"),
        ("importance", {"groups": {"a": [0], "b": [0, 1]}}, "in use"),
        ("importance", {"bounds": {0: (1, 2)}}, "outside the bounds"),
        ("importance", {"precision": 0}, "--precision must be"),
        ("counterfactual", {"norm": 3}, "1, 2 or inf"),
        ("counterfactual", {"target": [1, 2]}, "takes 1 number"),
        ("counterfactual", {"tolerance": -1}, "at least 0"),
        ("counterfactual", {"task": "cartpole"}, "do not fit"),
        ("sensitivity", {"output": 1}, "from 0 to 0"),
        ("breakpoints", {}, "Name a .drlp"),
    ],
)
def test_bad_settings(question, settings, message):
    with pytest.raises(InputError, match=message):
        explain_network(question, linear_policy(1, 1), **{"at": [0, 0]} | settings)
