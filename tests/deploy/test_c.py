"""The exported C acts and raises alarms as the runtime does, within the proof's rounding."""

import json
import os
import subprocess

import numpy as np
import pytest
from compiled import (
    EMULATOR,
    HARNESSES,
    SANITIZED,
    STRICT,
    Compiled,
    build,
    firmware,
    needs,
    replayed,
    sizes,
)
from operators import BODIES, around
from runs import proven_run, trained_run
from support import ACTIVATIONS, HALVING, ROOT, cli, linear_policy, policy, random_policy, task

from reqward import InputError, Runtime, export_c, run_task
from reqward.deploy.c import statements
from reqward.deploy.c.vectors import rounding_bounds
from reqward.deploy.folder import open_run
from reqward.envs.plant import PlantEnv
from reqward.expr.functions import FUNCTIONS, Curve
from reqward.monitor.episode import Monitor
from reqward.plant.model import DIVERGED
from reqward.policy import float32
from reqward.task.load import examples, load_task

pytestmark = needs("gcc")
STALE, NAN, SAFETY, TARGET = range(1, 5)
TEMPLATES = ROOT / "src" / "reqward" / "deploy" / "c" / "templates"
THOROUGH = "THOROUGH_C" in os.environ  # every example, a million inputs, and every float32


def exported(tmp_path, text, network, run=trained_run):
    export_c(run(tmp_path / "run", text, network), tmp_path / "c")
    return tmp_path / "c"


def timed(spec, more=""):
    return f"""
horizon: 12
stack: 2
reward: env
fallback: [0.25]
memory: {{z: 0.5 * z + x - u / 4}}
plant: {{state: [x, y], action: [u], period: 0.1, delay: 2, next: {{x: x + u, y: y}}}}
events: {{high: y > 1, low: x < -1}}
specs: ["{spec}"]
prove: {{start: {{x: 0, y: 0}}}}
{more}"""


MACHINE = """machine:
  counters: {n: {max: 2}}
  states:
    a: [{when: high and low, to: failure}, {when: high, to: b, add: {n: 1}}]
    b: [{when: low and n >= 2 and high, to: success}, {when: low, to: a}]
  otherwise: stay
"""
SPECS = [
    "ensure x - prev(x) <= 2.5 during [0.2, 0.9]",
    "ensure x > 0 within 0.3 whenever high",
    "ensure x > -1 settles within 0.2 whenever y > 0",
    "ensure x < 1.5 until low",
    "ensure total(u * u) + duration(x > 0) < 1.5",
    "ensure floor(x) not in {2, -3} and (y % 1.5 < 1.4 or time > 0.55)",
    "achieve x > 1 within 0.7",
    "conquer x < 1.2 within 0.45",
    "conquer x < 0",
]


@pytest.mark.parametrize("text", [*map(timed, SPECS), timed("ensure x < 9", MACHINE)])
def test_it_does_what_the_runtime_does(text, tmp_path):
    rng, inputs = np.random.default_rng(0), 2 * (3 + 3 * ("machine" in text))
    folder = exported(tmp_path, text, random_policy(rng, [inputs, 8, 1], "tanh"))
    episodes = rng.normal(size=(60, 14, 2)).astype(np.float32)
    program = build(folder, "replay", "gcc", *STRICT, *SANITIZED, HARNESSES / "replay.c")
    alarms, actions = replayed(program, episodes)
    runtime, codes = Runtime(tmp_path / "run", skip="plant"), {"safety": SAFETY, "target": TARGET}
    for episode, own_alarms, own_actions in zip(episodes, alarms, actions, strict=True):
        runtime.reset()
        for obs, alarm, action in zip(episode, own_alarms, own_actions, strict=True):
            assert action == pytest.approx(runtime.step(obs), abs=1e-5)
            assert alarm == (codes[runtime.alarms[0].kind] if runtime.alarms else 0)
    assert 0 < (alarms > 0).mean() < 1


def test_a_choice_is_given_by_its_value_and_remembered_through_a_delay(tmp_path):
    text = timed("ensure abs(u - prev(u)) <= 4").replace("action: [u]", "choices: {u: [-2, 1, 3]}")
    rng, text = np.random.default_rng(0), text.replace("[0.25]", "[1]")
    controller = Compiled(exported(tmp_path, text, random_policy(rng, [6, 8, 3], "tanh")))
    runtime, seen = Runtime(tmp_path / "run", skip="plant"), set()
    for episode in rng.normal(size=(40, 10, 2)).astype(np.float32):
        controller.reset(), runtime.reset()
        for obs in episode:
            (alarm, [action]), index = controller.step(obs), runtime.step(obs)
            assert (alarm, action) == (SAFETY * bool(runtime.alarms), [-2, 1, 3][index])
            seen.add((alarm, action))
    assert len(seen) == 4


