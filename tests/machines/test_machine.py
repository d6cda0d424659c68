import itertools
import pickle

import pytest
from golden_machines import golden
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, needs_data, saved, task

from reqward import InputError, Machine, load_machine, load_task
from reqward.machines.faults import faults
from reqward.machines.graph import configurations
from reqward.task.load import examples

LETTERS = examples()["letter-world"]
ATOMS = ["a", "b", "n", "n == 2", "n < 0", "3 <= m", "m != 1", "-1 < n <= 3", "True"]
GUARDS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or not"]), inner),
    max_leaves=4,
)


@settings(max_examples=30)
@given(st.lists(GUARDS, min_size=1, max_size=4))
def test_the_table_takes_the_first_guard_that_python_finds_true(guards):
    edges = [{"when": guard, "reward": place} for place, guard in enumerate(guards)]
    machine = Machine({"s": edges}, counters={"n": 0, "m": 0}, reward=-1)
    for a, b, n, m in itertools.product((0, 1), (0, 1), range(-3, 6), (-9, 0, 1, 2, 3, 99)):
        true = [eval(guard, {"a": a, "b": b, "n": n, "m": m}) for guard in guards]
        first = next((place for place, holds in enumerate(true) if holds), -1)
        assert machine.step("s", (n, m), "a" * a + "b" * b) == ("s", (n, m), first)


def test_defaults_and_pickling():
    machine = Machine({0: [{"when": "a", "to": 1}], 1: [{"when": "b", "to": "success"}]})
    machine = pickle.loads(pickle.dumps(machine))
    assert machine.step(*machine.start, {"b", "unheard of"}) == ("0", (), 0)
    assert machine.step("0", (), ["a"]) == ("1", (), 0)
    assert machine.step("1", (), ["b"]) == ("success", (), 1)
    with pytest.raises(InputError, match="no step from 'success'"):
        machine.step("success", (), [])


def test_only_reachable_configurations_are_imagined():
    # 11 on each target; the second counter is full in the first state, and the first spent after.
    assert configurations(load_task("puck-world").machine) == [
        *(("first", (left, 10)) for left in range(10, -1, -1)),
        *(("second", (0, left)) for left in range(10, -1, -1)),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("when: B,", "when: b,", 'unknown name "b".*\n.*Did you mean "B"'),
        ("to: repay", "to: repai", 'Did you mean "repay"'),
        ("add: {owed: 1}", "add: {owes: 1}", 'Did you mean "owed"'),
        ("add: {owed: 1}", "add: {owed: 0.5}", "whole numbers"),
        ("owed > 0", "2 * owed > 0", "neither an event nor a counter"),
        ("owed > 0", "__import__('os')", "unknown function"),
        ("{when: B,", "{whn: B,", 'Did you mean "when"'),
        ("reward: 1}", "reward: 1 / 0}", "no finite value"),
        ("start: 0, max: 5", "start: 9, max: 5", r"outside \[0, 5\]"),
        ("counters: {owed", "counters: {A: 0, owed", "already in use"),
        ("otherwise: stay", "start: cont", 'Did you mean "count"'),
        ("  A: row", "  row: row", "already in use"),
        ("  B: row", "  B: raw", 'Did you mean "row"'),
    ],
)
def test_a_fault_is_named_with_its_line(old, new, message):
    with pytest.raises(InputError, match=message) as caught:
        task(LETTERS.replace(old, new))
    assert caught.value.line == LETTERS[: LETTERS.index(old)].count("\n") + 1


