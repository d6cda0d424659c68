"""The learner of `algorithm: auto`, and of every repair.

For each initial network (`starts`) it alternates between two phases:

1. Adversarial training. Descend on the requirements' loss (`problem`) over the episodes that an
   attack finds hardest (`fitting`), until the attack leaves a margin.
2. Certified training. Try a proof with a few pieces. If it fails, add the loss of the prover's own
   enclosures of the open pieces (`bounds`) to phase 1, and allow more pieces.

With no closed loop to prove, it fine-tunes on the environment instead (`tuning`).
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing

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
from reqward.train.gradient.distillation import Distillation
from reqward.train.gradient.fitting import AttackResult, attack, fit
from reqward.train.gradient.network_loss import NetworkLoss
from reqward.train.gradient.problem import ControlProblem
from reqward.train.gradient.starts import InitialNetworks
from reqward.train.gradient.tuning import FineTuning
from reqward.train.history import History
from reqward.train.learner import CandidatePolicy
from reqward.verify.loop.jumps import held_reference
from reqward.verify.loop.reach import Reach
from reqward.verify.loop.split import Splitter
from reqward.wrappers.factory import base_env

NAME = "auto"
_DEFAULT_BATCHES = 50_000  # the default budget, in batches of whole episodes
# Adversarial training.
_ROUNDS = 8  # of descent and attack
_ITERATIONS, _ITERATIONS_WITH_BOUNDS = 80, 25  # of L-BFGS in one round
_ATTACK_MARGIN = 0.03  # the robustness, in units, that the attack should leave
_STALLED = 0.8  # two rounds that leave more than this share of the shortfall have stalled
_HOPELESS_FAILURE_RATE = 0.9
# Certified training.
_PIECE_LIMITS = (1, 4, 16, 16, 64, 256, 1024)  # of the trial proofs, in turn
_TRAINED_BOXES = 3  # of the pieces that a trial leaves open
_EXTEND_FROM, _EXTEND_FACTOR = 16, 8  # a trial of so many pieces may go on to so many times more
_EXTEND_OPEN_SHARE = 0.5  # if at most this share of the start set is open
_MOST_UNPROVABLE = 4  # networks that pass the attack but have no piece proven; then it gives up
_JUMP_PROOFS = 3  # that are tried from one initial network
_JUMP_RISK = 0.25
_RETURN_RETRIES = 2  # further proofs, while the repair of a closed loop has lost return

Attempts = Generator[CandidatePolicy, None, bool]
"""Yields candidates, and returns whether one was proven."""


def action_limits(task: Task) -> Array:
    """Return the box (action, low or high) of the task's environment, or else of its plant."""
    assert task.plant
    with closing(base_env(task)) as env:
        if isinstance(space := env.action_space, Box) and space.is_bounded():
            return np.stack([space.low.ravel(), space.high.ravel()], axis=1).astype(float)
    return np.array([*action_ranges(task.plant).values()], float)