FORMULAS = {
    "sqrt": "sqrt(abs(x))", "exp": "exp(x)", "log": "log(abs(x))", "sin": "sin(x)", "cos": "cos(x)",
    "tan": "tan(x)", "asin": "asin(x / 800)", "acos": "acos(x / 800)", "atan": "atan(x)",
    "atan2": "atan2(x, y)", "tanh": "tanh(x)", "power": "x**3 + y**-2", "pow": "abs(x)**(y / 300)",
    "sigmoid": "sigmoid(x)", "softplus": "softplus(x)", "erf": "erf(x)",
    "whole": "floor(x) + ceil(y) * sign(x) + x % y",
    "ends": "min(x, y) + clip(y, -1, 2) + max(x, 0)",
}  # fmt: skip


def test_its_own_functions_are_those_of_the_language(tmp_path):
    text = {
        "reward": "env",
        "horizon": 9,
        "memory": {f"m{i}": formula for i, formula in enumerate(FORMULAS.values())},
        "plant": {"state": ["x", "y"], "action": ["u"], "next": {"x": "x", "y": "y"}},
        "specs": ["ensure x < 1e9"],
        "prove": {"start": {"x": 1, "y": 1}},
    }
    folder = exported(tmp_path, json.dumps(text), linear_policy(*[0] * (2 + len(FORMULAS))))
    controller, rng = Compiled(folder), np.random.default_rng(0)
    runtime = Runtime(tmp_path / "run", fallback=[0], skip="plant")
    for obs in np.float32(rng.uniform(-700, 700, (500, 2)) * 10 ** rng.uniform(-6, 0, (500, 2))):
        controller.reset(), controller.step(obs), runtime.reset(), runtime.step(obs)
        memory = np.frombuffer(controller._state, float, len(FORMULAS), offset=2 * 8)
        assert memory == pytest.approx([*runtime.status()["memory"].values()], rel=1e-12, abs=1e-14)


@pytest.mark.parametrize("fused", ["off", "fast"])
def test_its_activations_keep_the_errors_that_a_proof_assumes(fused, tmp_path):
    options = ["-O2", "-march=native", f"-ffp-contract={fused}", "-I", TEMPLATES]
    subprocess.run(
        ["gcc", *options, HARNESSES / "activations.c", "-lm", "-o", tmp_path / "a"], check=True
    )
    errors = subprocess.check_output([tmp_path / "a", "1" if THOROUGH else "499"]).split()
    assert 0 < float(errors[0]) <= FUNCTIONS["tanh"].float32.relative
    assert 0 < float(errors[1]) <= FUNCTIONS["sigmoid"].float32.absolute


def check_rounding(folder, run, count):
    """Without the stack and the monitors, so that any input will do."""
    network, rng = open_run(run).policy.network, np.random.default_rng(0)
    (folder / "bare.c").write_text(
        '#include "controller.c"\nvoid many(const float *x, float *y, int n) {\n'
        "for (int k = 0; k < n; k++) run_network(x + k * INPUTS, y + k * OUTPUTS); }\n"
    )
    scales = 10 ** rng.uniform(-3, 1.5, (count, 1))
    points = np.float32(rng.normal(size=(count, network.inputs)) * scales)
    low, high = rounding_bounds(network)(points).transpose(2, 0, 1)
    modest = np.abs(network(points.astype(float))).max(axis=1) < DIVERGED
    for fused in ("off", "fast"):
        options = ["-O2", "-march=native", f"-ffp-contract={fused}", "-shared", "-fPIC"]
        subprocess.run(["gcc", *options, "bare.c", "-o", f"{fused}.so"], cwd=folder, check=True)
        outputs = np.zeros((count, network.outputs), np.float32)
        np.ctypeslib.load_library(f"{fused}.so", folder).many(points.ctypes, outputs.ctypes, count)
        assert np.all((low <= outputs) & (outputs <= high) | np.isnan(low))
        assert np.isnan(low[modest]).mean() < 0.01  # as where an exp overflows


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_network_stays_within_the_proofs_rounding(activation, tmp_path):
    network = random_policy(np.random.default_rng(0), [1, 17, 9, 1], activation, scale=2)
    check_rounding(exported(tmp_path, HALVING, network), tmp_path / "run", 3000)


