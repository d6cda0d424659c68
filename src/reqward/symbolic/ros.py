"""The executive that is another ROS 2 node, reached by the cx_rl_interfaces protocol.

It has no thread. Its executor spins only while its user waits, and callbacks only store replies.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, Protocol

from reqward.errors import InputError
from reqward.symbolic.executive import End, Executive, ExecutiveError, Offer, Result
from reqward.symbolic.vocabulary import Atom, Domain, Schema

SERVICES = {
    "get_predefined_observables": "GetPredefinedObservables",
    "get_observable_predicates": "GetObservablePredicates",
    "get_observable_objects": "GetObservableObjects",
    "get_predefined_actions": "GetPredefinedActions",
    "get_observable_actions": "GetObservableActions",
    "get_current_observations": "GetObservations",
    "get_action_list_executable_for_robot": "GetActionListRobot",
    "get_episode_end": "GetEpisodeEnd",
    "end_training": "EndTraining",
}
ACTIONS = {
    "reset_env": "ResetEnv",
    "get_free_robot": "GetFreeRobot",
    "action_selection": "ActionSelection",
}
NOT_FOUND = ["Not found"]
_PULSE = 1.0  # seconds of silence after which the executive is asked whether it is alive
_GRACE = 0.5  # seconds for which one message may lag behind another that it should precede
_POLL = _GRACE / 10  # seconds of the shortest wait
_ANSWERED = (4, 6)  # action_msgs' statuses SUCCEEDED and ABORTED
_nodes = itertools.count()

Message = Any  # ROS generates these classes when a workspace is built


class _Future(Protocol):
    """What is used of rclpy's."""

    def done(self) -> bool: ...
    def result(self) -> Message: ...
    def add_done_callback(self, callback: Callable[[_Future], None]) -> None: ...


def atoms(messages: Iterable[Message]) -> list[Atom]:
    return [(message.name, *message.params) for message in messages]


