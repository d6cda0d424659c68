"""What both nodes share: reading parameters, and the life of the process."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import rclpy
from rclpy.node import Node

from reqward.errors import InputError, did_you_mean

FAILED = 2  # the exit status for bad input, or a world that fails
_OF_ROS = ("use_sim_time", "start_type_description_service", "qos_overrides")

NodeT = TypeVar("NodeT", bound=Node)


def read_parameters(
    node: Node, defaults: dict[str, Any], of_others: Collection[str] = ()
) -> dict[str, Any]:
    """Return each parameter's value, which must be of its default's kind.

    The names `of_others` are passed over, since a file can give its parameters to all nodes.
    """
    given = {name: entry.value for name, entry in node.get_parameters_by_prefix("").items()}
    for name, value in given.items():
        if name in defaults:
            kind = type(defaults[name])
            if type(value) is not kind and (kind, type(value)) != (float, int):
                raise InputError(
                    f"the parameter {name} must be like {defaults[name]!r}: {value!r}."
                )
        elif not name.startswith(_OF_ROS) and name not in of_others:
            hint = did_you_mean(name, defaults, "Parameters")
            raise InputError(f'there is no parameter "{name}".', hint)
    node.declare_parameters("", [item for item in defaults.items() if item[0] not in given])
    return {name: given.get(name, default) for name, default in defaults.items()}


def run(kind: type[NodeT], name: str, work: Callable[[NodeT], None]) -> None:
    """Do a node's work. Bad input, or a world that fails, ends the process with status 2."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
    rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
    node = kind(name, automatically_declare_parameters_from_overrides=True)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            work(node)
    except InputError as error:
        node.get_logger().fatal(str(error))
        sys.exit(FAILED)
    finally:
        rclpy.shutdown()
