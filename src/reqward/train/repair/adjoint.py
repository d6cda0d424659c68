"""Differentiates a closed loop: how each action moves a loss on the whole episode.

Taping a run step by step spends nearly all its time in torch's overhead. So the run is simulated
on arrays, the plant's own equations are differentiated for all steps at once, and only the chain
rule, on small matrices, goes backwards through time.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reqward.expr.numeric import Array
from reqward.plant.model import DIVERGED, Simulator
from reqward.task.task import Task
from reqward.train.tensors import TensorNetwork, over_time, tensor

_ROWS = 4096  # of a run's steps pass their slope on to the weights


@dataclass(frozen=True)
class Run:
    """Each is (step, member, item). There is one more row of `true` states than of the rest."""

    true: Tensor
    actions: Tensor  # for a discrete action, its value and then its index
    inputs: Tensor  # of the network


class Adjoint:
    def __init__(self, task: Task) -> None:
        assert task.plant
        self._plant, self._stack = task.plant, task.stack
        self._simulator = Simulator(task.plant, batched=True)
        self._observe = over_time(task, task.plant.observe)
        self._dynamics = over_time(task, task.plant.dynamics)

    @np.errstate(all="ignore")
    def run(self, network: TensorNetwork, starts: Array, pushes: Array) -> Run:
        """Take a step for each row of `pushes`: its process noise, then its sensor noise."""
        plant, size = self._plant, len(self._plant.state)
        states, actions, inputs, seen = [starts], [], [], list[Array]()
        for push in pushes:
            observed = self._simulator.observe(states[-1]) + push[:, size:]
            seen = [*seen[1:], observed] if seen else [observed] * self._stack
            inputs.append(np.hstack(seen))
            with torch.no_grad():
                action = network(tensor(inputs[-1])).numpy()
            actions.append(action.argmax(axis=1) if plant.choices else action)
            after = self._simulator.step(states[-1], actions[-1])[0]
            after[:, :size] += push[:, :size]
            states.append(np.where(np.abs(after) < DIVERGED, after, states[-1]))
        taken = np.array(actions)
        if plant.choices:
            taken = np.stack([np.take(plant.choices, taken), taken], axis=-1)
        true, taken = (tensor(np.array(rows)).requires_grad_() for rows in (states, taken))  # type: ignore[assignment]
        return Run(true, taken, tensor(np.array(inputs)))  # type: ignore[arg-type]

    def surrogate(
        self, network: TensorNetwork, run: Run, loss: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """Return a number whose slope in the weights is that of `loss`, a function of the run."""
        slopes = self._by_action(network, run, loss)
        sizes = np.abs(slopes).sum(axis=(0, 2))
        if not sizes.any():
            return torch.zeros(())
        # An unstable episode must not drown the others.
        slopes *= np.minimum(1, 3 * np.median(sizes[sizes > 0]) / sizes.clip(1e-300))[:, None]
        slopes, inputs = slopes.reshape(-1, slopes.shape[2]), run.inputs.flatten(0, 1)
        moved = np.flatnonzero(slopes.any(axis=1))
        rows = rng.permutation(moved)[:_ROWS]
        actions = self._smooth(network(inputs[rows], recoverable=True))
        return (actions * tensor(slopes[rows].clip(-1e6, 1e6))).sum() * len(moved) / len(rows)

    def _smooth(self, outputs: Tensor) -> Tensor:
        """A choice has no slope, so it borrows that of the mean under a softmax."""
        choices = self._plant.choices
        return outputs.softmax(-1) @ tensor(choices)[:, None] if choices else outputs

    @np.errstate(all="ignore")
    def _by_action(self, network: TensorNetwork, run: Run, loss: Tensor) -> Array:
        """Return d loss / d action at each step, with the loop's reaction to that action."""
        count, size = len(self._plant.action), run.true.shape[2]
        direct = torch.autograd.grad(loss, (run.true, run.actions), materialize_grads=True)
        by_state, by_action = (_numbers(part)[:, :, None] for part in direct)
        by_action = by_action[..., :count]
        felt = by_state[1:].any(axis=(1, 2, 3)) | by_action.any(axis=(1, 2, 3))
        steps = int(np.flatnonzero(felt).max(initial=0)) + 1  # later ones have no effect
        run = Run(run.true[: steps + 1], run.actions[:steps], run.inputs[:steps])
        inputs = run.inputs.clone().requires_grad_()
        gains = _numbers(_jacobian(self._smooth(network(inputs)), inputs))
        true = run.true.detach().requires_grad_()
        sensors = _numbers(_jacobian(self._observe(true, None), true))
        plant = _numbers(self._linearised(run))
        lags = list(enumerate(reversed(np.split(gains, self._stack, axis=-1))))
        for step in reversed(range(steps)):
            both = by_state[step + 1] @ plant[step]
            by_state[step] += both[..., :size]
            by_action[step] += both[..., size:]
            for lag, gain in lags:
                earlier = max(step - lag, 0)
                by_state[earlier] += by_action[step] @ gain[step] @ sensors[earlier]
        return np.nan_to_num(by_action[:, :, 0], posinf=0, neginf=0)

    def _linearised(self, run: Run) -> Tensor:
        """Return d next true state / d [true state, action] at each step."""
        plant, true = self._plant, run.true.detach()
        size, count = true.shape[2], len(plant.action)
        at = (true[:-1] + true[1:]) / 2 if plant.continuous else true[:-1]
        both = torch.cat([at, run.actions.detach()], dim=2).requires_grad_()
        slopes = _jacobian(self._dynamics(both[..., :size], both[..., size:]), both)
        square = torch.zeros(*at.shape[:2], size + count, size + count)
        square[..., : len(plant.state), :] = slopes[..., : size + count].nan_to_num(0, 0, 0)
        if plant.continuous:
            return torch.matrix_exp(square.clamp(-1e6, 1e6) * (plant.period or 1))[..., :size, :]
        constants = list(range(len(plant.state), size))
        square[..., constants, constants] = 1
        return square[..., :size, :]


def _jacobian(outputs: Tensor, inputs: Tensor) -> Tensor:
    """Return (step, member, output, input), where each step and member stands alone."""
    outputs = outputs + 0 * inputs[..., :1]  # an output may be a constant
    rows = (torch.autograd.grad(y.sum(), inputs, retain_graph=True)[0] for y in outputs.unbind(2))
    return torch.stack(list(rows), dim=2)


def _numbers(values: Tensor) -> Array:
    return values.double().nan_to_num(0, 0, 0).numpy()
