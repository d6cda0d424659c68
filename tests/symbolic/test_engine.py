import pytest
from worlds import BELLS, BLOCKS, first_allowed_episode

from reqward import InputError
from reqward.symbolic.engine import REMOVED, Engine
from reqward.symbolic.env import SymbolicEnv


def failure(rules):
    with pytest.raises(InputError) as caught:
        first_allowed_episode(SymbolicEnv("mine.clp", rules=rules))
    return str(caught.value)


@pytest.mark.parametrize(
    "attempt",
    [
        '(system "touch {}")',
        '(open "{}" file "w")',
        '(save-facts "{}")',
        '(dribble-on "{}")',
        '(funcall (sym-cat sys tem) "touch {}")',
        '(eval (str-cat "(sys" "tem \\"touch {}\\")"))',
        '(sort (sym-cat sys tem) "touch " "{}")',
        "(exit 1)",
    ],
)
def test_rules_reach_neither_shell_nor_files(attempt, tmp_path):
    action = attempt.format(tmp_path / "made")
    for rules in (f"(defrule try => {action})", f"(defglobal ?*x* = {action})"):
        assert failure(BLOCKS + rules).startswith("mine.clp")
    assert not list(tmp_path.iterdir())


def test_no_function_for_files_is_left():
    left = Engine("", "empty").call("get-function-list")
    assert not set(left) & set(REMOVED)
    assert not [x for x in left if any(word in x for word in ("load", "save", "open", "batch"))]


def test_faults_in_rules_are_placed():
    assert failure('\n\n(defrule a => (system "ls"))') == (
        "mine.clp:3: Missing function declaration for 'system'.\n"
        "  Rules cannot reach files, the shell or the terminal."
    )
    assert failure("\n(defrule a (rl-robot (nme x)) =>)").startswith("mine.clp:2: Invalid slot")
    assert failure("\n(defrule a => (/ 1 (random 0 0)))").startswith("mine.clp:2: Attempt to div")
    assert "assert no cx-rl-node" in failure("(deffacts none)")


def test_rules_that_never_rest_are_stopped(monkeypatch):
    monkeypatch.setattr("reqward.symbolic.engine.MAX_FIRINGS", 500)
    again = "(deffacts one (n 0))\n(defrule count ?f <- (n ?n) => (retract ?f) (assert (n ?n)))"
    assert failure(again).startswith("mine.clp:2: the rules have fired 500 times")
    monkeypatch.setattr("reqward.symbolic.engine.MAX_SECONDS", 0)
    assert "a loop that never ends" in failure("(defrule spin => (while TRUE do (+ 1 1)))")


@pytest.mark.parametrize(
    ("rules", "old", "new", "cause"),
    [
        (BLOCKS, "(modify ?space (state DONE))", "", "stays PENDING"),
        (BLOCKS, "then -100", "then (/ 1 3)", "not a whole number"),
        (BLOCKS, "then -100", "then 4000000000", "of 32 bits"),
        (BLOCKS, "(params robot1))\n", "(params nobody))\n", "only unknown actions: pickup(nobody"),
        (BLOCKS, "(name can-hold) (params robot1)", "(name idle)", "before any robot could act"),
        (BELLS, "(modify ?r (state DONE))", "", "stopped at USER-INIT"),
    ],
    ids=range(6),
)
@pytest.mark.filterwarnings("ignore:.*is offered, but")
def test_rules_that_break_the_protocol_are_told_so(rules, old, new, cause):
    assert cause in failure(rules.replace(old, new))