class GradientLearner:
    """A `Learner` that gives up after `seconds`. A repair passes the `given` policy, with the
    rollouts on which to distil it.

    A candidate's failure risk is above 1/2 if it has not passed the attack, and otherwise half the
    share of the start set that its trial proof left open.
    """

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
        self.budget = steps or _DEFAULT_BATCHES * (task.horizon or 1)
        self._earlier = checkpoint.TrainingCounts()  # of the run that this one resumes
        self._new_proofs: list[Proof] = []
        self._problem: ControlProblem | None = None
        self._tick: Callable[[], None] = lambda: None

    @property
    def steps(self) -> int:
        return self._earlier.steps + (self._problem.steps if self._problem else 0)

    def resume(self, folder: RunFolder) -> History:
        self._earlier, history = checkpoint.restore(folder.gradient_checkpoint)
        return history

    def save(self, folder: RunFolder, history: History) -> None:
        counts = checkpoint.TrainingCounts(self.steps, self._violations())
        checkpoint.save(folder.gradient_checkpoint, counts, history)

    def report_to(self, tick: Callable[[], None], events: EventLog) -> None:
        self._tick = tick

    def record(self) -> dict[str, object]:
        return {"violations": self._violations(), "fed_back": {}, "measures": []}

    def close(self) -> None:
        pass

    def learn_from(self, policy: Policy, proof: Proof) -> None:
        self._new_proofs.append(proof)

    def candidates(self, history: History) -> Iterator[CandidatePolicy]:
        if history.proven:
            return
        kernel.load()
        self._deadline = time.monotonic() + self._seconds
        self._proven_count = self._unprovable_count = 0
        rng = np.random.default_rng([self._seed, self.steps])
        given, distillation = None, None
        if self._given:
            policy, rollouts = self._given
            given, distillation = policy.network, Distillation(rollouts, policy, rng)
        if not self._prover.closed_loop:
            assert given and distillation  # noqa: PT018
            loss = NetworkLoss(self._prover, given, distillation.scale, distillation, rng)
            self._network_loss = loss
            yield from self._fine_tune(FineTuning(given, distillation, loss))
            return
        problem = self._problem = ControlProblem(self._task, action_limits(self._task), rng)
        initial = InitialNetworks(problem, given, self._should_stop)
        self._hard = problem.base.take(slice(0))  # the scenarios that attacks and proofs have found
        shape = given or problem.idle
        radius = float(np.ptp(problem.outputs.limits, axis=1).min()) / 2
        scale = distillation.scale if distillation else radius
        self._network_loss = NetworkLoss(self._prover, shape, scale, distillation, rng)
        self._best_linear, self._best_linear_shortfall = shape, math.inf
        self._least_risk = math.inf
        resumed = [history.policy().network] if history.best and not given else []
        for network in itertools.chain(resumed, initial(lambda: self._best_linear)):
            problem.begin_with(network)
            self._take_proofs()
            train = self._train_for_jumps if held_reference(self._task) else self._train
            proven = yield from train(network)
            if proven or self._should_stop() or self._unprovable_count >= _MOST_UNPROVABLE:
                return

    def _train(self, network: Network) -> Attempts:
        """Alternate between the two phases, from one initial network."""
        boxes: Sequence[Array] = ()
        for most_pieces in _PIECE_LIMITS:
            if not (passed := (yield from self._train_adversarially(network, boxes))):
                return False
            network, trial = passed, self._trial_proof(passed, most_pieces)
            open_pieces = sorted(trial.left(), key=lambda piece: piece.steps)
            open_share = trial.unproven()[1]
            yield from self._offer(network, open_share / 2, provable=not open_pieces)
            if self._take_proofs():
                return True
            unprovable = open_share == 1 and most_pieces >= _PIECE_LIMITS[-2]
            self._unprovable_count += unprovable
            if self._should_stop() or unprovable:
                return False
            if not self._task.machine:  # whose enclosures need a case for each state
                count = min(len(open_pieces), _TRAINED_BOXES)
                chosen = np.linspace(0, len(open_pieces) - 1, count).astype(int)
                boxes = [open_pieces[index].box for index in chosen] or [trial.start]
        return False

    def _trial_proof(self, network: Network, most_pieces: int) -> Splitter:
        splitter = Splitter(Reach(claimed(self._task), network), None, most_pieces)
        while splitter.advance(self._deadline):
            pass
        if most_pieces >= _EXTEND_FROM and 0 < splitter.unproven()[1] <= _EXTEND_OPEN_SHARE:
            # More splitting is then cheaper than another descent.
            splitter.most = min(_EXTEND_FACTOR * most_pieces, _PIECE_LIMITS[-1])
            while splitter.advance(self._deadline):
                pass
        return splitter

    def _train_for_jumps(self, network: Network) -> Attempts:
        """A proof by jumps has no cheap trial and no enclosure to descend on, so ask for larger
        margins before each full proof."""
        assert self._problem
        for _ in range(_JUMP_PROOFS):
            self._problem.raise_margins()
            if not (passed := (yield from self._train_adversarially(network, ()))):
                return False
            yield from self._offer(network := passed, _JUMP_RISK, provable=True)
            if (proven := self._take_proofs()) or self._should_stop():
                return proven
        return False

    def _train_adversarially(
        self, network: Network, boxes: Sequence[Array]
    ) -> Generator[CandidatePolicy, None, Network | None]:
        """Return a network that passes the attack, or None if the descent stalls."""
        problem, network_loss, shortfalls = self._problem, self._network_loss, list[float]()
        assert problem
        iterations = _ITERATIONS_WITH_BOUNDS if boxes else _ITERATIONS
        network_loss.search(network)
        for _ in range(_ROUNDS):
            scenarios, extra = problem.base.join(self._hard), network_loss or None
            network, _ = fit(
                problem, network, scenarios, iterations, self._should_stop, boxes, extra=extra
            )
            found, violation = attack(problem, network, self._hard), network_loss.search(network)
            self._hard, shortfall = found.scenarios, self._shortfall(found)
            if shortfall < self._best_linear_shortfall and len(network.layers) == 1:
                self._best_linear, self._best_linear_shortfall = network, shortfall
            stalled = len(shortfalls) > 1 and max(shortfall, violation) > _STALLED * shortfalls[-2]
            hopeless = (
                found.failure_rate > _HOPELESS_FAILURE_RATE
                and bool(shortfalls)
                and shortfall > max(1, _STALLED * shortfalls[-1])
            )
            last = stalled or hopeless or self._should_stop() or len(shortfalls) == _ROUNDS - 1
            # In the last round, any robustness from 0 up will do.
            if violation <= 0 and shortfall <= (_ATTACK_MARGIN if last else 0):
                return network
            yield from self._offer(network, 1 - 0.5 / (1 + shortfall), provable=False)
            if last:
                break
            problem.reweight(found.robustness < _ATTACK_MARGIN)
            network_loss.reweight()
            shortfalls.append(max(shortfall, violation))
        return None

    def _shortfall(self, found: AttackResult) -> float:
        """Return the most by which a claimed atom's robustness is below the attack margin. An atom
        that has less than that at the start, where no action can help, need only keep it."""
        assert self._problem
        at_start = self._problem.start_margins
        wanted = np.where(at_start >= 0, np.minimum(_ATTACK_MARGIN, at_start), _ATTACK_MARGIN)
        shortfalls = np.where(found.robustness >= wanted, 0, _ATTACK_MARGIN - found.robustness)
        return float(shortfalls[self._problem.requirements.claimed].max(initial=0))

    def _fine_tune(self, tuning: FineTuning) -> Iterator[CandidatePolicy]:
        """Offer each network that meets the properties on a sample, until the selector has one
        that is proven and keeps the return, or too many rounds have brought no progress."""
        least, idle_rounds = math.inf, 0
        while idle_rounds < _ROUNDS and not self._should_stop():
            self._take_proofs()
            network = tuning.run(self._should_stop)
            if (violation := self._network_loss.search(network)) > 0:
                self._network_loss.reweight()
                idle_rounds = 0 if violation < _STALLED * least else idle_rounds + 1
                least = min(least, violation)
            else:
                yield CandidatePolicy(_policy(network), provable=True)
                idle_rounds += 1

    def _take_proofs(self) -> bool:
        """Feed the new proofs' counterexamples back. Return whether the work on a closed loop is
        done. The selector ends a repair sooner, once it has kept the environment's return."""
        done = False
        for proof in self._new_proofs:
            self._network_loss.learn_from(proof)
            if proof.verdict == "proven":
                self._proven_count += 1
                must_keep_return = self._given and self._task.reward.method == "env"
                done = not must_keep_return or self._proven_count > _RETURN_RETRIES
            elif self._problem:
                self._hard = self._problem.with_counterexample(proof, self._hard)
        self._new_proofs.clear()
        return done

    def _offer(self, network: Network, risk: float, provable: bool) -> Iterator[CandidatePolicy]:
        """Yield the network if it is provable, or has the least risk so far. An evaluation takes
        longer than a round."""
        if provable or risk < self._least_risk:
            self._least_risk = min(self._least_risk, risk)
            yield CandidatePolicy(_policy(network), provable, risk)

    def _should_stop(self) -> bool:
        """The budget binds only without repair, which would be more of the same learning."""
        self._tick()
        spent = self.steps >= self.budget and not self._task.train.repair
        return spent or time.monotonic() > self._deadline

    def _violations(self) -> dict[str, int]:
        """Return how many episodes have failed each claimed requirement."""
        now = self._problem.failures if self._problem else {}
        texts = (r.text for r in claimed(self._task).requirements)
        return {text: self._earlier.violations.get(text, 0) + now.get(text, 0) for text in texts}


def _policy(network: Network) -> Policy:
    return Policy(write_network(network, with_head=True))
