"""A control engineer has the equations of a valve's spool, in SI units, and wants a proof."""

SPOOL = """\
horizon: 8
constants: {tau: 0.02, goal: 1.2e-3}
plant:
  state: {x: [0, 2e-3]}
  action: {volts: [0, 48]}
  uncertain: {gain: [4.9e-5, 5.1e-5]}
  period: 0.01
  ode: {x: (gain * volts - x) / tau}
specs:
  - ensure x <= 1.8e-3
  - conquer abs(x - goal) <= 1e-4
prove: {start: {x: [0, 4e-4]}, forever: false}
train: {steps: 256, net: [4], envs: 2, options: {n_steps: 128, n_epochs: 2}}
fallback: 0
"""

ON_THE_RIG = """
import math, reqward

def drive(runtime, knock):
    x = 2e-4
    for step in range(9):
        [volts] = runtime.step([x + knock * (step == 4)])
        x += (5e-5 * volts - x) * (1 - math.exp(-0.01 / 0.02))  # the exact solution

with reqward.Runtime("spool", log="rig.csv") as runtime:
    drive(runtime, 0)
    assert runtime.covered and not runtime.alarms
    runtime.reset()
    drive(runtime, -3e-4)  # far below 1, and yet three times the tolerance asked for
    assert (runtime.alarms[0].kind, runtime.alarms[0].step) == ("plant", 4)
"""


def test_from_equations_to_a_guarded_controller(user):
    user.write("spool.yaml", SPOOL.replace("[4.9e-5, 5.1e-5]", "5e-5 +- 1e-6"))
    said = user.reqward("run", "spool.yaml", "--out", "spool").stdout
    assert "for 8 steps from every start: x in [0, 0.0004]" in said
    assert "gain in [4.9e-05, 5.1e-05]" in said
    assert "<h2>Proven</h2>" in (user.folder / "spool" / "report.html").read_text()
    assert "report.html agrees with it." in user.reqward("audit", "spool", "--json").json["claims"]

    user.python(ON_THE_RIG)
    assert "safe, target met" in user.reqward("monitor", "spool", "rig.csv").stdout

    user.write("sooner.yaml", SPOOL.replace("horizon: 8", "horizon: 1"))
    said = user.reqward("prove", "sooner.yaml", "--policy", "spool/policy.onnx", status=1).stdout
    assert "From x = 0, gain = 4.9e-05" in said
    assert "raise the horizon (it ends at step 1, 0.01 s)" in said
