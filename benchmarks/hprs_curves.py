"""Tabulates runs of the HPRS tasks, and draws their learning curves in docs/hprs.png.

    reqward train lander-obstacle --seed 30 --out runs/lander-obstacle/30
    python benchmarks/hprs_curves.py runs/lander-obstacle runs/walker-hardcore runs/humanoid

Each folder holds one task's runs.
"""

import json
import statistics
import sys
from pathlib import Path

from common import table
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

PLOT = Path(__file__).parents[1] / "docs" / "hprs.png"


def records(folder, name):
    return [json.loads(path.read_text()) for path in sorted(folder.glob(f"*/{name}.json"))]


def row(folder):
    rates = [record["eval"]["rates"] for record in records(folder, "episodes")]
    means = (statistics.fmean(run[key] for run in rates) for key in ("S", "S+T", "S+T+C"))
    steps = max(record["steps"] for record in records(folder, "training"))
    each = ", ".join(f"{run['S+T']:.2f}" for run in rates)
    return [f"`{folder.name}`", f"{steps:,}", " / ".join(f"{mean:.2f}" for mean in means), each]


def main(*names):
    folders = [Path(name) for name in names]
    table(["Task", "Decisions", "S / S+T / S+T+C", "S+T of each seed"], map(row, folders))
    figure = Figure(figsize=(3 * len(folders), 2.8), layout="constrained")
    for axes, folder in zip(
        figure.subplots(1, len(folders), squeeze=False)[0], folders, strict=True
    ):
        for record in records(folder, "training"):
            steps = [point["step"] for point in record["curve"]]
            axes.plot(steps, [point["rates"]["S+T"] for point in record["curve"]], c="#2563a8")
        axes.set(title=folder.name, xlabel="decisions", ylabel="S+T", xlim=0, ylim=(-0.02, 1.02))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PLOT, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
