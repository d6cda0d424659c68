"""`monitor` scores a log as an episode is scored, and reads it however it was saved."""

import gzip
import json

import numpy as np
import pytest
from click.testing import CliRunner
from support import saved, task

from reqward import InputError, monitor_log
from reqward.cli.logs import monitor
from reqward.logs import table
from reqward.monitor.episode import Monitor
from reqward.report.log import MinMaxEnvelope

TASK = """
horizon: 4
variables: {x: "obs[0]", v: "obs[1]", size: "abs(obs[0])", push: "action[0]"}
specs: [ensure size <= 2, conquer x <= 0.5, encourage v >= prev(v)]
"""
LOG = "time,x,v\n0,1.5,0\n0.1,1.25,-1\n0.2,0.75,-0.5\n0.3,0.25,0\n"
SPECS = [
    "ensure x <= 8",
    "ensure jump <= 6 during [2, 9]",
    "ensure x - prev(prev(y)) >= -7",
    "achieve x == 4 and y > 5",
    "achieve y < 1 and x < 2",
    "conquer x + y >= 6",
    "encourage jump <= 2",
    "encourage x > prev(y)",
]
MACHINE = """
events: {high: x >= 7, low: y <= 1, worst: x + y >= 17}
machine:
  counters: {n: {max: 2}}
  states:
    a: [{when: worst, to: failure}, {when: high, to: b, add: {n: 1}}]
    b: [{when: low and n >= 2, to: success}, {when: low, to: a}]
"""


def scored(tmp_path, log, text=TASK, **options):
    (tmp_path / "log.csv").write_bytes(log if isinstance(log, bytes) else log.encode())
    return monitor_log(task(text), tmp_path / "log.csv", **options)


@pytest.mark.parametrize("seed", range(80))
def test_chunks_give_what_the_monitor_gives_step_by_step(seed, tmp_path, monkeypatch):
    rng, staged = np.random.default_rng(seed), seed % 4 == 0
    pool = [spec for spec in SPECS if not staged or spec.startswith("en")]
    specs = rng.choice(pool, rng.integers(1, 5), replace=False).tolist()
    horizon, rows = rng.integers(2, 40), rng.integers(0, 10, (rng.integers(1, 40), 2))
    text = f"horizon: {horizon}\nspecs: {json.dumps(specs)}\n{MACHINE * staged}"
    text += 'variables: {x: "obs[0]", y: "obs[1]", jump: "abs(x - prev(x))"}\n'
    monkeypatch.setattr(table, "CHUNK_CELLS", rng.integers(2, 20))

    result = scored(tmp_path, "x,y\n" + "".join(f"{x},{y}\n" for x, y in rows), text)

    parsed, truths = task(text), []
    episode, whole = (
        Monitor(parsed, on_plant=False, batched=False, graded=False, ends=ends)
        for ends in (True, False)
    )
    for step, row in enumerate(rows):
        for each in [whole, episode][: 1 + (step <= horizon)]:
            (each.step if step else each.start)(row, None, {}, None, None)
        truths.append(whole.truths)
    outcome = episode.outcome()
    assert result["episode"] == {"safe": outcome.safe, "score": pytest.approx(outcome.score)}
    assert (result["steps"], result["target"]) == (outcome.steps, outcome.target)
    assert result["safe"] == whole.outcome().safe
    assert result["machine"] == (whole.machine_state._asdict() if staged else None)
    for entry, held in zip(result["requirements"], np.array(truths, bool).T, strict=True):
        assert entry["held"] == pytest.approx(held.mean())
        if entry["spec"].startswith("ensure"):
            first = entry["first_violation"]
            assert (first and first["line"]) == (None if held.all() else held.argmin() + 2)
        else:
            assert entry["result"] == pytest.approx(outcome.requirements[entry["spec"]])


def test_a_violation_after_the_episode_is_not_hidden(tmp_path):
    result = scored(tmp_path, LOG + "0.4,0,0\n0.5,0.6,0\n0.6,-2.5,0\n")
    assert (result["safe"], result["target"], result["comfort"]) == (False, True, 3 / 4)
    assert (result["ended"], result["steps"], result["rows"]) == ("horizon", 4, 7)
    assert (result["score"], result["episode"]["score"]) == (0.5 + 3 / 16, 1.5 + 3 / 16)
    assert [entry["first_violation"] for entry in result["requirements"]] == [
        {"step": 6, "line": 8, "time": 0.6},
        {"step": 5, "line": 7, "time": 0.5},
        {"step": 1, "line": 3, "time": 0.1},
    ]


