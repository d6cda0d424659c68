"""Statistics and words, from runs whose results are made up."""

import pytest
from study_support import write_study

from reqward.report.findings import findings
from reqward.study.folder import StudyFolder, StudyRun
from reqward.study.plan import load_study
from reqward.study.pool import Failure
from reqward.study.summary import summarise

STUDY = """
tasks: [{task: slider.yaml, name: a}, {task: slider.yaml, name: b}]
methods: [sparse, hprs, tltl]
seeds: 3
steps: 10
"""
COMFORT = "encourage abs(u) <= 0.02"
SUCCESS = {  # of each seed; None fails
    ("a", "sparse"): [0.0, 0.1, 0.2],
    ("a", "hprs"): [0.7, 0.8, 0.9],
    ("a", "tltl"): [0.4, None, 1.0],
    ("b", "sparse"): [0.0, 0.0, 0.0],
    ("b", "hprs"): [0.0, 0.3, 0.6],
    ("b", "tltl"): [None, None, None],
}


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    place = tmp_path_factory.mktemp("study")
    study, folder, failures = load_study(write_study(place, STUDY)), StudyFolder(place), {}
    for cell in study.experiments:
        for seed, rate in enumerate(SUCCESS[cell.task, cell.method]):
            run = StudyRun(cell, seed)
            if rate is None:
                failures[run.place] = Failure("it broke")
                continue
            result = {"rates": {"S": 1, "S+T": rate, "S+T+C": rate / 2}, "score": 1 + rate / 2}
            start = {"rates": dict.fromkeys(result["rates"], 0), "score": 0}
            curve = [start | {"step": 0}, result | {"step": 10}]
            if seed == 0:  # only this run was evaluated half way
                curve.insert(1, start | {"step": 5})
            training = {"steps": 10, "best_step": 10, "seconds": 1, "curve": curve}
            folder.run(run).write("training", training)
            folder.run(run).policy.touch()
            result |= {"env_return": 0, "requirements": {COMFORT: seed / 10}}
            run.write_evaluation(folder.run(run), result)
    return summarise(study, folder, failures)


def test_figures_leave_out_failed_runs_and_count_them(record):
    rows = {(row["task"], row["method"]): row for row in record["summary"]}
    tltl, overall = rows["a", "tltl"], rows[None, "hprs"]
    assert (tltl["finished"], tltl["failed"], record["failed"]) == (2, 1, 4)
    assert tltl["S+T"] == {"mean": 0.7, "iqm": 0.7, "interval": [0.4, 1.0]}
    assert tltl["comfort"] == {COMFORT: 0.1}  # (0 + 0.2) / 2
    assert overall["S+T"]["mean"] == pytest.approx(3.3 / 6)
    assert overall["S+T"]["iqm"] == pytest.approx((0.3 + 0.6 + 0.7 + 0.8) / 4)
    assert rows["b", "tltl"]["S+T"] is rows[None, "tltl"]["S+T"] is None


def test_curves_are_read_at_the_same_steps(record):
    key = ("a", "hprs", "S+T")
    (curve,) = (c for c in record["curves"] if (c["task"], c["method"], c["measure"]) == key)
    assert curve["steps"] == [0, 5, 10]
    assert curve["iqm"] == pytest.approx([0, (0 + 0.4 + 0.45) / 3, 0.8])


def test_the_words_claim_no_more_than_the_seeds_show(record):
    sentence = "In S+T, hprs is ahead of sparse, and cannot be told from tltl."
    assert next(findings(record, "a")) == sentence
    # All three draws are the seed that scored 0 with chance 1/27, which is above 2.5%.
    assert next(findings(record, "b")) == "In S+T, hprs cannot be told from sparse."
    failed, few, narrow = record["notes"]
    assert failed.startswith("4 of 18 runs failed")
    assert "With 2 seeds" in few
    assert few.endswith("1 time in 3.")  # 2 of the 6 orders of two and two runs
    assert "no width" in narrow
