"""What a step of the exported C costs: python benchmarks/exported.py [EXAMPLE ...]

On this machine it runs beside onnxruntime, on the same episodes of the plant. On an emulated
Cortex-M4 its instructions are counted. That needs gcc-arm-none-eabi and qemu-system-arm.
"""

import ctypes
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import machine, table

import reqward
from reqward.envs.plant import PlantEnv
from reqward.policy.session import open_session

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from compiled import CORTEX_M4, EMULATOR, Compiled, build, firmware

EXAMPLES = "cartpole", "dc-motor", "servo", "lane-keeping", "two-places", "swing-up", "quadrotor"
EPISODES, REPEATS, COUNTED = 20, 100, 8
TIMER = """
#include <time.h>
#include "controller.h"
/* Each step is repeated from a copy of the state before it, since one is too short to time. */
void timed(const float *obs, int steps, int repeats, double *seconds) {
    controller_t before, after; float action[CONTROLLER_ACTIONS]; struct timespec a, b;
    controller_reset(&before);
    for (int k = 0; k < steps; k++, before = after) {
        clock_gettime(CLOCK_MONOTONIC, &a);
        for (int n = 0; n < repeats; n++) {
            after = before;
            controller_step(&after, obs + k * CONTROLLER_OBSERVATIONS, action);
        }
        clock_gettime(CLOCK_MONOTONIC, &b);
        seconds[k] = (b.tv_sec - a.tv_sec + 1e-9 * (b.tv_nsec - a.tv_nsec)) / repeats;
    }
}
"""
MAIN = """
#include "controller.h"
static const float obs[] = {%s};
int main(void) {
    controller_t controller; float action[CONTROLLER_ACTIONS]; int alarm = 0;
    volatile int steps = %d;
    controller_reset(&controller);
    for (int k = 0; k < steps; k++) {
        alarm |= controller_step(&controller, obs + k * CONTROLLER_OBSERVATIONS, action);
    }
    return alarm;
}
"""


def episodes(task, folder):
    """The last observation of each is far off, so that it raises an alarm."""
    controller, env = Compiled(folder), PlantEnv(task)
    for seed in range(EPISODES):
        controller.reset()
        rows = [env.reset(seed=seed)[0]]
        while len(rows) < min(task.horizon, 50):
            rows.append(env.step(controller.step(rows[-1])[1])[0])
        yield np.float32([*rows, np.full_like(rows[0], 1e4)])


def on_this_machine(run, folder, recorded):
    (folder / "timer.c").write_text(TIMER)
    built = build(folder, "timer.so", "gcc", "-O2", "-shared", "-fPIC", folder / "timer.c")
    timer, session = ctypes.CDLL(built).timed, open_session((run / "policy.onnx").read_bytes())
    [given], own, bare = session.get_inputs(), [], []
    for rows in recorded:
        timer(rows.ctypes, len(rows), REPEATS, (seconds := np.zeros(len(rows))).ctypes)
        own += [*seconds]
        for row in rows:
            feed, started = {given.name: np.resize(row, (1, given.shape[1]))}, time.perf_counter()
            session.run(None, feed)
            bare.append(time.perf_counter() - started)
    (median, worst), peer = 1e6 * np.percentile(own, [50, 99]), 1e6 * np.median(bare)
    return [f"{median:.3f}", f"{worst:.3f}", f"{peer:.1f}", f"{peer / median:.0f}"]


def on_a_cortex_m4(folder, rows):
    counts, numbers = [], ", ".join(f"{x}f" for x in rows[:COUNTED].ravel().astype(str))
    for steps in (0, COUNTED):
        (folder / "main.c").write_text(MAIN % (numbers, steps))
        pruned = "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"
        image = firmware(folder, folder / "main.c", *pruned)
        trace = ["-singlestep", "-d", "exec,nochain", "-D", folder / "trace"]
        subprocess.run(
            [*EMULATOR, *trace, "-kernel", image], check=True, input=b"", capture_output=True
        )
        counts.append((folder / "trace").read_text().count("Trace "))
    flash = (
        int(subprocess.check_output(["arm-none-eabi-size", image]).split()[6])
        - 4 * rows[:COUNTED].size
    )
    build(folder, "m4.o", *CORTEX_M4, "-std=c99", "-O2", "-fstack-usage", "-c")
    frames = re.findall(r":(\w+)\S*\t(\d+)", (folder / "m4.su").read_text())
    stack = sum(int(size) for function, size in frames if function != "controller_self_test")
    [kept] = map(int, re.findall(r"\[(\d+)\];", (folder / "controller.h").read_text()))
    return [
        f"{flash:,}",
        f"{8 * kept + 8 + stack:,}",
        f"{np.ptp(counts) / COUNTED:,.0f}",
    ]


def row(name, scratch):
    run, folder = Path(reqward.run_task(name)["out"]), Path(scratch, name)
    reqward.export_c(run, folder)
    recorded = [*episodes(reqward.load_task(name), folder)]
    return [name, *on_this_machine(run, folder, recorded), *on_a_cortex_m4(folder, recorded[0])]


with tempfile.TemporaryDirectory() as scratch:
    print(machine(), end="\n\n")
    here = ["C, median µs", "99th percentile", "onnxruntime, µs", "Times faster"]
    heads = ["Example", *here, "M4 flash, bytes", "RAM, bytes", "Instructions"]
    table(heads, (row(name, scratch) for name in sys.argv[1:] or EXAMPLES))