@pytest.mark.parametrize(
    "log",
    [
        "\ufeff" + LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r"),
        LOG.replace(",", ";").replace(".", ","),
        LOG.replace(",", "\t").replace(".", ","),
        LOG.replace(",", "   "),
        LOG.replace("\n", ",a 'b' c\n").replace(",", " | ").replace("'b'", "b", 1),
        LOG.replace("\n", ",|v|\n"),
        LOG.replace(",", ",\t"),
        LOG.replace(",", " , ").upper(),
        LOG.replace("\n", ",\n").replace("-", "−"),
        LOG.replace("\n", "\n\n,,\n# a note\n"),
        LOG.replace("1.25", '"1.25"').replace("time,x,v", "# Time,obs[0],v"),
        "Trial 3, time x v only\nsep=,\n\n" + LOG.rstrip(),
        LOG.replace("v\n", "v\n[s],m,m/s²\n"),
        LOG.replace("v\n", "v\n-,%,\n"),
        LOG.replace("v\n", "v\n(s),°C,1/min\n"),
        LOG.replace(",", ";").replace(".", ",").replace("\n", ";a, b\n"),
        LOG.replace("\n", ',say "it\'s" so\n'),
        "Größe\n".encode("latin-1") + LOG.encode(),
    ],
)
@pytest.mark.parametrize("cells", [1, 1000])
def test_a_log_means_the_same_however_it_is_saved(log, cells, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_CELLS", cells)
    result = scored(tmp_path, log)
    assert (result["rows"], result["score"]) == (4, 1.5 + 2 / 3 / 4)
    assert result["requirements"][2]["first_violation"]["time"] == 0.1


def test_packed_logs_flags_dates_and_a_start_without_an_action(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_CELLS", 1)
    log = 'Stamp,note,hit,push\n12:00,"two\nlines",false,\n12:01,,TRUE,0.5\n'
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(log.encode()))
    text = "variables: {hit: \"info['hit']\", push: 'action[0]'}\nspecs: [ensure hit + push < 1]"
    [entry] = monitor_log(task(text), tmp_path / "log.csv.gz")["requirements"]
    assert entry["first_violation"] == {"step": 1, "line": 4, "time": "12:01"}


@pytest.mark.parametrize(
    ("log", "line", "message"),
    [
        (LOG.replace(",v", ",vv"), 1, 'no column for the variable "v".\n  Did you mean "vv"'),
        (LOG.replace("time", "x"), 1, '2 columns named "x"'),
        (LOG.replace("0.75", "0.75 m"), 4, '"0.75 m" in the column "x" is not a number'),
        ('a,b,x,v\n"1,2",0,0\n', 2, "3 cells, not 4"),
        ("x,v\n0,0\n#DIV/0!,0\n", 3, "is not a number"),
        (LOG.replace("0.75", "nan"), 4, "has no value"),
        (LOG.replace("0.75", ""), 4, "has no value"),
        (LOG.replace("0.75", "0,75"), 4, "4 cells, not 3"),
        (LOG + "0.4,0", 6, "2 cells, not 3"),
        (LOG + '0.4,"0,0\n', 6, "not CSV"),
        ('x,v\n1,0\n"1,250",0\n', 3, "thousands"),
        ("x;v\n0,5;0\n1.250;0\n", 3, "thousands"),
        ("x,v\nn/a,n/a\n0,0\n", 2, "is not a number"),
        ("x,v\n1 m,2 m\n0,0\n", 2, "is not a number"),
        ("time,x,v\nticks,m,m\n0,0,0\n", 1, '"ticks" is no unit of time'),
        ("x,v\n", None, "no row"),
        ("\n", None, "is empty"),
        (LOG.encode("utf-16"), None, "not UTF-8"),
    ],
)
@pytest.mark.parametrize("cells", [1, 1000])
def test_errors_give_the_line(log, line, message, cells, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_CELLS", cells)
    with pytest.raises(InputError, match=message) as caught:
        scored(tmp_path, log)
    assert (caught.value.file, caught.value.line) == (tmp_path / "log.csv", line)


def test_the_outline_keeps_one_row_in_many():
    outline, values = MinMaxEnvelope(1), np.ones((1, 50_000))
    values[0, 777], values[0, 5] = -3, np.inf
    for part in np.array_split(values, 7, axis=1):
        outline.take(part)
    assert outline.width == 32
    assert np.flatnonzero(outline.low == -3).tolist() == [777 // 32]
    assert np.nanmax(outline.high) == 1


@pytest.mark.parametrize(
    ("log", "status", "words"),
    [
        (LOG + "0.4,0,0\n", 0, "safe, target met"),
        (LOG, 3, "the log ends before the horizon"),
        (LOG + "0.4,0.6,0\n", 1, "target MISSED"),
        (LOG + "0.4,0,0\n0.5,-3,0\n", 1, "first violated on line 7, step 5, time 0.5"),
        ("x,v,alarm\n,,stale\n0,0,\n", 3, "from line 2"),
        ("x,v,alarm\n0,0,\n,,stale\n", 3, "from line 3"),
    ],
)
def test_the_command(log, status, words, tmp_path):
    files = [str(saved(tmp_path / "t.yaml", TASK)), str(saved(tmp_path / "log.csv", log))]
    done = CliRunner().invoke(monitor, files)
    assert (done.exit_code, words in done.output) == (status, True), done.output
    record = json.loads(CliRunner().invoke(monitor, [*files, "--json"]).output)
    assert list(record)[:5] == ["safe", "target", "comfort", "score", "requirements"]


def test_the_plot_marks_violations(tmp_path):
    scored(tmp_path, LOG, plot=tmp_path / "log.svg")
    picture = (tmp_path / "log.svg").read_text()
    assert "encourage v &gt;= prev(v)" in picture
    assert "first violation" in picture
