import json
import shutil
from unittest import mock

import pytest
from support import HALVING, ROOT, linear_policy, task

from reqward import InputError, explain_margins, load_task, write_report
from reqward.check.proof import Prover
from reqward.evidence.run_folder import RunFolder
from reqward.explain import margins
from reqward.explain.perturbations import perturbations
from reqward.run.explanation import explain_run


def check(margin, truth):
    assert margin["lower"] <= truth <= margin["upper"]
    assert margin["upper"] - margin["lower"] <= 0.021 * truth
    assert margin["witness"]["states"]


def test_the_margins_of_a_halving_state():
    """x halves for 6 steps, from [-1, 1]. Sensor noise e adds up to e * (1 - 1 / 64)."""
    answer = explain_margins(task(HALVING), linear_policy(-0.5))
    start, noise, safety, target = answer["margins"]
    check(start, 1.5), check(noise, (0.1 - 1 / 64) / (1 - 1 / 64))
    check(safety, 1), check(target, 1 / 64)
    assert (safety["proven"], start["proven"]) == (safety["upper"], start["lower"])
    assert answer["complete"]


@pytest.mark.parametrize(
    ("noise", "starts", "verdict"),
    [
        (0.08, [(0, 0), (-1, 1)], "proven"),  # x ends within 1 / 64 + 0.08 * 63 / 64 = 0.094
        (0.09, [(0, 0), (-1, 1)], "falsified"),  # 0.104, but 0.089 from the middle
        (0.11, [(0, 0)], "falsified"),  # 0.108 from the middle
    ],
)
def test_a_stalled_margin_tries_the_middle_start_first_but_not_alone(noise, starts, verdict):
    halving = task(HALVING)
    stalled = margins._MarginSearch(perturbations(halving)[1], stalled=True)
    with mock.patch.object(margins, "_try_proof", wraps=margins._try_proof) as tried:
        proof = margins._try_value(stalled, halving, noise, linear_policy(-0.5), timeout=30)
    assert [tuple(call.args[0].start["x"]) for call in tried.call_args_list] == starts
    assert proof.verdict == verdict


def test_a_task_that_fails_has_margins_on_the_easy_side():
    text = HALVING.replace("ensure abs(x) <= 1.5", "ensure not -0.8 > x")
    text = text.replace("  next:", "  noise: {x: [-0.01, 0.01]}\n  next:")
    answer = explain_margins(task(text), linear_policy(-0.5))
    start, noise, safety, _ = answer["margins"]
    assert answer["verdict"] == "falsified"
    check(start, 0.8)
    assert safety["proven"] <= -1 < safety["falsified"] < safety["proven"] + 0.03
    assert (noise["proven"], noise["falsified"]) == (None, 0)


def test_margins_need_a_plant():
    with pytest.raises(InputError, match="has no margins"):
        explain_margins(task("env: CartPole-v1\nspecs: ['ensure obs[0] <= 1']"), linear_policy(1))


@pytest.mark.parametrize("stored", [False, True])
def test_the_report_shows_a_runs_explanation(stored, tmp_path):
    folder = RunFolder(shutil.copytree(ROOT / "tests/fixtures/run-v1", tmp_path / "run"))
    if stored:
        shutil.copy(ROOT / "tests/fixtures/explanation-v1.json", folder.record("explanation"))
    explain_run(folder, Prover(load_task(folder.task)))

    page, record = (
        write_report(folder.path).read_text(),
        json.loads(folder.record("explanation").read_text()),
    )

    assert [margin["kind"] for margin in record["margins"]["margins"]][:3] == [
        "start",
        "noise",
        "limit",
    ]
    assert all(margin["proven"] is not None for margin in record["margins"]["margins"])
    for part in ("<h2>Margins</h2>", "Chart: Importance", "Chart: Decision map"):
        assert part in page
