"""The reports in a real browser: Chromium, or what REQWARD_BROWSER names."""

import json
import os
import re
import shutil
import subprocess

import pytest
from runs import trained_run
from support import HALVING, ROOT, linear_policy, task

from reqward import run_study, write_report
from reqward.check.proof import Prover
from reqward.evaluate.recording import record
from reqward.evidence.run_folder import RunFolder

FIXTURES = ROOT / "tests" / "fixtures"
BROWSER = shutil.which(os.environ.get("REQWARD_BROWSER", "chromium"))
pytestmark = pytest.mark.skipif(not BROWSER, reason="there is no chromium on the path")
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *("--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr"),
    *("--virtual-time-budget=60000", "--dump-dom"),
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
# What a reader does: look at every picture, and play the episode to its end.
READER = """<script>addEventListener("load", () => {
  for (const image of document.images) if (!image.naturalWidth) console.error("broken", image.alt);
  document.getElementById("play")?.click();
})</script>"""
STAGED = """
horizon: 6
plant: {state: {x: [-2, 2]}, action: [u], next: {x: x + u}}
events: {near: abs(x) <= 0.3, there: abs(x) <= 0.1}
machine: {states: {far: [{when: near, to: close}], close: [{when: there, to: success}]}}
prove: {start: {x: [0.5, 1]}}
"""


def opened(page):
    """Return the page as its scripts leave it, and what the console has to say."""
    # A page with no script of its own forbids scripts, the reader's too.
    page.write_text(page.read_text().replace("</script>", "</script>" + READER))
    command = [BROWSER, *FLAGS, f"--user-data-dir={page.parent / 'profile'}", page.as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
    return done.stdout, re.findall(r":CONSOLE.*?\] (.*)", done.stderr)


def copied(tmp_path):
    return RunFolder(shutil.copytree(FIXTURES / "run-v1", tmp_path / "run"))


def proven(tmp_path):
    folder = copied(tmp_path)
    shutil.copy(FIXTURES / "explanation-v1.json", folder.record("explanation"))
    return folder, "Proven"


def falsified(tmp_path):
    folder, network = copied(tmp_path), linear_policy(-0.1)
    folder.policy.write_bytes(network.content)
    folder.certificate.unlink()
    prover = Prover(task(HALVING))
    proof = prover.mapped(network, prover.prove(network))
    changes = {
        "verdict": "falsified",
        "proof": proof.to_json(),
        "starts": proof.starts,
        "tube": None,
    }
    folder.write("result", folder.read("result") | changes)
    return folder, "Counterexample"


def staged(tmp_path):
    network = linear_policy(-0.5, 0, 0)
    folder = RunFolder(trained_run(tmp_path / "run", STAGED, network))
    folder.write(
        "training", RunFolder(FIXTURES / "run-v1").read("training") | folder.read("training")
    )
    folder.write("episodes", record(task(STAGED), network, 0) | {"frames": {}})
    return folder, "<svg"


@pytest.mark.parametrize("make", [proven, falsified, staged])
def test_a_runs_report_renders_and_plays(make, tmp_path):
    folder, sign = make(tmp_path)
    page, console = opened(write_report(folder.path))
    assert console == []
    assert sign in page
    assert f">step {folder.read('episodes')['samples'][0]['steps'][-1]}</output>" in page


def test_a_studys_report_renders(tmp_path):
    shutil.copytree(FIXTURES / "study-v1", tmp_path, dirs_exist_ok=True)
    run_study(tmp_path / "study.yaml", out=tmp_path / "out")
    page, console = opened(tmp_path / "out" / "report.html")
    assert console == []
    assert json.loads((tmp_path / "out" / "study.json").read_text())["name"] in page


def test_the_console_would_show_a_fault(tmp_path):
    report = write_report(copied(tmp_path).path)
    faults = '<img alt="torn" src="data:image/png;base64,AAAA"><img src="elsewhere.png"></main>'
    text = report.read_text().replace("</main>", faults).replace("\nshow();", "\nshwo();")
    report.write_text(text)
    console = " ".join(opened(report)[1])
    assert all(word in console for word in ("shwo", "torn", "Content Security Policy"))
