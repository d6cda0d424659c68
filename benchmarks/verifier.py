"""Reqward beside Marabou and the published times, on VNN-COMP's suites, with a process per query.

It prints Markdown, and writes a row for each instance to verifier.csv in the folder of --out.
Marabou's timings are kept there too. On the suites that have a sample.csv, nnenum runs as well if
NNENUM_PYTHON names an interpreter that has it.
"""

import argparse
import compileall
import csv
import gzip
import json
import math
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from common import REQWARD, machine, table, timed

import reqward
from reqward import files
from reqward.verify.network.properties import load_solver

HERE = Path(__file__).resolve().parent
WORDS = {"proven": "unsat", "falsified": "sat"}
ANSWERS = ("sat", "unsat")
SHARE = 0.5  # of a published time, and of Marabou's, that is aimed at
QUICK = 0.5  # CPU seconds; Marabou's quicker answers are listed apart
STOPPED = 0.9  # a process without an answer that used this share of its cap was stopped by it
MANY = 20  # instances; longer suites are also run in one process
PUBLISHED = re.compile(r"^ +(\S+) (\S+): \w+ by \d+ tools; fastest (\S+) ([\d.]+) s$", re.MULTILINE)


@dataclass
class Row:
    suite: str
    onnx: str
    vnnlib: str
    limit: float
    expected: str
    published: float | None  # the fastest tool's wall seconds
    published_by: str
    verdict: str = ""  # sat, unsat, unknown, or error
    wall: float = 0.0
    cpu: float = 0.0
    marabou: str = "not run"  # sat, unsat, stopped, or error
    marabou_cpu: float | None = None  # a lower bound, if it was stopped

    @property
    def solved(self):
        return self.verdict == self.expected

    @property
    def paths(self):
        return [OPTIONS.folder / self.suite / name for name in (self.onnx, self.vnnlib)]

    @property
    def is_sampled(self):
        path = OPTIONS.folder / self.suite / "sample.csv"
        entries = listed(path) if path.exists() else []
        return any(
            (entry["onnx"], entry["vnnlib"]) == (self.onnx, self.vnnlib) for entry in entries
        )

    @property
    def loses_to_published(self):
        return bool(self.published) and not (self.solved and self.wall <= SHARE * self.published)

    @property
    def loses_to_marabou(self):
        """Where Marabou was stopped, that includes what a higher cap might turn into a win."""
        ran = self.marabou in (*ANSWERS, "stopped")
        return ran and not (self.solved and self.cpu <= SHARE * self.marabou_cpu)

    @property
    def marabou_is_quick(self):
        return self.marabou in ANSWERS and self.marabou_cpu < QUICK


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add, peers = parser.add_argument, HERE / ".peers"
    data = HERE.parents[1] / "shared" / "data" / "vnncomp"
    marabou = shutil.which("Marabou", path=f"{peers / 'bin'}{os.pathsep}{os.environ['PATH']}")
    add("folder", nargs="?", type=Path, default=data, help="with a folder for each suite")
    add("--suites", nargs="+", help="by default all")
    add("--every", type=int, default=1, metavar="N", help="take only every N-th instance")
    add("--timeout", type=float, default=math.inf, help="lower the instances' limits for Reqward")
    add("--marabou", default=marabou, help="its program; an empty name leaves it out")
    add("--cap", type=int, default=30, help="CPU seconds for a peer on one instance")
    add(
        "--until-beaten",
        action="store_true",
        help="outside the samples, stop Marabou once it cannot win",
    )
    add("--reuse", action="store_true", help="take Marabou's timings from an earlier run")
    add("--out", type=Path, default=HERE.parent / "runs" / "verifier", help="a folder")
    add("--plot", type=Path, help="draw the samples' CPU times here, such as docs/cactus.png")
    add("--brief", action="store_true", help="leave out the first start and the single process")
    return parser.parse_args()


