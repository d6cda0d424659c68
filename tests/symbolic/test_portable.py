"""A portable world is driven as the CLIPS-Executive drives it, and any other as it always was."""

import warnings

import clips
import pytest
from support import ROOT
from worlds import BELLS, BLOCKS, LOGISTICS, PLAN, allowed, do, first_allowed_episode

from reqward import InputError, load_task
from reqward.symbolic.candidates import ActionCandidate, unportable
from reqward.symbolic.env import SymbolicEnv

COUNT_OPENINGS = """
(defglobal ?*openings* = 0)
(defrule count (declare (salience 9)) (rl-current-action-space (state PENDING))
  => (bind ?*openings* (+ ?*openings* 1)))
"""


def ask(env, expression):
    return env.executive._engine.call("eval", expression)


@pytest.mark.parametrize(
    ("portable", "openings", "actions"),
    [
        (True, 1 + 12, 12),  # the reset, and each selection
        (False, 1 + 11, 0),  # the reset, and each arrival but the last
    ],
)
def test_when_the_space_opens_and_whether_finished_actions_stay(portable, openings, actions):
    settings = {"robots": 1, "rl-portable": portable}
    env = SymbolicEnv(rules=LOGISTICS + COUNT_OPENINGS, globals=settings)
    assert len(first_allowed_episode(env)) == 12
    assert ask(env, "?*openings*") == openings
    assert ask(env, "(length$ (find-all-facts ((?a rl-action)) ?a:is-finished))") == actions


CLOSED_EARLY = LOGISTICS.replace("(exists (rl-action (is-selected FALSE)))", "")


def test_only_a_world_that_is_not_portable_may_close_the_space_while_all_robots_work():
    with pytest.raises(InputError, match=r"will not open again\.\n  Leave it PENDING"):
        first_allowed_episode(SymbolicEnv(rules=CLOSED_EARLY))
    lenient = SymbolicEnv(rules=CLOSED_EARLY, globals={"rl-portable": False})
    assert first_allowed_episode(lenient) == first_allowed_episode(SymbolicEnv("logistics"))


@pytest.mark.parametrize(
    ("rules", "old", "new", "cause"),
    [
        (BLOCKS, "(state USER-CLEANUP)", "(uuid never)", "stopped at USER-CLEANUP"),
        (BLOCKS, "(state USER-INIT)", "(uuid never)", "stopped at USER-INIT"),
        (BLOCKS, "(assert (rl-episode-end (success FALSE)))", "", "rl-episode-end at a dead end"),
        (BLOCKS, "(id (gensym*)) (name pickup)", "(name pickup)", "has no id of its own"),
        (LOGISTICS, "(id (gensym*))", "(id (sym-cat ?robot ?parcel))", "has no id of its own"),
        (LOGISTICS, " (assigned-to ?robot)", "", r"fetch\(robot\d#parcel\d\) needs an assigned-to"),
        # The end comes after the last result, and no candidate lets the space be closed.
        (
            LOGISTICS,
            "(salience 1))\n  (cx-rl-node)",
            "(salience -1)) (cx-rl-node)",
            "stays PENDING",
        ),
    ],
    ids=range(7),
)
def test_what_would_fail_in_the_clips_executive_is_an_error(rules, old, new, cause):
    changed = rules.replace(old, new)
    with pytest.raises(InputError, match=f"^mine.clp: .*(\n.*)?{cause}"):
        first_allowed_episode(SymbolicEnv("mine.clp", rules=changed))
    assert first_allowed_episode(SymbolicEnv(rules=changed, globals={"rl-portable": False}))


@pytest.mark.parametrize(
    ("assigned", "argument", "waiting", "fine"),
    [
        (None, "box", ["ann"], True),
        (None, "ann", ["ann"], True),
        (None, "bob", ["ann"], False),  # it would go to ann
        (None, "bob", [], True),  # not yet decided
        (None, "box", ["ann", "bob"], False),
        ("ann", "box", ["ann"], False),  # it would go to no one
        ("bob", "box", ["ann"], True),
    ],
)
def test_an_unassigned_candidate_must_be_for_the_only_waiting_robot(
    assigned, argument, waiting, fine
):
    both = [
        ActionCandidate("a", assigned, ("rest",)),
        ActionCandidate("b", None, ("lift", argument)),
    ]
    assert (unportable(both, waiting, {"ann", "bob"}, set()) is None) == fine


def test_a_dead_end_pays_the_failure_reward():
    env = SymbolicEnv("blocksworld")
    env.reset()
    for top, base in ((3, 1), (4, 3), (2, 4)):
        do(env, f"pickup(robot1#block{top})")
        _, reward, done, _, _ = do(env, f"stack(robot1#block{top}#block{base})")
    assert (reward, done) == (-100, True)  # the last stack itself earns 0


def test_the_bundled_worlds_are_portable():
    with warnings.catch_warnings(action="error"):
        assert all(SymbolicEnv(name).executive.portable for name in ("blocksworld", "logistics"))


def test_a_world_that_does_not_say_runs_as_before_and_is_told_of_the_choice():
    stored = load_task(ROOT / "tests/fixtures/run-symbolic-v1/task.yaml").env.kwargs["rules"]
    with pytest.warns(UserWarning, match=r"Add \(defglobal \?\*rl-portable\* = TRUE\)"):
        env = SymbolicEnv(rules=stored)
    env.reset()
    assert sum(do(env, action)[1] for action in PLAN) == 1200
    with pytest.warns(UserWarning, match="after every change"):
        env = SymbolicEnv(rules=BELLS.replace("?*rl-portable* = FALSE", ""))
    env.reset()
    do(env, "ring(big)")
    assert allowed(env) == ["ring(small)"]  # asked once the selection has had its effects


def test_portability_is_true_or_false():
    with pytest.raises(InputError, match="must be TRUE or FALSE, not yes"):
        SymbolicEnv("blocksworld", globals={"rl-portable": "yes"})


def test_the_timers_for_the_clips_executive_go_off_on_time():
    engine = clips.Environment()
    engine.build("(deffunction now () 100.0)")
    engine.load(str(ROOT / "ros/reqward_cx/clips/timers.clp"))
    engine.assert_string("(rl-timer (id a) (seconds 2))")
    for time, due in ((101.9, "FALSE"), (102.0, "TRUE")):
        engine.assert_string(f"(time {time})")
        engine.run()
        assert engine.eval("(any-factp ((?t rl-timer)) ?t:due)") == due
