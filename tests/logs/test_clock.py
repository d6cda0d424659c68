"""A log with timestamps is judged by time, and not by row."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from click.testing import CliRunner
from support import saved, task

from reqward import InputError, monitor_log
from reqward.cli.logs import monitor
from reqward.logs import table

TASK = "horizon: 100\nperiod: 0.1\nvariables: {x: 'obs[0]'}\n"
CLOCKS = {
    "time": lambda t: f"{t:.3f}",
    "Time (s)": lambda t: f"{t + 7:.3f}",
    "t [ms]": lambda t: f"{1000 * t:.0f}",
    "timestamp": lambda t: str(1_798_900_000_000_000_000 + round(t * 1e9)),
    "stamp": lambda t: (
        (datetime(2026, 12, 31, 23, 59, 58) + timedelta(seconds=t)).isoformat() + "Z"
    ),
    "TIME": lambda t: f"10:00:{t:06.3f}",
}


def status(tmp_path, spec, times, values=0, clock="time", text=TASK):
    rows = (f"{CLOCKS[clock](t)},{x}\n" for t, x in np.broadcast(times, values))
    files = saved(tmp_path / "t.yaml", f"{text}specs: ['{spec}']"), tmp_path / "log.csv"
    files[1].write_text(f"{clock},x\n" + "".join(rows))
    done = CliRunner().invoke(monitor, [*map(str, files)])
    return 2 if isinstance(done.exception, InputError) else done.exit_code


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("rate", [10, 100])
def test_windows_follow_the_timestamps(clock, rate, tmp_path):
    times = np.arange(4 * rate) / rate
    for at, expected in ((1.9, 0), (2, 1), (3, 1), (3.1, 0)):
        spike = 5 * np.isclose(times, at)
        assert status(tmp_path, "ensure x <= 1 during [2, 3]", times, spike, clock) == expected


@pytest.mark.parametrize("seed", range(12))
def test_prev_is_the_value_one_period_before(seed, tmp_path, monkeypatch):
    rng, per_step = np.random.default_rng(seed), (1, 2, 10)[seed % 3]
    monkeypatch.setattr(table, "CHUNK_CELLS", int(rng.integers(2, 60)))
    x = rng.normal(size=200).cumsum().round(2)
    times = (np.arange(200) + np.append(0, rng.uniform(-0.1, 0.1, 199))) / (10 * per_step)
    most = np.abs(x - x[np.maximum(np.arange(200) - 2 * per_step, 0)]).max()
    for limit, expected in ((most + 0.001, 0), (most - 0.001, 1)):
        assert status(tmp_path, f"ensure abs(x - prev(prev(x))) <= {limit}", times, x) == expected


@pytest.mark.parametrize(
    ("spec", "times", "expected"),
    [
        ("ensure x <= 1", [0, 0.1, 0.4, 0.5], 0),  # three intervals are no gap yet
        ("ensure x <= 1", [0, 0.1, 0.5, 0.6], 3),
        ("ensure x <= 1", [0, 10], 3),
        ("ensure x <= 1", [0, 0.01, 0.02, 0.07, 0.08], 3),
        ("ensure x - prev(x) <= 1", [0, 0.1, 0.3, 0.4], 3),
        ("ensure x <= 1", [0.2, 0.1, 0], 2),
        ("ensure x <= 1", [0, 0.1, 0.2, 0, 0.1], 2),
        ("ensure x <= 1", [0, 100, 200], 2),  # milliseconds, most likely
        ("ensure x <= 1 during [0.3, inf]", [0, 0.1, 0.2], 3),
        ("ensure x <= 1 during [0.1, 0.3]", [0, 0.1, 0.2], 3),
        ("ensure x <= 1 during [0.1, 0.2]", [0, 0.1, 0.2], 0),
        ("ensure x <= 1 during [0.1, 0.1]", [0, 0.2, 0.3], 3),
        ("conquer x <= 1", np.arange(200) / 100, 3),  # 200 rows, but 20 of the 100 steps
        ("conquer x <= 1", np.arange(101) / 10, 0),
    ],
)
def test_what_a_log_does_not_show_never_passes(spec, times, expected, tmp_path):
    assert status(tmp_path, spec, times) == expected


def test_a_window_in_steps_needs_rows_that_are_steps(tmp_path):
    spec, text = "ensure x <= 1 during [1, 2]", TASK.replace("period: 0.1\n", "")
    assert status(tmp_path, spec, [0, 0.1, 0.2], text=text) == 2
    assert status(tmp_path, spec, [0, 1, 2], text=text) == 0


def test_the_unit_of_time_may_be_in_the_row_below(tmp_path):
    log = saved(tmp_path / "log.csv", "time,x\nms,m\n0,0\n100,0\n200,5\n")
    [entry] = monitor_log(task(f"{TASK}specs: [ensure x <= 1]"), log)["requirements"]
    assert entry["first_violation"] == {"step": 2, "line": 5, "time": 200}


def test_a_variable_is_no_clock(tmp_path):
    heater = task("variables: {T: 'obs[0]'}\nspecs: [ensure T <= 30]")
    for header in "Tt":
        assert monitor_log(heater, saved(tmp_path / "log.csv", f"{header}\n25\n20\n"))["safe"]


@pytest.mark.parametrize("separator", ";\t")
def test_a_point_is_decimal_only_if_some_number_shows_it(separator, tmp_path):
    def scored(*rows):
        text = "\n".join(["time,p", *rows]).replace(",", separator)
        pump = task("variables: {p: 'obs[0]'}\nspecs: [ensure p <= 1000]")
        return monitor_log(pump, saved(tmp_path / "log.csv", text))

    with pytest.raises(InputError, match=r':3: "1\.250" may have a thousands separator'):
        scored("0,980", "1,1.250")
    assert scored("0,980", "1,1.250", "2,0.5")["safe"]
    assert scored("0.0,980", "1.0,1.250")["safe"]
