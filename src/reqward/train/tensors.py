"""Expression trees and networks on torch tensors, so that they can be differentiated."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reqward.expr.numeric import Array
from reqward.expr.program import Backend, Program, Reader
from reqward.expr.tree import COMPARISONS, TIME, Expr, Step, call, read
from reqward.policy.file import Policy
from reqward.policy.network import LINEAR, SIGMOID, TANH, Activation, Layer, Network
from reqward.policy.write import write_network
from reqward.task.task import Task

_WAY_BACK = 0.2  # the least slope on the way back from a saturated action


@contextmanager
def one_thread() -> Iterator[None]:
    """Small networks run slower on more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def tensor(value: Any) -> Tensor:
    return torch.as_tensor(value, dtype=torch.float32)


_SAME_NAME = (
    "add", "sub", "mul", "div", "pow", "neg", "abs", "sign", "floor", "ceil", "sqrt", "exp", "log",
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "tanh", *COMPARISONS,
)  # fmt: skip
_RULES: dict[str, Callable[..., Tensor]] = {op: getattr(torch, op) for op in _SAME_NAME} | {
    "mod": torch.remainder, "min": torch.minimum, "max": torch.maximum, "clip": torch.clamp,
    "and": torch.logical_and, "or": torch.logical_or, "not": torch.logical_not,
    "where": lambda test, yes, no: torch.where(test != 0, yes, no),
    "shift": lambda x: torch.cat([x[:1], x[:-1]]) if x.ndim else x,
}  # fmt: skip


def _on_numbers(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Constants arrive as floats, and conditions may be used as numbers."""
    return lambda *args: rule(*map(tensor, args))


def _reader(path: tuple[Step, ...], vector: bool) -> Reader:
    """The whole of `action` is a discrete one's index, which stands last."""
    return lambda source: source[..., path[1] if path[1:] else -1]


TENSORS = Backend({op: _on_numbers(rule) for op, rule in _RULES.items()}, {}, _reader)


def over_time(task: Task, trees: Sequence[Expr]) -> Callable[[Tensor, Tensor | None], Tensor]:
    """Return trees about the plant as a function of whole runs: from true states and actions,
    each as (step, member, item), to (step, member, tree). A discrete action is given as its
    value, which can have a slope, and then its index."""
    assert task.plant

    def at_once(tree: Expr) -> Expr:
        if tree == TIME:
            return read("time")
        return call("shift", at_once(*tree.args)) if tree.op == "prev" else tree.map(at_once)

    definitions = {name: at_once(tree) for name, tree in task.true_signals.items()}
    definitions |= {name: read("action", 0) for name in task.plant.action if task.plant.choices}
    program = Program(("true", "action", "time"), definitions, tuple(map(at_once, trees)))
    function = program.function(TENSORS)

    def evaluate(true: Tensor, actions: Tensor | None) -> Tensor:
        columns = function(true, actions, torch.arange(len(true))[:, None, None])[0]
        return torch.stack([tensor(column).expand(true.shape[:2]) for column in columns], dim=2)

    return evaluate


class TensorNetwork:
    """A network whose weights can be tuned. Layers that only scale, shift or clip each value,
    as normalisation and action limits do, stay as they are."""

    def __init__(self, network: Network) -> None:
        self._network = network
        layers = network.layers
        self._weights = [(tensor(layer.weight), tensor(layer.bias)) for layer in layers]
        self._tuned = [i for i, layer in enumerate(layers) if not _only_scales(layer)]
        self._tuned = self._tuned or [0]
        self._activations = [_activation(layer.activation) for layer in layers]

    def share(self, layers: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Use a learner's own weights and biases in place of the layers that are their copies."""
        [first, *_] = (i for i, (w, _) in enumerate(self._weights) if torch.equal(w, layers[0][0]))
        self._tuned = list(range(first, first + len(layers)))
        self._weights[first : first + len(layers)] = layers

    def loosen(self, inputs: Array) -> None:
        """Scale the last tuned layer down until it no longer saturates on these inputs."""
        layers = self._network.layers[: self._tuned[-1] + 1]
        if layers[-1].activation.bends.any():
            sums = Network(layers).sums(inputs)[-1]
            for parameter in self._weights[self._tuned[-1]]:
                parameter.data /= max(2 * float(np.abs(sums).mean()), 1.0)

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        """Give each layer a learning rate at which a step moves its sums by a like share."""
        groups = []
        for weight, bias in (self._weights[i] for i in self._tuned):
            size = max(float(weight.detach().square().mean().sqrt()), 0.3 / weight.shape[1] ** 0.5)
            parameters = [weight.requires_grad_(), bias.requires_grad_()]
            groups.append({"params": parameters, "lr": rate * size / weight.shape[1] ** 0.5})
        return groups

    def __call__(self, x: Tensor, recoverable: bool = False) -> Tensor:
        """Return the last layer's values, without the head. A saturated action has no slope, so
        nothing could bring it back; if `recoverable`, it is lent one that leads inwards only."""
        for position, activation in enumerate(self._activations):
            x = activation(z := torch.nn.functional.linear(x, *self._weights[position]))
            if recoverable and position >= self._tuned[-1] and z.requires_grad:
                x = x + _way_back(z, self._network.layers[position].activation)
        return x

    def network(self) -> Network:
        layers = (
            Layer(w.detach().double().numpy(), b.detach().double().numpy(), layer.activation)
            for (w, b), layer in zip(self._weights, self._network.layers, strict=True)
        )
        return replace(self._network, layers=tuple(layers))

    def policy(self) -> Policy:
        return Policy(write_network(self.network(), with_head=True))


def _only_scales(layer: Layer) -> bool:
    f, (rows, columns) = layer.activation, layer.weight.shape
    clip_or_none = (f.kind == LINEAR) & (np.isfinite(f.low) == np.isfinite(f.high))
    diagonal = rows == columns and np.array_equal(layer.weight, np.diag(np.diag(layer.weight)))
    return bool(diagonal and clip_or_none.all())


def _activation(f: Activation) -> Callable[[Tensor], Tensor]:
    if not f.bends.any():
        return lambda z: z
    low, high = tensor(f.low), tensor(f.high)
    relu = not f.low.any() and np.isinf(f.high).all()

    def straight(z: Tensor) -> Tensor:
        if relu:
            return torch.nn.functional.leaky_relu(z, f.leak)
        return torch.lerp(torch.clamp(z, low, high), z, f.leak)

    curves: dict[int, Any] = {LINEAR: straight, TANH: torch.tanh, SIGMOID: torch.sigmoid}
    first, *others = sorted(set(f.kind.tolist()))
    masks = [(torch.as_tensor(f.kind == kind), curves[kind]) for kind in others]

    def apply(z: Tensor) -> Tensor:
        h: Tensor = curves[first](z)
        for mask, curve in masks:
            h = torch.where(mask, curve(z), h)
        return h

    return apply


def _way_back(z: Tensor, f: Activation) -> Tensor:
    """Return zeros that have a slope where a neuron is saturated and descent would ease that."""
    low, high = np.where(f.kind == LINEAR, [f.low, f.high], [[-1.5], [1.5]])
    beyond = z - torch.clamp(z, tensor(low), tensor(high))
    outwards = beyond.detach()
    beyond.register_hook(lambda slope: slope * (slope * outwards > 0))  # type: ignore[no-untyped-call]
    return _WAY_BACK * (beyond - outwards)
