"""Explanations beside bisection over Marabou, and all five questions about a cart-pole policy.

Usage: explain.py [POLICY [FOLDER]]. POLICY is from `reqward run cartpole`, which is run if it is
left out. FOLDER holds VNN-COMP's rl_benchmarks, whose ReLU policies Marabou can decide.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import REQWARD, machine, table, timed

import reqward
from reqward.policy.file import Policy

HERE = Path(__file__).resolve().parent
DATA = Path(sys.argv[2]) if sys.argv[2:] else HERE.parents[1] / "shared" / "data" / "vnncomp"
PEER = HERE / ".peers" / "bin" / "python"
NETWORKS, POINTS, PRECISION, CAP = ("cartpole", "lunarlander"), 2, 1e-3, 150
QUESTIONS = {
    "sensitivity": ("sensitivity", {"radius": 0.1}),
    "importance": ("importance", {"radius": 1}),
    "counterfactual, L-infinity": ("counterfactual", {"radius": 1, "norm": "inf"}),
    "counterfactual, L1": ("counterfactual", {"radius": 1, "norm": "1"}),
}
FIVE = ("sensitivity", "importance", "counterfactual", "intuitiveness", "boundary")
TOGETHER = f"""import sys, reqward
settings = dict(task="cartpole", at=[0.1, 0, 0.05, 0])
print(sum(reqward.explain_network(q, sys.argv[1], **settings)["seconds"] for q in {FIVE}))"""


def marabou(questions):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "questions.json"), Path(folder, "answers.json")
        source.write_text(json.dumps(questions))
        timed([PEER, HERE / "marabou_bisection.py", source, target], CAP)
        return json.loads(target.read_text()) if target.exists() else None


def compared(policy, points, question, settings):
    """Return the brackets, how many disagree, the peer's calls and open ends, and the times."""
    layers = [
        (layer.weight.tolist(), layer.bias.tolist(), bool(layer.activation.nonlinear.any()))
        for layer in policy.network.layers
    ]
    cpu, wall = time.process_time(), time.perf_counter()
    answers = [
        reqward.explain_network(question, policy, at=at, precision=PRECISION, **settings)
        for at in points
    ]
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    assert all(answer["complete"] for answer in answers)
    ours, asked = [], []
    for answer in answers:
        ours += answer.get("features", [answer])
        inputs = list(range(policy.inputs))
        common = {"question": question, "layers": layers, "precision": PRECISION, "norm": "inf"}
        common |= {"at": answer["at"], "output": answer["at_output"], **settings}
        frees = [[item] for item in inputs] if "features" in answer else [inputs]
        asked += [common | {"free": free} for free in frees]
    if not (theirs := marabou(asked)):
        return None
    apart = sum(
        our["lower"] > their["ends"][1] + 1e-5 or (our["upper"] or np.inf) < their["ends"][0] - 1e-5
        for our, their in zip(ours, theirs, strict=True)
    )
    calls, done, their_cpu, their_wall = (
        sum(their[key] for their in theirs) for key in ("calls", "finished", "cpu", "wall")
    )
    return np.array([len(ours), apart, calls, len(ours) - done, cpu, their_cpu, wall, their_wall])


def row(name, label, figures):
    *counts, cpu, their_cpu, wall, their_wall = figures
    times = [f"{cpu:.3f}", f"{their_cpu:.2f}", f"{their_cpu / cpu:.0f}", f"{their_wall / wall:.0f}"]
    return [name, label, *map(int, counts), *times]


def beside_marabou():
    rows, total = [], 0
    for name in NETWORKS:
        policy = Policy.load(DATA / "rl_benchmarks" / "onnx" / f"{name}.onnx")
        points = np.random.default_rng(0).uniform(-0.2, 0.2, (POINTS, policy.inputs))
        reqward.explain_network("counterfactual", policy, at=points[0])  # both sides start warm
        for label, (question, settings) in QUESTIONS.items():
            if (figures := compared(policy, points, question, settings)) is None:
                print(f"{name}, {label}: Marabou did not end within {CAP} s, and is left out.")
                continue
            rows.append(row(name, label, figures))
            total = total + figures
    header = ["Policy", "Question", "Brackets", "Disjoint", "Marabou's calls", "Given up"]
    header += ["Reqward, CPU s", "Marabou, CPU s", "Ratio, CPU", "Ratio, wall"]
    table(header, [*rows, row("All", "", total)])


def all_five(policy):
    options = ["--task", "cartpole", "--at", "0.1,0,0.05,0", "--json"]
    runs = [timed([*REQWARD, "explain", question, policy, *options], CAP) for question in FIVE]
    assert all(run.json["complete"] for run in runs)
    figures = [(run.json["seconds"], run.cpu, run.wall) for run in runs]
    together = timed([sys.executable, "-c", TOGETHER, policy], CAP)
    figures += [np.sum(figures, axis=0), (together.json, together.cpu, together.wall)]
    rows = zip((*FIVE, "all five commands", "all five in one program"), figures, strict=True)
    table(
        ["Question", "Answering, s", "Whole process, CPU s", "Whole process, wall s"],
        [[name, *(f"{seconds:.2f}" for seconds in times)] for name, times in rows],
    )


if __name__ == "__main__":
    print(machine(), end="\n\n")
    with tempfile.TemporaryDirectory() as out:
        if not sys.argv[1:]:
            timed([*REQWARD, "train", "cartpole", "--out", out])
        all_five(sys.argv[1] if sys.argv[1:] else Path(out, "policy.onnx"))
    if PEER.exists() and DATA.exists():
        beside_marabou()
    else:
        print("Marabou or the networks are absent, so there is no comparison.")
