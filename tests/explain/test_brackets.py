"""Brackets against closed forms, and against an exact mixed-integer program."""

import highspy
import numpy as np
import pytest
from support import linear_policy, policy, random_policy

from reqward import explain_network

PRECISION, SOLVER = 1e-3, 2e-6  # the second is the mixed-integer solver's own tolerance
DUAL = {1: np.inf, 2: 2, np.inf: 1}


def check(answer, truth, slack=0.0, precision=PRECISION):
    assert answer["lower"] - slack <= truth <= answer["upper"] + slack
    assert answer["upper"] - answer["lower"] <= precision


@pytest.mark.parametrize("norm", DUAL)
@pytest.mark.parametrize("size", [2, 5, 40])
def test_the_distance_to_a_plane_is_by_the_dual_norm(size, norm):
    rng = np.random.default_rng(size)
    net, at = linear_policy(*rng.normal(size=size)), rng.normal(size=size)
    [gains] = net.network.layers[0].weight
    answer = explain_network("counterfactual", net, at=at, norm=norm, precision=1e-5)
    check(answer, abs(gains @ at) / np.linalg.norm(gains, DUAL[norm]), precision=1e-5)
    assert np.linalg.norm(answer["witness"] - at, norm) == pytest.approx(answer["upper"])
    assert answer["output"][0] * (gains @ at) < 0


@pytest.mark.parametrize(
    ("settings", "truth"),
    [
        ({"fixed": [0]}, 6 / np.hypot(2, 3)),
        ({"groups": {"pair": [0, 1]}}, 6 / np.hypot(1 + 2, 3)),
        ({"groups": {"pair": "0:2"}, "norm": 1, "scales": {"pair": 2}}, 6 / (2 * 3)),
        ({"bounds": {2: (0.5, 2)}, "norm": 1}, 0.5 + (6 - 1.5) / 2),  # x2 as far as it can, then x1
        ({"bounds": {2: (0.5, 2)}}, np.hypot(0.5, 4.5 / np.hypot(1, 2))),
        ({"target": 9, "tolerance": 0.5, "norm": "inf"}, 2.5 / 6),
        ({"target": 9, "tolerance": 1e-5}, (3 - 1e-5) / np.sqrt(14)),
        ({"target": 9}, 3 / np.sqrt(14)),
        ({"tolerance": 2, "norm": 1}, 2 / 3),
        ({"target": 6, "tolerance": 0.1}, 0),
    ],
)
def test_settings_on_a_linear_map(settings, truth):
    """y = x0 + 2 x1 + 3 x2 is 6 at (1, 1, 1)."""
    check(explain_network("counterfactual", linear_policy(1, 2, 3), at=[1] * 3, **settings), truth)


def test_importance_and_sensitivity_under_a_tanh():
    net = policy(([[1, -4, 0]], [0.5], "tanh"))
    first, second, idle = explain_network("importance", net, at=[0, 0, 0])["features"]
    check(first, 0.5), check(second, 0.125)
    assert (idle["lower"], idle["upper"], idle["witness"]) == (1000, None, None)
    features = explain_network("sensitivity", net, at=[0, 0, 0], radius=0.25)["features"]
    for feature, gain in zip(features, (1, 4, 0), strict=True):
        check(feature, np.tanh(0.5) - np.tanh(0.5 - 0.25 * gain))


