"""The learning node: a lifecycle node that trains against an executive, or decides for one.

A second thread serves the transitions and services, and never waits for the executive. The main
thread does the work of each activation, and leaves changes of the node to the other as tasks.
"""

from __future__ import annotations

import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from cx_rl_interfaces.srv import ExecActionSelection, GetStatus
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.service import Service

from reqward.errors import InputError
from reqward.symbolic.ros import atoms
from reqward_cx.agent import Agent, Selector
from reqward_cx.process import FAILED, read_parameters, run
from reqward_cx.settings import LEARNER_DEFAULTS

_TURN = 1.0  # the longest wait of the serving thread, in seconds


@dataclass(frozen=True)
class Activation:
    """One stay in the active state. Its work may still be winding up when the next begins."""

    agent: Agent
    loaded: threading.Event = field(default_factory=threading.Event)
    stopped: threading.Event = field(default_factory=threading.Event)


class LearningNode(LifecycleNode):
    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        self._agent: Agent | None = None
        self._activation: Activation | None = None
        self._pending: SimpleQueue[Activation | None] = SimpleQueue()  # None ends the work
        self._status: Service | None = None
        self._selection: Service | None = None
        self._finalized = False

    # The main thread

    def work(self) -> None:
        """Return when training is complete, or else never."""
        autostart = read_parameters(self, LEARNER_DEFAULTS)["autostart"]
        executor, leaving = SingleThreadedExecutor(), threading.Event()
        executor.add_node(self)
        if autostart:
            if self.trigger_configure() != TransitionCallbackReturn.SUCCESS:
                sys.exit(FAILED)
            self.trigger_activate()

        def serve() -> None:
            try:
                while not leaving.is_set():
                    executor.spin_once(_TURN)
            finally:
                self._stop()
                self._pending.put(None)

        with ThreadPoolExecutor(1) as pool:
            serving = pool.submit(serve)
            try:
                self._follow_activations(managed=not autostart)
            finally:
                leaving.set()
                executor.wake()
                serving.result()
                if not self._finalized:
                    self.trigger_shutdown()

    def _follow_activations(self, managed: bool) -> None:
        """After a failure, a managed node becomes inactive, so that its manager can try again."""
        while activation := self._pending.get():
            agent = activation.agent
            try:
                agent.connect(activation.stopped)
                if agent.mode == "TRAINING":
                    agent.train(activation.loaded.set)
                    return
                self.executor.create_task(self._serve_selections, activation, agent.selector())
            except InputError as error:
                if activation.stopped.is_set():
                    self.get_logger().info(str(error))
                elif managed:
                    self.get_logger().error(str(error))
                    self.executor.create_task(self._give_up, activation)
                else:
                    raise

    # Transitions

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            self._agent = Agent(self, read_parameters(self, LEARNER_DEFAULTS))
        except Exception as error:  # which rclpy would drop without a word
            text = str(error) if isinstance(error, InputError) else traceback.format_exc()
            self.get_logger().error(text)
            return TransitionCallbackReturn.FAILURE
        # An executive keeps the first mode that it hears, so none is told before now.
        self._status = self.create_service(GetStatus, "~/get_status", self._report)
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._activation = Activation(self._agent)
        self._pending.put(self._activation)
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._stop()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        if self._status:
            self.destroy_service(self._status)
        self._agent = self._status = None
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._finalized = True
        self._stop()
        return self.on_cleanup(state)

    def _stop(self) -> None:
        if self._activation:
            self._activation.stopped.set()
        if self._selection:
            self.destroy_service(self._selection)
        self._activation = self._selection = None

    def _give_up(self, activation: Activation) -> None:
        if activation is self._activation:
            self.trigger_deactivate()

    # Services

    def _report(self, _: Any, response: Any) -> Any:
        response.mode = self._agent.mode
        response.model_loaded = bool(self._activation and self._activation.loaded.is_set())
        if executive := self._agent.executive:
            response.current_episode = executive.episode
            response.current_episode_step = executive.step
            response.total_steps = executive.total
        return response

    def _serve_selections(self, activation: Activation, selector: Selector) -> None:
        def select(request: Any, response: Any) -> Any:
            choices = dict(zip(atoms(request.actions), request.action_ids, strict=False))
            response.action_id = selector(atoms(request.observations), choices)
            return response

        if activation is self._activation:
            name = "~/exec_action_selection"
            self._selection = self.create_service(ExecActionSelection, name, select)
            activation.loaded.set()


def main() -> None:
    run(LearningNode, "cx_rl_node", LearningNode.work)


if __name__ == "__main__":
    main()
