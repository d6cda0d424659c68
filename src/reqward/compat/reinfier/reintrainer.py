"""Reinfier's Reintrainer, around a training function of the user's own."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reqward.compat.reinfier.verification import DRLP, NN, Result, as_result, decide
from reqward.errors import InputError, did_you_mean
from reqward.query.property import shown_outputs, sized
from reqward.task.schema import Penalty, ReintrainerSection
from reqward.train.reintrainer import prices as reintrainer
from reqward.verify.network.properties import DEPTH

_HYPERPARAMETERS = {"ALPHA": 20.0, "PD": None}


class Reintrainer:
    """Alternates `train_api` with verification, until every property is proven.

    Each round calls `train_api(next_model_dirpath=..., total_cycle=..., reward_api=...)`, with
    `curr_model_dirpath` too once there is a model, and it must write `onnx_filename` into the
    next folder. Unlike in Reinfier, `reward_api` is always the mapping of two functions, never a
    file of generated code, `train_api` is never a shell command, and no round is written over.
    """

    class Flag(enum.Flag):
        """GEN and VIOL switch the detection of violations on; DIST, DENS and GAP price them."""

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
        properties: Sequence[Any],
        train_api: Callable[..., Any],
        save_dirpath: str | os.PathLike[str] = "reintrainer",
        verifier: Any = None,
        init_model_dirpath: str | None = None,
        round_exsited: int = -1,
        reward_api_type: Any = callable,
        test_api: Callable[..., Any] | None = None,
        onnx_filename: str = "model.onnx",
        *,
        hyperparameters: Mapping[str, float] | None = None,
        flag: Flag = Flag.ALL,
        observation_space: Sequence[tuple[float, float]] = (),
    ) -> None:
        if not callable(train_api) or not callable(test_api or train_api):
            raise InputError("train_api and test_api must be functions, not commands.")
        if reward_api_type not in (callable, None):
            raise InputError("no code is generated.", "Pass reward_api_type=callable.")
        for key in set(hyperparameters or {}) - set(_HYPERPARAMETERS):
            hint = did_you_mean(key, _HYPERPARAMETERS, "Supported")
            raise InputError(f'the hyperparameter "{key}" is not supported.', hint)
        self.properties = [DRLP(prop) for prop in properties]
        self.train_api, self.test_api, self.flag = train_api, test_api, flag
        self.save_dirpath, self.onnx_filename, self.round = (
            save_dirpath,
            onnx_filename,
            round_exsited,
        )
        resumed = self._folder(self.round) if self.round >= 0 else None
        self.curr_model_dirpath = init_model_dirpath or resumed
        self.verification_results: list[Result] = []
        self.test_result: Any = None
        self._settings = self._priced({**_HYPERPARAMETERS, **(hyperparameters or {})})
        self._rewards, self._limits = reward_api_type is not None, observation_space
        self._core: reintrainer.Reintrainer | None = None

    def _priced(self, values: Mapping[str, Any]) -> ReintrainerSection:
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
            if all(result[0] for result in self.verification_results):
                break
        return self.verification_results

    def _folder(self, number: int) -> str:
        return str(Path(self.save_dirpath, f"round_{number:03d}"))

    def _verify(self, folder: str) -> None:
        network = NN(Path(folder, self.onnx_filename))
        policy = network._policy
        core = self._sized(policy.inputs, shown_outputs(policy.network))
        core.discrete = policy.network.head == "argmax"
        answers = [decide(network, prop, "induction", DEPTH, 1) for prop in self.properties]
        for position, answer in enumerate(answers):
            core.learn_from(policy, str(position), answer.to_json())
        self.verification_results = [as_result(answer) for answer in answers]

    def _sized(self, inputs: int, outputs: int) -> reintrainer.Reintrainer:
        """The sizes are first known from a model, or from a step of the first round."""
        if not self._core:
            claims = {
                str(position): sized(prop._parsed, inputs, outputs, prop.variables)
                for position, prop in enumerate(self.properties)
            }
            limits = np.array(list(self._limits) or [(-np.inf, np.inf)] * inputs, float).T
            self._core = reintrainer.Reintrainer(claims, self._settings, limits, discrete=False)
        return self._core

    def _is_violated(self, x: Any, y: Any) -> tuple[bool, bool]:
        """Return whether a precondition is met, and whether a property is violated. `x` and `y`
        have a row for each of the last steps."""
        core, x, y = self._steps(x, y)
        if self.Flag.GEN | self.Flag.VIOL not in self.flag:
            return False, False
        return core.applies(x, y), any(core.violations(x, y))

    def _get_reward(self, x: Any, y: Any, reward: float, violated: bool) -> float:
        core, x, y = self._steps(x, y)
        found = core.violations(x, y) if violated else ()
        return reward + sum(core.penalty(name, rule, x[-1]) for name, rule in found)

    def _steps(self, x: Any, y: Any) -> tuple[reintrainer.Reintrainer, Any, Any]:
        x = np.atleast_2d(np.asarray(x, float))
        y = np.asarray(y, float).reshape(len(x), -1)
        return self._sized(x.shape[1], y.shape[1]), x.tolist(), y.tolist()
