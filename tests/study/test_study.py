import csv
import json
import shutil

import pytest
from click.testing import CliRunner
from study_support import STUDY, TASK, Inline, logged, timeless, write_study
from support import ROOT

from reqward import InputError, evaluate_policy, run_study, train_task
from reqward.cli.studies import study as command
from reqward.evidence.run_folder import RunFolder
from reqward.report import study as page

ONE = STUDY.replace("[hprs, tltl]", "[hprs]").replace("seeds: 2", "seeds: 1")
CHARTS = page._charts
RUN = "runs/slider/hprs/seed-0"


@pytest.fixture(autouse=True)
def _in_a_folder_and_without_charts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(page, "_charts", lambda *_: [])


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("reqward.study.run.open_workers", lambda *_: Inline())
    return lambda text, task=TASK, **options: run_study(
        write_study(tmp_path, text, task), out="out", **options
    )


def policies(folder):
    return {path.parent: path.stat().st_mtime_ns for path in folder.glob("out/**/policy.onnx")}


def table(path):
    with open(path, newline="") as stream:
        return list(csv.DictReader(stream))


def test_a_run_is_what_train_and_eval_make_of_its_task(run, tmp_path):
    (row,) = run(ONE + "evaluation: {constants: {goal: 0.7}}")["runs"]
    folder = RunFolder(tmp_path / "out" / RUN)
    train_task(folder.task, out="alone")
    assert folder.policy.read_bytes() == RunFolder("alone").policy.read_bytes()

    (tmp_path / "wide.yaml").write_text(TASK.replace("goal: 0.4", "goal: 0.7"))
    wide, narrow = (
        evaluate_policy(t, folder.policy, episodes=20) for t in ("wide.yaml", folder.task)
    )
    assert {key: row[key] for key in wide.rates} == wide.rates != narrow.rates
    assert (row["PAM"], row["requirements"], row["steps"]) == (wide.score, wide.requirements, 128)


def test_property_files_travel_with_their_task(run, tmp_path, monkeypatch):
    monkeypatch.setattr("reqward.study.run.open_workers", lambda *_: Inline(share_disk=False))
    fact = "(declare-const X_0 Real) (declare-const Y_0 Real) (assert (>= Y_0 2))"
    (tmp_path / "fact.vnnlib").write_text(fact + " (assert (>= X_0 -1)) (assert (<= X_0 1))")
    first = run(ONE, task := TASK + "properties: [fact.vnnlib]")
    folder = RunFolder(tmp_path / "out" / RUN)
    assert (folder.properties / "0-fact.vnnlib").read_text().startswith(fact)

    before = policies(tmp_path)
    train_task(folder.task, out=folder.path)  # takes the folder for its own
    assert folder.read("episodes")
    assert (run(ONE, task), policies(tmp_path)) == (first, before)


def test_finished_runs_are_kept_when_the_study_grows_or_is_evaluated_otherwise(run, tmp_path):
    first, before = run(ONE), policies(tmp_path)
    grown = run(STUDY, "# reworded\n" + TASK)
    assert grown["runs"][0] == first["runs"][0]
    assert before.items() < (before := policies(tmp_path)).items()
    assert run(STUDY + "evaluation: {constants: {goal: 9}}")["summary"][0]["S+T"]["mean"] == 1
    assert run(STUDY) == grown
    assert grown["summary"][0]["S+T"]["mean"] < 1
    assert policies(tmp_path) == before


def test_a_changed_run_is_refused_and_with_overwrite_only_it_is_replaced(run, tmp_path):
    text = STUDY.replace("seeds: 2", "seeds: 1")
    run(text)
    before, report = policies(tmp_path), (tmp_path / "out/report.html").read_text()
    for study, task, section in (
        (text.replace("128", "256"), TASK, "train"),
        (text, TASK.replace("<= 1.5", "<= 1.4"), "specs"),
        (changed := text.replace("tltl", "{name: tltl, horizon: 3}"), TASK, "horizon"),
    ):
        with pytest.raises(InputError, match=f"differs in {section}"):
            run(study, task)
    assert (policies(tmp_path), (tmp_path / "out/report.html").read_text()) == (before, report)
    result = run(changed, overwrite=True)
    assert [p.parent.name for p, time in policies(tmp_path).items() if time != before[p]] == [
        "tltl"
    ]
    assert not result["runs"][1]["resumed"]
    assert "The methods of slider were evaluated under different conditions." in result["notes"]


