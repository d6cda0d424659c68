import os
import subprocess
import sys

import pytest
from support import cli, saved, small_network, vnnlib

from reqward.verify.network.kernel import kernel


def files(folder, limit, box="(assert (<= -1 X_0 1))(assert (<= -1 X_1 1))"):
    text = vnnlib(2, 1, f"{box}(assert (>= Y_0 {limit}))").text
    return saved(folder / "n.onnx", small_network()), saved(folder / "p.vnnlib", text)


def test_a_proof_and_its_audit(tmp_path):
    done = cli(
        "verify",
        *files(tmp_path, 9.1),
        "--json",
        "--certificate",
        tmp_path / "c.json",
        "--result",
        tmp_path / "r",
    )
    assert done.returncode == 0
    assert (
        done.json.items()
        >= {"verdict": "proven", "scope": "bounded", "depth": 1, "counterexample": None}.items()
    )
    assert (tmp_path / "r").read_text() == "unsat\n"
    assert "Accepted" in cli("audit", tmp_path / "c.json").stdout
    files(tmp_path, 8)
    assert cli("audit", tmp_path / "c.json").returncode == 1
    assert cli("audit", tmp_path / "r").returncode == 2


def test_a_counterexample_in_the_competitions_form(tmp_path):
    done = cli("verify", *files(tmp_path, 9), "--json", "--result", tmp_path / "r")
    assert (done.returncode, done.json["counterexample"]) == (1, {"x": [[1, 1]], "y": [[9]]})
    assert (tmp_path / "r").read_text() == "sat\n((X_0 1.0)\n (X_1 1.0)\n (Y_0 9.0))\n"


def test_an_inverted_box_exits_with_3(tmp_path):
    done = cli("verify", *files(tmp_path, 0, "(assert (<= 1 X_0 -1))"))
    assert done.returncode == 3
    assert "vacuously" in done.stdout


def test_drlp_options_and_suites(tmp_path):
    net, _ = files(tmp_path, 9.1)
    prop = saved(tmp_path / "p.drlp", "-1 <= x <= 1\n@Exp\ny <= top")
    done = cli("verify", net, prop, "--method", "reach", "--depth", 2, "--set", "_top=[10, 8]")
    assert done.returncode == 1
    assert "for top = 8" in done.stdout
    assert "output 0 stays in [-6.5" in done.stdout
    suite = saved(tmp_path / "s.csv", "n.onnx,p.vnnlib,5\n")
    assert [
        r["verdict"] for r in cli("verify", "--instances", suite, "--json").json["results"]
    ] == ["proven"]


@pytest.mark.parametrize(
    "args", [(), ("--method", "bnc"), ("--depth", "0"), ("--set", "a")], ids=str
)
def test_bad_options_exit_with_2(args, tmp_path):
    assert cli("verify", *files(tmp_path, 9)[: 2 if args else 1], *args).returncode == 2


HEAVY = """torch numba gymnasium pydantic onnx scipy highspy matplotlib rich ruamel jinja2
numpy.random numpy.ma multiprocessing reqward.task reqward.loop"""


@pytest.mark.parametrize("limit", [9, 20], ids=["falsified", "proven"])
def test_a_small_query_imports_nothing_heavy(limit, tmp_path):
    kernel.load()
    command = [sys.executable, "-X", "importtime", "-m", "reqward", "verify"]
    done = subprocess.run([*command, *files(tmp_path, limit)], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == (limit == 9)
    assert imported & {"onnxruntime", *HEAVY.split()} == {"onnxruntime"}


def test_a_damaged_cache_is_compiled_again(tmp_path, monkeypatch):
    code = kernel.object_code()  # compiling takes half a minute, so the compiler repeats itself
    whole = kernel.cache_file().read_bytes()
    monkeypatch.setattr(kernel, "compile", lambda: code)
    monkeypatch.setitem(os.environ, "REQWARD_CACHE", str(tmp_path))
    kernel.cache_file().write_bytes(whole[:-1])
    assert kernel.object_code() == code
    assert kernel.cache_file().read_bytes() == whole
