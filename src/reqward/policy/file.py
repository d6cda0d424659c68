"""A policy as it is deployed: an ONNX file, run by onnxruntime and read as a Network."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from numpy.typing import ArrayLike

from reqward.errors import InputError, located
from reqward.expr.numeric import Array, Indices
from reqward.files import MEGABYTE, read_bytes
from reqward.policy import legacy
from reqward.policy.agreement import check_agreement
from reqward.policy.network import Network
from reqward.policy.proto import messages
from reqward.policy.read import input_shapes, is_actor_critic, read_network
from reqward.policy.session import open_session, run_session
from reqward.policy.wiring import Wiring, action_outputs, known_names

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

MAX_BYTES = 256 * MEGABYTE
# Keys of the file's metadata.
MASK, NOTE, VOCABULARY = "reqward.mask", "reqward.note", "reqward.vocabulary"
NEEDS_MASK = (
    "its network scores every action, allowed or not, so whoever runs it must take the best of "
    "those that the environment's mask allows"
)

Actor = Callable[[Array, Sequence[Hashable]], Array]
"""Gives the outputs for a batch of inputs, each the next of the episode that has that key."""


class _Feeding(NamedTuple):
    types: dict[str, type[np.generic]]  # of each input
    batched: bool  # whether one call takes a whole batch


class Policy:
    """An ONNX network, which `run` executes in onnxruntime and `network` reads as layers.

    `content` is the file's bytes with any external weights put in, so that `sha256` covers every
    weight. `path` is where it came from, `origin` says how it was converted, if it was, and
    `wiring` which outputs are read and in what order the inputs are fed.
    """

    alone = False  # whether it can follow only one episode at a time
    has_state = False  # whether it may remember, so that only an `actor` can run it

    def __init__(
        self,
        content: bytes,
        path: Path | None = None,
        origin: str = "",
        wiring: Wiring = Wiring(),  # noqa: B008
    ) -> None:
        self.path, self.origin, self.wiring = path, origin, wiring
        with located(path):
            self._model = _parse(content, path)
            self.external = self._load_external_weights()
            self.input_shapes = input_shapes(self._model)
            self.output_names = [end.name for end in self._model.graph.output]
            known_names(wiring.outputs, self.output_names, "output")
        self.content: bytes = self._model.SerializeToString() if self.external else content
        self.sha256 = hashlib.sha256(self.content).hexdigest()
        self._upgraded = legacy.upgrade(self._model)
        self.inputs = sum(map(math.prod, self.input_shapes.values()))
        self.metadata = {entry.key: entry.value for entry in self._model.metadata_props}
        if wiring.order and sorted(wiring.order) != list(range(self.inputs)):
            raise ValueError("the wiring does not feed each input once")

    def wired(self, wiring: Wiring) -> Policy:
        return (
            self if wiring == self.wiring else Policy(self.content, self.path, self.origin, wiring)
        )

    @cached_property
    def chosen(self) -> tuple[str, ...]:
        """The outputs that are read: those wired, the only one, or else the action by its name."""
        if self.wiring.outputs or len(self.output_names) == 1:
            return self.wiring.outputs or (self.output_names[0],)
        with located(self.path):
            return action_outputs(self.output_sizes, fitting=self.may_act)

    @cached_property
    def may_act(self) -> list[str]:
        """The outputs, less those that the graph shows to be a value and a log-probability."""
        return self.output_names[: 1 if is_actor_critic(self._model.graph) else None]

    @property
    def note(self) -> str:
        """Completes "The network was ...", if there is more to say of it than its hash."""
        wiring = replace(self.wiring, outputs=self.chosen if self.output_names[1:] else ())
        used = " and ".join(wiring.sentences(self.input_shapes))
        return self.origin or (used and f"used with {used}") or self.metadata.get(NOTE, "")

    @property
    def graph(self) -> messages.GraphProto:
        return self._model.graph

    @property
    def onnx_path(self) -> Path | None:
        """The file that holds this network, unless it was converted from another form."""
        return None if self.origin else self.path

    def entry(self, path: Path | None = None) -> dict[str, Any]:
        """Describe it for a certificate, as found at `path` or else where it came from. One that
        has no ONNX file of its own is kept in the certificate."""
        entry: dict[str, Any] = {"sha256": self.sha256, "path": path or self.onnx_path}
        entry |= {"outputs": self.chosen, "order": self.wiring.order}
        return entry if entry["path"] else entry | {"onnx": base64.b64encode(self.content).decode()}

    @staticmethod
    def load(path: str | Path) -> Policy:
        """Read the file each time, but parse and check an unchanged one only once."""
        content = read_bytes(path, MAX_BYTES)
        policy = _remembered(content, Path(path))
        return Policy(content, Path(path)) if policy.external else policy

    def _load_external_weights(self) -> bool:
        graph = self._model.graph
        tensors = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute)]
        if not any(tensor.data_location == tensor.EXTERNAL for tensor in tensors):
            return False
        if self.path is None:
            raise InputError("the network's weights are in another file.", "Load it by its path.")
        import onnx  # slow to import

        try:
            onnx.load_external_data_for_model(self._model, str(self.path.resolve().parent))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise InputError(
                f"cannot read the network's external weights: {error}",
                "Keep its data file in the same folder.",
            ) from None
        return True

    @cached_property
    def _session(self) -> InferenceSession:
        return open_session(self._model.SerializeToString() if self._upgraded else self.content)

    @cached_property
    def _feeding(self) -> _Feeding:
        entries = self._session.get_inputs()
        types: dict[str, type[np.generic]] = {
            "tensor(float)": np.float32,
            "tensor(double)": np.float64,
        }
        if any(entry.type not in types for entry in entries):
            raise InputError("the network's input must be float32 or float64.")
        ends = [*entries, *self._session.get_outputs()]
        batched = all(end.shape and not isinstance(end.shape[0], int) for end in ends)
        return _Feeding({entry.name: types[entry.type] for entry in entries}, batched)

    def run(self, batch: ArrayLike) -> Array:
        """Return the chosen outputs as onnxruntime computes them: (rows, outputs), for a `batch`
        that reshapes to (rows, inputs)."""
        return self._run(batch, self.chosen)

    def actor(self) -> Actor:
        """Return an `Actor` for episodes that begin now. A recurrent one keeps a state for each."""
        return lambda batch, _: self.run(batch)

    def _run(self, batch: ArrayLike, names: Sequence[str]) -> Array:
        x = np.asarray(batch, np.float64).reshape(-1, self.inputs)
        x = x[:, self.wiring.order] if self.wiring.order else x
        with located(self.path), np.errstate(over="ignore"):
            types, batched = self._feeding
            outputs = []
            for rows in [x] if batched else x[:, None]:
                feeds, start = {}, 0
                for name, shape in self.input_shapes.items():
                    part = rows[:, start : (start := start + math.prod(shape))]
                    feeds[name] = part.reshape(-1, *shape[1:]).astype(types[name])
                found = run_session(self._session, list(names), feeds)
                outputs.append(np.hstack([np.reshape(y, (len(rows), -1)) for y in found]))
        return np.concatenate(outputs).astype(np.float64)

    @cached_property
    def output_sizes(self) -> dict[str, int]:
        """How many numbers each of the file's outputs has for one input."""
        return {name: self._run(np.zeros(self.inputs), [name]).size for name in self.output_names}

    @cached_property
    def outputs(self) -> int:
        """How many numbers `run` gives for one input."""
        return int(self.run(np.zeros(self.inputs)).shape[1])

    def is_index(self, output: str) -> bool:
        """Whether this output has an integer type."""
        return "int" in self._session.get_outputs()[self.output_names.index(output)].type

    @property
    def gives_index(self) -> bool:
        """Whether the output is a discrete action itself, and not a score for each."""
        return self.outputs == 1 and self.is_index(self.chosen[0])

    def choose(self, batch: ArrayLike) -> Indices:
        """Return the discrete action for each row: the output if it is one, else the largest's."""
        outputs = self.run(batch)
        return outputs.argmax(axis=1) if outputs.shape[1] > 1 else outputs[:, 0].astype(np.int64)

    @cached_property
    def network(self) -> Network:
        """The graph as layers, checked against onnxruntime on sampled inputs."""
        with located(self.path):
            network = read_network(self._model, self.chosen, self.wiring.order)
            check_agreement(network, self.run)
        return network


_remembered = lru_cache(maxsize=4)(Policy)


def masked(scores: Array, allowed: ArrayLike | Sequence[ArrayLike]) -> Array:
    """Return scores under which no forbidden action can be the best."""
    return np.where(np.asarray(allowed), np.nan_to_num(scores, nan=np.finfo(float).min), -np.inf)


def _parse(content: bytes, path: Path | None) -> messages.ModelProto:
    try:
        model: messages.ModelProto = messages.ModelProto.FromString(content)
        return model
    except DecodeError:
        raise InputError(
            "the file is not an ONNX network, or is cut short.", "Export or copy it again.", path
        ) from None
