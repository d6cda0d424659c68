"""Training with no plant, beside an earlier commit: python benchmarks/black_box.py [COMMIT]

Each trains its own example for the same steps, with the same learner's settings, in turns, and may
use every core.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import REQWARD, machine, table, timed

ROOT = Path(__file__).parents[1]
BASELINE = "76a567b"
STEPS = {"safe-driving": 200_000, "follow-leader": 600_000, "lander-obstacle": 400_000}


def train(source, task, folder, *options):
    command = [*REQWARD, "train", task, "--out", folder, "--overwrite", "--json", *options]
    return timed(command, PYTHONPATH=str(source))


def compare(task, sources, folder):
    for source in sources:  # so that neither pays for compiling
        train(source, task, folder, "--steps", 1)
    runs = [train(source, task, folder, "--steps", STEPS[task]) for source in sources]
    (steps,) = {run.json["steps"] for run in runs}
    row = [f"`{task}`", f"{steps:,}"]
    for before, now in ([run.json["seconds"] for run in runs], [run.wall for run in runs]):
        row.append(f"{before:.1f} → {now:.1f} ({now / before:.2f})")
    return row


def main(commit=BASELINE):
    print(f"{machine()}; load {os.getloadavg()[0]:.1f}; seconds of {commit} → now (the ratio)\n")
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        sources = [Path(scratch, "src"), ROOT / "src"]
        rows = (compare(task, sources, Path(scratch, "run")) for task in STEPS)
        table(["Task", "Decisions", "Training", "The whole command"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
