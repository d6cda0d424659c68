"""Training to a proof beside plain training, on the Reintrainer paper's tasks; its ablation;
and the repair of the plain Pendulum policies.

Rows are kept in FOLDER/rows.jsonl, so a stopped benchmark resumes.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import fmean

from common import machine, table
from trials import Clock, Rows, leader, variant, warm_up

import reqward

# Reintrainer's return (Table 2), and its training time over that of plain training (Table 12).
PAPER = {
    "mountaincar": (-101.9, 878 / 197),
    "cartpole-classic": (500, 192 / 60),
    "pendulum": (-132.9, 809 / 150),
    "b1": (-119.1, 84 / 80),
    "b2": (-20.8, 140 / 54),
    "tora": (-50, 491 / 33),
    "tora-large": (-50, 751 / 48),
}
TABLE_13 = {
    "plain": -146.5,
    "constant": -153.7,
    "raw_distance": -152.9,
    "distance": -148.6,
    "density": -151.9,
    "gap": -144.8,
    "proven": "",
}


def measure(folder, example, kind, seed):
    """Every kind of one seed is evaluated from the same 100 starts."""
    out, clock = folder / f"{example}-{kind.split(',')[0]}-{seed}", Clock()
    options = {"out": out, "seed": seed, "overwrite": True, "progress": clock}
    if kind == "proven":
        result = reqward.run_task(example, **options)
    elif kind == "plain, then repair":
        clock("repairing")
        result = reqward.repair_policy(example, out / "policy.onnx", seed=seed, overwrite=True)
        clock("done")
    else:
        ablation = {"repair": False, "reintrainer": {"penalty": kind, "scale": 2}}  # as in E.2.2
        task = variant(example, **({"plain": True} if kind == "plain" else ablation))
        result, policy = reqward.train_task(task, **options), out / "leader.onnx"
        policy.write_bytes(leader(task, out).content)
        if policy.read_bytes() != (out / "policy.onnx").read_bytes():
            result["eval"] = reqward.evaluate_policy(task, policy, seed=seed).to_json()
        result["verdict"] = reqward.prove_policy(variant(example), policy, timeout=20).verdict
    return {
        "verdict": result["verdict"],
        "return": result["eval"]["env_return"],
        "before": result.get("before", {}).get("env_return"),
        "violations": result.get("violations", {}),
        "repair": result.get("repair"),
        **clock.seconds,
    }


def proven(rows):
    return f"{sum(row['verdict'] == 'proven' for row in rows)} of {len(rows)}"


def mean(rows, key):
    return fmean(row[key] for row in rows)


def returns(rows):
    return f"{mean(rows, 'return'):.1f} ({', '.join(format(r['return'], '.1f') for r in rows)})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs", "benchmark-training"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("examples", nargs="*", default=[*PAPER, "ablation", "repair"])
    args = parser.parse_args()
    kept, examples = Rows(args.folder / "rows.jsonl"), [e for e in args.examples if e in PAPER]
    warm_up(args.folder)

    def rows(example, *kinds):
        """Kinds take turns, so that a busy spell of the machine falls on all."""
        found = [
            kept.get(f"{example} {kind} {seed}", partial(measure, args.folder, example, kind, seed))
            for seed in range(args.seeds)
            for kind in kinds
        ]
        return [found[position :: len(kinds)] for position in range(len(kinds))]

    pairs = {example: rows(example, "plain", "proven") for example in examples}
    ablation = rows("pendulum", *TABLE_13) if "ablation" in args.examples else []
    repairs = (
        rows("pendulum", "plain", "plain, then repair")[1] if "repair" in args.examples else []
    )
    print(f"\n{machine()}\n")
    table(
        ["Task", "Proven", "Return", "Plain: proven", "Plain: return", "Paper's return"],
        (
            [name, proven(ours), returns(ours), proven(plain), returns(plain), PAPER[name][0]]
            for name, (plain, ours) in pairs.items()
        ),
    )
    table(
        ["Task", "CPU s", "Plain", "Ratio", "Wall s", "Plain", "Ratio", "Paper's ratio"],
        (
            [name, *_cost(plain, ours, "cpu"), *_cost(plain, ours, "wall"), f"{PAPER[name][1]:.2f}"]
            for name, (plain, ours) in pairs.items()
        ),
    )
    table(
        ["Method", "Proven", "Return", "Violations", "CPU s", "Paper's return"],
        (
            [
                kind,
                proven(group),
                returns(group),
                _violations(group),
                f"{mean(group, 'cpu'):.0f}",
                paper,
            ]
            for (kind, paper), group in zip(TABLE_13.items(), ablation, strict=False)
        ),
    )
    table(
        ["Seed", "Repaired", "Return before", "After", "Change", "CPU s"],
        ([seed, *_repaired(row)] for seed, row in enumerate(repairs)),
    )


def _repaired(row):
    before, after = row["before"], row["return"]
    change = f"{(after - before) / abs(before):+.1%}"
    return row["verdict"], f"{before:.1f}", f"{after:.1f}", change, f"{row['cpu']:.0f}"


def _cost(plain, ours, key):
    before, after = mean(plain, key), mean(ours, key)
    return f"{after:.1f}", f"{before:.1f}", f"{after / before:.2f}"


def _violations(rows):
    return f"{fmean(sum(row['violations'].values()) for row in rows):.0f}"


if __name__ == "__main__":
    main()
