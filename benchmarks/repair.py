"""Three ways on from a closed loop that is falsified after a short training.

Rows are kept in FOLDER/rows.jsonl, so a stopped benchmark resumes.
"""

import argparse
import itertools
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from common import machine, table
from trials import Rows, variant, warm_up

import reqward
from reqward.task.load import parse_task

STEPS, CAP = 8000, 30  # of the short training; CPU seconds after it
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
train: {activation: relu}
""",
}
WAYS = ("training on", "training on, from failing starts too", "through the plant")


class StopError(Exception):
    pass


def measure(folder, name, way, seed):
    """Return the CPU seconds from the falsified policy to a proof, or None."""
    settings = {"repair": False, "reintrainer": {"counterexamples": way == WAYS[1]}}
    task, out = variant(parse_task(TASKS[name]), **settings), folder / "run"
    reqward.train_task(task, out=out, seed=seed, steps=STEPS, overwrite=True)
    failure = reqward.prove_policy(task, out / "policy.onnx").counterexample
    if way == WAYS[1]:
        state = torch.load(out / "checkpoint.pt")
        state["history"]["lessons"]["starts"] = [failure.states[0]]
        torch.save(state, out / "checkpoint.pt")
    started, proven = time.process_time(), False

    def watch(message, *_):
        nonlocal proven
        if (proven := message.endswith("proven")) or time.process_time() - started > CAP:
            raise StopError

    if way == WAYS[2]:
        proven = reqward.repair_policy(task, out / "policy.onnx", timeout=2 * CAP, overwrite=True)[
            "out"
        ]
    else:
        with suppress(StopError):
            reqward.train_task(task, out=out, seed=seed, steps=200_000, progress=watch)
    return {"cpu": time.process_time() - started if proven else None}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs", "benchmark-repair"))
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    kept, lines = Rows(args.folder / "rows.jsonl"), []
    warm_up(args.folder)

    for name, seed in itertools.product(TASKS, range(args.seeds)):
        rows = (
            kept.get(f"{name}, {way}, {seed}", partial(measure, args.folder, name, way, seed))
            for way in WAYS
        )
        lines.append([name, seed, *(f"{r['cpu']:.1f}" if r["cpu"] else "no proof" for r in rows)])
    print(f"\n{machine()}\n")
    table(["Plant", "Seed", *WAYS], lines)


if __name__ == "__main__":
    main()