def listed(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def instances(suite):
    source = (OPTIONS.folder / suite / "SOURCE.txt").read_text()
    fastest = {(n, p): (float(seconds), tool) for n, p, tool, seconds in PUBLISHED.findall(source)}
    for entry in listed(OPTIONS.folder / suite / "instances.csv")[:: OPTIONS.every]:
        names = entry["onnx"], entry["vnnlib"]
        published = fastest.get(tuple(map(short, names)), (None, ""))
        yield Row(suite, *names, float(entry["timeout"]), entry["expected"], *published)


def short(name):
    """Return a file's name as SOURCE.txt has it."""
    return name.partition("/")[2].removesuffix(".gz")


def run_reqward(row):
    limit = min(row.limit, OPTIONS.timeout)
    run = timed([*REQWARD, "verify", *row.paths, "--json", "--timeout", limit])
    row.verdict = WORDS.get(run.json["verdict"], "unknown") if run.output else "error"
    row.wall, row.cpu = run.wall, run.cpu


def run_marabou(row, saved):
    """Its files are unpacked first, which is not counted."""
    cap = min(OPTIONS.cap, math.ceil(row.limit))
    if OPTIONS.until_beaten and row.solved and not row.is_sampled:
        cap = min(cap, math.ceil(row.cpu / SHARE / STOPPED))
    key = f"{row.suite} {row.onnx} {row.vnnlib}"
    known = saved.get(key) if OPTIONS.reuse else None
    if OPTIONS.marabou and (not known or (known["word"] == "stopped" and known["cap"] < cap)):
        with tempfile.TemporaryDirectory() as folder:
            paths = [unpacked(path, Path(folder)) for path in row.paths]
            run = timed([OPTIONS.marabou, *paths, "--verbosity", 0], cap)
        words = re.findall(r"^(?:un)?sat$", run.output, re.MULTILINE)
        word = words[0] if words else "stopped" if run.cpu >= STOPPED * cap else "error"
        known = saved[key] = {"word": word, "cpu": run.cpu, "cap": cap}
        files.write(OPTIONS.out / "marabou.json", json.dumps(saved, indent=1))
    if known:
        row.marabou, row.marabou_cpu = known["word"], known["cpu"]


def unpacked(path, folder):
    if path.suffix != ".gz":
        return path
    with gzip.open(path) as packed, (folder / path.stem).open("wb") as plain:
        shutil.copyfileobj(packed, plain)
    return folder / path.stem


def run_nnenum(row):
    with tempfile.TemporaryDirectory() as folder:
        out, program = Path(folder, "out.txt"), [os.environ["NNENUM_PYTHON"], "-m", "nnenum.nnenum"]
        run = timed([*program, *row.paths, 600, out, 1], OPTIONS.cap)
        word = "".join(out.read_text().split()[:1]) if out.exists() else ""
    return {"holds": "unsat", "violated": "sat"}.get(word, word), run.cpu


def measure(rows):
    store = OPTIONS.out / "marabou.json"
    saved = json.loads(store.read_text()) if store.exists() else {}
    for done, row in enumerate(rows, 1):
        run_reqward(row)
        if row.verdict != "error":  # such as a file that is too large for this machine
            run_marabou(row, saved)
        print(f"{done}/{len(rows)}", *cells(row), file=sys.stderr)
    with (OPTIONS.out / "verifier.csv").open("w", newline="") as stream:
        writer = csv.DictWriter(stream, asdict(rows[0]))
        writer.writeheader()
        writer.writerows(map(asdict, rows))


def tally(words, rows):
    """Return how many answers are right, and how many are wrong."""
    right = sum(word == row.expected for word, row in zip(words, rows, strict=True))
    return f"{right} of {len(rows)}", sum(word in ANSWERS for word in words) - right


def cells(row):
    marabou = row.marabou
    if row.marabou == "stopped":
        marabou = f"over {row.marabou_cpu:.2f}"
    elif row.marabou in ANSWERS:
        marabou = f"{row.marabou_cpu:.2f}" + " (wrong)" * (row.marabou != row.expected)
    published = f"{row.published:g} ({row.published_by})" if row.published else ""
    names = row.suite, short(row.onnx), short(row.vnnlib), row.expected, row.verdict
    return [*names, f"{row.wall:.2f}", f"{row.cpu:.2f}", published, marabou]


def listing(title, rows):
    print(f"### {title}: {len(rows)}\n")
    header = ["Suite", "Network", "Property", "Expected", "Ours", "Wall s", "CPU s"]
    if rows:
        table([*header, "Fastest published s", "Marabou, CPU s"], map(cells, rows))


def summary(suite, rows):
    slow = [row for row in rows if row.loses_to_marabou and not row.marabou_is_quick]
    published = [row for row in rows if row.published]
    return [
        suite,
        *tally([row.verdict for row in rows], rows),
        f"{sum(row.wall for row in rows):.1f}",
        f"{sum(row.cpu for row in rows):.1f}",
        f"{sum(r.loses_to_published for r in published)} of {len(published)}" if published else "",
        *tally([row.marabou for row in rows], rows),
        f"{sum(row.marabou_cpu or 0 for row in rows):.1f}",
        len(slow),
        sum(row.marabou_is_quick for row in rows),
    ]


def report(suites):
    header = ["Suite", "Solved", "Wrong", "Wall s", "CPU s", "Over half the published time"]
    header += ["Marabou solved", "Marabou wrong", "Marabou, CPU s, at least"]
    header += ["Over half of Marabou's CPU", f"Marabou under {QUICK} s"]
    table(header, [summary(suite, rows) for suite, rows in suites.items()])
    rows = [row for rows in suites.values() for row in rows]
    losses = [row for row in rows if row.loses_to_marabou]
    listings = {
        "Wrong verdicts": [row for row in rows if row.verdict in ANSWERS and not row.solved],
        "No verdict": [row for row in rows if row.verdict not in ANSWERS],
        "Slower than half the fastest published time": [r for r in rows if r.loses_to_published],
        "Within half of it": [r for r in rows if r.published and not r.loses_to_published],
        f"More than half of Marabou's CPU time, where that is {QUICK} s or more": [
            row for row in losses if not row.marabou_is_quick
        ],
        f"More than half of it, where it is under {QUICK} s": [
            row for row in losses if row.marabou_is_quick
        ],
    }
    for title, chosen in listings.items():
        listing(title, chosen)


def sample_times(rows):
    """Return the rows of the suite's sample.csv, and each tool's (answer, CPU seconds) on them."""
    rows = [row for row in rows if row.is_sampled]
    tools = {"Reqward": [(row.verdict, row.cpu) for row in rows]}
    if all(row.marabou_cpu for row in rows):
        tools["Marabou"] = [(row.marabou, row.marabou_cpu) for row in rows]
    if "NNENUM_PYTHON" in os.environ:
        tools["nnenum"] = [run_nnenum(row) for row in rows]
    return rows, tools


def samples(suites):
    lines, solved = [], {}
    for suite, (rows, tools) in ((s, sample_times(rows)) for s, rows in suites.items()):
        for name, runs in tools.items() if rows else ():
            words, cpu = zip(*runs, strict=True)
            times = sum(cpu) / sum(row.cpu for row in rows)
            lines.append([suite, name, *tally(words, rows), f"{sum(cpu):.1f}", f"{times:.1f}"])
            solved.setdefault(suite, {})[name] = sorted(s for word, s in runs if word in ANSWERS)
    if lines:
        print("### The samples\n")
        table(["Sample", "Tool", "Solved", "Wrong", "CPU s", "Times ours"], lines)
    if lines and OPTIONS.plot:
        plot(solved)


def plot(solved):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, len(solved), squeeze=False)[0]
    for axes, (suite, tools) in zip(panels, solved.items(), strict=True):
        for name, seconds in tools.items():
            axes.semilogy(range(1, len(seconds) + 1), seconds, "o-", markersize=4, label=name)
        axes.set(title=f"{suite} sample", xlabel="instances solved", ylabel="CPU seconds")
        axes.locator_params("x", integer=True)
    labels = panels[0].get_legend_handles_labels()
    figure.legend(*labels, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(OPTIONS.plot, dpi=110)


def in_one_process(suite, rows):
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as stream:
        csv.writer(stream).writerows(
            [*(path.resolve() for path in row.paths), min(row.limit, OPTIONS.timeout)]
            for row in rows
        )
        stream.flush()
        run = timed([*REQWARD, "verify", "--instances", stream.name, "--json"])
    results = run.json["results"]
    words = [WORDS.get(result["verdict"]) for result in results]
    slowest = max(result["seconds"] for result in results)
    return [suite, *tally(words, rows), f"{run.wall:.1f}", f"{run.cpu:.1f}", f"{slowest:.2f}"]


def latency(row):
    with tempfile.TemporaryDirectory() as empty:
        cold = timed([*REQWARD, "verify", *row.paths], REQWARD_CACHE=empty).wall
    warm = statistics.median(timed([*REQWARD, "verify", *row.paths]).wall for _ in range(9))
    calls = []
    for _ in range(200):
        started = time.perf_counter()
        reqward.verify_network(*row.paths)
        calls.append(time.perf_counter() - started)
    lines = [
        ["A whole process, the first time ever (it compiles)", f"{cold:.0f} s"],
        ["A whole process", f"{warm:.2f} s"],
        ["A call of `verify_network`", f"{statistics.median(calls) * 1000:.1f} ms"],
    ]
    table(["The quickest query", "Wall time"], lines)


def main():
    names = OPTIONS.suites or sorted(p.parent.name for p in OPTIONS.folder.glob("*/instances.csv"))
    if not names:
        return print(f"Skipped: the suites are not in {OPTIONS.folder}.")
    # As an installation does. Stale bytecode would be compiled again in every process.
    compileall.compile_dir(Path(reqward.__file__).parent, quiet=1)
    load_solver()
    OPTIONS.out.mkdir(parents=True, exist_ok=True)
    suites = {name: list(instances(name)) for name in names}
    measure(rows := [row for rows in suites.values() for row in rows])
    print(machine(), "\n")
    report(suites)
    samples(suites)
    if not OPTIONS.brief:
        print("### A suite in one process, and start-up\n")
        whole = [in_one_process(suite, rows) for suite, rows in suites.items() if len(rows) > MANY]
        table(["Suite", "Solved", "Wrong", "Wall s", "CPU s", "Slowest s"], whole)
        latency(min(rows, key=lambda row: (not row.solved, row.wall)))
    return None


OPTIONS = arguments()
main()
