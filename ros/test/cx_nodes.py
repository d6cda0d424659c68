"""Shared by the tests of the learning node and the executive node."""

import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATIENT = {"env.patience": 60}
PLAN = [
    action
    for n in (2, 3, 4)
    for action in (f"pickup(robot1#block{n})", f"stack(robot1#block{n}#block{n - 1})")
]
# The robot never finishes one decision, so a test can step in at a known step.
HANGING = """
(defrule count (declare (salience 20)) (rl-action (is-selected TRUE)) => (assert (rl-get-status)))
(defrule hang (declare (salience 10)) (cx-rl-node (total-steps {}))
  ?action <- (rl-action (is-selected TRUE) (is-finished FALSE) (name ~hang))
  => (modify ?action (name hang)))
"""
SECONDS = 300  # for any one wait


def until(condition, *alive):
    deadline = time.monotonic() + SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline
        assert all(process.poll() is None for process in alive)
        time.sleep(0.5)
    return value


def selected(executive):
    """Return the actions that an executive node has logged in execution."""
    lines = executive.log.read_text().splitlines()
    return [line.split("selected ")[1] for line in lines if "selected " in line]