@pytest.mark.parametrize("name", BODIES if THOROUGH else ["Elu", "Sin", "Div", "LayerNorm"])
def test_each_operator_stays_within_the_proofs_rounding(name, tmp_path):
    folder = exported(
        tmp_path,
        HALVING + "fallback: [0]",
        net := around(name, 1, 24 if name == "LayerNorm" else 4),
    )
    check_rounding(folder, tmp_path / "run", 1000)
    build(folder, "c.o", "gcc", *STRICT, "-c")
    assert Compiled(folder).library.controller_self_test() == 0
    runtime = Runtime(tmp_path / "run")
    runtime.reset()
    assert runtime.step([0.3]) == pytest.approx(net.run([0.3])[0], rel=1e-5)


CURVES = [Curve(name) for name, f in FUNCTIONS.items() if any(x > 0 for x in f.float32)]
CURVES = [curve for curve in CURVES if curve.name != "power"] + [Curve("elu", 8.0)]
CURVES += [Curve("power", p) for p in (2.0, 3.0, -1.0, 0.5, -0.5, 1.5)]


@pytest.mark.parametrize("fused", ["off", "fast"])
def test_each_function_keeps_the_error_that_a_proof_assumes(fused, tmp_path):
    source = "".join(
        f"void f{i}(float *x, int n) {{ while (n--) x[n] = {statements.activation(f, 'x[n]')}; }}\n"
        for i, f in enumerate(CURVES)
    )
    headers = "#include <float.h>\n#include <stdint.h>\n"
    (tmp_path / "f.c").write_text(f"{headers}{statements.library(source)}\n{source}")
    options = ["-O2", "-march=native", f"-ffp-contract={fused}", "-shared", "-fPIC"]
    subprocess.run(["gcc", *options, "f.c", "-o", "f.so"], cwd=tmp_path, check=True)
    library = np.ctypeslib.load_library("f.so", tmp_path)
    x = np.arange(0, 2**32, 257 if THOROUGH else 65521, np.uint32).view(np.float32)
    x = np.append(x[np.isfinite(x)], np.linspace(-9, 9, 50_001, dtype=np.float32)).astype(float)
    for i, curve in enumerate(CURVES):
        y = np.float32([*x, np.nan])
        getattr(library, f"f{i}")(y.ctypes, len(y))
        with np.errstate(all="ignore"):
            truth, (relative, absolute, of_argument) = curve(x), FUNCTIONS[curve.name].float32
            allowed = (
                relative * abs(truth) + absolute * max(curve.parameter, 1) + of_argument * abs(x)
            )
            fine = abs(y[:-1] - truth) <= allowed + float32.UNDERFLOW
        assert fine[abs(truth) < float32.LARGEST].all(), curve
        assert np.isnan(y[-1]), curve


def plants():
    own = [name for name in examples() if "\nplant:" in examples()[name]]
    return own if THOROUGH else ["cartpole-discrete", "servo", "two-places"]


@needs("clang", "arm-none-eabi-gcc", "qemu-system-arm")
@pytest.mark.parametrize("name", plants())
def test_an_example_is_driven_from_c_and_passes_its_self_test_on_a_cortex_m4(name, tmp_path):
    run, folder = ROOT / "runs" / name if THOROUGH else tmp_path / "run", tmp_path / "c"
    result, example = run_task(name, out=run), load_task(name)
    assert export_c(run, folder)["proven"] == open_run(run).proven
    controller, env, episodes = Compiled(folder), PlantEnv(example), []
    for seed in range(5):
        monitor, (obs, _) = Monitor(example, on_plant=True, batched=False), env.reset(seed=seed)
        monitor.start(obs, np.zeros(env.action_space.shape), {}, None, env.plant_state)
        controller.reset(), episodes.append([obs])
        while not monitor.decided and monitor.time < example.horizon:
            alarm, action = controller.step(obs)
            action = env.plant.choices.index(action[0]) if env.plant.choices else action
            episodes[-1].append(obs := env.step(action)[0])
            monitor.step(obs, action, {}, None, env.plant_state)
            assert not alarm
        assert monitor.outcome().safe or result["verdict"] != "proven"
        assert monitor.outcome().target or result["verdict"] != "proven"
    for compiler in ("gcc", "clang"):
        build(folder, "c.o", compiler, *STRICT, "-O2", "-c")
        program = build(folder, "replay", compiler, *STRICT, *SANITIZED, HARNESSES / "replay.c")
        assert not replayed(program, [episodes[0][:-1]])[0].any()
    check_rounding(folder, run, 1_000_000 if THOROUGH else 2000)
    image = firmware(folder, HARNESSES / "self_test.c")
    assert subprocess.run([*EMULATOR, "-kernel", image], timeout=60, input=b"").returncode == 0


