import json
import shutil
import signal
import subprocess
import time
from functools import partial

import pytest
from support import HALVING, ROOT, cli, reqward_command, saved, task

from reqward import InputError, audit_run, load_task, run_task, train_task, write_report
from reqward.evidence.run_folder import RunFolder


def test_cartpole_ends_proven(tmp_path):
    done = cli("run", "cartpole", "--json", cwd=tmp_path)
    assert (done.returncode, done.json["verdict"], done.json["proof"]["verdict"]) == (
        0,
        "proven",
        "proven",
    )
    assert done.json["eval"]["rates"]["S+T"] >= 0.98
    out = tmp_path / done.json["out"]
    for name in ("task.yaml", "policy.onnx", "result.json", "certificate.json", "report.html"):
        assert (out / name).stat().st_size
    assert cli("run", "cartpole", "--json", cwd=tmp_path).json == done.json  # nothing is done again
    assert cli("prove", out / "task.yaml", "--policy", out / "policy.onnx").returncode == 0


def test_without_a_plant_it_trains_and_says_what_a_proof_needs(tmp_path):
    pendulum = task("env: Pendulum-v1\nspecs: ['conquer obs[0] >= 0.95']")
    result = run_task(pendulum, out=tmp_path, steps=2000)
    assert (result["verdict"], result["proof"], result["eval"]["episodes"]) == (None, None, 100)
    assert load_task(tmp_path / "task.yaml").without_range() == []
    assert "a proof needs a model" in (tmp_path / "report.html").read_text()
    assert load_task(tmp_path / "task.yaml").horizon == 200


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes(stop, tmp_path):
    hopeless = HALVING.replace("abs(x) <= 0.1", "x > 5") + "train: {algorithm: ppo, repair: false}"
    path = saved(tmp_path / "t.yaml", hopeless)
    args = ("run", path, "--out", tmp_path / "run", "--steps", 16000, "--json")
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    command = reqward_command(*args)
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heeding) as process:
        while not (tmp_path / "run/checkpoint.pt").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(stop)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode in (130, -9)

    done = cli(*args)

    assert (done.returncode, done.json["verdict"]) == (1, "falsified")
    assert "training (0 of" not in done.stderr
    steps = [
        point["step"] for point in json.loads((tmp_path / "run/training.json").read_text())["curve"]
    ]
    assert steps == [4096, 8192, 12288, 16384]
    assert "Counterexample" in (tmp_path / "run/report.html").read_text()


def test_nothing_is_overwritten_unasked(tmp_path):
    halving, out = task(HALVING + "train: {net: [4]}"), tmp_path / "run"
    run_task(halving, out=out, steps=1)
    before = (out / "policy.onnx").read_bytes()
    with pytest.raises(InputError, match="another task or seed"):
        run_task(halving, out=out, seed=1)
    with pytest.raises(InputError, match="is not a run"):
        run_task(halving, out=tmp_path, overwrite=True)
    with RunFolder(out).locked(), pytest.raises(InputError, match="another run is using"):
        run_task(halving, out=out)
    assert (out / "policy.onnx").read_bytes() == before
    run_task(halving, out=out, seed=1, steps=1, overwrite=True)
    assert (out / "policy.onnx").read_bytes() != before


def test_a_stored_run_of_version_1_opens(tmp_path):
    out = shutil.copytree(ROOT / "tests/fixtures/run-v1", tmp_path / "moved")
    assert "<h2>Proven</h2>" in write_report(out).read_text()
    assert run_task(out / "task.yaml", out=out, steps=9000)["verdict"] == "proven"  # its checkpoint
    (out / "run.json").write_text('{"format": "reqward-run", "version": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        write_report(out)


def test_a_checkpoint_of_version_2_resumes_with_its_lessons(tmp_path):
    out = shutil.copytree(ROOT / "tests/fixtures/run-v2", tmp_path / "moved")
    result = train_task(out / "task.yaml", out=out, steps=330)
    stored = json.loads((out / "training.json").read_text())
    assert (result["steps"], stored["measures"][0]["falsified"]) == (384, True)
    assert result["violations"]["properties/gentle.drlp"] > 64  # more than one rollout could add


@pytest.mark.parametrize("fixture", ["run-plant-v1", "run-folder-v2"])
def test_a_finished_run_on_a_plant_is_audited_with_its_report(fixture, tmp_path):
    """The first is of PPO, though its task names no algorithm, and its records have no response."""
    out = shutil.copytree(ROOT / "tests/fixtures" / fixture, tmp_path / "moved")
    audit = audit_run(out)
    assert (audit.reason, "report.html agrees with it." in audit.claims) == ("", True)


@pytest.mark.parametrize("fixture", ["run-v1", "run-plant-v1", "run-folder-v2"])
def test_a_finished_run_outlives_a_change_of_the_default_reward(fixture, tmp_path, monkeypatch):
    """Their tasks name no reward. That meant hprs when they were trained."""
    out = shutil.copytree(ROOT / "tests/fixtures" / fixture, tmp_path / "moved")
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert load_task(out / "task.yaml").reward.method == "hprs-strict"
    for unwanted in ("opening.Trainer", "stages.record"):
        monkeypatch.setattr(f"reqward.run.{unwanted}", None)
    monkeypatch.setattr("reqward.run.stages._explain", lambda run: None)
    monkeypatch.setattr("reqward.run.stages._report", lambda run: None)
    assert run_task(out / "task.yaml", out=out)["verdict"] == "proven"
    assert {path: path.read_bytes() for path in before} == before


def test_an_unfinished_run_of_ppo_on_a_plant_resumes_with_ppo(tmp_path):
    out = shutil.copytree(ROOT / "tests/fixtures/run-plant-v1", tmp_path / "moved")
    before = RunFolder(out).read("training")
    for path in out.iterdir():
        if path.name not in ("run.json", "task.yaml", "checkpoint.pt"):
            path.unlink()
    assert run_task(out / "task.yaml", out=out, steps=before["steps"] + 1)["verdict"] == "proven"
    after = RunFolder(out).read("training")
    assert (after["algorithm"], after["curve"][0]) == ("ppo", before["curve"][0])
