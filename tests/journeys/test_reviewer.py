"""A safety reviewer is sent a zipped run, and has nothing else of its author's machine."""

import hashlib
import json
import re
import shutil

from support import ROOT, linear_policy

from reqward import write_report


def sent(folder):
    """Zip a stored run, whose task names an environment that only its author has."""
    run = shutil.copytree(ROOT / "tests" / "fixtures" / "run-v1", folder / "author")
    text = "env: author_only:Rig-v0\n" + (run / "task.yaml").read_text()
    (run / "task.yaml").write_text(text)
    record = json.loads((run / "certificate.json").read_text())
    record["task"] |= {"text": text, "sha256": hashlib.sha256(text.encode()).hexdigest()}
    (run / "certificate.json").write_text(json.dumps(record))
    write_report(run)
    archive = shutil.make_archive(folder / "sent", "zip", run)
    shutil.rmtree(run)
    return archive


def test_what_was_proven_and_whether_it_is_this_folder(user):
    run = user.folder / "für review"
    shutil.unpack_archive(sent(user.folder), run)
    before = {path: path.read_bytes() for path in run.iterdir()}

    said = user.reqward("audit", run.name).stdout

    assert {path: path.read_bytes() for path in run.iterdir()} == before
    shown = (ROOT / "docs" / "review.md").read_text().split("```\n")[3]
    shown = shown.replace("The network runs in float32", "Arithmetic is exact")  # this run is old
    assert re.fullmatch(".+".join(map(re.escape, shown.split("..."))), said, re.DOTALL)
    assert hashlib.sha256(before[run / "policy.onnx"]).hexdigest() in said

    page = run / "report.html"
    page.write_text(page.read_text().replace("The first 6 steps", "The first 600 steps"))
    assert "report.html is not" in user.reqward("audit", run.name, status=1).stdout

    (run / "policy.onnx").write_bytes(linear_policy(-0.5).content)  # as good, but another
    assert "the network is not" in user.reqward("audit", run.name, status=1).stdout
