"""Runs and studies that are killed, run out of room, or share a folder."""

import errno
import json
import os
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from study_support import STUDY, Inline, write_study
from support import HALVING, ROOT, saved
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from reqward import InputError, audit_certificate, files, run_study, run_task, write_report
from reqward.deploy.folder import open_run
from reqward.evidence.run_folder import RunFolder

# Any policy is proven, since none can leave these limits in two steps.
EASY = """
horizon: 2
plant: {state: {x: [-6, 6]}, action: [u], next: {x: x + u}}
specs: [ensure abs(x) <= 5, conquer abs(x) <= 4]
prove: {start: {x: [-1, 1]}, forever: false}
train: {steps: 32, net: [2], envs: 1, options: {n_steps: 32, batch_size: 32, n_epochs: 1}}
"""
ONE = STUDY.replace("[hprs, tltl]", "[hprs]").replace("seeds: 2", "seeds: 1")


@pytest.fixture(autouse=True)
def _quick(tmp_path, monkeypatch):
    """Leave out what takes the time and writes nothing: questions, charts and diagnosis."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("reqward.run.opening.diagnose", lambda *_: [])
    monkeypatch.setattr("reqward.run.explanation.margins", lambda *_, **__: {})
    monkeypatch.setattr("reqward.run.explanation._questions", lambda *_: {})
    monkeypatch.setattr("reqward.report.page._explanation", lambda _: NO_EXPLANATION)
    monkeypatch.setattr("reqward.report.page.learning_curves", lambda *_: [])
    monkeypatch.setattr("reqward.report.page.MAX_CHARTS", 0)
    monkeypatch.setattr("reqward.report.study._charts", lambda *_: [])
    monkeypatch.setattr("reqward.study.run.open_workers", lambda *_: Inline())


NO_EXPLANATION = {"explanation": {}, "explanation_charts": []}


def moments(work, out):
    """Return copies of `out` as a kill would leave it, before each file is replaced or removed."""
    copies = []

    def copying(step):
        def copy_first(path, *args, **options):
            if path.exists():
                copies.append(shutil.copytree(out, out.with_name(f"killed-{len(copies)}")))
            return step(path, *args, **options)

        return copy_first

    with pytest.MonkeyPatch.context() as patch:
        for step in ("replace", "unlink"):
            patch.setattr(Path, step, copying(getattr(Path, step)))
        work(out)
    return copies


@contextmanager
def room_for(size):
    """No file can grow beyond this. Python ignores the signal, so the write itself fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_run_resumes_from_every_moment(tmp_path):
    text = EASY.replace("{x: [-6, 6]}", "[x]")  # so that the run's copy differs, by its range
    path, whole = saved(tmp_path / "t.yaml", text), tmp_path / "whole"
    killed = moments(lambda out: run_task(path, out=out), whole)
    assert len(killed) >= 10
    for out in killed:
        assert run_task(path, out=out)["verdict"] == "proven"
        assert names(out) == names(whole)
        assert open_run(out).policy.content == (whole / "policy.onnx").read_bytes()
        assert audit_certificate(out / "certificate.json").valid


def test_overwriting_never_loses_the_only_task_nor_keeps_an_old_verdict(tmp_path):
    run_task(saved(tmp_path / "t.yaml", EASY), out="run")
    copy = tmp_path / "run/task.yaml"
    copy.write_text(copy.read_text().replace("<= 4", "<= 4.5"))
    with pytest.raises(InputError, match="changed after the run began"):
        run_task(copy, out="run")
    for out in moments(lambda out: run_task(copy, out=out, overwrite=True), copy.parent):
        assert "<= 4.5" in (out / "task.yaml").read_text()
        if result := RunFolder(out).read("result"):
            assert (out / "policy.onnx").exists()
            is_new = RunFolder(out).read("run")["copy_sha256"] != first_digest(tmp_path)
            assert ("<= 4.5" in json.dumps(result)) == is_new


def first_digest(folder):
    return RunFolder(folder / "killed-0").read("run")["copy_sha256"]


