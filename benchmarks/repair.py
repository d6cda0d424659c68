"""Three ways on from a closed loop that passes its 20 test episodes, and yet is not proven.

Each starts from the first such policy of a run. Rows are kept in FOLDER/rows.jsonl.
"""

import argparse
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from common import machine, table
from trials import Rows, leader, variant, warm_up

import reqward
from reqward.spec.load import parse_task

CAP = 30  # CPU seconds
TASKS = {
    "lane keeping": """
horizon: 60
plant:
  state: {y: [-2, 2], heading: [-1.5, 1.5], wheel: [-0.6, 0.6]}
  action: [turn]
  next:
    y: y + 0.2 * sin(heading)
    heading: heading + 0.2 * tan(wheel)
    wheel: clip(wheel + 0.2 * turn, -0.6, 0.6)
  sensor_noise: [[-0.005, 0.005], [-0.005, 0.005], 0]
specs: [ensure abs(y) <= 1.6, conquer abs(y) <= 0.1]
prove: {start: {y: [-1, 1], heading: [-0.3, 0.3], wheel: 0}}
train: {steps: 200000}
""",
    "van der pol": """
horizon: 100
plant:
  state: {x: [-3, 3], v: [-3, 3]}
  action: {u: [-3, 3]}
  next: {x: x + 0.1 * v, v: v + 0.1 * ((1 - x**2) * v - x + u)}
  noise: {v: [-0.005, 0.005]}
specs: [ensure abs(x) <= 2.5, conquer abs(x) <= 0.1 and abs(v) <= 0.1]
prove: {start: {x: [-1.5, 1.5], v: [-1, 1]}}
train: {steps: 200000, activation: relu}
""",
}
WAYS = ("training on", "training on, from failing starts too", "through the plant")


class StopError(Exception):
    pass


def measure(folder, name, way, seed):
    """Return the first verdict, and the CPU seconds from it to a proof."""
    settings = {"repair": False, "reintrainer": {"counterexamples": way == WAYS[1]}}
    task, out, row = variant(parse_task(TASKS[name]), **settings), folder / "run", {}

    def watch(message, *_):
        verdict = message.rsplit(", ")[-1]
        if not row and verdict in ("proven", "falsified", "unknown"):
            row.update(first=verdict, at=time.process_time())
        if row:
            row.update(proven=verdict == "proven", cpu=time.process_time() - row["at"])
            if row["proven"] or row["cpu"] > CAP or way == WAYS[2]:
                raise StopError

    with suppress(StopError):
        reqward.train_task(task, out=out, seed=seed, overwrite=True, progress=watch)
    if way == WAYS[2] and not row["proven"]:
        (policy := out / "leader.onnx").write_bytes(leader(task, out).content)
        started = time.process_time()
        verdict = reqward.repair_policy(task, policy, timeout=CAP, overwrite=True)["verdict"]
        row.update(proven=verdict == "proven", cpu=time.process_time() - started)
    return {key: row[key] for key in ("first", "proven", "cpu")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs", "benchmark-repair"))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    kept, lines = Rows(args.folder / "rows.jsonl"), []
    warm_up(args.folder)

    def row(name, way, seed):
        return kept.get(f"{name}, {way}, {seed}", partial(measure, args.folder, name, way, seed))

    for name in TASKS:
        for seed in range(args.seeds):
            if (first := row(name, WAYS[2], seed)["first"]) != "proven":
                rows = (row(name, way, seed) for way in WAYS)
                cells = (f"{r['cpu']:.1f}" if r["proven"] else "no proof" for r in rows)
                lines.append([name, seed, first, *cells])
    print(f"\n{machine()}\n")
    table(["Plant", "Seed", "First verdict", *WAYS], lines)


if __name__ == "__main__":
    main()