def test_limits_of_size():
    with pytest.raises(InputError, match="2,097,152 cases"):
        Machine({"s": [{"when": f"e{i}"} for i in range(21)]})
    with pytest.raises(InputError, match="1 to 256 states"):
        Machine(dict.fromkeys(range(257), ()))
    with pytest.raises(InputError, match=r"task.yaml:\d+: .*2,000,006 configurations"):
        task(LETTERS.replace("max: 5", "max: 1e6"))


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        ("    repay:", "    spare: []\n    repay:", 'the state "spare" is unreachable'),
        ("to: success", "to: failure", 'the state "success" is unreachable'),
        ("    repay:", "      - when: A and B\n    repay:", '"A and B" of state "count" is never'),
        ("  otherwise: stay\n", "", 'missing from the state "count": none matches a step with no'),
        ("add: {owed: -1}", "add: {owed: -2}", '"owed" can go negative by the transition "C and'),
        ("add: {owed: 1}", "reward: 0.02", '"A" of state "count" pays 0.02 each time'),
        ("owed: -1}}", "owed: -1}, to: count, reward: 9}", "a reward cycle pays more"),
    ],
)
def test_check_finds(old, new, finding):
    found = faults(task(LETTERS.replace(old, new)).machine)
    assert finding in found[0]


def test_a_cycle_is_weighed_at_the_learners_discount():
    # For ever, 0.05 is worth 0.05 / (1 - gamma): 0.5 at 0.9, and 5 at 0.99. Finishing pays 1.
    machine = Machine({"s": [{"when": "a", "to": "success"}, {"reward": 0.05}]})
    assert (len(faults(machine, 0.9)), len(faults(machine, 0.99))) == (0, 1)


@pytest.mark.parametrize("name", ["letter-world", "office-world", "mail-office", "puck-world"])
def test_the_examples_have_no_findings(name):
    assert load_task(name).machine_faults() == []


@needs_data
def test_every_text_file_loads_and_runs_as_was_intended():
    files = sorted((DATA / "reward_machines").glob("*_t*.txt"))
    machines = {path.name: load_machine(path) for path in files}
    assert len(machines) == 7
    assert machines["cheetah_t1.txt"].step("0", (), "c") == ("1", (), 'info["reward_ctrl"]')
    for entry in golden("txt_machines"):
        machine = machines[entry["file"]]
        shaped = machine.shaped(0.9)
        for run in entry["runs"]:
            state = machine.start[0]
            for step in run:
                extra = shaped.step(state, (), step["events"])[2]
                state, _, reward = machine.step(state, (), step["events"])
                end = "success" if step["matched"] else "failure"
                assert state == (end if step["done"] else str(step["state"]))
                assert reward == step["intended_reward"]
                assert extra == pytest.approx(step["intended_shaped_reward"], abs=1e-6)


TEXT = """\
0 # first
[1, 2]
(0,1,'a&!b|c',ConstantRewardFunction(1))
(0,1,'d',ConstantRewardFunction(2))
(0,2,'b',ConstantRewardFunction(-1))
(0,0,'True',RewardForward())
(1,0,'a',ConstantRewardFunction(5))
"""


def test_a_task_takes_its_machine_file_into_its_text(tmp_path):
    file = saved(tmp_path / "m.txt", TEXT)
    events = "".join(f"  {event}: obs[0] == {i}\n" for i, event in enumerate("abcd"))
    loaded = load_task(saved(tmp_path / "t.yaml", f"events:\n{events}machine: m.txt\n"))
    file.unlink()
    for machine in (loaded.machine, task(loaded.text).machine):
        assert machine.states == ("0",)
        ends = [machine.step("0", (), events)[::2] for events in ("a", "d", "ab")]
        assert ends == [("success", 1), ("success", 2), ("failure", -1)]


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("0 # first", "print(0)", 1),
        ("[1, 2]", "[0]", 2),
        ("'d'", "'(d)'", 4),
        ("ConstantRewardFunction(2)", "exit()", 4),
        ("ConstantRewardFunction(2)", "ConstantRewardFunction(open('x'))", 4),
        ("(0,2,", "(0,", 5),
        ("(0,2,", "(0,2,,", 5),
    ],
)
def test_a_text_file_is_parsed_and_never_run(old, new, line, tmp_path):
    with pytest.raises(InputError) as caught:
        load_machine(path := saved(tmp_path / "m.txt", TEXT.replace(old, new)))
    assert (caught.value.file, caught.value.line) == (path, line)
