"""`algorithm: auto`: learning through a plant's equations."""

import json
import shutil
import subprocess
import sys

import pytest
from support import DATA, HALVING, ROOT, cli, needs_data, saved, task

from reqward import InputError, audit_certificate, audit_run, run_task, train_task
from reqward.check.proof import Prover
from reqward.evidence.run_folder import RunFolder
from reqward.policy.file import Policy
from reqward.progress import silent
from reqward.train.loop import Trainer
from reqward.wrappers.factory import completed

PENDULUM = """
horizon: 60
plant:
  state: [angle, speed]
  action: {u: [-8, 8]}
  period: 0.05
  ode: {angle: speed, speed: 9.81 * sin(angle) + u}
specs:
  - ensure abs(angle) <= 0.5
  - conquer abs(angle) <= 0.02
prove:
  start: {angle: [-0.3, 0.3], speed: [-0.3, 0.3]}
"""
# A disk's head, in SI units. Its speed starts at 0, so the task tells nothing of its size.
MICROSECONDS = """
horizon: 100
stack: 2
plant:
  state: [p, v]
  action: {i: [-0.5, 0.5]}
  period: 2.0e-5
  observe: [p]
  ode: {p: v, v: 400 * i}
specs: [ensure abs(p) <= 2.0e-6, conquer abs(p) <= 5.0e-8]
prove: {start: {p: [-1.0e-6, 1.0e-6], v: 0}}
"""
ESCAPING = """
horizon: 60
plant: {state: [x], action: {u: [-3, 3]}, period: 0.05, ode: {x: x**3 + u}}
specs: [conquer abs(x) <= 0.05]
prove: {start: {x: [-1, 1]}}
"""
TASKS = {
    "unstable": PENDULUM,
    "only ensure": PENDULUM.replace("  - conquer abs(angle) <= 0.02\n", ""),
    "achieve": PENDULUM.replace("conquer", "achieve"),
    "for ever": PENDULUM + "  forever: true",
    "named layers": PENDULUM + "train: {net: [16, 16], activation: relu}",
    "a budget that is too small": PENDULUM + "train: {steps: 10}",
    "discrete": HALVING.replace("action: [u]", "choices: {u: [-0.25, 0.25]}").replace("0.1", "0.4"),
    "microseconds": MICROSECONDS,
    "escaping": ESCAPING,
    "a start that hides a size": MICROSECONDS.replace("v: 0}", "v: [-1.0e-9, 1.0e-9]}"),
}


def trained(source, folder, seed=0):
    prover = Prover(completed(source))
    return Trainer(prover, seed, None, silent).train(RunFolder(folder))


@pytest.mark.parametrize("name", TASKS)
def test_a_plant_ends_proven_and_audited(name, tmp_path, monkeypatch):
    monkeypatch.setattr("reqward.run.stages._explain", lambda run: None)
    monkeypatch.setattr("reqward.run.stages._report", lambda run: None)
    assert run_task(task(TASKS[name]), out=tmp_path)["verdict"] == "proven"
    assert RunFolder(tmp_path).read("training")["algorithm"] == "auto"
    assert audit_certificate(tmp_path / "certificate.json").reason == ""


def test_the_named_layers_are_kept(tmp_path):
    policy = trained(task(TASKS["named layers"]), tmp_path)[0]
    assert [len(layer.bias) for layer in policy.network.layers] == [16, 16, 1]


@pytest.mark.parametrize("path", sorted((ROOT / "benchmarks/plants").glob("*.yaml")), ids=str)
def test_the_textbook_plants_are_proven(path, tmp_path):
    assert trained(task(path.read_text()), tmp_path)[1].verdict == "proven"


@needs_data
@pytest.mark.parametrize(
    "name",
    [
        "cstr",
        "dcmotor",
        "docking",
        "lanekeep",
        "planarquad",
        "quad12",
        "satellite",
        "swingup",
        "unicycle",
    ],
)
def test_the_outside_plants_are_proven(name, tmp_path):
    text = (DATA / "plants" / f"{name}.yaml").read_text()
    assert trained(task(text), tmp_path)[1].verdict == "proven"


def test_a_seed_repeats(tmp_path):
    first, second = (train_task(task(PENDULUM), out=tmp_path / n, seed=3) for n in "ab")
    assert Policy.load(first["policy"]).sha256 == Policy.load(second["policy"]).sha256


@pytest.mark.parametrize(
    ("extra", "learner"),
    [
        ("train: {algorithm: auto, steps: 99, net: [4]}", "auto"),
        ("train: {algorithm: ppo}", "ppo"),
        ("train: {options: {n_steps: 64}}", "ppo"),
        ("train: {plain: true}", "ppo"),  # as in a study, which compares rewards
        ("reward: tltl", "ppo"),
    ],
)
def test_only_a_task_that_leaves_the_choice_gets_it(extra, learner):
    assert Trainer(Prover(task(HALVING + extra)), 0, None, silent).learner.name == learner


def test_without_repair_the_budget_binds(tmp_path):
    training = trained(task(PENDULUM + "train: {steps: 10, repair: false}"), tmp_path)[2]
    assert training["steps"] < 50 * 60  # it only looks at its first networks


def test_no_heavy_library_is_imported(tmp_path):
    code = "import sys, reqward; reqward.run_task(sys.argv[1], out=sys.argv[2]); "
    code += "print({'torch', 'numba', 'stable_baselines3'} & set(sys.modules))"
    command = [sys.executable, "-c", code, saved(tmp_path / "t.yaml", HALVING), tmp_path / "run"]
    assert subprocess.check_output(command, text=True) == "set()\n"


def test_a_task_that_no_controller_can_meet_names_the_requirement_and_the_start(tmp_path):
    weak = saved(tmp_path / "t.yaml", PENDULUM.replace("[-8, 8]", "[-2, 2]"))
    done = cli("run", weak, "--out", tmp_path / "run")
    assert done.returncode == 1
    assert 'no controller can meet "ensure abs(angle) <= 0.5"' in done.stderr
    assert "From angle = " in done.stdout
    assert '"ensure abs(angle) <= 0.5" fails at' in done.stdout


def test_margins_may_lead_out_of_the_equations_domain(tmp_path):
    """A wider start set holds levels below 0."""
    tank = task("""
        horizon: 30
        plant: {state: [h], action: {q: [0, 2]}, next: {h: h + 0.2 * (q - sqrt(h))}}
        specs: [conquer abs(h - 1) <= 0.1]
        prove: {start: {h: [0.1, 1.5]}}
    """)
    assert run_task(tank, out=tmp_path)["verdict"] == "proven"
    assert RunFolder(tmp_path).read("explanation")["margins"]["margins"]


def test_a_checkpoint_of_version_1_resumes_and_a_damaged_one_is_refused(tmp_path):
    out = shutil.copytree(ROOT / "tests/fixtures/run-auto-v1", tmp_path / "run")
    stored = json.loads((out / "checkpoint.json").read_text())
    assert run_task(out / "task.yaml", out=out)["verdict"] == "proven"
    training = RunFolder(out).read("training")
    assert training["steps"] > stored["steps"]
    assert training["curve"][0] == stored["history"]["curve"][0]
    assert audit_run(out).reason == ""
    out = shutil.copytree(ROOT / "tests/fixtures/run-auto-v1", tmp_path / "damaged")
    (out / "checkpoint.json").write_text(json.dumps(stored | {"history": {"best": "AAAA"}}))
    with pytest.raises(InputError, match="Delete it"):
        run_task(out / "task.yaml", out=out)
