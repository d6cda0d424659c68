"""`reqward run cartpole` on five seeds."""

import json
import tempfile
from pathlib import Path

from common import REQWARD, table, timed

rows = []
for seed in range(5):
    with tempfile.TemporaryDirectory() as folder:
        run = timed([*REQWARD, "run", "cartpole", "--seed", seed, "--out", folder, "--json"])
        steps = json.loads(Path(folder, "training.json").read_text())["steps"]
    rates, proof = run.json["eval"]["rates"], run.json["proof"]
    rows.append(
        [
            seed,
            proof["verdict"],
            f"{rates['S+T']:.2f}",
            f"{rates['S+T+C']:.2f}",
            f"{steps:,}",
            f"{run.wall:.0f}",
            f"{proof['seconds']:.1f}",
        ]
    )
table(["Seed", "Verdict", "S+T", "S+T+C", "Steps", "Whole run, s", "Proof, s"], rows)