def _ros(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        fix = "Source your ROS 2 installation, and a workspace that has cx_rl_interfaces."
        raise InputError(f"ROS 2 cannot be loaded: {error}.", fix) from None


class RosExecutive(Executive):
    """Get one from `connect`."""

    shared = True
    patience: float  # the seconds within which the executive must appear, and answer a question

    def __init__(self, name: str) -> None:
        super().__init__()
        rclpy, self.name = _ros("rclpy"), name
        services, actions = _ros("cx_rl_interfaces.srv"), _ros("cx_rl_interfaces.action")
        if not rclpy.ok():
            rclpy.init(args=[], signal_handler_options=rclpy.SignalHandlerOptions.NO)
        node = rclpy.create_node(
            f"reqward_client_{os.getpid()}_{next(_nodes)}",
            use_global_arguments=False,
            enable_rosout=False,
            start_parameter_services=False,
        )
        self._executor = _ros("rclpy.executors").SingleThreadedExecutor()
        self._executor.add_node(node)
        self._services = {
            key: node.create_client(getattr(services, kind), f"{self.name}/{key}")
            for key, kind in SERVICES.items()
        }
        self._goals = {key: getattr(actions, kind).Goal for key, kind in ACTIONS.items()}
        self._actions = {
            key: _ros("rclpy.action").ActionClient(
                node, getattr(actions, kind), f"{self.name}/{key}"
            )
            for key, kind in ACTIONS.items()
        }
        self._free: str | None = None  # get_free_robot's answer: "" at the episode's end
        self._asking = False
        self._fault: ExecutiveError | None = None
        self.stopped = threading.Event()  # another thread sets it to end the user's work

    def domain(self) -> Domain:
        deadline = self.now() + self.patience
        waits = {key: client.wait_for_service for key, client in self._services.items()}
        waits |= {key: client.wait_for_server for key, client in self._actions.items()}
        for key, appears in waits.items():
            if not appears(max(deadline - self.now(), 0.0)):
                raise self._silence(key)
        reply = self._ask("get_observable_predicates")
        predicates = _schemas(reply.predicate_names, reply)
        reply = self._ask("get_observable_actions")
        actions = _schemas(reply.action_names, reply)
        types = {kind for schema in (*predicates, *actions) for kind in schema.types}
        objects = {x: list(self._ask("get_observable_objects", type=x).objects) for x in types}
        return Domain(
            {kind: names for kind, names in objects.items() if names != NOT_FOUND},
            predicates,
            actions,
            atoms(self._ask("get_predefined_observables").observables),
            atoms(self._ask("get_predefined_actions").actions),
        )

    def facts(self) -> list[Atom]:
        return atoms(self._ask("get_current_observations").observations)

    def now(self) -> float:
        return time.monotonic()

    def end_training(self) -> None:
        self._ask("end_training")

    def wait(self, deadline: float, offers: bool) -> Result | End | Offer | None:
        # Messages pile up while the learner computes, so even a late wait must read them.
        deadline = max(deadline, self.now() + _POLL)

        def news() -> bool:
            # A free robot whose result is still on its way has to wait for that.
            ready = self._free not in (None, *(x.robot for x in self.running.values()))
            return bool(self.results) or self._free == "" or (offers and ready)

        while not self.results:
            self._ask_for_a_robot()
            if self.now() >= deadline or not self._listen(news, deadline):
                return None
            if not self.results and (event := self._offer() if self._free else self._end()):
                return event
        return self.results.popleft()

    def _offer(self) -> Offer | None:
        robot, self._free = str(self._free), None
        reply = self._ask("get_action_list_executable_for_robot", robot=robot)
        choices = dict(zip(atoms(reply.actions), reply.action_ids, strict=False))
        if not choices:  # the world has moved on; do not ask again at full speed
            self._spin(lambda: bool(self.results), self.now() + _POLL)
        return Offer(robot, choices) if choices and not self.results else None

    def _end(self) -> End | None:
        """The last action's result may come after this news, and then decides the reward."""
        self._spin(lambda: bool(self.results) or not self.running, self.now() + _GRACE)
        if self.results:
            return None
        self._free = None
        reply = self._ask("get_episode_end")
        if not reply.episode_end:
            self._spin(lambda: bool(self.results), self.now() + _POLL)
        return End(reply.reward) if reply.episode_end else None

    def _ask_for_a_robot(self) -> None:
        episode = self.episode

        def answered(result: Message) -> None:
            if episode == self.episode:
                self._asking, self._free = False, result.robot
                if not result.success:
                    self._fault = ExecutiveError(f"another node has reset {self.name}.")

        if self._free is None and not self._asking:
            self._asking = True
            self._send("get_free_robot", answered)

    def _reset(self, seed: int, timeout: float) -> None:
        self._free, self._asking, answers = None, False, list[Message]()
        self._send("reset_env", answers.append)
        if not self._listen(lambda: bool(answers), self.now() + timeout):
            raise ExecutiveError(f"{self.name}/reset_env has not finished within {timeout:g} s.")

    def _start(self, ticket: int, robot: str, action_id: str) -> None:
        """Feedback says that the next robot may be asked for. It can get lost, so it is waited
        for only briefly."""
        feedback: list[Message] = []
        accepted = self._send(
            "action_selection",
            lambda result: self.finish(ticket, result.reward, result.info == "Done"),
            feedback.append,
            action_id=action_id,
        )
        if not self._spin(accepted.done, self.now() + self.patience):
            raise self._silence("action_selection")
        self._spin(lambda: bool(feedback) or ticket not in self.running, self.now() + _GRACE)

    def _send(
        self,
        key: str,
        on_result: Callable[[Message], None],
        on_feedback: Callable[[Message], None] | None = None,
        **fields: str,
    ) -> _Future:
        """Send a goal, and return the future of its acceptance."""
        self._check_stopped()
        episode = self.episode

        def fail(what: str) -> None:
            if episode == self.episode:
                self._fault = ExecutiveError(f"{self.name}/{key} has {what} a goal.")

        def accepted(future: _Future) -> None:
            if future.result().accepted:
                future.result().get_result_async().add_done_callback(finished)
            else:
                fail("rejected")

        def finished(future: _Future) -> None:
            if future.result().status in _ANSWERED:
                on_result(future.result().result)
            else:
                fail("lost")

        future: _Future = self._actions[key].send_goal_async(
            self._goals[key](**fields), on_feedback
        )
        future.add_done_callback(accepted)
        return future

    def _ask(self, key: str, **fields: str) -> Message:
        """Call a service, and repeat the call while no reply comes: the first can get lost."""
        self._check_stopped()
        client, deadline, futures = self._services[key], self.now() + self.patience, list[_Future]()
        try:
            while self.now() < deadline:
                futures.append(client.call_async(client.srv_type.Request(**fields)))
                again = min(self.now() + 2 * _PULSE, deadline)
                if self._spin(lambda: any(future.done() for future in futures), again):
                    return next(future.result() for future in futures if future.done())
        finally:
            for future in futures:
                client.remove_pending_request(future)
        raise self._silence(key)

    def _listen(self, condition: Callable[[], bool], deadline: float) -> bool:
        """Wait for something that may take long, as long as the executive shows signs of life."""
        while not self._spin(condition, min(self.now() + _PULSE, deadline)):
            if self._ask("get_episode_end").episode_end and self._free:
                self._free = ""
            if self.now() >= deadline:
                return condition()
        return True

    def _spin(self, condition: Callable[[], bool], deadline: float) -> bool:
        while not condition():
            self._check_stopped()
            if (left := deadline - self.now()) <= 0:
                return False
            self._executor.spin_once(left)
            if fault := self._fault:
                self._fault = None
                raise fault
        return True

    def _check_stopped(self) -> None:
        if self.stopped.is_set():
            raise ExecutiveError(f"the work with {self.name} has been stopped.")

    def _silence(self, key: str) -> ExecutiveError:
        return ExecutiveError(
            f"the executive has not answered on {self.name}/{key} within {self.patience:g} s.",
            "Is it running, under this name and in this ROS domain?",
        )


def _schemas(names: Iterable[str], reply: Message) -> list[Schema]:
    parameters, types = iter(reply.param_names), iter(reply.param_types)
    return [
        Schema(name, *(tuple(itertools.islice(flat, count)) for flat in (parameters, types)))
        for name, count in zip(names, reply.param_counts, strict=False)
    ]


_connection = functools.cache(RosExecutive)


def connect(name: str, patience: float) -> RosExecutive:
    """Return this process's one connection to an executive. Discovery is slow, so it is kept."""
    executive = _connection("/" + name.strip("/"))
    executive.patience = patience
    return executive