class Milp:
    """A ReLU network on a box, with one binary variable for each neuron."""

    def __init__(self, network, low, high):
        self.lp = lp = highspy.Highs()
        for option in ("mip_rel_gap", "mip_abs_gap"):
            lp.setOptionValue(option, 0.0)
        lp.setOptionValue("output_flag", False), lp.setOptionValue("threads", 1)
        lp.setOptionValue("mip_feasibility_tolerance", 1e-9)
        self.x = values = [lp.addVariable(*ends) for ends in zip(low, high, strict=True)]
        size = np.maximum(np.abs(low), np.abs(high))
        for layer in network.layers:
            size = np.abs(layer.weight) @ size + np.abs(layer.bias)
            self.y = [
                lp.qsum(float(w) * v for w, v in zip(row, values, strict=True)) + float(bias)
                for row, bias in zip(layer.weight, layer.bias, strict=True)
            ]
            if layer is not network.layers[-1]:
                values = [self._relu(z, big) for z, big in zip(self.y, size.tolist(), strict=True)]

    def _relu(self, z, big):
        h, on = self.lp.addVariable(), self.lp.addBinary()
        self.lp.addConstrs([h >= z, h <= big * on, h <= z + big * (1 - on)])
        return h

    def least(self, objective):
        self.lp.minimize(objective)
        solved = self.lp.getModelStatus() == highspy.HighsModelStatus.kOptimal
        return self.lp.getObjectiveValue() if solved else np.inf

    def distance(self, at, groups, norm):
        """In L2, the ball's tangent planes are added until the solution lies on the ball."""
        lp, total = self.lp, self.lp.addVariable()
        radii = [lp.addVariable() for _ in groups]
        for radius, group in zip(radii, groups, strict=True):
            lp.addConstr(radius <= total)
            lp.addConstrs([s * (self.x[i] - at[i]) <= radius for i in group for s in (1, -1)])
        if norm == 1:
            lp.addConstr(lp.qsum(radii) <= total)
        while (least := self.least(total)) < np.inf and norm == 2:
            if (length := np.linalg.norm(found := lp.vals(radii))) < least + SOLVER / 2:
                break
            lp.addConstr(
                lp.qsum(r * float(f / length) for r, f in zip(radii, found, strict=True)) <= total
            )
        return least


@pytest.mark.parametrize("seed", [*range(9), 12, 14, 15, 17])
def test_counterfactuals_of_random_networks(seed):
    rng, norm = np.random.default_rng(seed), list(DUAL)[seed % 3]
    size = 14 if seed >= 12 else 3  # over 12 inputs, linear programs take over
    net, at = random_policy(rng, [size, 6, 5, 3], "relu", 2), rng.normal(size=size).tolist()
    groups = [[0, 1], *([i] for i in range(2, size))] if seed % 2 else [[i] for i in range(size)]
    named = {"pair": [0, 1]} if seed % 2 else None
    answer = explain_network("counterfactual", net, at=at, norm=norm, groups=named, radius=4)

    chosen, truth = net.choose(at)[0], np.inf
    for other in {0, 1, 2} - {chosen}:
        milp = Milp(net.network, np.subtract(at, 4), np.add(at, 4))
        milp.lp.addConstr(milp.y[other] >= milp.y[chosen])
        truth = min(truth, milp.distance(at, groups, norm))
    if truth > 4:
        assert (answer["lower"], answer["upper"]) == (4, None)
    else:
        check(answer, truth, SOLVER)
        assert net.choose(answer["witness"])[0] != chosen


@pytest.mark.parametrize("seed", range(6))
def test_sensitivity_and_importance_of_random_networks(seed):
    rng = np.random.default_rng(seed)
    net, at = random_policy(rng, [4, 6, 5, 1], "relu", 2), rng.normal(size=4)
    settings, [before] = {"at": at, "groups": {"most": "1:"}, "radius": 1.5}, net.network(at)
    changes = explain_network("sensitivity", net, **settings)["features"]
    needs = explain_network("importance", net, tolerance=0.05, **settings)["features"]
    for change, need, group in zip(changes, needs, ([0], [1, 2, 3]), strict=True):
        reach, moves, distances = 1.5 * np.isin(range(4), group), [], []
        for sign in (1, -1):
            milp = Milp(net.network, at - reach, at + reach)
            moves.append(-milp.least(moved := sign * (milp.y[0] - float(before))))
            milp.lp.addConstr(moved <= -0.05)
            distances.append(milp.distance(at.tolist(), [group], np.inf))
        check(change, max(moves), SOLVER)
        if min(distances) < np.inf:
            check(need, min(distances), SOLVER)
        else:
            assert (need["lower"], need["upper"]) == (1.5, None)
