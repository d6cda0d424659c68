import json
import re
import shutil

from support import HALVING, ROOT, linear_policy, task

from reqward import prove_policy, write_report
from reqward.check.proof import Prover


def test_the_page_is_offline_and_users_text_stays_text(tmp_path):
    out = shutil.copytree(ROOT / "tests/fixtures/run-v1", tmp_path / "run")
    hostile = "</script><script>alert(1)</script>"
    run = json.loads((out / "run.json").read_text())
    (out / "run.json").write_text(json.dumps(run | {"name": hostile}))
    with (out / "task.yaml").open("a") as stream:
        stream.write(f"# {hostile}\n")
    prove_policy(out / "task.yaml", out / "policy.onnx", certificate=out / "certificate.json")

    page = write_report(out).read_text()

    assert page.count("<script>") == page.count("</script>") == 1
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page)
    )
    headings = re.findall(r"<h2[^>]*>(.*?)</h2>", page)
    assert headings[:4] == ["Proven", "What this assumes", "Requirements", "Reachable states"]
    assert "float32 is not covered" in page
    assert "Nothing is claimed after that" in page


def test_a_partial_proof_is_drawn(tmp_path):
    failing, net = task(HALVING.replace("<= 0.1", "<= 0.01")), linear_policy(-0.5)
    prove_policy(task(HALVING), net, plot=tmp_path / "starts.svg")
    assert "proven" in (tmp_path / "starts.svg").read_text()
    prover = Prover(failing)
    starts = prover.mapped(net, prover.prove(net)).starts
    out = shutil.copytree(ROOT / "tests/fixtures/run-v1", tmp_path / "run")
    result = json.loads((out / "result.json").read_text())
    (out / "result.json").write_text(json.dumps(result | {"starts": starts}))
    assert 'alt="Chart: The start set"' in write_report(out).read_text()


def test_a_proof_for_all_time_says_so(tmp_path):
    out = shutil.copytree(ROOT / "tests/fixtures/run-v1", tmp_path / "run")
    result = json.loads((out / "result.json").read_text())
    result["proof"]["scope"] = "unbounded"
    (out / "result.json").write_text(json.dumps(result))

    page = write_report(out).read_text()

    assert "All time" in page
    assert "Nothing is claimed after that" not in page
