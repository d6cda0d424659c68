import json
import shutil

import pytest
from support import HALVING, ROOT, linear_policy, saved, task

from reqward import InputError, audit_certificate, prove_policy
from reqward.api.review import audit_run
from reqward.evidence.certificate import digest
from reqward.evidence.run_folder import RunFolder

STEER = "@Pre\nx_size = 1\ny_size = 1\nlimit = 1\n0 <= x[0][0] <= limit\n@Exp\ny[0][0] <= 0.1"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(ROOT / "tests" / "fixtures" / "run-v1", tmp_path / "run")


def edit(path, change):
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


def proven(run, text, gain=-0.5):
    """Put another task and policy, with their proof, in the run."""
    paths = saved(run / "task.yaml", text), saved(run / "policy.onnx", linear_policy(gain))
    proof = prove_policy(*paths, certificate=run / "certificate.json")
    assert proof.verdict == "proven"
    edit(run / "result.json", lambda record: record.update(proof=proof.to_json()))
    shares = {answer.spec: 1 for answer in proof.requirements}
    for name in ("result.json", "episodes.json"):
        edit(run / name, lambda record: record["eval"].update(requirements=shares))


def rejection(run):
    audit = audit_run(run)
    assert (audit.valid, audit.claims) == (False, [])
    return audit.reason


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda p: p.update(scope="unbounded"), "unbounded as its scope"),
        (lambda p: p["assumptions"].update(horizon=60), "60 as its horizon"),
        (lambda p: p["assumptions"]["start"].update(x=[-2, 2]), "as its start"),
        (lambda p: p["assumptions"].pop("start"), "None as its start"),
        (lambda p: p["assumptions"]["noise"].update(x=[-1, 1]), "as its noise"),
        (lambda p: p["assumptions"].update(network_sha256="0"), "policy.onnx: the file is not"),
        (lambda p: p["requirements"][0].update(spec="ensure abs(x) <= 1"), "as its requirements"),
        (lambda p: p.clear(), "malformed"),
    ],
)
def test_a_result_that_claims_more_is_rejected(run, change, reason):
    edit(run / "result.json", lambda record: change(record["proof"]))
    assert reason in rejection(run)


@pytest.mark.parametrize(
    "change",
    [
        lambda rates: rates["rates"].update(S=0.99),
        lambda rates: rates["rates"].update({"S+T": 0.5}),
        lambda rates: rates["requirements"].update({"conquer abs(x) <= 0.1": 0.9}),
    ],
)
def test_rates_that_contradict_the_proof_are_rejected(run, change):
    for name in ("result.json", "episodes.json"):
        edit(run / name, lambda record: change(record["eval"]))
    assert "the measurements contradict the verdict" in rejection(run)


def test_a_settling_step_is_confirmed_doubted_or_refuted(run):
    proven(run, HALVING.replace("x: [-1, 1]", "x: [0.7, 1]"))  # at step 3, x is 0.0875 to 0.125

    def claiming(step):
        edit(run / "result.json", lambda r: r["proof"]["requirements"][1].update(holds_from=step))
        return audit_run(run)

    assert "from step 4 on" in claiming(4).claims[1]
    assert len(claiming(4).unchecked) == 1
    assert "show that from step 4 only" in claiming(3).unchecked[0]
    assert "some runs fail it at step 2" in claiming(2).reason


def test_the_folders_own_files_count_wherever_the_certificate_points(run):
    shutil.copy(run / "policy.onnx", run / "old.onnx")
    edit(run / "certificate.json", lambda record: record["network"].update(path="old.onnx"))
    edit(run / "certificate.json", lambda record: record["task"].update(path=None))
    assert audit_run(run).valid

    saved(run / "policy.onnx", linear_policy(0.5))
    assert "the network is not" in rejection(run)
    saved(run / "task.yaml", (run / "task.yaml").read_text().replace("1.5", "1.2"))
    assert "task.yaml is not" in rejection(run)
    assert audit_certificate(run / "certificate.json").valid


def test_a_limit_changed_in_every_file_is_found_by_the_bounds(run):
    for name in ("task.yaml", "certificate.json", "result.json", "episodes.json"):
        (run / name).write_text((run / name).read_text().replace("<= 1.5", "<= 0.9"))
    edit(run / "certificate.json", lambda r: r["task"].update(sha256=digest(r["task"]["text"])))
    assert "the bounds do not show" in rejection(run)


def test_files_of_another_run_or_none(run):
    edit(run / "episodes.json", lambda record: record["eval"].update(score=1))
    assert "differ in their measurements" in rejection(run)
    edit(run / "training.json", lambda record: record.update(deployment={"policy_sha256": "0"}))
    assert "policy.onnx: the file is not the one" in rejection(run)
    (run / "task.yaml").unlink()
    assert "task.yaml: cannot read" in rejection(run)
    (run / "certificate.json").unlink()
    assert "nothing in it is proven" in rejection(run)
    with pytest.raises(InputError, match="not a run folder"):
        audit_run(run.parent)


def test_properties_are_the_folders_whole_and_unproven_specs_are_named(run):
    RunFolder(run).properties.mkdir()
    steer = saved(run / "properties" / "steer.drlp", STEER)
    proven(run, 'specs: ["ensure obs[0] <= 1"]\nproperties: [properties/steer.drlp]')
    assert audit_run(run).unchecked[0] == '"ensure obs[0] <= 1", which is only measured'

    edit(run / "result.json", lambda record: record["proof"].update(reason=""))
    assert "only measured" in rejection(run)
    edit(run / "certificate.json", lambda r: r["properties"][0].update(variables={"limit": 0.5}))
    assert "only a part of steer.drlp" in rejection(run)
    edit(run / "certificate.json", lambda r: r["properties"][0].update(variables={}))
    edit(run / "certificate.json", lambda r: r["properties"][0]["claims"][0].update(argument="bmc"))
    assert "only a part of steer.drlp" in rejection(run)
    edit(run / "certificate.json", lambda r: r["properties"][0]["property"].update(path=None))
    saved(steer, STEER.replace("0.1", "-9"))
    assert "steer.drlp is not" in rejection(run)


def test_a_certificate_alone_states_every_assumption(tmp_path):
    text = """
    horizon: 6
    constants: {near: 0.2}
    plant:
      state: [x]
      action: [u]
      let: {push: gain * u}
      uncertain: {gain: [0.9, 1.1]}
      next: {x: x + push}
      noise: {x: [-0.01, 0.01]}
      sensor_noise: [[0, 0.02]]
    variables: {size: abs(x)}
    specs: [ensure size <= 2, achieve size <= near, encourage u <= 0]
    prove: {start: {x: [0, 0.9999999]}}
    """
    prove_policy(task(text), linear_policy(-0.5), certificate=tmp_path / "c.json")
    audit = audit_certificate(tmp_path / "c.json")
    assert [claim.removesuffix("; from x in [0, 0.9999999].") for claim in audit.claims[:2]] == [
        'ensure size <= 2: at each step, until an "achieve" ends the episode, up to step 3',
        "achieve size <= near: at some step up to step 3",
    ]
    assert audit.assumptions[:6] == [
        "next x = x + push",
        "where near = 0.2; push = gain * u; size = abs(x).",
        "The network reads [x] and, with no delay, gives [u].",
        "Uncertain constants, fixed within an episode: gain in [0.9, 1.1].",
        "Added to the state after each step: x in [-0.01, 0.01].",
        "Added to each observation: x in [0, 0.02].",
    ]
    assert audit.unchecked == ['"encourage u <= 0", which is only measured']
