"""The learner of `algorithm: auto`, and of every repair.

From each of its starts it follows the gradient of the requirements, on the episodes that an attack
finds hardest, until they are met with room to spare. Then it follows the gradient of the prover's
enclosure until that passes. With no closed loop to prove, it fine-tunes on the environment.
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from reqward.check.advice import action_ranges
from reqward.check.proof import Prover
from reqward.evaluate.rollout import Rollouts
from reqward.evidence.run_folder import RunFolder
from reqward.evidence.verdict import Proof
from reqward.expr.numeric import Array
from reqward.loop.kernel import kernel
from reqward.policy.file import Policy
from reqward.policy.network import Network
from reqward.policy.write import write_network
from reqward.task.task import Task
from reqward.task.timing import claimed
from reqward.train.events import EventLog
from reqward.train.gradient import checkpoint
from reqward.train.gradient.anchor import Anchor
from reqward.train.gradient.demands import Demands
from reqward.train.gradient.fitting import Attacked, attack, fit
from reqward.train.gradient.problem import Problem
from reqward.train.gradient.starts import Starts
from reqward.train.gradient.tuning import FineTuning
from reqward.train.history import History
from reqward.train.learner import Candidate
from reqward.verify.loop.jumps import held_reference
from reqward.verify.loop.reach import Reach
from reqward.verify.loop.split import Splitter
from reqward.wrappers.factory import base_env

NAME = "auto"
_EPISODES = 50_000  # the default budget, in batches of whole episodes
_ROUNDS, _ITERATIONS, _TIGHTENING = 8, 80, 25  # of descent and attack; within one; on bounds
_ROOM = 0.03  # the margin, in units, with which the attack must be survived
_STALLED = 0.8  # a round must leave less than this share of the shortfall, once in two
# The most pieces of each trial proof. After one fails, its hardest pieces are tightened.
_PIECES, _BOXES = (1, 4, 16, 16, 64, 256, 1024), 3
_ASKINGS = 3  # for more margin, before a proof by jumps
_PROMISING_FROM, _FURTHER = 16, 8  # pieces; the factor on them, if they have proven half
_UNPROVABLE = (
    4  # starts that lead to good episodes, but to no proven piece, after which it gives up
)
_RETRIES = 2  # proofs more, while the repair of a closed loop has lost return

Rounds = Generator[Candidate, None, bool]


def action_limits(task: Task) -> Array:
    """Return the box of the actions that the task's environment takes, or else its plant."""
    assert task.plant
    with closing(base_env(task)) as env:
        if isinstance(space := env.action_space, Box) and space.is_bounded():
            return np.stack([space.low.ravel(), space.high.ravel()], axis=1).astype(float)
    return np.array([*action_ranges(task.plant).values()], float)


