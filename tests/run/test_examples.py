from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from support import cli, policy, saved, task

from reqward import audit_certificate, check_task, load_task, prove_policy, run_task
from reqward.task.load import example_properties, examples
from reqward.train.sb3.algorithm import build
from reqward.wrappers.factory import task_env

# Table 2's networks, and the larger of Table 12's two budgets.
PAPER = {
    "mountaincar": ([256, 256], "relu", 120_000),
    "cartpole-classic": ([256, 256], "relu", 75_000),
    "pendulum": ([300, 400], "relu", 17_000),
    "b1": ([20, 20], "tanh", 38_000),
    "b2": ([20, 20], "tanh", 48_000),
    "tora": ([100] * 3, "tanh", 9_600),
    "tora-large": ([200] * 3, "tanh", 9_600),
}


@pytest.mark.parametrize("name", PAPER)
def test_an_example_has_the_papers_size_and_works_from_a_copy(name, tmp_path):
    copy = saved(tmp_path / "mine.yaml", examples()[name])
    train = load_task(name).train
    assert (train.net, train.activation) == PAPER[name][:2]
    assert train.steps <= PAPER[name][2]
    assert check_task(copy).ok
    assert build(load_task(copy), 0)


@pytest.mark.parametrize(
    ("name", "after"),
    [
        ("b1", [0.5 + 0.2 * -1, -1 + 0.2 * (0.5 * 1 - 0.5)]),
        ("b2", [0.5 + 0.2 * (-1 - 0.5**3), -1 + 0.2 * 0.5]),
        ("tora", [0.5 - 0.02, -1 + 0.02 * (0.1 * np.sin(1) - 0.5), 1 + 0.02 * 2, 2 + 0.02 * 0.5]),
    ],
)
def test_a_plant_takes_one_euler_step(name, after):
    env = task_env(load_task(name))
    env.reset(options={"state": [0.5, -1, 1, 2][: len(after)]})
    assert env.step(np.float32([0.5]))[0] == pytest.approx(after)
    assert env.action_space == gym.spaces.Box(-1, 1, (1,))


def test_a_property_beside_the_task_comes_before_the_bundled_one(tmp_path):
    copy = saved(tmp_path / "mine.yaml", examples()["pendulum"])
    steady = saved(tmp_path / "p.onnx", policy(([[0, 0, 0]], [1.5], "linear")))
    assert prove_policy(copy, steady).verdict == "falsified"
    text = cli("examples", "pendulum-phi3.drlp").stdout
    assert text == example_properties()["pendulum-phi3.drlp"].read_text()
    saved(tmp_path / "pendulum-phi3.drlp", text.replace("<= 1\n", "<= 2\n"))
    assert prove_policy(copy, steady).verdict == "proven"


def test_cartpoles_unbounded_property_ends_proven_by_one_proof(tmp_path, monkeypatch):
    monkeypatch.setattr("reqward.report.page.fill_report", lambda folder: None)

    def progress(message, *_):
        if message == "proving":
            monkeypatch.delattr("reqward.check.proof.Prover.prove")

    result = run_task("cartpole-classic", out=tmp_path / "run", steps=1, progress=progress)
    assert result["proof"]["requirements"][-1]["verdict"] == "proven"
    assert result["violations"]["ensure abs(theta) <= radians(12)"] > 50
    assert result["verdict"] == "unknown"  # the pole still falls
    assert "the properties are proven, but do not make" in result["proof"]["reason"]
    assert not (tmp_path / "run" / "certificate.json").exists()


def test_a_run_with_a_property_can_be_moved(tmp_path):
    safe = task(examples()["cartpole-classic"].replace("radians(12)", "1").replace("256", "8"))
    assert run_task(safe, out=tmp_path / "run", steps=1)["verdict"] == "proven"
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert audit_certificate(moved / "certificate.json").valid
    saved(moved / "properties/cartpole-phi2.drlp", "another")
    assert not audit_certificate(moved / "certificate.json").valid


@pytest.mark.parametrize(
    ("name", "scope"),
    [("servo", "unbounded"), ("lane-keeping", None), ("cruise", None), ("two-places", None)],
)
def test_a_datasheets_task_ends_proven_and_audited(name, scope, tmp_path):
    result = run_task(name, out=tmp_path / "run")
    assert (result["verdict"], result["proof"]["scope"]) == ("proven", scope or mock.ANY)
    assert audit_certificate(tmp_path / "run" / "certificate.json").reason == ""
