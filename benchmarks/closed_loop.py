"""Times `prove` on published closed loops, beside the best published times.

Usage: closed_loop.py FOLDER, which holds NAME/controller.onnx for each task in closed_loop/.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from common import REQWARD, machine, table, timed

import reqward

TASKS = Path(__file__).parent / "closed_loop"
DEFAULT = Path(__file__).parents[2] / "shared" / "data" / "closed_loop"
PUBLISHED = {
    "acc": ("proven", 0.52, "JuliaReach"),
    "b1_tanh": ("proven", 1.97, "POLAR-Express"),
    "b2_sigmoid": ("proven", 0.57, "POLAR-Express"),
    "pendulum": ("proven", 8.1, "JuliaReach"),
    "pendulum_wide": ("falsified", 0.32, "JuliaReach"),
    "tora_relu_tanh": ("proven", 0.27, "JuliaReach"),
}
ROUNDS = 5


def row(name, folder, scratch):
    verdict, best, tool = PUBLISHED[name]
    task, bounded = TASKS / f"{name}.yaml", scratch / f"{name}.yaml"
    bounded.write_text(task.read_text() + "  forever: false\n")
    policy = folder / name / "controller.onnx"
    first, *proofs = (reqward.prove_policy(bounded, policy) for _ in range(1 + ROUNDS))
    command = timed([*REQWARD, "prove", task, "--policy", policy, "--json"])
    assert {command.json["verdict"], *(proof.verdict for proof in proofs)} == {verdict}, name
    seconds = statistics.median(proof.seconds for proof in proofs)
    whole = f"{command.wall:.1f} ({command.json['scope']})"
    return name, verdict, first.pieces, f"{seconds:.2f}", f"{best} ({tool})", whole


def main():
    folder = Path(sys.argv[1]) if sys.argv[1:] else DEFAULT
    if not folder.is_dir():
        print(f"Skipped: there is no folder {folder}.")
        return
    print(machine())
    header = [
        "Case",
        "Verdict",
        "Pieces",
        "After a warm-up, s",
        "Best published, s",
        "Whole command, s",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        table(header, [row(name, folder, Path(scratch)) for name in PUBLISHED])


if __name__ == "__main__":
    main()
