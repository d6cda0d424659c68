"""Reqward beside Marabou and nnenum, on VNN-COMP's ACAS Xu and rl_benchmarks suites.

Usage: verifier.py [FOLDER], where FOLDER holds the two suites. Marabou is taken from
benchmarks/.peers or the PATH. nnenum runs if NNENUM_PYTHON names an interpreter that has it.
"""

import csv
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import REQWARD, machine, table, timed
from matplotlib.figure import Figure

import reqward

HERE = Path(__file__).resolve().parent
DATA = Path(sys.argv[1]) if sys.argv[1:] else HERE.parents[1] / "shared" / "data" / "vnncomp"
SUITES, CAP = ("acasxu", "rl_benchmarks"), 30
WORDS = {"proven": "unsat", "falsified": "sat"}
ALONE = "Reqward, a process per instance"


def ours(network, prop):
    run = timed([*REQWARD, "verify", network, prop, "--json"], CAP)
    return run.output and WORDS.get(run.json["verdict"]), run.cpu


def marabou(network, prop):
    run = timed([MARABOU, network, prop, "--verbosity", 0], CAP)
    return next(iter(re.findall(r"^(?:un)?sat$", run.output, re.MULTILINE)), None), run.cpu


def nnenum(network, prop):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.txt")
        run = timed(
            [os.environ["NNENUM_PYTHON"], "-m", "nnenum.nnenum", network, prop, 600, out, 1], CAP
        )
        word = out.read_text().split()[:1] if out.exists() else []
    words = {"holds": "unsat", "violated": "sat", "unsat": "unsat", "sat": "sat"}
    return words.get("".join(word)), run.cpu


MARABOU = shutil.which("Marabou", path=f"{HERE / '.peers' / 'bin'}{os.pathsep}{os.environ['PATH']}")
TOOLS = {ALONE: ours} | ({"Marabou": marabou} if MARABOU else {})
TOOLS |= {"nnenum": nnenum} if "NNENUM_PYTHON" in os.environ else {}


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def tally(words, rows):
    solved = sum(word == row["expected"] for word, row in zip(words, rows, strict=True))
    return f"{solved} of {len(rows)}", sum(map(bool, words)) - solved


def as_a_suite(path, *options):
    run = timed([*REQWARD, "verify", "--instances", path, "--json", *options])
    return (
        run,
        run.json["results"],
        [WORDS.get(result["verdict"]) for result in run.json["results"]],
    )


def sample(suite, axes):
    rows = rows_of(path := DATA / suite / "sample.csv")
    run, _, words = as_a_suite(path, "--timeout", CAP)
    lines, times = (
        [[suite, "Reqward, one process", *tally(words, rows), f"{run.cpu:.1f}", "1", ""]],
        {},
    )
    for name, tool in TOOLS.items():
        words, cpu = zip(
            *(tool(path.parent / r["onnx"], path.parent / r["vnnlib"]) for r in rows), strict=True
        )
        times[name] = spent = np.where(list(map(bool, words)), cpu, CAP)
        wins = "" if name == ALONE else int((spent < times[ALONE]).sum())
        lines.append(
            [
                suite,
                name,
                *tally(words, rows),
                f"{spent.sum():.1f}",
                f"{spent.sum() / run.cpu:.0f}",
                wins,
            ]
        )
        solved = np.sort(spent[spent < CAP])
        axes.semilogy(range(1, len(solved) + 1), solved, "o-", markersize=4, label=name)
    axes.set(
        title=f"{suite} sample", xlabel="instances solved", ylabel="CPU seconds", ylim=(0.03, 40)
    )
    axes.set_xticks(range(0, len(rows) + 1, 2))
    return lines


def whole(suite):
    run, results, words = as_a_suite(path := DATA / suite / "instances.csv")
    slowest = max(result["seconds"] for result in results)
    return [
        suite,
        *tally(words, rows_of(path)),
        f"{run.wall:.1f}",
        f"{run.cpu:.1f}",
        f"{slowest:.2f}",
    ]


def latency():
    row = rows_of(DATA / SUITES[1] / "sample.csv")[0]
    files = [DATA / SUITES[1] / row[key] for key in ("onnx", "vnnlib")]
    with tempfile.TemporaryDirectory() as empty:
        cold = timed([*REQWARD, "verify", *files], REQWARD_CACHE=empty).wall
    warm = statistics.median(timed([*REQWARD, "verify", *files]).wall for _ in range(9))
    calls = []
    for _ in range(200):
        started = time.perf_counter()
        reqward.verify_network(*files)
        calls.append(time.perf_counter() - started)
    rows = [
        ["A whole process, the first time ever (it compiles)", f"{cold:.0f} s"],
        ["A whole process", f"{warm:.2f} s"],
        ["A call of `verify_network`", f"{statistics.median(calls) * 1000:.1f} ms"],
    ]
    table(["One small query", "Wall time"], rows)


if not DATA.exists():
    sys.exit(print(f"Skipped: the suites are not in {DATA}."))
print(machine(), "\n")
latency()
table(
    ["Suite", "Solved", "Wrong", "Wall s", "CPU s", "Slowest s"], [whole(suite) for suite in SUITES]
)
figure = Figure(figsize=(9, 3.6), layout="constrained")
panels = figure.subplots(1, 2)
results = [line for suite, axes in zip(SUITES, panels, strict=True) for line in sample(suite, axes)]
table(["Sample", "Tool", "Solved", "Wrong", "CPU s", "Times ours", "Instances won"], results)
figure.legend(
    *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
)
figure.savefig(HERE.parent / "docs" / "cactus.png", dpi=110)
