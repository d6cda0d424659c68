"""Stable-Baselines3's PPO (Schulman et al., 2017), with its gradient in closed form.

The rollouts, the buffer, the optimiser, the callbacks and the saved model are the library's. A test
holds the two to the same weights after training from one seed. Arrays have the shape (row, feature)
or (row,).
"""

from __future__ import annotations

import math
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.utils import explained_variance, update_learning_rate

from reqward.native.threads import cores, pool
from reqward.train.sb3 import internals
from reqward.train.sb3.mlp import Floats, Mlp, shared
from reqward.wrappers.gym_types import Numbers

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
_WORTH_A_THREAD = 4_000_000  # rows times weights; handing work over takes about 50 microseconds
_KL_SLACK = 1.5  # times `target_kl`, beyond which the library ends an update
_NORM_EPSILON, _ADVANTAGE_EPSILON = 1e-6, 1e-8  # torch's in clip_grad_norm_, and the library's


class _Samples(NamedTuple):
    """The rollout buffer's arrays, by their names there. Each has one row per step."""

    observations: Floats
    actions: Floats
    log_probs: Floats
    advantages: Floats
    returns: Floats


class _Gaussian:
    """Actions a = mean + sigma z, so log p = -sum(z^2 / 2 + log sigma + log sqrt(2 pi))."""

    def __init__(self, log_std: torch.Tensor) -> None:
        self._log_std, self._by_log_std = shared(log_std)

    def sample(self, means: Floats) -> Floats:
        actions: Floats = means + np.exp(self._log_std) * torch.randn(means.shape).numpy()
        return actions

    def log_prob(self, means: Floats, actions: Floats) -> Floats:
        self._z = z = (actions - means) * np.exp(-self._log_std)
        constant = self._log_std.sum() + len(self._log_std) * _LOG_ROOT_TAU
        return np.asarray(-0.5 * np.einsum("ij,ij->i", z, z) - constant)

    def backward(self, by_log_prob: Floats, ent_coef: float) -> tuple[Floats, float]:
        """Return dL/d(means) at the latest `log_prob`, and the entropy. d log p / d mean is
        z / sigma, d log p / d log sigma is z^2 - 1, and d entropy / d log sigma is 1."""
        z = self._z
        self._by_log_std[:] = by_log_prob @ (z * z - 1) - ent_coef
        entropy = float(self._log_std.sum()) + len(self._log_std) * (0.5 + _LOG_ROOT_TAU)
        return by_log_prob[:, None] * z * np.exp(-self._log_std), entropy


class _Categorical:
    """Choices with the probabilities p = softmax(logits)."""

    def sample(self, logits: Floats) -> Numbers:
        return torch.multinomial(torch.from_numpy(logits).softmax(1), 1, True).numpy()[:, 0]

    def log_prob(self, logits: Floats, actions: Numbers) -> Floats:
        self._log_p = torch.from_numpy(logits).log_softmax(1).numpy()
        self._chosen = np.arange(len(logits)), actions.ravel().astype(int)
        return np.asarray(self._log_p[self._chosen])

    def backward(self, by_log_prob: Floats, ent_coef: float) -> tuple[Floats, float]:
        """Return dL/d(logits) at the latest `log_prob`, and the mean entropy H. By logit k,
        log p_a changes at [k = a] - p_k, and H at -p_k (log p_k + H)."""
        log_p, p = self._log_p, np.exp(self._log_p)
        entropy = -np.einsum("ij,ij->i", p, log_p)
        gradient = p * (ent_coef / len(p) * (log_p + entropy[:, None]) - by_log_prob[:, None])
        gradient[self._chosen] += by_log_prob
        return gradient, float(entropy.mean())


class DirectPPO(PPO):
    """PPO without autograd, for plain MLPs with Gaussian actions or one discrete choice. Any other
    policy is trained by the library's own code."""

    _direct: _Direct | None = None

    def _setup_model(self) -> None:
        super()._setup_model()
        self._connect()

    def _connect(self) -> None:
        """Bind to the policy's present tensors, which a callback may have frozen or replaced."""
        plain = not self.use_sde and self.clip_range_vf is None
        plain &= all(parameter.requires_grad for parameter in self.policy.parameters())
        plain &= isinstance(self.action_space, spaces.Box | spaces.Discrete)
        for method in ("forward", "predict_values"):
            vars(self.policy).pop(method, None)
        self._direct = _Direct(self) if plain else None
        if self._direct:
            vars(self.policy).update(forward=self._direct.act, predict_values=self._direct.values)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_direct"]

    def train(self) -> None:
        self._connect()
        if not self._direct:
            return super().train()
        progress = internals.progress_remaining(self)
        self.logger.record("train/learning_rate", rate := self.lr_schedule(progress))
        update_learning_rate(self.policy.optimizer, rate)
        clip = self.clip_range(progress) if callable(self.clip_range) else self.clip_range
        buffer, steps = self.rollout_buffer, list[dict[str, float]]()
        arrays = (buffer.swap_and_flatten(getattr(buffer, name)) for name in _Samples._fields)
        rollout = [np.asarray(array, np.float32) for array in arrays]
        for _ in range(self.n_epochs):
            updates = internals.count_update(self)
            if not self._epoch(rollout, clip, steps):
                break
        figures = {name: fmean(step[name] for step in steps) for name in steps[0]}
        figures["explained_variance"] = explained_variance(
            buffer.values.ravel(), buffer.returns.ravel()
        )
        if hasattr(self.policy, "log_std"):
            figures["std"] = self.policy.log_std.exp().mean().item()
        for name, value in (figures | {"clip_range": clip}).items():
            self.logger.record(f"train/{name}", value)
        return self.logger.record("train/n_updates", updates, exclude="tensorboard")

    def _epoch(self, rollout: list[Floats], clip: float, steps: list[dict[str, float]]) -> bool:
        """Descend on each minibatch, and add its figures to `steps`. Return whether to go on."""
        assert self._direct
        order = np.random.permutation(len(rollout[0]))
        for first in range(0, len(order), self.batch_size):
            rows = order[first : first + self.batch_size]
            samples = _Samples(*(array.take(rows, axis=0) for array in rollout))
            steps.append(self._direct.set_gradients(samples, clip))
            if self.target_kl is not None and steps[-1]["approx_kl"] > _KL_SLACK * self.target_kl:
                return False
            self.policy.optimizer.step()
        return True


