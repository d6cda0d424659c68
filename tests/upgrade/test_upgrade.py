"""What 76a567b stored as proven still opens, and says what was really proven."""

import shutil

import pytest
from support import ROOT, task

from reqward import Runtime, audit_certificate, audit_run, monitor_log, run_task, write_report
from reqward.upgrade.tasks import means_the_same

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize(
    ("name", "sayings"),
    [
        (
            "text",
            [
                "ensure size <= 2: at each step, up to step 4; from x in [1, 1].",
                "gain = 1 + - 0.25; size = max([abs(x)])",
                "after each step: x in [0.03, 0.03]",
                "each observation: x in [-0.01, -0.01]",
                'The key "noise" was left out',
                "was cut off at 4",
            ],
        ),
        ("pair", ["with the state that it led to"]),
        ("unreached", ["no episode lasts until its window opens", "at some step up to step 1"]),
        ("variables", ["hi = 2 * r_first", "list(np.linspace(1, 2, 2)) * 2", "b = 9; b = 1; @Pre"]),
        ("empty", ["p.drlp, which claims nothing"]),
        ("wiring", ['its output "value" and its input "v" fed observation [0]']),
    ],
)
def test_the_audit_prints_the_claim_that_was_proven(name, sayings):
    audit = audit_certificate(FIXTURES / "misread-v2" / f"{name}.json")
    assert audit.valid, audit.reason
    said = "\n".join([*audit.claims, *audit.assumptions, *audit.unchecked])
    assert [saying for saying in sayings if saying not in said] == []


def test_a_proof_that_rested_on_underflow_is_rejected():
    assert not audit_certificate(FIXTURES / "misread-v2" / "underflow.json").valid


@pytest.fixture
def run(tmp_path):
    """Its task says `noise: {x: 0.2}`, which no controller can hold within 0.15."""
    return shutil.copytree(FIXTURES / "run-misread-v1", tmp_path / "run")


def test_an_earlier_run_opens_as_what_was_proven(run, tmp_path):
    assert "0.2 was read as that one number" in write_report(run).read_text()
    audit = audit_run(run)
    assert "Added to the state after each step: x in [0.2, 0.2]." in audit.assumptions
    with Runtime(run, log=tmp_path / "log.csv") as runtime:
        x = 0.0
        for _ in range(7):
            x += runtime.step([x])[0] + 0.2
        assert runtime.covered
    assert monitor_log(run, tmp_path / "log.csv")["target"]


def test_running_it_again_judges_the_task_as_it_is_written(run):
    before = {path.name: path.read_bytes() for path in run.iterdir()}
    assert run_task(run / "task.yaml", out=run)["verdict"] == "falsified"
    assert {path.name: path.read_bytes() for path in (run / "version-1").iterdir()} == before
    assert (run / "policy.onnx").read_bytes() == before["policy.onnx"]
    assert audit_run(run / "version-1").valid
    assert not audit_run(run).valid


def test_a_study_keeps_only_the_measurements_whose_task_means_the_same():
    falling = "env: CartPole-v1\nspecs: ['conquer obs[0] <= 1']"
    assert not means_the_same(falling)
    assert means_the_same(task(falling.replace("conquer", "achieve")).text)
