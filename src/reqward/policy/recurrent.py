"""An ONNX policy with a state, which is 0 at an episode's start and carried from step to step."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from reqward.errors import InputError, located
from reqward.expr.numeric import Array
from reqward.policy.carried import carried_state, marks_start
from reqward.policy.file import Actor, Policy
from reqward.policy.proto import Constant
from reqward.policy.session import run_session
from reqward.policy.wiring import Wiring, known_names

_TYPES: dict[str, type[np.generic]] = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(bool)": np.bool_,
    "tensor(int32)": np.int32,
    "tensor(int64)": np.int64,
}

Feeds = dict[str, Constant]


class Recurrent(Policy):
    """`state` maps each input that is a state to the output that it takes one step later.

    `input_shapes` and `output_names` leave those out, and also the inputs that mark an episode's
    start. It acts only through an `actor`: `run` and `network`, which take a policy for a function
    of the observation alone, refuse.
    """

    has_state = True

    def __init__(self, file: Policy, state: Mapping[str, str], wiring: Wiring) -> None:
        super().__init__(file.content, file.path, file.origin)
        self.state, self.wiring, self._shapes = dict(state), wiring, self.input_shapes
        self._all_outputs = self.output_names
        with located(self.path):
            known_names([*state], [*self._shapes], "input")
            known_names([*state.values()], self._all_outputs, "output")
            self._starts = [x for x in self._shapes if marks_start(x) and x not in state]
            own = {*state, *self._starts}
            self.input_shapes = {x: shape for x, shape in self._shapes.items() if x not in own}
            self.output_names = [x for x in self._all_outputs if x not in state.values()]
            if not (self.input_shapes and self.output_names):
                raise InputError("the state leaves no observation, or no action.")
            known_names(wiring.outputs, self._all_outputs, "output")
        self.inputs = sum(map(math.prod, self.input_shapes.values()))

    @staticmethod
    def found_in(policy: Policy) -> Policy:
        """Return the policy with the state that its graph shows, or as it is if that shows none,
        or if the user has said which observations all its inputs take."""
        state = {} if policy.wiring.order else carried_state(policy.graph)
        if isinstance(policy, Recurrent) or not state:
            return policy
        return Recurrent(policy, state, policy.wiring)

    def wired(self, wiring: Wiring) -> Policy:
        return self if wiring == self.wiring else Recurrent(self, self.state, wiring)

    @property
    def note(self) -> str:
        pairs = ", ".join(f'"{end}" fed to "{start}"' for start, end in self.state.items())
        carried = f"a state that starts at 0 ({pairs})"
        return f"{note} and {carried}" if (note := super().note) else f"used with {carried}"

    @cached_property
    def outputs(self) -> int:
        return self._run(np.zeros(self.inputs), self.chosen).size

    def is_index(self, output: str) -> bool:
        return "int" in self._session.get_outputs()[self._all_outputs.index(output)].type

    def actor(self) -> Actor:
        feeds, names = dict[Hashable, Feeds](), self.chosen

        def act(batch: Array, episodes: Sequence[Hashable]) -> Array:
            feeds.update({key: self._first() for key in episodes if key not in feeds})
            rows = zip(batch, episodes, strict=True)
            return np.array([self._step(row, feeds[key], names) for row, key in rows])

        return act

    def run(self, batch: ArrayLike) -> NoReturn:
        raise InputError(
            f'the network is recurrent: its input "{next(iter(self.state))}" is a state that it '
            "carries from step to step. Nothing can be proven of it, explained or repaired.",
            'It can be evaluated and guarded. To prove a controller that remembers, use "stack" '
            'or "memory".',
            self.path,
        )

    @property
    def network(self) -> NoReturn:
        self.run(())

    def _run(self, batch: ArrayLike, names: Sequence[str]) -> Array:
        """Return the outputs of an episode's first step."""
        rows = np.reshape(batch, (-1, self.inputs))
        return np.array([self._step(row, self._first(), names) for row in rows])

    @cached_property
    def _types(self) -> dict[str, type[np.generic]]:
        for end in (x for x in self._session.get_inputs() if x.type not in _TYPES):
            raise InputError(f'the input "{end.name}" is a {end.type}, which cannot be fed.')
        return {end.name: _TYPES[end.type] for end in self._session.get_inputs()}

    def _first(self) -> Feeds:
        with located(self.path):
            return {
                name: np.full(self._shapes[name], name in self._starts, self._types[name])
                for name in (*self.state, *self._starts)
            }

    def _step(self, row: Array, feeds: Feeds, names: Sequence[str]) -> Array:
        """Return the outputs of these `names`, and set the `feeds` for the next step."""
        row, first = row[[*self.wiring.order]] if self.wiring.order else row, 0
        with located(self.path), np.errstate(over="ignore"):
            for name, shape in self.input_shapes.items():
                part = row[first : (first := first + math.prod(shape))]
                feeds[name] = part.reshape(shape).astype(self._types[name])
            found = run_session(self._session, [*names, *self.state.values()], feeds)
            for (start, end), value in zip(self.state.items(), found[len(names) :], strict=True):
                if value.size != feeds[start].size:
                    raise InputError(
                        f'the output "{end}" has {value.size} numbers, and the input "{start}" '
                        f"{feeds[start].size}, so they are not one state.",
                        "Name each pair with --state IN=OUT, or reqward.load_policy(state=...).",
                    )
                feeds[start] = value.reshape(self._shapes[start]).astype(self._types[start])
        feeds |= {name: np.zeros_like(feeds[name]) for name in self._starts}
        return np.concatenate([x.ravel() for x in found[: len(names)]], dtype=np.float64)