def test_an_alarm_latches_the_fallback_until_a_reset(tmp_path):
    controller = Compiled(exported(tmp_path, HALVING + "fallback: [0.25]", linear_policy(-0.5)))
    for obs, alarm in [(None, STALE), ([np.nan], NAN), ([np.inf], NAN), ([1.6], SAFETY)]:
        controller.reset()
        assert [controller.step(x) for x in ([1], obs, [1])] == [(0, -0.5), *[(alarm, 0.25)] * 2]


def test_noise_that_a_proof_covers_raises_no_alarm(tmp_path):
    text = HALVING.replace("next:", "sensor_noise: [[-0.04, 0.04]]\n  next:").replace("1.5", "1")
    controller = Compiled(exported(tmp_path, text, linear_policy(-0.5), proven_run))
    assert [controller.step([x])[0] for x in (1.039, -1.039, 1.041)] == [0, 0, SAFETY]


def test_the_self_test_finds_a_changed_weight(tmp_path):
    folder = exported(tmp_path, HALVING, linear_policy(-0.5))
    assert Compiled(folder).library.controller_self_test() == 0
    source = folder / "controller.c"
    source.write_text(source.read_text().replace("{-0.5f}", "{-0.5001f}"))
    assert subprocess.run([build(folder, "t", "gcc", HARNESSES / "self_test.c")]).returncode


def test_it_needs_no_library_and_refuses_fast_math(tmp_path):
    text = timed("ensure hypot(x, sin(y)) < exp(3)")
    folder = exported(tmp_path, text, random_policy(np.random.default_rng(0), [6, 8, 1], "tanh"))
    built = build(folder, "c.o", "gcc", *STRICT, "-ffreestanding", "-fno-stack-protector", "-c")
    assert subprocess.check_output(["nm", "--undefined-only", built]) == b""
    for option in ("-ffast-math", "-ffinite-math-only", "-funsafe-math-optimizations"):
        with pytest.raises(AssertionError, match="Fast math"):
            build(folder, "c.o", "gcc", option, "-c")


def test_users_text_stays_in_its_comment(tmp_path):
    words = json.dumps("*/ #error out\n/* *\\\n/ ??/\n#error out \u202e é */")
    folder = exported(tmp_path, f"description: {words}\n{HALVING}", linear_policy(-0.5))
    header = (folder / "controller.h").read_text(encoding="ascii")
    assert "NOT PROVEN" in header
    assert "CONTROLLER_PROVEN 0" in header
    build(folder, "c.o", "gcc", *STRICT, "-c")


def test_what_the_observation_does_not_show_is_named(tmp_path):
    text = """
        env: Rover-v0
        horizon: 20
        reward: env
        variables:
          far: "info['distance']"
          speed: "obs['speed']"
          most: "max(abs(obs['position']))"
        specs: [ensure far <= 50, ensure speed <= 2, ensure most <= 3]
    """
    run = trained_run(tmp_path / "run", text, policy(([[0, 0, 1, 0]], [0], "linear")))
    result = export_c(run, tmp_path / "c", fallback=[5])
    assert result["unmonitored"] == {"ensure far <= 50": "far"}
    controller, alarms = Compiled(tmp_path / "c"), []
    for obs in ([1, 0, 2.5, 1], [1, 0, 1, 2.5], [1, 0, -3.5, 1]):  # gear, position and speed
        controller.reset(), alarms.append(controller.step(obs)[0])
    assert (sizes(tmp_path / "c"), alarms) == ([4, 1], [0, SAFETY, SAFETY])


def test_a_machine_that_the_controller_cannot_follow_is_refused(tmp_path):
    text = timed("ensure x < 9", MACHINE).replace("action: [u],", "action: [u], observe: [x],")
    run = trained_run(tmp_path / "run", text, linear_policy(*[0] * 10))
    with pytest.raises(InputError, match='"high" reads y'):
        export_c(run, tmp_path / "c")
    assert task(text).machine
    assert not (tmp_path / "c").exists()


def test_the_command_exports_a_released_run_and_overwrites_nothing(tmp_path):
    command = "export", ROOT / "tests" / "fixtures" / "run-v1", "--c", tmp_path
    assert cli(*command, "--json").json["proven"]
    assert Compiled(tmp_path).library.controller_self_test() == 0
    assert [cli(*command, *more).returncode for more in ([], ["--overwrite"])] == [2, 0]
