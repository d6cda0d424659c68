"""Message types and their fields, found by name."""

from __future__ import annotations

import importlib
import math
import re
from typing import Any

from reqward import InputError
from reqward.errors import did_you_mean


def message_type(name: str) -> Any:
    if not (parts := re.fullmatch(r"([a-z]\w*)/(?:msg/)?([A-Z]\w*)", name)):
        raise InputError(f'"{name}" is no message type.', 'Write it as "std_msgs/msg/Float64".')
    try:
        return getattr(importlib.import_module(f"{parts[1]}.msg"), parts[2])
    except (ImportError, AttributeError):
        raise InputError(f'the message type "{name}" is not installed.') from None


def fields(message: Any) -> dict[str, str]:
    """Return the type of each of a message's fields; a plain value has none."""
    return getattr(message, "get_fields_and_field_types", dict)()


def follow(message: Any, path: list[str]) -> Any:
    """Walk down fields and positions in arrays. A quaternion also has a `yaw`."""
    for step in path:
        if step in fields(message):
            message = getattr(message, step)
        elif step == "yaw" and list(fields(message)) == ["x", "y", "z", "w"]:
            x, y, z, w = message.x, message.y, message.z, message.w
            message = math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
        elif step.isdecimal() and hasattr(message, "__len__"):
            message = message[int(step)]
        else:
            hint = did_you_mean(step, fields(message), "Fields")
            raise InputError(f'there is no field "{step}" in "{".".join(path)}".', hint)
    return message


def joint_value(message: Any, quantity: str, joint: str) -> Any:
    """Return a JointState's value for the joint of this name. Its order may change from message to
    message, so a position in it, or all of it, is read only if it names no joints."""
    names, values = list(message.name), getattr(message, quantity)
    if joint in names:
        return values[names.index(joint)]
    if joint and not joint.isdecimal():
        raise InputError(f'there is no joint "{joint}".', did_you_mean(joint, names, "Joints"))
    if names:
        raise InputError(
            "the order of a JointState's joints is not guaranteed.",
            f'Name one of {", ".join(names)}, as in "{quantity}.{names[0]}".',
        )
    return values[int(joint)] if joint else values
