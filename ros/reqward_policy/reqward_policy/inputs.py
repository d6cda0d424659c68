"""Turns the latest message on each topic into what the runtime takes."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message

from reqward import InputError, Runtime
from reqward.errors import did_you_mean
from reqward_policy.messages import fields, follow, joint_value, message_type
from reqward_policy.scan import scan_ranges, single_range, single_ray
from reqward_policy.settings import Settings, SourceSettings

OWN_ACTION = "action"
_SCAN, _OF_JOINTS = ("LaserScan", "ranges"), ("position", "velocity", "effort")
_LATEST = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)  # suits any publisher


class _Topic:
    """Sensors are faster than the policy, so only the messages that it uses are unpacked."""

    def __init__(self, node: Node, name: str, kind: Any, now: Callable[[], float]) -> None:
        self.kind, self.arrived, self._now = kind, -math.inf, now
        self._raw, self._message = b"", None
        node.create_subscription(kind, name, self._receive, _LATEST, raw=True)

    def _receive(self, raw: bytes) -> None:
        self._raw, self._message, self.arrived = raw, None, self._now()

    @property
    def message(self) -> Any:
        if self._message is None:
            self._message = deserialize_message(self._raw, self.kind)
        return self._message


class Source:
    """Some numbers from one field of a message type."""

    def __init__(self, name: str, settings: SourceSettings, kind: Any) -> None:
        self.name, self.settings, self._path = name, settings, settings.field.split(".")
        self._kind = kind.__name__
        if (settings.rays or settings.angles) and (self._kind, settings.field) != _SCAN:
            raise InputError(f'source "{name}": rays and angles go with a LaserScan\'s ranges.')
        if settings.use_stamp and "header" not in fields(kind):
            raise InputError(f'source "{name}": use_stamp needs a message with a header.')
        self._by_joint = self._kind == "JointState" and self._path[0] in _OF_JOINTS
        with suppress(IndexError):  # an array is empty until a message comes
            self._numbers(follow(kind(), self._path[:1] if self._by_joint else self._path))

    def read(self, message: Any) -> Any:
        try:
            if not len(values := self._values(message)):
                raise IndexError
        except IndexError:
            raise InputError(f'source "{self.name}": the array is too short.') from None
        except InputError as error:
            raise InputError(f'source "{self.name}": {error.cause}', error.fix) from None
        if self.settings.reduce:
            values = getattr(np, self.settings.reduce)(values, keepdims=True)
        # Limits must not turn an infinite reading into a plausible one.
        return self.settings.scaled(np.where(np.isfinite(values), values, np.nan))

    def _values(self, message: Any) -> Any:
        first, *rest = self._path
        if (self._kind, first) == _SCAN:
            return (
                single_ray(message, int(rest[0])) if rest else scan_ranges(message, self.settings)
            )
        if (self._kind, first) == ("Range", "range"):
            return single_range(message)
        if self._by_joint and (rest or not self.settings.reduce):
            return self._numbers(joint_value(message, first, ".".join(rest)))
        return self._numbers(follow(message, self._path))

    def _numbers(self, value: Any) -> Any:
        if (values := np.asarray(value)).dtype.kind not in "biuf":
            hint = f"Its fields are: {', '.join(fields(value))}." if fields(value) else ""
            raise InputError(f'source "{self.name}": {self.settings.field} is no number.', hint)
        return values.astype(float).ravel()


class Inputs:
    def __init__(
        self, node: Node, settings: Settings, runtime: Runtime, now: Callable[[], float]
    ) -> None:
        self._node, self._settings, self._runtime, self._now = node, settings, runtime, now
        if OWN_ACTION in settings.sources:
            raise InputError(f'"{OWN_ACTION}" is the node\'s last action.', "Rename the source.")
        self._sources: list[tuple[Source, _Topic]] = []
        topics: dict[str, _Topic] = {}
        used = [*settings.observation, *settings.info, *settings.state, *settings.mask]
        for name in dict.fromkeys(name for name in used if name != OWN_ACTION):
            if not (source := settings.sources.get(name)):
                hint = did_you_mean(name, settings.sources, "Sources")
                raise InputError(f'there is no source "{name}".', hint)
            kind = message_type(source.type)
            if source.topic not in topics:
                topics[source.topic] = _Topic(node, source.topic, kind, now)
            if topics[source.topic].kind is not kind:
                raise InputError(f'the topic "{source.topic}" is given two types.')
            self._sources.append((Source(name, source, kind), topics[source.topic]))
        if missing := sorted(set(runtime.info_keys) - set(settings.info)):
            raise InputError(f"the task reads {missing} from info.", 'List sources under "info".')
        if runtime.needs_state and not settings.state:
            raise InputError("the observation hides a state.", 'List sources under "state".')
        self.reset()

    def reset(self) -> None:
        self._frames: list[Any] = []

    def stale(self) -> list[str]:
        """Return the topics that have no fresh message."""
        found = (s.settings for s, topic in self._sources if not self._is_fresh(s.settings, topic))
        return list(dict.fromkeys(settings.topic for settings in found))

    def _is_fresh(self, settings: SourceSettings, topic: _Topic) -> bool:
        limit = settings.max_age or self._runtime.max_age
        if not 0 <= self._now() - topic.arrived <= limit:
            return False
        if not settings.use_stamp:
            return True
        stamp, clock = topic.message.header.stamp, self._node.get_clock().now()
        return bool(abs(clock.nanoseconds / 1e9 - stamp.sec - stamp.nanosec / 1e9) <= limit)

    def gather(self, last_action: Any) -> dict[str, Any]:
        """Return the arguments of `Runtime.step`, and add this frame to the history."""
        settings, space = self._settings, self._runtime.observation_space
        values = {source.name: source.read(topic.message) for source, topic in self._sources}
        values[OWN_ACTION] = np.ravel(last_action)

        def joined(names: list[str]) -> Any:
            return np.concatenate([values[name] for name in names]) if names else None

        frame = joined(settings.observation)
        self._frames = [*self._frames[1:], frame] if self._frames else [frame] * settings.history
        if len(flat := np.concatenate(self._frames)) != spaces.flatdim(space):
            raise InputError(
                f"the observation has {len(flat)} numbers, and the policy takes "
                f"{spaces.flatdim(space)}.",
                'Check "observation", "history" and "rays".',
            )
        try:
            obs = flat if isinstance(space, spaces.Box) else spaces.unflatten(space, flat)
        except ValueError:
            raise InputError(f"the observation is not one of {space}, flattened.") from None
        mask = joined(settings.mask)
        return {
            "obs": obs,
            "info": {
                n: values[n].item() if len(values[n]) == 1 else values[n] for n in settings.info
            },
            "state": joined(settings.state),
            "mask": None if mask is None else mask > 0,
        }
