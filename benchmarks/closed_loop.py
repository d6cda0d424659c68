"""Times `prove` on published closed loops, beside an earlier commit and the best published times.

Usage: closed_loop.py [FOLDER [NAME ...]]. FOLDER holds NAME/controller.onnx, and NAME/task.yaml
unless closed_loop/ has that task.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import machine, table, timed

ROOT, TASKS = Path(__file__).parents[1], Path(__file__).parent / "closed_loop"
DEFAULT = ROOT.parent / "shared" / "data" / "closed_loop"
BASELINE = "76a567b"
PUBLISHED = {  # the verdict, and the fastest tool's wall time on its own machine
    "acc": ("proven", 0.52, "JuliaReach"),
    "airplane": ("falsified", 0.53, "CORA.cpp"),
    "airplane_samples": ("falsified", None, ""),
    "b1_tanh": ("proven", 1.97, "POLAR-Express"),
    "b2_sigmoid": ("proven", 0.57, "POLAR-Express"),
    "cartpole": ("proven", 37, "CORA.cpp"),
    "cartpole_small": ("proven", 2.09, "CORA.cpp"),
    "docking": ("proven", 157, "CORA.cpp"),
    "double_pendulum_less": ("proven", 45, "CORA.cpp"),
    "nav_standard": ("proven", 4.7, "CORA.cpp"),
    "pendulum": ("proven", 8.1, "JuliaReach"),
    "pendulum_wide": ("falsified", 0.32, "JuliaReach"),
    "quad": ("proven", 1.70, "CORA.cpp"),
    "tora_relu_tanh": ("proven", 0.27, "JuliaReach"),
    "tora_remain": ("proven", 1.12, "CORA.cpp"),
    "unicycle_disturbed": ("proven", 0.45, "CORA.cpp"),
    "vcas_middle_19": ("proven", 0.0034, "CORA.cpp"),
    "vcas_worst_25": ("falsified", 0.001, "CORA.cpp"),
}
ROUNDS, ENOUGH = 5, 2.0  # calls of a case, unless they have taken so many seconds
SLOW = 0.2  # CPU seconds of the baseline, from which a case counts in the mean


def measure(task, policy, *warm_up):
    """Print the medians of whichever Reqward is imported."""
    import reqward

    reqward.prove_policy(*warm_up)
    walls, cpus = [], []
    while len(walls) < ROUNDS and sum(walls) < ENOUGH:
        wall, cpu = time.perf_counter(), time.process_time()
        verdict = reqward.prove_policy(task, policy, timeout=600).verdict
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    wall, cpu = map(statistics.median, (walls, cpus))
    print(json.dumps({"verdict": verdict, "wall": wall, "cpu": cpu}))


def files(name, folder, scratch):
    task = folder / name / "task.yaml"
    if not task.exists():
        task = scratch / f"{name}.yaml"
        task.write_text((TASKS / task.name).read_text() + "  forever: false\n")
    return task, folder / name / "controller.onnx"


def audited(case, scratch):
    import reqward

    if reqward.prove_policy(*case, certificate=(path := scratch / "c.json")).verdict != "proven":
        return ""
    audit = reqward.audit_certificate(path)
    assert audit.valid, audit.reason
    path.unlink()
    return f"{audit.seconds:.2g}"


def row(name, folder, scratch, gains):
    verdict, best, tool = PUBLISHED[name]
    case, warm_up = (files(each, folder, scratch) for each in (name, "pendulum"))
    now, before = (
        timed([sys.executable, __file__, "--measure", *case, *warm_up], PYTHONPATH=str(source)).json
        for source in (ROOT / "src", scratch / "src")
    )
    assert now["verdict"] == before["verdict"] == verdict, (name, now, before)
    gain = before["cpu"] / now["cpu"]
    gains += [gain] * (before["cpu"] > SLOW)
    cpus = [f"{x:.3g}" for x in (now["cpu"], before["cpu"], gain, now["wall"])]
    published = (f"{best} ({tool})", f"{now['wall'] / best:.2g}") if best else ("", "")
    return name, verdict, *cpus, *published, audited(case, scratch)


def main(folder=DEFAULT, *names):
    if not Path(folder).is_dir():
        print(f"Skipped: there is no folder {folder}.")
        return
    print(machine())
    header = ["Case", "Verdict", "CPU s", f"{BASELINE}, CPU s", "Times less", "Wall s"]
    header += ["Best published, s", "Ours over that", "Audit, s"]
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", BASELINE, "src"])
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        gains = []
        table(header, (row(n, Path(folder), Path(scratch), gains) for n in names or PUBLISHED))
    if gains:
        mean = statistics.geometric_mean(gains)
        print(f"Geometric mean of the {len(gains)} cases over {SLOW} s: {mean:.1f} times less.")


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main(*sys.argv[1:])
