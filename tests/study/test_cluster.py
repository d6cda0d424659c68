"""Ray reaches out by default, so it is imported only where there is no network but loopback."""

import json
import os
import site
import socket
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from study_support import Inline, logged, timeless, write_study
from support import ROOT, saved, small_network

from reqward import InputError, run_study, verify_instances
from reqward.study.pool import open_workers

# With its own process ids too, so that nothing started inside can outlive the test.
UNSHARE = ["unshare", "-rnm", "--pid", "--fork", "--kill-child", "--mount-proc"]
SET_UP = 'ip link set lo up; mount -t tmpfs tmpfs /dev/shm; "$@"'
QUERY = """\
(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real)
(assert (>= X_0 -1)) (assert (<= X_0 1)) (assert (>= X_1 -1)) (assert (<= X_1 1))
(assert (>= Y_0 {}))
"""


def isolated(folder, *arguments):
    """Run Python in a loopback-only network namespace, or not at all."""
    trial = subprocess.run(["sh", "-c", '"$@"', "sh", *UNSHARE, "true"], capture_output=True)
    if trial.returncode:
        reason = f"RAY WAS NOT TESTED: no network namespace can be made: {trial.stderr.decode()}"
        warnings.warn(reason, stacklevel=1)
        pytest.skip(reason)
    (folder / "home").mkdir()
    environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    environment |= {
        "HOME": str(folder / "home"),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT / "tests")]),
        "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
        # Beside the new HOME, the compiled kernel and the font list would be made again.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
    }
    command = [*UNSHARE, "sh", "-ec", SET_UP, "sh", sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_two_nodes_lose_a_worker_and_give_the_local_results(tmp_path, monkeypatch):
    inputs = tmp_path / "inputs"
    inputs.mkdir()
    (tmp_path / "private").mkdir()
    study = write_study(inputs)
    saved(inputs / "net.onnx", small_network())  # its output is at most 9
    for name, text in {"a": QUERY.format(9.5), "b": QUERY.format(8.5), "c": "(nonsense"}.items():
        saved(inputs / f"{name}.vnnlib", text)
    suite = saved(inputs / "suite.csv", "".join(f"net.onnx,{n}.vnnlib,60\n" for n in "abca"))
    monkeypatch.chdir(inputs)
    verdicts = verify_instances(suite.name)

    isolated(tmp_path, Path(__file__).with_name("two_nodes.py"))

    facts, log = json.loads((tmp_path / "facts.json").read_text()), logged(tmp_path)
    assert facts["hidden"]
    assert set(facts["listening"]) <= {"127.0.0.1", "[::ffff:127.0.0.1]", "[::1]"}
    assert len(log) == 5  # four runs, and the one that was killed
    assert len({raylet for _, raylet in log}) == 2

    monkeypatch.setattr("reqward.study.run.open_workers", lambda *_: Inline())
    local = run_study(study, out=tmp_path / "local")
    assert local["failed"] == 0
    assert timeless(json.loads((tmp_path / "study.json").read_text())) == timeless(local)
    policies = [
        [(tmp_path / out / run["folder"] / "policy.onnx").read_bytes() for run in local["runs"]]
        for out in ("out", "local")
    ]
    assert policies[0] == policies[1]
    assert len(set(policies[0])) == 4

    remote = json.loads((tmp_path / "verify.json").read_text())["results"]
    assert [row["verdict"] for row in remote] == ["proven", "falsified", "unknown", "proven"]
    assert [row | {"seconds": 0} for row in remote] == [row | {"seconds": 0} for row in verdicts]


@pytest.mark.parametrize("address", ["local", "auto", "", "ray://127.0.0.1:1", "127.0.0.1:99999"])
def test_no_address_is_taken_that_could_start_a_cluster(address, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match="not the address of a Ray cluster"):
        open_workers(None, address)


def test_a_missing_extra_and_a_closed_port_are_found_before_ray_is_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # importing it would now raise
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # and never listens
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(InputError, match=r"\.\[ray\]"):
            open_workers(None, address)
        monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
        with pytest.raises(InputError, match=f"nothing answers at {address}"):
            open_workers(None, address)
