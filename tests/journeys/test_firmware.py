"""An engineer takes a plant that Reqward does not bundle to proven C code, as the tutorial says."""

import subprocess

from compiled import STRICT, build, needs

# A profiling float dives by pumping ballast. It is unstable, since depth squeezes its hull.
FLOAT = """\
horizon: 40
constants: {mass: 25, g: 9.81, squeeze: 0.004, goal: 20}
plant:
  state: {depth: [0, 30], sink: [-0.5, 0.5], ballast: [-0.5, 0.5]}
  action: {pump: [-0.02, 0.02]}
  uncertain: {drag: 15 +- 3}
  disturbance: {current: 0.005}
  sensor_noise: {depth: 0.02, sink: 0.002}
  period: 2
  let: {flow: sink - current}
  ode:
    depth: sink
    sink: (g * (ballast + squeeze * (depth - goal)) - drag * flow * abs(flow)) / mass
    ballast: pump
specs:
  - ensure depth <= 22
  - ensure abs(sink) <= 0.5
  - ensure abs(ballast) <= 0.4
  - conquer abs(depth - goal) <= 0.5 within 70
prove:
  start: {depth: [16, 17], sink: 0 +- 0.02, ballast: 0.014 +- 0.005}
  forever: false
fallback: -0.02
"""

# Its own simulation of the float, from corners of what the proof covers; then a sensor fails.
MAIN = r"""
#include <math.h>
#include <stdio.h>
#include "controller.h"

int main(void) {
    controller_t controller;
    float pump, too_deep[] = {23, 0, 0};
    if (controller_self_test() != 0) return 1;
    for (int corner = 0; corner < 16; corner++) {
        double depth = corner & 1 ? 16 : 17, sink = 0.02, ballast = 0.019;
        double drag = corner & 2 ? 12 : 18, current = corner & 4 ? -0.005 : 0.005;
        double bias = corner & 8 ? -0.02 : 0.02;
        controller_reset(&controller);
        for (int step = 0; step < 40; step++) {
            float obs[CONTROLLER_OBSERVATIONS] = {depth + bias, sink + bias / 10, ballast};
            if (controller_step(&controller, obs, &pump) != CONTROLLER_OK) return 2;
            for (int ms = 0; ms < 2000; ms++) {
                double flow = sink - current, weight = 9.81 * (ballast + 0.004 * (depth - 20));
                depth += 0.001 * sink;
                sink += 0.001 * (weight - drag * flow * fabs(flow)) / 25;
                ballast += 0.001 * pump;
            }
        }
        printf("%f\n", depth);
    }
    controller_reset(&controller);
    if (controller_step(&controller, too_deep, &pump) != CONTROLLER_SAFETY) return 3;
    printf("requirement %d, pump %.2f\n", controller.requirement, pump);
}
"""


@needs("cc")
def test_from_equations_to_a_c_program(user):
    user.write("float.yaml", FLOAT)
    assert user.reqward("run", "float.yaml", "--out", "float", "--json").json["verdict"] == "proven"

    said = user.reqward("export", "float", "--c", "firmware").stdout
    assert "PROVEN in the task's plant, up to step 40, 80 s." in said
    firmware = user.folder / "firmware"
    assert "obs is [depth, sink, ballast]" in (firmware / "controller.h").read_text()

    program = build(firmware, "dive", "cc", *STRICT, "-O2", user.write("main.c", MAIN))
    done = subprocess.run([program], capture_output=True, text=True, check=True)
    *depths, alarm = done.stdout.splitlines()
    assert [abs(float(depth) - 20) <= 0.5 for depth in depths] == [True] * 16
    assert alarm == "requirement 1, pump -0.02"
