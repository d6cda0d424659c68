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

HABITS = [
    ("9.81", "9.81+-0.01", 'under "uncertain"'),
    ("9.81", "9.81 ± 0.01", 'under "uncertain"'),
    ("g - k", "g +- 0.1 - k", 'under "noise"'),
    ("<= 0.014", "<= 0.014 +/- 0.001", '"+-"'),
    ("[0.066, 0.07]", "[0.066 +- 0.001, 0.07]", '"+-"'),
    ("[0.066, 0.07]", "0.068 +- -0.002", "cannot be negative"),
    ("[0.009, 0.011]", "0.009-0.011", "[low, high]"),
    ("v: g - k", "v: >\n      g  # gravity\n      - k", "would hide"),
    ("ensure 0.006 <= z <= 0.014", '"ensure 0.006 <= z # and z <= 1"', "would hide"),
    ("ensure 0.006 <= z <= 0.014", '"ensure z <= 1 during [0, 1] # [0, 9]"', "would hide"),
    ("period: 0.002", "sensor_noise: [-0.2, 0.2]\n  period: 0.002", "[[low, high], [low, high]]"),
    ("specs:", "noise: {z: 1}\nspecs:", 'belongs under "plant"'),
    ("<= z <=", "<= sum(z) <=", "does not run over time"),
    ("<= z <=", "<= max(abs(z)) <=", "does not run over time"),
    ("<= z <=", "<= mean(obs[0]) <=", "does not run over time"),
    ("**2", "^2", 'operator "^" is not allowed'),
    ("k / m", "2k / m", '"2 * x"'),
    ("m * (", "m (", '"m * (...)"'),
    ("k / m", "lambda / m", "another name"),
    ("0.014", "14 mm", "without units"),
    ("0.014", "0.014 within 2", '"conquer p within T"'),
    ("<= z <=", "≤ z ≤", "ASCII"),
    ("<= z <=", "<= |z| <=", "abs(x)"),
    ("<= z <=", "<= z && z <=", '"and"'),
    ("0.006 <= z <= 0.014", "z in [0, 1]", '"0 <= x <= 1"'),
    ("z: v", "z': v", '"z: ..."'),
    ("z: v", "dz/dt: v", '"z: ..."'),
    ("period:", "dt:", 'Did you mean "period"'),
    ("action:", "input:", 'Did you mean "action"'),
    ("horizon: 60", "horizon: 0.12", "counts steps"),
    ("ensure 0.006 <= z <= 0.014", "maximize z", '"minimize -x"'),
    ("<= z <=", "<= integral(z) <=", "total(e)"),
    ("0.014", "0.014 while v > 0", '"ensure p whenever q"'),
    ("0.014", "0.014 unless v > 0", '"ensure p until q"'),
    ("0.014", "0.014 settles within 0.1", '"ensure p settles within T whenever q"'),
    ("<= z <=", "<= t <=", " time,"),
    ("period:", "delay: [0, 2]\n  period:", "randomize.action_delay"),
    ("period:", "memory: {e: e + z}\n  period:", "at the top level"),
    ("period:", "sensor_noise: {m: 1}\n  period:", "Observations: v, z"),
    ("period:", "sensor_noise: 1\n  period:", "{x: 0.1}"),
    ("g - k", "sin(t) - k", 'add a state with "t: 1"'),
]


@pytest.mark.parametrize(("old", "new", "advice"), HABITS)
def test_a_habit_is_answered_with_the_right_spelling(old, new, advice):
    with pytest.raises(InputError, match=re.escape(advice)) as caught:
        task(MAGNET.replace(old, new))
    assert caught.value.line == MAGNET[: MAGNET.index(old)].count("\n") + 1


@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ("1 +- 0.9", (0.1, 1.9)),
        ("1+-0.9", (0.1, 1.9)),
        ("-1 ± 0.5", (-1.5, -0.5)),
        ("g +/- 0.1 * g", (8.829, 10.791)),
        ("+-0.2", (-0.2, 0.2)),
    ],
)
def test_plus_minus_is_a_range_wherever_one_is_taken(text, ends):
    more = f"noise: {{z: {text}}}\n  sensor_noise: [0, {text}]\n  period"
    changed = MAGNET.replace("[0.066, 0.07]", text).replace("v: 0", f"v: {text}")
    parsed = task(changed.replace("period", more).replace("[I]", f"{{I: {text}}}"))
    plant = parsed.plant
    ranges = parsed.start["v"], plant.uncertain["m"], plant.noise[0], plant.sensor_noise[1]
    assert [*ranges, plant.action["I"]] == [pytest.approx(ends, abs=1e-14)] * 5


def test_one_number_as_noise_is_a_size():
    plant = task(
        MAGNET.replace("period", "noise: {v: 0.2}\n  sensor_noise: [0.1, 0]\n  period")
    ).plant
    assert (plant.noise, plant.sensor_noise) == (((0, 0), (-0.2, 0.2)), ((-0.1, 0.1), (0, 0)))


@pytest.mark.parametrize("shown", ["v", "2*z"])
def test_sensor_noise_can_be_given_by_name(shown):
    keys = f"observe: [z, {shown}]\n  sensor_noise: {{{shown}: 0.1}}\n  period"
    assert task(MAGNET.replace("period", keys)).plant.sensor_noise == ((0, 0), (-0.1, 0.1))


def test_a_printed_negative_coefficient_is_no_plus_minus():
    assert str(task(MAGNET.replace("z: v", "z: v+-0.5*z")).plant.dynamics[0]) == "v + (-0.5 * z)"


@pytest.mark.parametrize("key", ["noise: {x: 1}", "start: {x: 1}", "sensor_noise: [1]", "dt: 1"])
@pytest.mark.parametrize("spec", ["ensure x <= 1", 'ensure "x" <= 1'])
def test_a_misplaced_key_is_never_taken_for_a_note(key, spec):
    text = f"variables: [{{name: x, fn: 'obs[0]'}}]\nspecs: ['{spec}']\n"
    with pytest.raises(InputError, match="unknown key"):
        task(text + key)
    if '"' in spec:
        assert task(text + "author: me").good_end


@pytest.mark.filterwarnings("error")
def test_one_number_or_formula_is_still_a_start():
    assert task(MAGNET.replace("v: 0", "v: -1e-3")).start["v"] == (-0.001, -0.001)
    assert task(MAGNET.replace("v: 0", "v: g - 9.81")).start["v"] == (0, 0)


def test_the_reference_names_every_key():
    schema, page = TaskFile.model_json_schema(), (ROOT / "docs" / "tasks.md").read_text()
    sections = [schema, *schema["$defs"].values()]
    keys = {key for section in sections for key in section.get("properties", ())}
    assert {key for key in keys if not re.search(rf"[`{{ ]{key}[`:]", page)} == set()
