"""Training with no plant, beside an earlier commit: python benchmarks/black_box.py [COMMIT]

Each trains its own example for the same steps, with the same learner's settings, in turns, and may
use every core. The figures are medians over the seeds.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import REQWARD, machine, table, timed

ROOT = Path(__file__).parents[1]
BASELINE = "76a567b"
TASKS = ("safe-driving", "follow-leader", "lander-obstacle")
SEEDS = range(3)


def train(source, task, folder, *options):
    command = [*REQWARD, "train", task, "--out", folder, "--overwrite", "--json", *options]
    return timed(command, PYTHONPATH=str(source))


def compare(task, sources, folder):
    for source in sources:  # so that neither pays for compiling
        train(source, task, folder, "--steps", 1)
    turns = [[train(source, task, folder, "--seed", seed) for source in sources] for seed in SEEDS]
    (steps,) = {run.json["steps"] for turn in turns for run in turn}
    row = [f"`{task}`", f"{steps:,}"]
    for seconds in (lambda run: run.json["seconds"], lambda run: run.wall):
        before, now = (statistics.median(map(seconds, runs)) for runs in zip(*turns, strict=True))
        row.append(f"{before:.1f} → {now:.1f} ({now / before:.2f})")
    return row


def main(commit=BASELINE):
    print(f"{machine()}; load {os.getloadavg()[0]:.1f}; seconds of {commit} → now (the ratio)\n")
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        sources = [Path(scratch, "src"), ROOT / "src"]
        rows = (compare(task, sources, Path(scratch, "run")) for task in TASKS)
        table(["Task", "Decisions", "Training", "The whole command"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
