"""Reinfier's Reintrainer, around a training function of the user's own."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reqward.compat.reinfier.gradients import measure_grads
from reqward.compat.reinfier.verification import (
    DRLP,
    NN,
    NetworkLike,
    PropertyLike,
    Result,
    as_result,
    decide,
)
from reqward.errors import InputError, did_you_mean
from reqward.query.property import shown_outputs, sized
from reqward.task.schema import Penalty, ReintrainerSection
from reqward.train.reintrainer import penalties as reintrainer
from reqward.verify.network.properties import DEPTH

_HYPERPARAMETERS = {"ALPHA": 20.0, "PD": None}

Steps = list[list[float]]  # a row for each of the last steps
Limits = Sequence[tuple[float, float]]


class _Penalties:
    """What a violation of one property costs. The sizes are first known from a model, or from a
    step of the first round."""

    def __init__(self, prop: DRLP, settings: ReintrainerSection, limits: Limits) -> None:
        self.property, self._settings, self._limits = prop, settings, limits
        self._core: reintrainer.Reintrainer | None = None

    def core(self, inputs: int, outputs: int) -> reintrainer.Reintrainer:
        if not self._core:
            prop = self.property
            claims = {prop.path: sized(prop._parsed, inputs, outputs, prop.variables)}
            limits = np.array(list(self._limits) or [(-np.inf, np.inf)] * inputs, float).T
            self._core = reintrainer.Reintrainer(claims, self._settings, limits, discrete=False)
        return self._core

    def revise(self, network: NN) -> Result:
        """Verify the property, and measure its densities and its gap if it fails."""
        policy, answer = network._policy, decide(network, self.property, "induction", DEPTH, 1)
        core = self.core(policy.inputs, shown_outputs(policy.network))
        core.discrete = policy.network.head == "argmax"
        core.learn_from(policy, self.property.path, answer.to_json())
        return as_result(answer)


class Reintrainer:
    """Alternates `train_api` with verification, until every property is proven.

    Each round calls `train_api(next_model_dirpath=..., total_cycle=..., reward_api=...)`, with
    `curr_model_dirpath` too once there is a model, and it must write `onnx_filename` into the
    next folder. Unlike in Reinfier, `reward_api` is always the mapping of two functions, never a
    file of generated code, `train_api` is never a shell command, and no round is written over.

    Before each round, `curriculum_api(round=..., curr_model_dirpath=..., verification_results=...)`
    returns the properties whose violations that round pays for: some of `properties`, or easier
    ones. It is still `properties` that must be proven.
    """

    class Flag(enum.Flag):
        """GEN and VIOL detect violations; DIST, DENS and GAP set the penalty."""

        OFF = 0
        GEN = enum.auto()
        VIOL = enum.auto()
        DIST = enum.auto()
        DENS = enum.auto()
        GAP = enum.auto()
        TRAC = enum.auto()
        ALL = GEN | VIOL | DIST | DENS | GAP | TRAC

    HP_ALPHA, HP_REWARD_CONST = _HYPERPARAMETERS

    def __init__(
        self,
        properties: Sequence[PropertyLike],
        train_api: Callable[..., object],
        save_dirpath: str | os.PathLike[str] = "reintrainer",
        verifier: object = None,
        init_model_dirpath: str | None = None,
        round_exsited: int = -1,
        reward_api_type: object = callable,
        test_api: Callable[..., object] | None = None,
        onnx_filename: str = "model.onnx",
        *,
        hyperparameters: Mapping[str, float] | None = None,
        curriculum_api: Callable[..., Sequence[PropertyLike]] | None = None,
        flag: Flag = Flag.ALL,
        observation_space: Limits = (),
    ) -> None:
        if not all(map(callable, [train_api, *filter(None, [test_api, curriculum_api])])):
            cause = "train_api, test_api and curriculum_api must be functions, not commands."
            raise InputError(cause)
        if reward_api_type not in (callable, None):
            raise InputError("no code is generated.", "Pass reward_api_type=callable.")
        for key in set(hyperparameters or {}) - set(_HYPERPARAMETERS):
            hint = did_you_mean(key, _HYPERPARAMETERS, "Supported")
            raise InputError(f'the hyperparameter "{key}" is not supported.', hint)
        self.properties = [DRLP(prop) for prop in properties]
        self.train_api, self.test_api, self.flag = train_api, test_api, flag
        self.curriculum_api = curriculum_api
        self.save_dirpath, self.onnx_filename = save_dirpath, onnx_filename
        self.round = round_exsited
        resumed = self._folder(self.round) if self.round >= 0 else None
        self.curr_model_dirpath = init_model_dirpath or resumed
        self.verification_results: list[Result] = []
        self.test_result: object = None
        self._settings = self._penalty_settings({**_HYPERPARAMETERS, **(hyperparameters or {})})
        self._rewards, self._limits = reward_api_type is not None, observation_space
        self._known: dict[tuple[str, str], _Penalties] = {}
        self._applied: list[_Penalties] = []

    @property
    def properties_apply(self) -> list[DRLP]:
        """The properties whose violations the latest round paid for."""
        return [each.property for each in self._applied]

    def measure_rho(
        self, network: NetworkLike, inputFtrs: Mapping[int, Any], index: int, lower_or_upper: str
    ) -> float:
        """Return the size of the output's derivative by one input, at the "Lower" or the "Upper"
        corner of a region. `inputFtrs` maps positions to (lower, upper), or to objects with those
        attributes; other inputs are 0."""
        sides, side = ("lower", "upper"), lower_or_upper.lower()
        if side not in sides:
            raise InputError(f'there is no corner "{lower_or_upper}".', did_you_mean(side, sides))
        corner = np.zeros(NN(network).size()[0])
        if not all(0 <= item < len(corner) for item in (index, *inputFtrs)):
            raise InputError(f"the network's inputs are numbered from 0 to {len(corner) - 1}.")
        for item, ends in inputFtrs.items():
            corner[item] = getattr(ends, side) if hasattr(ends, side) else ends[sides.index(side)]
        return abs(measure_grads(network, corner, index, corner[index], corner[index], 1.0)[1])

    def _penalty_settings(self, values: Mapping[str, Any]) -> ReintrainerSection:
        penalty: Penalty = "none"
        if self.Flag.DIST in self.flag and values["PD"] is not None:
            return ReintrainerSection(penalty="constant", scale=abs(float(values["PD"])))
        if self.Flag.DIST in self.flag:
            refined: Penalty = "density" if self.Flag.DENS in self.flag else "distance"
            penalty = "gap" if self.Flag.GAP in self.flag else refined
        return ReintrainerSection(penalty=penalty, scale=float(values["ALPHA"]))

    def train(self, round: int, cycle: int | None = None) -> list[Result]:
        """Run at most `round` rounds, and return each property's last result. `cycle` is handed
        to `train_api` as `total_cycle`."""
        if self.curr_model_dirpath:
            self._verify(self.curr_model_dirpath)
        for _ in range(round):
            folder = self._folder(self.round + 1)
            if Path(folder, self.onnx_filename).exists():
                fix = "Choose another save_dirpath, or resume with round_exsited."
                raise InputError("this round is trained already.", fix, folder)
            self._applied = self._curriculum()
            Path(folder).mkdir(parents=True, exist_ok=True)
            functions = {"is_violated": self._is_violated, "get_reward": self._get_reward}
            optional = {
                "reward_api": functions if self._rewards else None,
                "curr_model_dirpath": self.curr_model_dirpath,
                "enabled_trace": self.Flag.TRAC in self.flag,
            }
            given = {key: value for key, value in optional.items() if value}
            self.train_api(next_model_dirpath=folder, total_cycle=cycle, **given)
            self.round, self.curr_model_dirpath = self.round + 1, folder
            self._verify(folder)
            if self.test_api:
                self.test_result = self.test_api(curr_model_dirpath=folder)
            if all(answer.result for answer in self.verification_results):
                break
        return self.verification_results

    def _folder(self, number: int) -> str:
        return str(Path(self.save_dirpath, f"round_{number:03d}"))

    def _network(self, folder: str) -> NN:
        return NN(Path(folder, self.onnx_filename))

    def _verify(self, folder: str) -> None:
        network = self._network(folder)
        self.verification_results = [
            self._penalties(prop).revise(network) for prop in self.properties
        ]

    def _penalties(self, prop: PropertyLike) -> _Penalties:
        """A property that comes again keeps its penalties."""
        prop = DRLP(prop)
        key = prop.obj, repr(sorted(prop.variables.items()))
        return self._known.setdefault(key, _Penalties(prop, self._settings, self._limits))

    def _curriculum(self) -> list[_Penalties]:
        """Return the next round's properties, with penalties set by the latest model."""
        final = [self._penalties(prop) for prop in self.properties]
        if not self.curriculum_api:
            return final
        chosen = self.curriculum_api(
            round=self.round + 1,
            curr_model_dirpath=self.curr_model_dirpath,
            verification_results=self.verification_results,
        )
        if not isinstance(chosen, list | tuple) or not all(
            isinstance(prop, DRLP | str | os.PathLike) for prop in chosen
        ):
            raise InputError("curriculum_api must return a list of properties.")
        applied = [self._penalties(prop) for prop in chosen]
        for each in applied:
            if self.curr_model_dirpath and each not in final:
                each.revise(self._network(self.curr_model_dirpath))
        return applied

    def _is_violated(self, x: ArrayLike, y: ArrayLike) -> tuple[bool, bool]:
        """Return whether a precondition is met, and whether a property is violated. `x` and `y`
        have a row for each of the last steps."""
        cores, x, y = self._steps(x, y)
        if self.Flag.GEN | self.Flag.VIOL not in self.flag:
            return False, False
        applies = any(core.applies(x, y) for core in cores)
        return applies, any(any(core.violations(x, y)) for core in cores)

    def _get_reward(self, x: ArrayLike, y: ArrayLike, reward: float, violated: bool) -> float:
        cores, x, y = self._steps(x, y)
        return reward + sum(
            core.penalty(name, rule, x[-1])
            for core in (cores if violated else ())
            for name, rule in core.violations(x, y)
        )

    def _steps(
        self, x: ArrayLike, y: ArrayLike
    ) -> tuple[list[reintrainer.Reintrainer], Steps, Steps]:
        rows = np.atleast_2d(np.asarray(x, float))
        outputs = np.asarray(y, float).reshape(len(rows), -1)
        cores = [each.core(rows.shape[1], outputs.shape[1]) for each in self._applied]
        return cores, rows.tolist(), outputs.tolist()
