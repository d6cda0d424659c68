"""Symbolic worlds that several test files use."""

import numpy as np

from reqward.symbolic.worlds import read_rules

BLOCKS, LOGISTICS = read_rules("blocksworld"), read_rules("logistics")
PLAN = [
    action
    for n in (2, 3, 4)
    for action in (f"pickup(robot1#block{n})", f"stack(robot1#block{n}#block{n - 1})")
]
# robot2 takes its action, and never sets off.
STUCK = LOGISTICS.replace(
    "(not (rl-timer (id ?id)))", "(not (rl-timer (id ?id))) (test (neq ?robot robot2))"
)

# No timers, but stages of the reset, the time fact, and candidates that name no robot.
BELLS = """
(defglobal ?*CX-RL-REWARD-EPISODE-SUCCESS* = 7 ?*rl-portable* = FALSE)
(defrule start (not (cx-rl-node)) =>
  (assert (rl-predefined-observable (name rung) (params big))
          (rl-predefined-observable (name rung) (params small))
          (rl-predefined-observable (name polished))
          (rl-predefined-action (name ring) (params big))
          (rl-predefined-action (name ring) (params small))
          (silent big 0.5) (silent small 0.2) (motto "ring  \\"on\\"")
          (rl-robot (name ann) (waiting TRUE)) (rl-robot (name bob) (waiting TRUE)))
  (assert (cx-rl-node (name ?*CX-RL-NODE-NAME*) (mode UNSET))))
(defrule cleanup ?r <- (rl-reset-env (state USER-CLEANUP)) => (modify ?r (state LOAD-FACTS)))
(defrule init ?r <- (rl-reset-env (state USER-INIT)) (motto "ring  \\"on\\"") =>
  (assert (rl-observation (name polished))) (modify ?r (state DONE)))
(defrule offer (rl-current-action-space (state PENDING)) (silent ?bell ?) =>
  (assert (rl-action (id (sym-cat ring- ?bell)) (name ring) (params ?bell))))
(defrule offered (declare (salience -1)) ?s <- (rl-current-action-space (state PENDING)) =>
  (modify ?s (state DONE)))
(defrule pull (rl-action (id ?id) (params ?bell) (is-selected TRUE)) ?s <- (silent ?bell ?wait) =>
  (retract ?s) (printout green "pulling " ?bell crlf) (assert (sounds ?id (+ (now) ?wait))))
(defrule sound ?s <- (sounds ?id ?at) (time ?now&:(>= ?now ?at))
  ?a <- (rl-action (id ?id) (params ?bell)) =>
  (retract ?s) (assert (rl-observation (name rung) (params ?bell)))
  (modify ?a (is-finished TRUE) (reward 1)))
(defrule over (rl-current-action-space (state PENDING))
  (rl-observation (params big)) (rl-observation (params small)) => (assert (rl-episode-end)))
"""


def do(env, name):
    return env.step(env.unwrapped.vocabulary.actions.index(name))


def allowed(env):
    world = env.unwrapped
    return [world.vocabulary.actions[n] for n in np.flatnonzero(world.action_masks())]


def first_allowed_episode(env, seed=0):
    env.reset(seed=seed)
    while not do(env, allowed(env)[0])[2]:
        pass
    return env.unwrapped.plan