def test_an_edited_task_does_not_inherit_the_proof_of_a_run_of_version_1(tmp_path):
    out = shutil.copytree(ROOT / "tests/fixtures/run-v1", tmp_path / "run")
    saved(out / "task.yaml", HALVING.replace("<= 0.1", "<= 0.0001") + "train: {net: [4]}")
    with pytest.raises(InputError, match="changed after the run began"):
        run_task(out / "task.yaml", out=out)


def test_an_edited_property_is_noticed(tmp_path):
    saved(tmp_path / "p.drlp", "-1 <= x[0] <= 1\n@Exp\ny[0] <= 2")
    run_task(path := saved(tmp_path / "t.yaml", EASY + "properties: [p.drlp]"), out="run")
    saved(tmp_path / "run/properties/p.drlp", "-1 <= x[0] <= 1\n@Exp\ny[0] <= -2")
    with pytest.raises(InputError, match="properties: this was changed"):
        run_task(path, out="run")


def test_a_study_resumes_from_every_moment(tmp_path):
    path, whole = write_study(tmp_path, ONE.replace("128", "64")), tmp_path / "whole"
    killed = moments(lambda out: run_study(path, out=out), whole)
    assert len(killed) >= 10
    for out in killed:
        assert run_study(path, out=out)["failed"] == 0
        assert (out / "summary.csv").read_text() == (whole / "summary.csv").read_text()
        assert (names(out), list(out.rglob("*.partial"))) == (names(whole), [])


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_full_disk_is_named_and_the_run_goes_on_once_there_is_room(tmp_path):
    path = saved(tmp_path / "t.yaml", EASY)
    run_task(path, out="run")
    kept = (tmp_path / "run/checkpoint.pt").read_bytes()
    for size, file in ((100, "run.json"), (4000, "checkpoint.pt")):
        with pytest.raises(OSError, match=file) as caught, room_for(size):
            run_task(path, out="run", steps=64)
        assert caught.value.errno == errno.EFBIG
    assert (tmp_path / "run/checkpoint.pt").read_bytes() == kept
    assert run_task(path, out="run")["verdict"] == "proven"
    events = EventAccumulator("run/tensorboard").Reload().Scalars("eval/S+T")
    assert (events[0].step, events[0].value) == (32, 1)


def test_one_changed_byte_of_a_checkpoint_is_noticed(tmp_path):
    out = shutil.copytree(ROOT / "tests/fixtures/run-v2", tmp_path / "run")
    content = (out / "checkpoint.pt").read_bytes()
    (out / "checkpoint.pt").write_bytes(content.replace(b"param_groups", b"param_grouqs"))
    with pytest.raises(InputError, match="checkpoint is damaged"):
        run_task(out / "task.yaml", out=out, steps=330)


def test_a_full_disk_stops_a_study_and_fails_no_method(tmp_path):
    path = write_study(tmp_path)
    with pytest.raises(OSError, match=r"hprs/seed-0/checkpoint\.pt"), room_for(4000):
        run_study(path, out="out")
    assert len(list(tmp_path.glob("out/runs/*/*/*"))) == 1


def test_a_report_waits_its_turn_and_does_not_outlive_the_proof(tmp_path):
    run_task(path := saved(tmp_path / "t.yaml", EASY), out="run")
    with RunFolder("run").locked(), pytest.raises(InputError, match="another run is using"):
        write_report("run")
    os.remove("run/result.json")
    assert "No proof was tried" in write_report("run").read_text()
    run_task(path, out="run")
    assert "<h2>Proven</h2>" in Path("run/report.html").read_text()


def test_a_run_that_was_overtaken_leaves_the_other_alone(tmp_path):
    path = saved(tmp_path / "t.yaml", EASY)
    with pytest.raises(InputError, match="has used this folder meanwhile"):
        run_task(path, out="run", progress=lambda *_: run_task(path, out="run"))
    assert open_run("run").proven


def test_a_name_may_be_as_long_as_the_system_allows(tmp_path):
    files.write(path := tmp_path / ("é" * 125 + ".json"), "a\udce9")
    assert (names(tmp_path), path.read_text()) == ([path.name], r"a\udce9")
