"""The node: at a set rate it reads its topics, asks the runtime, and publishes the action."""

from __future__ import annotations

import signal
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger

from reqward import InputError, Runtime
from reqward_policy.command import Command
from reqward_policy.diagnostics import statuses
from reqward_policy.inputs import Inputs
from reqward_policy.settings import read_settings

_REPORT_SECONDS = 1.0  # between diagnostics, unless something changes


class PolicyNode(Node):
    """It publishes the fallback until every topic is fresh; then the episode begins. An alarm
    latches until the service `~/reset` is called."""

    def __init__(self, **options: Any) -> None:
        super().__init__(
            "reqward_policy", automatically_declare_parameters_from_overrides=True, **options
        )
        parameters = self.get_parameters_by_prefix("")
        settings = read_settings({name: given.value for name, given in parameters.items()})
        folder = settings.log_folder and Path(settings.log_folder).expanduser()
        self.runtime = runtime = Runtime(
            Path(settings.run).expanduser(),
            log=folder / time.strftime("%Y%m%d-%H%M%S.csv") if folder else None,
            **settings.model_dump(include={"fallback", "max_age", "skip", "tolerance"}),
        )
        period = runtime.task.plant and runtime.task.plant.period
        if period and abs(period * settings.rate - 1) > 1e-3:
            raise InputError(f"the plant's period is {period:g} s, so rate must be {1 / period:g}.")
        simulated = self.get_parameter("use_sim_time").value
        self._now = self._ros_seconds if simulated else time.monotonic
        self._inputs = Inputs(self, settings, runtime, self._now)
        self._command = Command(settings.command, runtime.action_space)
        self._commands = self.create_publisher(self._command.kind, settings.command.topic, 1)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._reported, self._reported_at = None, 0.0
        self._begin()
        self.create_service(Trigger, "~/reset", self._reset)
        self.create_timer(1 / settings.rate, self._tick)

    def _ros_seconds(self) -> float:
        return self.get_clock().now().nanoseconds / 1e9

    def _begin(self) -> None:
        self._started, self._action = False, np.zeros(self.runtime.action_space.shape or ())

    def _reset(self, _: Any, response: Any) -> Any:
        self.runtime.reset()
        self._begin()
        response.success, response.message = True, "A new episode begins when all input is fresh."
        return response

    def _tick(self) -> None:
        stale = self._inputs.stale()
        trouble = f"no fresh message on {', '.join(stale)}" if stale else ""
        if not (trouble or self._started):
            self._started = True
            self._inputs.reset()
            self._command.reset()
        if not trouble:
            try:
                self._action = self.runtime.step(**self._inputs.gather(self._action))
            except InputError as error:
                trouble = f"{error.cause} {error.fix}".strip()
        if trouble and self._started:
            self._action = self.runtime.step(None)
        if trouble or self.runtime.alarms:
            self.fall_back()
        else:
            self._publish(self._action, falling_back=False)
        self._report(trouble)

    def fall_back(self) -> None:
        self._publish(self.runtime.fallback, falling_back=True)

    def _publish(self, action: Any, falling_back: bool) -> None:
        stamp = self.get_clock().now().to_msg()
        self._commands.publish(self._command.message(action, falling_back, stamp))

    def _report(self, trouble: str) -> None:
        news, now = (self._started, bool(trouble), len(self.runtime.alarms)), self._now()
        if news == self._reported and 0 <= now - self._reported_at < _REPORT_SECONDS:
            return
        report = DiagnosticArray(status=statuses(self.get_name(), self.runtime, trouble))
        report.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(report)
        if news != self._reported and self.runtime.alarms:
            self.get_logger().error(f"{'; '.join(map(str, self.runtime.alarms))}. {trouble}")
        elif news != self._reported:
            self.get_logger().info(report.status[0].message)
        self._reported, self._reported_at = news, now


def main() -> None:
    # rclpy's own handlers would close the publishers before the last command could go out.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    stopped = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.append(True))
    try:
        node = PolicyNode()
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        while not stopped:
            executor.spin_once(timeout_sec=0.2)
    finally:
        node.fall_back()
        time.sleep(0.1)  # for it to be delivered
        node.runtime.close()
        rclpy.shutdown()


if __name__ == "__main__":
    main()
