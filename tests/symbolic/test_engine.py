import pytest
from worlds import BELLS, BLOCKS, first_allowed_episode

from reqward import InputError
from reqward.symbolic.engine import REMOVED, ClipsEngine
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
    left = ClipsEngine("", "empty").call("get-function-list")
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


@pytest.mark.parametrize(
    "loop",
    [
        "(defrule spin => (while TRUE do (+ 1 1)))",
        "(defrule spin => (loop-for-count 1000000000000 do (+ 1 1)))",
        "(deffunction spin () (while TRUE)) (defglobal ?*x* = (spin))",
        "(deffunction spin () (while TRUE)) (defrule try (test (spin)) =>)",
    ],
)
def test_a_loop_that_never_ends_is_stopped(loop, monkeypatch):
    monkeypatch.setattr("reqward.symbolic.limits.MAX_SECONDS", 0.2)
    assert failure("\n" + loop) == (
        'mine.clp:2: the rules were stopped in "spin" after 0.2 s without rest.\n'
        "  Look for a loop that never ends."
    )


def test_memory_that_grows_without_end_is_stopped(monkeypatch):
    monkeypatch.setattr("reqward.symbolic.limits.MAX_BYTES", 8 * 2**20)
    hoard = "(defrule hoard => (while TRUE do (assert (kept (gensym*)))))"
    assert failure(hoard).startswith('mine.clp:1: the rules were stopped in "hoard" at 8 MB.')


CLASS = "(defclass A (is-a USER))"
DEEP = "(+ 1 " * 150 + "(f)" + ")" * 150
RECURSIONS = {
    "function": "\n(deffunction f (?n) (+ 1 (f ?n))) (defrule try => (f 1))",
    "helper": "(deffunction help () 1)\n(deffunction f () (help) (f)) (defrule try => (f))",
    "mutual": "\n(deffunction g ()) (deffunction f () (g) (g)) (defrule try => (f))"
    " (deffunction g () (f))",
    "comments": '\n(deffunction f "(a)" ; (b)\n () ; c\n (f)) (defrule try => (f))',
    "deep body": f"\n(deffunction f () {DEEP}) (defrule try => (f))",
    "method": "\n(defmethod f 1 ((?n INTEGER (> ?n 0))) (f (+ ?n 1))) (defrule try => (f 1))",
    "handler": CLASS + "\n(defmessage-handler A f () (send ?self f))"
    " (defrule try => (send (make-instance of A) f))",
    "init": CLASS + "\n(defmessage-handler A init after () (make-instance of A))"
    " (defrule try => (make-instance of A))",
    "condition": "\n(deffunction f () (f)) (defrule try (test (f)) =>)",
    "global": "\n(deffunction f () (f)) (defglobal ?*x* = (f))",
    "funcall": "\n(deffunction f () (funcall f)) (defrule try => (f))",
    "sort": "\n(deffunction f (?a ?b) (sort f 1 2)) (defrule try => (f 1 2))",
    "query": "(defgeneric f) (defmethod f ((?n (f ?n))) 1)\n(defrule try => (f 1))",
    "default": "(defclass A (is-a USER) (slot x (default-dynamic (make-instance of (sym-cat A)))))"
    "\n(defrule try => (make-instance of A))",
    "eval": '(defglobal ?*x* = "(eval ?*x*)")\n(defrule try => (eval ?*x*))',
    "fact": '(defglobal ?*x* = "(a (assert-string ?*x*))")\n(defrule try => (assert-string ?*x*))',
    "build": '\n(defrule try => (build (str-cat "(deffun" "ction f () (f))")) (funcall f))',
}


@pytest.mark.parametrize("kind", RECURSIONS)
def test_endless_recursion_is_an_error(kind):
    place, fix = failure(RECURSIONS[kind]).split("\n")
    assert place.startswith('mine.clp:2: the recursion in "')
    assert "a case that returns" in fix


def test_recursion_that_ends_keeps_its_value():
    engine = ClipsEngine(
        """
        (deffunction sum (?n) (if (= ?n 0) then (return 0)) (+ ?n (sum (- ?n 1))))
        (deffunction empty () ; nothing
        )
        (deffunction built () (build "(deffunction two () 2)") (eval "(two)"))
        (deftemplate box (multislot items (default-dynamic (sum 2)(sum 3) x)))
        (deffunction items () (fact-slot-value (assert (box)) items))
        """,
        "sums",
    )
    assert engine.call("sum", 1000) == 1000 * 1001 // 2
    assert (engine.call("empty"), engine.call("built")) == ("FALSE", 2)
    assert engine.call("items") == (3, 6, "x")


def test_composed_text_cannot_nest_too_deep():
    grow = '(bind ?x "1") (loop-for-count 201 (bind ?x (str-cat "(abs " ?x ")")))'
    assert "nested deeper than the limit" in failure(f"(defrule try => {grow} (eval ?x))")


def test_an_interrupt_inside_the_rules_is_not_lost(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    engine = ClipsEngine("(deffunction one () 1)", "one")
    monkeypatch.setattr("reqward.symbolic.limits.ResourceLimits.check_stack", interrupt)
    with pytest.raises(KeyboardInterrupt):
        engine.call("one")


@pytest.mark.parametrize(
    ("rules", "old", "new", "cause"),
    [
        (BLOCKS, "(modify ?space (state DONE))", "", "stays PENDING"),
        (BLOCKS, "then -100", "then (/ 1 3)", "not a whole number"),
        (BLOCKS, "then -100", "then 4000000000", "of 32 bits"),
        (BLOCKS, "(name pickup) (param-names", "(name lift) (param-names", "only unknown actions"),
        (BLOCKS, "(name can-hold) (params robot1)", "(name idle)", "before any robot could act"),
        (BELLS, "(modify ?r (state DONE))", "", "stopped at USER-INIT"),
    ],
    ids=range(6),
)
@pytest.mark.filterwarnings("ignore:.*is offered, but")
def test_rules_that_break_the_protocol_are_told_so(rules, old, new, cause):
    assert cause in failure(rules.replace(old, new))
