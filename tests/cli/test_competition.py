"""VNN-COMP's scripts, called as its harness calls them, and the limit on the whole process."""

import gzip
import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT, cli, saved, small_network, vnnlib

from reqward.verify.network.properties import load_solver
from reqward.verify.network.time_limit import TimeLimit

BOX = "(assert (<= -1 X_0 1))(assert (<= -1 X_1 1))"
TENSORS = """(vnnlib-version <2.0>)
(declare-network f (declare-input X float32 [1,2]) (declare-output Y float32 [1,1]))
(declare-network g (equal-to f) (declare-input U real [1,2]) (declare-output V real [1,1]))
(assert (and (== X[0,0] 1) (== X[0,1] 1) (== U[0,0] 0) (== U[0,1] 0) (> Y[0,0] V[0,0])))
"""


@pytest.fixture
def script(tmp_path):
    """Run a script in a checkout whose installation only links to this environment."""
    load_solver()
    tool = tmp_path / "the tool"
    shutil.copytree(ROOT / "vnncomp", tool / "vnncomp")
    assert "\ninstall:" in (ROOT / "Makefile").read_text()
    (tool / "Makefile").write_text(f"install:\n\tln -s '{sys.prefix}' .venv\n")
    (tmp_path / "a net.onnx.gz").write_bytes(gzip.compress(small_network().content))

    def run(name, *args):
        command = [tool / "vnncomp" / f"{name}.sh", *map(str, args)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    assert run("install_tool", "v1").returncode == 0
    return run


def above(limit):
    return vnnlib(2, 1, f"{BOX}(assert (>= Y_0 {limit}))").text


@pytest.mark.parametrize(
    ("network", "text", "result"),
    [
        ("a net.onnx.gz", above(9.1), "unsat\n"),
        ("a net.onnx", above(9), "sat\n((X_0 1.0)\n (X_1 1.0)\n (Y_0 9.0))\n"),
        (
            "[('f', 'a net.onnx'), ('g', 'a net.onnx')]",
            TENSORS,
            "sat\nX float32 [1,2]\n1.0\n1.0\nY float32 [1,1]\n9.0\n"
            "U real [1,2]\n0.0\n0.0\nV real [1,1]\n-1.0\n",  # 2 * 1 - 3
        ),
        ("[('f', 'a net.onnx'), ('g', 'other.onnx')]", TENSORS, "error\n"),
        ("a net.onnx", TENSORS.replace("equal", "isomorphic"), "error\n"),
    ],
    ids=["unsat", "sat", "copies", "two networks", "unsupported"],
)
def test_every_result_comes_with_status_0(network, text, result, script, tmp_path):
    (tmp_path / "p.vnnlib.gz").write_bytes(gzip.compress(text.encode()))
    saved(tmp_path / "out.txt", "no_result_in_file\n")
    instance = "v1", "category", network, "p.vnnlib"
    assert script("prepare_instance", *instance).returncode == 0
    assert script("run_instance", *instance, "out.txt", "50.0\r").returncode == 0
    assert (tmp_path / "out.txt").read_text() == result


def test_other_arguments_are_refused(script):
    for call in (
        ["install_tool"],
        ["prepare_instance", "v2", "c", "n", "p"],
        ["run_instance", "v1"],
    ):
        done = script(*call)
        assert (done.returncode, done.stderr.split()[:3]) == (2, ["Usage:", f"{call[0]}.sh", "v1"])


@pytest.mark.parametrize("seconds", [0.001, 1], ids=["killed", "stops itself"])
def test_a_script_that_is_still_reading_times_out(seconds, script, tmp_path):
    os.mkfifo(tmp_path / "p.vnnlib")  # nobody writes it, so reading it never ends
    done = script("run_instance", "v1", "category", "a net.onnx", "p.vnnlib", "out.txt", seconds)
    assert (done.returncode, (tmp_path / "out.txt").read_text()) == (0, "timeout\n")


def test_the_commands_limit_includes_reading(tmp_path):
    os.mkfifo(net := tmp_path / "n.onnx")
    prop, result = saved(tmp_path / "p.vnnlib", above(9.1)), tmp_path / "out.txt"
    done = cli("verify", net, prop, "--timeout", 0.5, "--json", "--result", result)
    assert (done.returncode, done.json["verdict"], result.read_text()) == (
        3,
        "unknown",
        "timeout\n",
    )


def test_a_pause_is_not_counted(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: now)
    now, limit = 3.0, TimeLimit(10, started=1.0)
    with limit.paused():
        now += 30
        assert limit.deadline > 1e300
    assert limit.deadline == 1 + 10 + 30
