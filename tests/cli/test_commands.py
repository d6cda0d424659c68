import subprocess
import sys

import pytest
from support import CARTPOLE, HALVING, cli, linear_policy, saved

import reqward


@pytest.mark.parametrize(
    ("gain", "status", "verdict"), [(-0.5, 0, "proven"), (0.5, 1, "falsified")]
)
def test_prove_and_eval_keep_the_contract(gain, status, verdict, tmp_path):
    args = (
        saved(tmp_path / "t.yaml", HALVING),
        "--policy",
        saved(tmp_path / "p.onnx", linear_policy(gain)),
    )
    done = cli("prove", *args, "--json", "--certificate", tmp_path / "c.json")
    assert (done.returncode, done.json["verdict"], done.json["scope"]) == (
        status,
        verdict,
        "bounded" if status else "unbounded",
    )
    assert (
        done.json["requirements"][0].items()
        >= {"spec": "ensure abs(x) <= 1.5", "verdict": verdict}.items()
    )
    assert (tmp_path / "c.json").exists() == (status == 0)
    assert status == 0 or {"states", "actions", "time"} <= set(done.json["counterexample"])
    assert verdict in cli("prove", *args).stdout
    assert {"episodes", "rates", "score", "env_return"} <= set(cli("eval", *args, "--json").json)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("run", "cartpol"), 'Did you mean "cartpole"'),
        (("check", "missing.yaml"), "missing.yaml: cannot read"),
        (("prove", "cartpole", "--policy", "t.yaml"), "not an ONNX network"),
        (("prove", "cartpole", "--policy", "p", "--certificate", "t.yaml"), "already exists"),
        (("report", "."), "not a run folder"),
        (("init", "--env", "Nowhere-v0"), "cannot make"),
    ],
)
def test_bad_input_exits_with_2(args, message, tmp_path):
    saved(tmp_path / "t.yaml", HALVING)
    done = cli(*args, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_check_fails_on_a_mismatch(tmp_path):
    assert cli("examples", "cartpole").stdout == CARTPOLE
    done = cli("check", saved(tmp_path / "t.yaml", CARTPOLE.replace("9.8", "9")))
    assert done.returncode == 1
    assert "in the environment" in done.stdout


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("cli.app", "numpy rich.console gymnasium"),
        ("api.tasks", "torch matplotlib numba"),
        ("run.stages", "torch matplotlib numba"),
    ],
)
def test_heavy_imports_are_lazy(module, heavy):
    code = f"import sys, reqward.{module}; print([m for m in {heavy.split()} if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_every_public_name_is_documented():
    assert all(getattr(reqward, name).__doc__ for name in reqward.__all__)
