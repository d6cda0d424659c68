"""Checks the study's answers with code that shares nothing with Reqward.

Witnesses are replayed in onnxruntime. Proven ends are attacked by projected gradient ascent, and
so are witnessed ends, which shows whether the attack is strong enough to mean anything.
"""

import os
from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

HISTORY, STARTS, STEPS, ROUNDING = 10, 48, 80, 1e-9


class Claim(NamedTuple):
    """No run of `steps` steps with every (i, l, r) from `low` to `high` has bad(y) >= 0 at all of
    them. The two ends may also be lists of boxes."""

    low: object
    high: object
    bad: object
    steps: int = 1


def outside(centre, tolerance):
    return lambda y: np.abs(y - centre) - tolerance


def paper_property(number, original=None, steps=1, **given):
    """The .drlp files once more, with the same variables."""
    v = given.get
    if number == 7:
        more = np.array([v("a", 0), v("b", 0), v("c", 0)])
        return Claim([-0.01, 1, 1] - more, [0.01, 1.01, 1] + more, lambda y: 0.01 - abs(y), steps)  # noqa: RUF005
    if number == 8:
        low = np.array([v("i", -0.01), v("l", 1), 1])
        return Claim(
            low, np.add(low, [v("i_span", 0.02), v("l_span", 0.01), 0]), np.negative, steps
        )
    if number in (9, 10):
        low = [v("i_low", -0.01), v("l_low", 1), v("r_low", 2)]
        high = [v("i_high", 0.01), v("l_high", 1.01), 100]
        return Claim(low, high, lambda y: y - v("limit", 0), steps)
    near = v("reach", 0.01)
    i, ratio = v("i", -0.7), v("l", 2 if number == 11 else 0.5)
    low, high, tolerance = {
        11: ([2, ratio - near, v("r", 10) - near], [2, ratio + near, v("r", 10) + near], 0.05),
        12: ([i - near, ratio - near, 1], [i + near, ratio + near, v("r_high", 1)], 0.05),
        13: ([-0.005, 1.045, 1], [0.005, 1.055, 21], 1),
        14: ([-0.005, 1.045, 0.95], [0.005, 1.055, 1], 0.3),
    }[number]
    return Claim(low, high, outside(original, v("tolerance", tolerance)))


class Checker:
    def __init__(self, path):
        graph = onnx.load(path).graph
        arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._layers = []
        for node in (node for node in graph.node if node.op_type == "Gemm"):
            weight, bias = (arrays[name].astype(float) for name in node.input[1:])
            turned = any(a.name == "transB" and a.i for a in node.attribute)
            self._layers.append((weight.T if turned else weight, bias))
        self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self._rng, self.counts = np.random.default_rng(0), Counter()
        probe = np.linspace(0, 1, 3 * HISTORY)
        assert abs(self._output(probe)[0] - self.run(probe)) < 1e-4, "not a tanh network"

    def run(self, x):
        feed = {self._session.get_inputs()[0].name: np.float32([x])}
        return self._session.run(None, feed)[0].item()

    def _output(self, x):
        """Return the output and its gradient."""
        (*hidden, (last, bias)), values = self._layers, []
        for weight, shift in hidden:
            values.append(x := np.tanh(x @ weight + shift))
        slope = last[:, 0]
        for (weight, _), h in zip(hidden[::-1], values[::-1], strict=True):
            slope = (slope * (1 - h * h)) @ weight.T
        return (x @ last + bias)[..., 0], slope

    def _breaks(self, claim):
        length = HISTORY + claim.steps - 1
        low, high = (np.resize(end, (STARTS, 3)).astype(float) for end in claim[:2])
        low, high = np.tile(low, length), np.tile(high, length)
        windows = 3 * np.arange(claim.steps)[:, None] + np.arange(3 * HISTORY)
        x = low + (high - low) * self._rng.random(low.shape) ** self._rng.choice(
            [0.2, 1, 5], (STARTS, 1)
        )
        for step in range(STEPS):
            y, slope = self._output(x[:, windows])
            if (claim.bad(y).min(axis=1) > 0).any():
                return True
            worst, every = claim.bad(y).argmin(axis=1), np.arange(STARTS)
            way = np.sign(claim.bad(y + 1e-9) - claim.bad(y))[every, worst, None]
            move = np.zeros_like(x)
            move[every[:, None], windows[worst]] = way * np.sign(slope[every, worst])
            x = np.clip(x + 0.4 * 0.94**step * (high - low) * move, low, high)
        return False

    def proven(self, claim):
        assert not self._breaks(claim), "an attack broke a proven bound"
        self.counts["proven ends that withstood the attack"] += 1

    def witnessed(self, claim, run):
        """`run` has one row per step, and must break the claim."""
        run = np.reshape(run, (-1, 3 * HISTORY))
        triples = run.reshape(-1, 3)
        assert np.all(
            (triples >= np.subtract(claim.low, ROUNDING))
            & (triples <= np.add(claim.high, ROUNDING))
        )
        assert np.array_equal(run[1:, :-3], run[:-1, 3:]), "the history does not shift"
        assert all(claim.bad(self.run(x)) >= -ROUNDING for x in run), "a witness did not replay"
        self.counts["witnesses replayed"] += 1
        found = self._breaks(claim._replace(steps=len(run)))
        self.counts["of those, failures that the attack found by itself"] += found

    def sphere(self, radius):
        """Return ways to share an L2 distance out among the three features."""
        shares = self._rng.random((STARTS, 3)) ** 3
        return radius * shares / np.linalg.norm(shares, axis=1, keepdims=True)