class GradientLearner:
    """It gives up after `seconds`. In a repair it is `given` the policy, and its rollouts."""

    name, uses_reward = NAME, False

    def __init__(
        self,
        prover: Prover,
        seed: int,
        steps: int | None,
        seconds: float,
        given: tuple[Policy, Rollouts] | None = None,
    ) -> None:
        task = self._task = prover.task
        self._prover, self._seed, self._seconds, self._given = prover, seed, seconds, given
        self.budget = steps or _EPISODES * (task.horizon or 1)
        self._saved, self._proofs = checkpoint.Saved(), list[Proof]()
        self._problem: Problem | None = None
        self._tick: Callable[[], None] = lambda: None

    @property
    def steps(self) -> int:
        return self._saved.steps + (self._problem.steps if self._problem else 0)

    def resume(self, folder: RunFolder) -> History:
        self._saved, history = checkpoint.restore(folder.gradient_checkpoint)
        return history

    def save(self, folder: RunFolder, history: History) -> None:
        saved = checkpoint.Saved(self.steps, self.record()["violations"])
        checkpoint.save(folder.gradient_checkpoint, saved, history)

    def report_to(self, tick: Callable[[], None], events: EventLog) -> None:
        self._tick = tick

    def record(self) -> dict[str, Any]:
        failures = self._problem.failures if self._problem else {}
        names = (r.text for r in claimed(self._task).requirements)
        violations = {n: self._saved.violations.get(n, 0) + failures.get(n, 0) for n in names}
        return {"violations": violations, "fed_back": {}, "measures": []}

    def close(self) -> None:
        pass

    def learn_from(self, policy: Policy, proof: Proof) -> None:
        self._proofs.append(proof)

    def _late(self) -> bool:
        self._tick()
        # Once the budget is spent a run repairs its policy, which is to go on as before.
        spent = self.steps >= self.budget and not self._task.train.repair
        return spent or time.monotonic() > self._deadline

    def candidates(self, history: History) -> Iterator[Candidate]:
        if history.proven:
            return
        kernel.load()
        self._deadline, self._proven, self._unprovable = time.monotonic() + self._seconds, 0, 0
        rng = np.random.default_rng([self._seed, self.steps])
        given = self._given[0].network if self._given else None
        anchor = Anchor(self._given[1], self._given[0], rng) if self._given else None
        if not self._prover.closed_loop:
            assert given and anchor  # noqa: PT018
            self._demands = Demands(self._prover, given, anchor.scale, anchor, rng)
            yield from self._meet_properties(FineTuning(given, anchor, self._demands))
            return
        problem = self._problem = Problem(self._task, action_limits(self._task), rng)
        starts, self._hard = Starts(problem, given, self._late), problem.base.take(slice(0))
        shape = given or problem.idle
        scale = anchor.scale if anchor else float(np.ptp(problem.outputs.limits, axis=1).min()) / 2
        self._demands = Demands(self._prover, shape, scale, anchor, rng)
        self._best, self._least_doubt = (math.inf, shape), math.inf
        resumed = [history.policy().network] if history.best and not given else []
        for network in itertools.chain(resumed, starts(lambda: self._best[1])):
            problem.begin_with(network)
            self._digest()
            if (yield from self._from(network)) or self._late() or self._unprovable >= _UNPROVABLE:
                return

    def _digest(self) -> bool:
        """Learn from the latest proofs. Return whether the work on a closed loop is done. A repair
        that has kept the environment's return is ended sooner, by the selector."""
        done = False
        for proof in self._proofs:
            self._demands.learn_from(proof)
            if self._problem and proof.verdict != "proven":
                self._hard = self._problem.learn_from(proof, self._hard)
            if proof.verdict == "proven":
                self._proven += 1
                keeps_return = self._given and self._task.reward.method == "env"
                done = not keeps_return or self._proven > _RETRIES
        self._proofs.clear()
        return done

    def _meet_properties(self, tuning: FineTuning) -> Iterator[Candidate]:
        """Offer each network that meets the properties on a sample, until the selector has one
        that is proven and keeps the return, or too many rounds have brought none."""
        demands, least, misses = self._demands, math.inf, 0
        while misses < _ROUNDS and not self._late():
            self._digest()
            network = tuning.run(self._late)
            if (worst := demands.search(network)) > 0:
                demands.insist()
                least, misses = min(least, worst), 0 if worst < _STALLED * least else misses + 1
            else:
                yield Candidate(_policy(network), provable=True)
                misses += 1

    def _from(self, network: Network) -> Rounds:
        """Train from one start. Return whether that led to a proof."""
        if held_reference(self._task):
            return (yield from self._by_jumps(network))
        boxes: Sequence[Array] = ()
        for most in _PIECES:
            met = yield from self._meet(network, boxes)
            if not met:
                return False
            network, splitter = met, Splitter(Reach(claimed(self._task), met), None, most)
            while splitter.advance(self._deadline):
                pass
            if most >= _PROMISING_FROM and 0 < splitter.unproven()[1] <= 0.5:
                splitter.most = min(_FURTHER * most, _PIECES[-1])  # cheaper than a descent
                while splitter.advance(self._deadline):
                    pass
            left, open_share = (
                sorted(splitter.left(), key=lambda p: p.steps),
                splitter.unproven()[1],
            )
            yield from self._offer(network, open_share / 2, provable=not left)
            if self._digest():
                return True
            self._unprovable += (hopeless := open_share == 1 and most >= _PIECES[-2])
            if self._late() or hopeless:
                return False
            places = np.linspace(0, len(left) - 1, min(len(left), _BOXES)).astype(int)
            boxes = [left[place].box for place in places] or [splitter.start]
            boxes = () if self._task.machine else boxes  # whose bounds need their cases
        return False

    def _by_jumps(self, network: Network) -> Rounds:
        """The same, where the proof has no cheap trial, nor bounds to follow."""
        assert self._problem
        for _ in range(_ASKINGS):
            self._problem.ask_more()
            if not (met := (yield from self._meet(network, ()))):
                return False
            yield from self._offer(network := met, 0.25, provable=True)
            if (proven := self._digest()) or self._late():
                return proven
        return False

    def _meet(
        self, network: Network, boxes: Sequence[Array]
    ) -> Generator[Candidate, None, Network | None]:
        """Return a network that survives the attack, or None if the descent stalls."""
        problem, demands, shortfalls = self._problem, self._demands, list[float]()
        assert problem
        demands.search(network)
        for _ in range(_ROUNDS):
            scenarios, iterations = (
                problem.base.join(self._hard),
                _TIGHTENING if boxes else _ITERATIONS,
            )
            own = demands.loss if demands else None
            network = fit(problem, network, scenarios, iterations, self._late, boxes, own=own)[0]
            attacked, excess = attack(problem, network, self._hard), demands.search(network)
            self._hard, shortfall = attacked.scenarios, self._shortfall(attacked)
            if shortfall < self._best[0] and len(network.layers) == 1:
                self._best = shortfall, network
            stalled = len(shortfalls) > 1 and max(shortfall, excess) > _STALLED * shortfalls[-2]
            hopeless = (
                attacked.failing > 0.9
                and bool(shortfalls)
                and shortfall > max(1, _STALLED * shortfalls[-1])
            )
            last = stalled or hopeless or self._late() or len(shortfalls) == _ROUNDS - 1
            if excess <= 0 and shortfall <= _ROOM * last:
                return network
            yield from self._offer(network, 1 - 0.5 / (1 + shortfall), provable=False)
            if last:
                break
            problem.insist(attacked.room < _ROOM)
            demands.insist()
            shortfalls.append(max(shortfall, excess))
        return None

    def _shortfall(self, attacked: Attacked) -> float:
        """A margin that is small already at the start cannot be made larger."""
        assert self._problem
        problem = self._problem
        wanted = np.where(problem.start_room >= 0, np.minimum(_ROOM, problem.start_room), _ROOM)
        short = np.where(attacked.room >= wanted, 0, _ROOM - attacked.room)
        return float(short[problem.requirements.claimed].max(initial=0))

    def _offer(self, network: Network, doubt: float, provable: bool) -> Iterator[Candidate]:
        """Evaluating takes longer than a round, so offer only what is better than all before it."""
        if provable or doubt < self._least_doubt:
            self._least_doubt = min(self._least_doubt, doubt)
            yield Candidate(_policy(network), provable, doubt)


def _policy(network: Network) -> Policy:
    return Policy(write_network(network, with_head=True))