@pytest.mark.parametrize("share_disk", [True, False])
def test_an_interrupted_run_goes_on_from_its_checkpoint(run, tmp_path, monkeypatch, share_disk):
    monkeypatch.setenv("HAZARD", f"interrupt:{tmp_path}")
    with pytest.raises(KeyboardInterrupt):
        run(ONE)
    monkeypatch.setattr("reqward.study.run.open_workers", lambda *_: Inline(share_disk))
    result = run(ONE)  # from the start, it would reach the hazard again
    assert (result["runs"][0]["resumed"], result["runs"][0]["steps"]) == (True, 128)
    assert any("checkpoint" in note for note in result["notes"])


def test_a_killed_local_worker_is_replaced(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("HAZARD", f"die:{tmp_path}")
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    result = run_study(write_study(tmp_path, STUDY), jobs=1)
    assert [(row["status"], row["resumed"]) for row in result["runs"]] == [
        ("finished", True),
        *[("finished", False)] * 3,
    ]
    assert len({pid for pid, _ in logged(tmp_path)}) == 2
    assert result["out"] == "runs/study-study"
    printed = capfd.readouterr()
    assert (printed.out, "an environment may print" in printed.err) == ("", True)


@pytest.mark.usefixtures("run")
def test_a_failed_run_is_shown_as_failed_and_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_charts", CHARTS)
    brittle = '{name: "../$x$", reward: pam, env: {kwargs: {brittle: true}}}'
    methods = f'{{name: "=1+1", reward: hprs}}, {brittle}'
    text = ONE.replace("hprs", methods).replace(
        "slider.yaml", '{task: slider.yaml, name: "<script>"}'
    )
    with pytest.warns(UserWarning, match="seed 0 failed: RuntimeError"):
        done = CliRunner().invoke(command, [str(write_study(tmp_path, text)), "--out", "out"])
    assert done.exit_code == 3
    assert "Failed: <script>, ../$x$, seed 0: RuntimeError: <b>snapped</b>" in done.stdout
    assert "  ../$x$  0, 1 failed  -" in done.stdout

    good, bad = table("out/results.csv")
    assert (good["method"], good["status"], good["S"]) == ("'=1+1", "finished", "1.0")
    assert (bad["status"], bad["S"], bad["S+T"], bad["PAM"]) == ("failed", "", "", "")
    assert bad["cause"] == "RuntimeError: <b>snapped</b>"
    assert {row["mean"] for row in table("out/summary.csv") if row["failed"] == "1"} == {""}
    assert {row["method"] for row in table("out/curves.csv")} == {"'=1+1"}
    html = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;snapped" in html
    assert ("<script" in html, "<b>snapped" in html, html.count("<img")) == (False, False, 4)
    assert len(list(tmp_path.glob("out/runs/*/*/seed-0/run.json"))) == 2


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("tltl", "{name: tltl, train: {options: {gama: 1}}}", 2, 'slider, tltl: .*option "gama"'),
        ("episodes: 20", "env: Nowhere-v0", 1, "slider, hprs: cannot make"),
        ("episodes: 20", "evaluation: {env: {kwargs: {size: 2}}}", 1, "not those of training"),
    ],
)
def test_every_method_is_checked_before_any_is_trained(run, tmp_path, old, new, line, message):
    with pytest.raises(InputError, match=message) as caught:
        run(STUDY.replace(old, new))
    assert caught.value.line == line
    assert not (tmp_path / "out/runs").exists()


def test_a_folder_that_is_in_use_or_holds_something_else_is_refused(run, tmp_path):
    with RunFolder("out").locked(), pytest.raises(InputError, match="is using this folder"):
        run(ONE)
    (tmp_path / "out/thesis.tex").touch()
    with pytest.raises(InputError, match="is not a study"):
        run(ONE, overwrite=True)
    record = {"format": "reqward-study", "version": 1, "name": "other"}
    (tmp_path / "out/study.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match='another study, "other"'):
        run(ONE)


@pytest.mark.parametrize("fixture", ["study-v1", "study-v2"])
def test_a_stored_study_opens_and_needs_no_training(fixture, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures" / fixture, tmp_path, dirs_exist_ok=True)
    stored = json.loads((tmp_path / "out/study.json").read_text())
    monkeypatch.setattr("reqward.study.run.work", None)
    done = CliRunner().invoke(command, ["study.yaml", "--out", "out", "--json"])
    assert done.exit_code == 0
    result = timeless(json.loads(done.stdout))
    assert result["runs"] == timeless(stored)["runs"]
    assert result["summary"] == stored["summary"]
