"""Logs with gaps and faults get the right answer, or an error that names the cause."""

import numpy as np
import pytest
from rigs import ROOM, room_rows, save
from support import task

import reqward

ROWS = room_rows(rows=400)
TIMED = np.c_[60.0 * np.arange(400), ROWS]
UNEVEN = np.c_[np.random.default_rng(0).uniform(10, 110, 400).cumsum(), ROWS]


def test_gaps_and_empty_cells_are_left_out(tmp_path):
    rows = np.delete(TIMED, [100, *range(200, 230)], axis=0)
    rows[:, 0] += np.random.default_rng(0).uniform(-5, 5, len(rows))
    rows[50, 1] = np.nan
    result = reqward.fit_plant(task(ROOM), save(tmp_path / "a.csv", "time,T,power", rows))
    assert (result.verdict, result.steps) == ("consistent", 368 - 2 - 2)
    assert result.noise["T"].largest < 0.1
    assert result.notes[0].startswith("4 step(s) have a gap")


def test_a_variable_s_column_stands_for_its_state(tmp_path):
    log = save(tmp_path / "a.csv", "time [ms],warmth,POWER", TIMED * [1000, 1, 1])
    assert reqward.fit_plant(task(ROOM + "variables: {warmth: T}"), log).verdict == "consistent"


def test_a_glitch_is_named(tmp_path):
    rows = ROWS.copy()
    rows[100, 0] += 5
    result = reqward.fit_plant(task(ROOM), save(tmp_path / "a.csv", "T,power", rows))
    assert any("line 102 of" in note for note in result.notes)


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("Temp,power", ROWS, r'a.csv:1: there is no column for "T"'),
        ("T,powr", ROWS, r'(?s)no column for "power".*Did you mean "powr"'),
        ("T,power", ROWS[:0], "no row of values"),
        ("time,T,power", TIMED[:1], "0 usable steps in 1 rows"),
        ("T,power", ROWS[:30], "29 usable steps in 30 rows; the fit needs 50"),
        ("time,T,power", TIMED[::2], "the rows are 120 s apart, and the task's period is 60 s"),
        ("time,T,power", UNEVEN, r"a.csv:\d+: the times are uneven"),
        ("time,T,power", TIMED * [0, 1, 1], "the same time"),
        ("time,T,power", np.vstack([TIMED, TIMED]), "a.csv:402: the time falls"),
        ("T,power", ROWS * [1e200, 1], 'a.csv:2: "T" is 1.6e.201, which is too large'),
    ],
)
def test_a_log_that_cannot_be_fitted_is_refused(tmp_path, header, rows, message):
    with pytest.raises(reqward.InputError, match=message):
        reqward.fit_plant(task(ROOM), save(tmp_path / "a.csv", header, rows))


def test_a_row_outside_the_equations_domain_is_named(tmp_path):
    text = ROOM.replace("(T - 10)", "sqrt(T - 17)")
    with pytest.raises(reqward.InputError, match=r'csv:2: the equation of "T" has no finite value'):
        reqward.fit_plant(task(text), save(tmp_path / "a.csv", "T,power", ROWS))


def test_a_log_is_never_replaced_and_a_task_needs_a_plant(tmp_path):
    log = save(tmp_path / "a.csv", "T,power", ROWS)
    with pytest.raises(reqward.InputError, match="this is a log"):
        reqward.fit_plant(task(ROOM), log, out=log, overwrite=True)
    with pytest.raises(reqward.InputError, match="no plant to fit"):
        reqward.fit_plant("ant", log)


def test_signals_with_times_of_their_own_give_the_fit_of_a_row_for_each_step(tmp_path):
    """Each arrives a second after the one before, as PlotJuggler saves a bag."""
    names = [*task(ROOM).plant.state, *task(ROOM).plant.action]
    lines = [",".join(["__time", *(f"/room/{name}" for name in names)])]
    for time, *values in TIMED:
        for place, value in enumerate(values):
            lines.append(
                f"{time + place}{',' * (place + 1)}{value}{',' * (len(names) - place - 1)}"
            )
    (tmp_path / "sparse.csv").write_text("\n".join(lines))
    mapped = ", ".join(f"{name}_: {{fn: {name}, column: /room/{name}}}" for name in names)
    text = task(f"{ROOM}\nvariables: {{{mapped}}}")
    sparse = reqward.fit_plant(text, [tmp_path / "sparse.csv"], out=tmp_path / "a.yaml")
    dense = save(tmp_path / "dense.csv", ",".join(["time", *names]), TIMED)
    clean = reqward.fit_plant(task(ROOM), [dense], out=tmp_path / "b.yaml")
    for name, constant in clean.constants.items():
        assert sparse.constants[name].estimate == pytest.approx(constant.estimate, 2e-2)
