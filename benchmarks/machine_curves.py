"""Learning with and without counterfactual experience. Draws docs/machines.png.

    python benchmarks/machine_curves.py FOLDER [WORLD ...]

All four worlds take about 7 minutes. Each run leaves a row in FOLDER, and is not repeated.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from common import machine, table
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import reqward
from reqward.task.load import examples
from reqward.task.revise import revise

KINDS = {"plain": "#b9770e", "counterfactual": "#2563a8"}
BUDGET, EVERY = 300_000, 100
# Toro Icarte's third task: bring both the mail (e) and coffee (f) to the office (g).
ERRANDS = reqward.Machine(
    {
        "neither": [{"when": "e", "to": "mail"}, {"when": "f", "to": "coffee"}],
        "mail": [{"when": "f", "to": "both"}],
        "coffee": [{"when": "e", "to": "both"}],
        "both": [{"when": "g", "to": "success"}],
    }
)
# Each world's settings, and the resets of the episodes that must take the fewest steps possible.
# `fewest` is a function of the greatest value that a counter has had.
TABULAR = {
    "letter-world": {
        "settings": {"gamma": 0.99},
        "horizon": 100,
        "resets": [{"seed": seed} for seed in range(20)],
        "fewest": lambda letters: 6 + 4 * letters,
    },
    "office-world": {
        "settings": {"gamma": 0.9, "initial": 2, "learning_rate": 1},
        "horizon": 200,
        "machine": ERRANDS,
        "resets": [{}],
        "fewest": lambda _: 29,
    },
    "mail-office": {
        "settings": {"gamma": 0.9, "initial": 100},
        "horizon": 200,
        "resets": [{"options": {"letters": letters}} for letters in (1, 2)],
        "fewest": lambda letters: 13 + 6 * max(letters, 1),
    },
}


def optimal(policy, env, resets, fewest):
    for reset in resets:
        obs, most, steps, ended = env.reset(**reset)[0], 0, 0, False
        while not ended and steps < fewest(most):
            obs, _, ended, _, info = env.step(policy.act(obs))
            most, steps = max(most, 0, *info["reqward"]["machine"].counters.values()), steps + 1
        if info["reqward"]["machine"].state != "success":
            return False
    return True


def tabular(world, counterfactual, seed):
    """Return the steps after which the greedy policy is first optimal, or None."""
    case, found = TABULAR[world], []
    task = revise(reqward.load_task(world), horizon=case["horizon"])
    env, judge = (
        reqward.shape(
            gym.make(task.env.id), task, "sparse", machine=case.get("machine"), counterfactual=on
        )
        for on in (counterfactual, False)
    )

    def stop(policy, steps):
        if steps % EVERY == 0 and optimal(policy, judge, case["resets"], case["fewest"]):
            found.append(steps)
        return found

    settings = case["settings"] | {"counterfactual": counterfactual, "seed": seed}
    reqward.q_learning(env, BUDGET, stop=stop, **settings)
    return found[0] if found else None


def sac(world, counterfactual, seed):
    """Return each evaluation's step, return and share of successes."""
    text = examples()[world].replace("counterfactual: true", f"counterfactual: {counterfactual}")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "task.yaml")).write_text(text)
        reqward.train_task(path, out=Path(folder, "run"), seed=seed)
        curve = json.loads(Path(folder, "run", "training.json").read_text())["curve"]
    return [[point["step"], point["shaped_return"], point["rates"]["S+T"]] for point in curve]


def results(folder, world):
    learn, seeds = (tabular, 10) if world in TABULAR else (sac, 3)
    found = {kind: [] for kind in KINDS}
    for seed in range(seeds):
        for kind in KINDS:
            if not (path := folder / f"{world}-{kind}-{seed}.json").exists():
                path.write_text(json.dumps(learn(world, kind == "counterfactual", seed)))
            found[kind].append(json.loads(path.read_text()))
    return found


def first_success(curve):
    return next((step for step, _, success in curve if success == 1), None)


def spread(steps):
    """A run that never got there counts as infinite."""
    steps = [np.inf if x is None else x for x in steps]
    return f"{statistics.median(steps):,.0f} ({min(steps):,.0f} to {max(steps):,.0f})"


def draw(found, path):
    figure = Figure(figsize=(8, 5), layout="constrained")
    for axes, (world, kinds) in zip(figure.subplots(2, 2).flat, found.items(), strict=True):
        for kind, runs in kinds.items():
            if world in TABULAR:
                steps = sorted(x for x in runs if x)
                axes.step([0, *steps], range(len(steps) + 1), where="post", c=KINDS[kind])
                continue
            steps, returns, _ = np.transpose(runs)
            axes.plot(steps, returns, c=KINDS[kind], lw=0.6, alpha=0.5)
            axes.plot(steps[:, 0], returns.mean(axis=1), c=KINDS[kind], lw=2, label=kind)
        label, learner = ("seeds optimal", "Q-learning") if world in TABULAR else ("return", "SAC")
        axes.set(title=f"{world}, {learner}", xlabel="environment steps", ylabel=label)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=80)


def main(folder, *worlds):
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    found = {world: results(folder, world) for world in worlds or (*TABULAR, "puck-world")}
    rows = []
    for world, kinds in found.items():
        if world in TABULAR:
            rows.append([f"{world}: steps to the optimal path", *map(spread, kinds.values())])
            continue
        firsts = [spread(map(first_success, runs)) for runs in kinds.values()]
        rows.append([f"{world}: steps to the first success", *firsts])
        returns = [np.array(runs)[:, :, 1] for runs in kinds.values()]
        rows.append([f"{world}: return at the end", *(spread(x[:, -1]) for x in returns)])
        rows.append([f"{world}: mean over the curve", *(spread(x.mean(axis=1)) for x in returns)])
    print(machine(), "\n")
    table(["Median (least to greatest)", *KINDS], rows)
    if not worlds:
        draw(found, Path(__file__).parents[1] / "docs" / "machines.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