class _Direct:
    """A model's actor and critic, run without autograd."""

    def __init__(self, model: PPO) -> None:
        policy = model.policy
        self._model, self._library_forward = model, policy.forward
        hidden, activation = policy.mlp_extractor, policy.activation_fn
        self._actor = Mlp([*hidden.policy_net, policy.action_net], activation)
        self._critic = Mlp([*hidden.value_net, policy.value_net], activation)
        self._actions = _Gaussian(policy.log_std) if hasattr(policy, "log_std") else _Categorical()
        self._gradients = [shared(parameter)[1].ravel() for parameter in policy.parameters()]

    def act(self, obs: torch.Tensor, deterministic: bool = False) -> tuple[torch.Tensor, ...]:
        """Return sampled actions, the values and the log probabilities."""
        inputs = np.asarray(obs.numpy(), np.float32)
        outputs = self._actor.forward(inputs)[-1]
        if deterministic or not math.isfinite(outputs.sum()):  # the library refuses a NaN
            return tuple(self._library_forward(obs, deterministic))
        actions, values = self._actions.sample(outputs), self._critic.forward(inputs)[-1]
        log_probs = self._actions.log_prob(outputs, actions)
        return tuple(map(torch.from_numpy, (actions, values, log_probs)))

    def values(self, obs: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self._critic.forward(np.asarray(obs.numpy(), np.float32))[-1])

    @np.errstate(all="ignore")  # training that diverges is reported at the next action
    def set_gradients(self, samples: _Samples, clip: float) -> dict[str, float]:
        """Differentiate L = policy loss - ent_coef entropy + vf_coef value loss, and limit the
        gradient's norm. Return the figures that the library logs."""
        model = self._model
        if len(samples.returns) * self._critic.size > _WORTH_A_THREAD and cores() > 1:
            critic = pool().submit(self._value_loss, samples)
            figures, value_loss = self._policy_loss(samples, clip), critic.result()
        else:
            figures, value_loss = self._policy_loss(samples, clip), self._value_loss(samples)
        norm = math.sqrt(sum(float(part @ part) for part in self._gradients))
        if (factor := model.max_grad_norm / (norm + _NORM_EPSILON)) < 1:
            for part in self._gradients:
                part *= factor
        loss = figures["policy_gradient_loss"] + model.ent_coef * figures["entropy_loss"]
        return figures | {"value_loss": value_loss, "loss": loss + model.vf_coef * value_loss}

    def _policy_loss(self, samples: _Samples, clip: float) -> dict[str, float]:
        """The clipped surrogate is -mean(min(r A, clip(r) A)), with r = p / p_old. Where r A is
        the lesser, its derivative by log p is -r A / n, and elsewhere 0."""
        layers, advantages = self._actor.forward(samples.observations), samples.advantages[:, 0]
        if self._model.normalize_advantage and (count := len(advantages)) > 1:
            advantages = advantages - advantages.sum() / count
            advantages /= math.sqrt(advantages @ advantages / (count - 1)) + _ADVANTAGE_EPSILON
        log_ratio = self._actions.log_prob(layers[-1], samples.actions) - samples.log_probs[:, 0]
        ratio, count = np.exp(log_ratio), len(advantages)
        clipped_ratio = np.minimum(np.maximum(ratio, 1 - clip), 1 + clip)
        unclipped, clipped = ratio * advantages, clipped_ratio * advantages
        by_log_prob = unclipped * (unclipped <= clipped) / -count
        gradient, entropy = self._actions.backward(by_log_prob, self._model.ent_coef)
        self._actor.backward(layers, gradient)
        return {
            "policy_gradient_loss": -float(np.minimum(unclipped, clipped).sum()) / count,
            "entropy_loss": -entropy,
            "approx_kl": float((ratio - log_ratio).sum()) / count - 1,
            "clip_fraction": np.count_nonzero(clipped_ratio != ratio) / count,
        }

    @np.errstate(all="ignore")  # each thread has its own setting
    def _value_loss(self, samples: _Samples) -> float:
        """The loss is mean((V - return)^2)."""
        layers = self._critic.forward(samples.observations)
        errors = layers[-1] - samples.returns
        self._critic.backward(layers, errors * (2 * self._model.vf_coef / len(errors)))
        return float(np.vdot(errors, errors)) / len(errors)
