"""`reqward run` on the two cart-poles, whose closed loops are proven."""

import json
import tempfile
from pathlib import Path

from common import REQWARD, table, timed

NOISE = f"  sensor_noise: {[[-0.001, 0.001]] * 4}\n"
HEADER = ["Example", "Seed", "Verdict", "S+T", "S+T+C", "Steps", "Whole run, s", "Proof, s"]


def with_noise(folder):
    """Prove the run's policy for all time, with noise on every sensor."""
    text = timed([*REQWARD, "examples", "cartpole"]).output
    noisy = folder / "noisy.yaml"
    noisy.write_text(text.replace("  period", NOISE + "  period") + "  forever: true\n")
    proof = timed([*REQWARD, "prove", noisy, "--policy", folder / "policy.onnx", "--json"]).json
    return f"{proof['verdict']}, {proof['scope']}, {proof['seconds']:.1f} s"


def row(example, seed, folder):
    run = timed([*REQWARD, "run", example, "--seed", seed, "--out", folder, "--json"])
    steps = json.loads((folder / "training.json").read_text())["steps"]
    rates, proof = run.json["eval"]["rates"], run.json["proof"]
    explaining = json.loads((folder / "explanation.json").read_text())["seconds"]
    return [
        example,
        seed,
        f"{proof['verdict']}, {proof['scope']}",
        *(f"{rates[key]:.2f}" for key in ("S+T", "S+T+C")),
        f"{steps:,}",
        f"{run.wall:.0f}",
        f"{proof['seconds']:.1f}",
        f"{explaining:.0f}",
        with_noise(folder) if example == "cartpole" else "",
    ]


def rows():
    for example, seeds in (("cartpole", 5), ("cartpole-discrete", 3)):
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as folder:
                yield row(example, seed, Path(folder))


table([*HEADER, "Explaining, s", "With sensor noise"], rows())
