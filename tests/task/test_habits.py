"""What people write who know their plant from a textbook or from another tool."""

import re

import pytest
from support import ROOT, task

from reqward import InputError
from reqward.task.schema import TaskFile

MAGNET = """
horizon: 60
constants: {g: 9.81, k: 6.5e-5}
plant:
  state: [z, v]
  action: [I]
  uncertain: {m: [0.066, 0.07]}
  period: 0.002
  ode:
    z: v
    v: g - k / m * (I / z)**2
specs:
  - ensure 0.006 <= z <= 0.014
prove: {start: {z: [0.009, 0.011], v: 0}}
"""

MISREAD = [  # Python reads each of these, as something else than was meant
    ("[0.066, 0.07]", "0.068 +- 0.002", "[low, high]"),
    ("9.81", "9.81+-0.01", 'under "uncertain"'),
    ("[0.009, 0.011]", "0.009-0.011", "[low, high]"),
    ("v: g - k", "v: >\n      g  # gravity\n      - k", "is left out"),
    ("ensure 0.006 <= z <= 0.014", '"ensure 0.006 <= z # and z <= 1"', "is left out"),
]
HABITS = [
    ("[0.066, 0.07]", "0.068 ± 0.002", "[low, high]"),
    ("**2", "^2", 'operator "^" is not allowed'),
    ("k / m", "2k / m", '"2 * x"'),
    ("m * (", "m (", '"m * (...)"'),
    ("k / m", "lambda / m", "another name"),
    ("0.014", "14 mm", "without units"),
    ("0.014", "0.014 within 2", "during [2, inf]"),
    ("<= z <=", "≤ z ≤", "ASCII"),
    ("<= z <=", "<= |z| <=", "abs(x)"),
    ("<= z <=", "<= z && z <=", '"and"'),
    ("0.006 <= z <= 0.014", "z in [0, 1]", '"0 <= x <= 1"'),
    ("z: v", "z': v", '"z: ..."'),
    ("z: v", "dz/dt: v", '"z: ..."'),
    ("period:", "dt:", 'Did you mean "period"'),
    ("action:", "input:", 'Did you mean "action"'),
    ("horizon: 60", "horizon: 0.12", "counts steps"),
    ("g - k", "sin(t) - k", 'add a state with "t: 1"'),
]


@pytest.mark.parametrize(("old", "new", "advice"), HABITS)
def test_a_habit_is_answered_with_the_right_spelling(old, new, advice):
    with pytest.raises(InputError, match=re.escape(advice)) as caught:
        task(MAGNET.replace(old, new))
    assert caught.value.line == MAGNET[: MAGNET.index(old)].count("\n") + 1


@pytest.mark.parametrize(("old", "new", "advice"), MISREAD)
def test_a_likely_misreading_is_named_and_the_task_still_opens(old, new, advice):
    line = MAGNET[: MAGNET.index(old)].count("\n") + 1
    with pytest.warns(UserWarning, match=rf"(?s):{line}: .*{re.escape(advice)}"):
        task(MAGNET.replace(old, new))


@pytest.mark.filterwarnings("error")
def test_one_number_or_formula_is_still_a_start():
    assert task(MAGNET.replace("v: 0", "v: -1e-3")).start["v"] == (-0.001, -0.001)
    assert task(MAGNET.replace("v: 0", "v: g - 9.81")).start["v"] == (0, 0)


def test_the_reference_names_every_key():
    schema, page = TaskFile.model_json_schema(), (ROOT / "docs" / "tasks.md").read_text()
    sections = [schema, *schema["$defs"].values()]
    keys = {key for section in sections for key in section.get("properties", ())}
    assert {key for key in keys if not re.search(rf"[`{{ ]{key}[`:]", page)} == set()
