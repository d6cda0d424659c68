"""The executive node. It serves a CLIPS world to a learning node, on the wall clock."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from cx_rl_interfaces import action, msg, srv
from rclpy.action import ActionServer
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from reqward.errors import InputError
from reqward.symbolic.executive import Offer
from reqward.symbolic.in_process import ClipsExecutive
from reqward.symbolic.ros import ACTIONS, NOT_FOUND, SERVICES
from reqward.symbolic.vocabulary import NO_OP, Atom, Schema, ground
from reqward.symbolic.worlds import read_rules
from reqward_cx.process import read_parameters, run
from reqward_cx.settings import LEARNER_DEFAULTS

DEFAULTS = {
    "world": "blocksworld",
    "globals": [""],
    "rl_node": "/cx_rl_node",
    "speed": 1.0,
    "seed": 0,
    "timeout": 300.0,
    "result_timeout": 10,
}
_POLL = 0.5  # seconds between questions about the learner's mode
_PATIENCE = 5.0  # seconds after which a decision is asked for again


def _messages(kind: Any, atoms: Iterable[Atom]) -> list[Any]:
    return [kind(name=atom[0], params=list(atom[1:])) for atom in atoms]


def _flatten(schemas: Sequence[Schema], response: Any) -> list[str]:
    response.param_counts = [len(schema.parameters) for schema in schemas]
    response.param_names = [name for schema in schemas for name in schema.parameters]
    response.param_types = [kind for schema in schemas for kind in schema.types]
    return [schema.name for schema in schemas]


def _answer(goal: Any, result: Any, succeeded: bool = True) -> None:
    def conclude(_: Any) -> Any:
        (goal.succeed if succeeded else goal.abort)()
        return result

    goal.execute(conclude)


class Server:
    """One thread runs it. A goal is kept until the world answers it, so no callback waits."""

    def __init__(self, node: Node) -> None:
        self._node, self._log = node, node.get_logger()
        self._settings = settings = read_parameters(node, DEFAULTS, LEARNER_DEFAULTS)
        if not 0 < settings["speed"] < math.inf:
            raise InputError("speed must be above 0.")
        values = dict(entry.partition("=")[::2] for entry in settings["globals"] if entry)
        self._world = ClipsExecutive(read_rules(settings["world"]), settings["world"], values)
        self._seeds, self._executing, self._over = random.Random(settings["seed"]), False, False
        self._selections: dict[int, Any] = {}  # the goal of each ticket
        self._searches: list[Any] = []  # goals that wait for a free robot
        self._question: tuple[Any, Any, float] | None = None  # its client, future and deadline
        self._synchronise()
        name = "/" + settings["rl_node"].strip("/")
        for key, kind in SERVICES.items():
            node.create_service(getattr(srv, kind), f"{name}/{key}", partial(self._serve, key))
        self._servers = [
            ActionServer(
                node,
                getattr(action, kind),
                f"{name}/{key}",
                lambda _: None,
                handle_accepted_callback=getattr(self, f"_{key}"),
                result_timeout=settings["result_timeout"],
            )
            for key, kind in ACTIONS.items()
        ]
        self._status = node.create_client(srv.GetStatus, f"{name}/get_status")
        self._decide = node.create_client(srv.ExecActionSelection, f"{name}/exec_action_selection")
        self._asked_for = ""  # the robot
        self._log.info(f"serving {settings['world']} under {name}")

    def work(self) -> None:
        executor, world = SingleThreadedExecutor(), self._world
        executor.add_node(self._node)
        while not world.shut_down:
            due = (world.next_time - self._time()) / self._settings["speed"]
            executor.spin_once(min(max(due, 0.0), _POLL))
            self._catch_up()
            self._ask()
            self._report()

    # The clock

    def _synchronise(self) -> None:
        self._zero = time.monotonic() - self._world.now() / self._settings["speed"]

    def _time(self) -> float:
        return (time.monotonic() - self._zero) * self._settings["speed"]

    def _catch_up(self) -> None:
        """One event at a time, so that a world which cannot keep up still answers."""
        if self._world.next_time <= self._time():
            self._world.advance(self._world.next_time)

    # Questions, which change nothing

    def _serve(self, key: str, request: Any, response: Any) -> Any:
        world = self._world
        match key:
            case "get_predefined_observables":
                response.observables = _messages(msg.Observation, world.domain().predefined_facts)
            case "get_predefined_actions":
                response.actions = _messages(msg.Action, world.domain().predefined_actions)
            case "get_observable_predicates":
                response.predicate_names = _flatten(world.domain().predicates, response)
            case "get_observable_actions":
                response.action_names = _flatten(world.domain().actions, response)
            case "get_observable_objects":
                response.objects = list(world.domain().objects.get(request.type) or NOT_FOUND)
            case "get_current_observations":
                response.observations = _messages(msg.Observation, world.facts())
            case "get_action_list_executable_for_robot":
                for offer in world.offers:
                    if offer.robot == request.robot:
                        self._list(offer, response)
            case "get_episode_end" if world.ending:
                response.episode_end, response.reward = True, int(world.ending.reward)
            case "end_training":
                self._log.info("training has ended")
                world.end_training()
        return response

    def _list(self, offer: Offer, message: Any) -> None:
        message.actions = _messages(msg.Action, offer.choices)
        message.action_ids = [self._id(offer, choice) for choice in offer.choices]

    def _id(self, offer: Offer, choice: Atom) -> str:
        """The rules' own ids can change when a timer goes off. This lasts while the choice does."""
        return f"{self._world.episode}/{offer.robot}/{ground(choice)}"

    def _start(self, action_id: str) -> int | None:
        """Return the ticket, or None if the choice is no longer open."""
        world = self._world
        if world.timed:
            world.advance(min(self._time(), world.next_time))
        for offer in world.offers:
            for choice in offer.choices:
                if self._id(offer, choice) == action_id:
                    return world.start(offer, choice)
        return None

    # Training

    def _reset_env(self, goal: Any) -> None:
        for selection in self._selections.values():
            self._conclude(selection, 0, "Aborted")
        for search in self._searches:
            _answer(search, action.GetFreeRobot.Result(success=False), succeeded=False)
        self._selections, self._searches, self._executing = {}, [], False
        self._reset()
        _answer(goal, action.ResetEnv.Result(confirmation="Reset completed"))

    def _reset(self) -> None:
        self._world.reset(self._seeds.getrandbits(31), self._settings["timeout"])
        self._synchronise()

    def _get_free_robot(self, goal: Any) -> None:
        self._searches.append(goal)

    def _action_selection(self, goal: Any) -> None:
        if ticket := self._start(goal.request.action_id):
            self._selections[ticket] = goal
            cue = action.ActionSelection.Feedback(feedback="Action selection fact asserted")
            goal.publish_feedback(cue)
        else:
            self._conclude(goal, 0, "Aborted")

    def _conclude(self, goal: Any, reward: int, info: str) -> None:
        fields = {"action_id": goal.request.action_id, "reward": reward, "info": info}
        _answer(goal, action.ActionSelection.Result(**fields), succeeded=info != "Aborted")

    def _report(self) -> None:
        world = self._world
        while world.results:
            result = world.results.popleft()
            if goal := self._selections.pop(result.ticket, None):
                self._conclude(goal, int(result.reward), "Done" if result.done else "")
        while self._searches and (world.ending or world.offers):
            robot = "" if world.ending else world.offers[0].robot
            _answer(self._searches.pop(), action.GetFreeRobot.Result(success=True, robot=robot))
        if self._executing and world.ending and not self._over:
            self._log.info("the episode has ended")
        self._over = bool(world.ending)

    # Execution

    def _ask(self) -> None:
        """Keep at most one question to the learner open: about its mode, or for a decision."""
        if self._question:
            client, future, deadline = self._question
            if future.done() and client is self._decide:
                self._obey(future.result().action_id)
            elif future.done() and future.result().mode == "EXECUTION":
                self._enter(future.result().model_loaded)
            if time.monotonic() < deadline and not (future.done() and self._executing):
                return
            if client is self._decide and not future.done():
                self._log.error(f"the learner has not decided within {_PATIENCE:g} s; asking again")
            client.remove_pending_request(future)
            self._question = None
        if not self._executing:
            self._put(self._status, srv.GetStatus.Request(), _POLL)
        elif self._world.offers:
            facts = _messages(msg.Observation, self._world.facts())
            request = srv.ExecActionSelection.Request(observations=facts)
            self._list(self._world.offers[0], request)
            self._asked_for = self._world.offers[0].robot
            self._put(self._decide, request, _PATIENCE)

    def _put(self, client: Any, request: Any, seconds: float) -> None:
        if client.service_is_ready():
            self._question = client, client.call_async(request), time.monotonic() + seconds

    def _enter(self, loaded: bool) -> None:
        if loaded:
            if self._world.episode:  # training has left the world in some state
                self._reset()
            self._executing = True
            self._world.execute(self._settings["seed"])
            self._synchronise()

    def _obey(self, action_id: str) -> None:
        if action_id == NO_OP:
            self._log.warning(f"the learner knows none of {self._asked_for}'s actions")
            self._world.start(Offer(self._asked_for, {(NO_OP,): NO_OP}), (NO_OP,))
        elif self._start(action_id):
            self._log.info(f"selected {action_id.split('/', 2)[2]}")


def main() -> None:
    run(Node, "cx_executive", lambda node: Server(node).work())


if __name__ == "__main__":
    main()
