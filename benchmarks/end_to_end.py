"""`reqward run` as a whole process, and then `reqward audit`, on the cart-poles and on plants.

Usage: end_to_end.py [TASK ...]
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from common import OUTSIDE_PLANTS, REQWARD, machine, table, timed

SEEDS = range(3)
TIMED = "servo", "lane-keeping", "cruise", "two-places"
OWN_PLANTS = Path(__file__).with_name("plants")
HEADER = ["Task", "Proven and audited", "For all time", "Whole run, s", "Training, s"]


def measure(task, seed):
    with tempfile.TemporaryDirectory() as folder:
        run = timed([*REQWARD, "run", task, "--seed", seed, "--out", folder, "--json"])
        proof, audit = run.json["proof"], timed([*REQWARD, "audit", folder, "--json"])
        training, explanation = (
            json.loads(Path(folder, f"{name}.json").read_text())["seconds"]
            for name in ("training", "explanation")
        )
    accepted = proof["verdict"] == "proven" and audit.json["valid"]
    lasting = accepted and proof["scope"] == "unbounded"
    return accepted, lasting, run.wall, training, 100 * explanation / run.wall, audit.wall


def row(task):
    accepted, lasting, *figures = zip(*(measure(task, seed) for seed in SEEDS), strict=True)
    whole, training, share, audit = figures
    return [
        f"`{Path(task).stem}`",
        f"{sum(accepted)} of {len(SEEDS)}",
        sum(lasting),
        f"{statistics.median(whole):.1f} ({max(whole):.1f})",
        f"{statistics.median(training):.1f}",
        f"{max(share):.0f}%",
        f"{statistics.median(audit):.0f}" if all(accepted) else "",
    ]


def main():
    plants = [*sorted(OUTSIDE_PLANTS.glob("*.yaml")), *sorted(OWN_PLANTS.glob("*.yaml"))]
    tasks = sys.argv[1:] or ["cartpole", "cartpole-discrete", *plants, *TIMED]
    print(machine())
    table([*HEADER, "Explaining, at most", "Audit, s"], map(row, tasks))


if __name__ == "__main__":
    main()
