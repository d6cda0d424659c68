"""Checks the reading of a file against what onnxruntime makes of it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from reqward.errors import InputError
from reqward.expr.functions import FUNCTIONS
from reqward.expr.numeric import Array
from reqward.policy.float32 import LARGEST
from reqward.policy.network import Network
from reqward.policy.sparse import Sparse

_TOLERANCE = 1e-4  # of the largest neuron
_SCALES, _EACH = (0.1, 1.0, 5.0), 3  # of the inputs that are tried, and how many have each
_PERTURBATION = 1e-5  # of a pre-activation's terms: about 170 roundings of float32
_PERTURBED_RUNS = 4


@np.errstate(all="ignore")
def check_agreement(network: Network, run: Callable[[Array], Array]) -> None:
    """Compare them on a few inputs, both signed and positive. A function such as exp or log may
    overflow or be undefined on some, which then show nothing."""
    scales = np.repeat(_SCALES, _EACH)[:, None]
    # sin(k^2) is spread as a random sample is, and numpy.random is slow to import.
    k = np.arange(1.0, len(scales) * network.inputs + 1).reshape(len(scales), -1)
    x = 2 * np.sin(k**2) * scales
    steep = any(not FUNCTIONS[name].asymptotes for name in network.functions - {"saturation"})
    x = (np.vstack([x, np.abs(x)]) if steep else x).astype(np.float32).astype(np.float64)
    pre_activations, theirs = network.pre_activations(x), run(x)
    scores = network.layers[-1].activation(pre_activations[-1])
    sizes = np.max([np.abs(z).max(axis=1) for z in (*pre_activations, scores)], axis=0)[:, None]
    if network.head == "argmax":
        error = scores.max(axis=1)[:, None] - np.take_along_axis(scores, theirs.astype(int), 1)
    else:
        ours = network.with_head(x) if network.head else scores
        error = np.abs(theirs - ours) if theirs.shape == ours.shape else np.full_like(ours, np.inf)
    wrong = ~(error <= _TOLERANCE * (1 + sizes))
    if steep and wrong.any():
        wrong &= (sizes < LARGEST) & ~(error <= _sensitivity(network, x, scores))
    if wrong.any():
        raise InputError(
            "Reqward's reading of the network differs from onnxruntime by "
            f"{error[wrong].max():.3g}.",
            "Nothing can be proven about it. It may overflow float32.",
        )


def _sensitivity(network: Network, x: Array, scores: Array) -> Array:
    """Return how far small errors in the neurons move the outputs, as they do near a pole."""
    rng, moves = np.random.default_rng(0), []
    for _ in range(_PERTURBED_RUNS):
        h = x
        for layer in network.layers:
            terms = np.abs(h) @ abs(Sparse.of(layer.matrix)).T + np.abs(layer.bias)
            z = h @ layer.matrix.T + layer.bias
            h = layer.activation(z + _PERTURBATION * terms * rng.normal(size=z.shape))
        moves.append(np.nan_to_num(np.abs(h - scores), nan=np.inf).max(axis=1, keepdims=True))
    return np.asarray(np.max(moves, axis=0))
