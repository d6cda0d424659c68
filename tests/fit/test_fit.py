"""Fits to systems that are simulated without Reqward, and whose constants are known."""

import re

import numpy as np
import pytest
import rigs
from rigs import MOTOR, MOTOR_TRUTH, PENDULUM, ROOM, ROOM_TRUTH, motor_rows, record, room_rows, save
from support import cli, linear_policy, task

import reqward

LOADED = MOTOR.replace("b * w)", "b * w - load)").replace(
    "  period:", "  disturbance: {load: [0.01, 0.02]}\n  period:"
)


@pytest.fixture
def fit(tmp_path):
    def fitted(text, header, rows, period=None, **options):
        log = save(tmp_path / "log.csv", header, rows, period)
        return reqward.fit_plant(task(text), log, **options)

    return fitted


def assert_finds(result, truth, within):
    assert result.verdict == "consistent", result
    for name, value in truth.items():
        low, high = result.constants[name].range
        assert (1 - within) * value < low <= value <= high < (1 + within) * value, name


@pytest.mark.parametrize("sensors", [0, [0.02, 0.2]])
def test_an_ode_s_constants_are_found_outside_their_ranges(fit, sensors):
    result = fit(MOTOR, "i,w,V", motor_rows(sensors=sensors), 0.004)
    assert_finds(result, MOTOR_TRUTH, 0.002)
    assert (result.held_out.steps, result.held_out.covered) == (299, 1)  # a fifth of 1,499
    assert result.noise["w"].range[1] < 0.1  # the declared sensor noise is not counted twice


def test_a_pendulum_with_sensor_noise_that_is_not_declared(fit):
    rows = record(rigs.pendulum, [0, 0], (-2, 2), rows=800, sensors=[0.02, 0.1])
    result = fit(PENDULUM, "angle,speed,torque", rows)
    assert_finds(result, rigs.PENDULUM_TRUTH, 0.06)
    assert re.search(r"deviation of 0.01[12]\.", result.notes[0])  # 0.02 / sqrt(3) = 0.0115


@pytest.mark.parametrize("seed", range(5))
def test_sensor_noise_under_feedback_does_not_bias_the_estimate(fit, seed):
    rows = room_rows(rows=4000, sensors=2, seed=seed, control=lambda y: 100 * (20 - y[0]))
    before, power = rows[:-1].T
    (plain, _), *_ = np.linalg.lstsq(np.c_[10 - before, power], np.diff(rows[:, 0]))
    assert plain > 2 * ROOM_TRUTH["loss"]  # least squares on the readings
    assert_finds(fit(ROOM, "T,power", rows), ROOM_TRUTH, 0.2)


@pytest.mark.parametrize("seed", range(4))
def test_dry_friction_near_rest_is_no_mismatch(fit, seed):
    text = """
        plant:
          state: [v]
          action: [u]
          uncertain: {c: [0, 0.1], m: [1, 2]}
          next: {v: v + 0.1 * (u - c * sign(v) - 0.2 * v) / m}
        specs: [ensure v < 100]
        prove: {start: {v: 0}}
    """

    def step(v, u):
        return v + 0.1 * (u - 0.3 * np.sign(v) - 0.2 * v) / 0.7

    rows = record(step, [0], (-2, 2), seed=seed, sensors=0.02)
    assert_finds(fit(text, "v,u", rows), {"c": 0.3, "m": 0.7}, 0.05)


@pytest.mark.parametrize("sensors", [0, [0.02, 0.2]])
def test_a_declared_disturbance_may_last(fit, sensors):
    step = rigs.motor()
    rows = motor_rows(lambda x, u: step(x, u, 0.02 if x[1] > 120 else 0.01), sensors=sensors)
    result = fit(LOADED, "i,w,V", rows)
    assert_finds(result, MOTOR_TRUTH, 0.15)
    assert result.noise["w"].range[1] < 0.1  # the load moves it by 0.005 / J * 0.004 = 0.13


def test_a_load_beyond_the_disturbance_is_a_mismatch(fit):
    step = rigs.motor()
    result = fit(LOADED, "i,w,V", motor_rows(lambda x, u: step(x, u, 0.06)))
    assert result.mismatches[0].states == ("w",)


def test_choices_a_delay_a_reference_and_a_term(fit):
    text = ROOM.replace("action: {power: [0, 2000]}", "choices: {power: [0, 2000]}\n  delay: 2")
    text = text.replace("(T - 10)}", "gap}\n  let: {gap: T - outside}")
    text = text.replace(
        "  period", "  reference: {outside: {range: [0, 20]}, r: {range: [1, 2]}}\n  period"
    )
    rows = room_rows(lambda x, u: rigs.room(x, 2000 * (u > 1000)), delay=2)
    rows = np.c_[rows[:, 0], rows[:, 1] > 1000, np.full(len(rows), 10)]
    assert_finds(fit(text, "T,command[0],outside", rows), ROOM_TRUTH, 0.02)
    assert_finds(fit(text, "T,power,outside", rows * [1, 2000, 1]), ROOM_TRUTH, 0.02)
    with pytest.raises(reqward.InputError, match='"power" is 1, which is not one of the choices'):
        fit(text, "T,power,outside", rows)


@pytest.mark.parametrize("hold", [1, 10])
def test_an_action_that_led_to_its_row_is_read_so(fit, hold):
    rows = room_rows(hold=hold)
    rows[:, 1] = [0, *rows[:-1, 1]]
    result = fit(ROOM, "T,power", rows)
    assert_finds(result, ROOM_TRUTH, 0.05)
    assert result.delay is None


def test_feedback_is_not_taken_for_an_action_that_led_to_its_row(fit):
    rows = record(rigs.room, [16], (0, 0), noise=0.05, control=lambda y: 300 * (22 - y[0]))
    result = fit(ROOM, "T,power", rows)
    assert (result.verdict, result.delay) == ("consistent", 0)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_constants_that_the_logs_do_not_determine_stay(fit, noise):
    text = ROOM.replace("gain * power", "gain * k * power + boost * floor(T / 900)")
    text = text.replace("{loss:", "{k: [0.5, 1.5], boost: [0, 1], loss:")
    result = fit(text, "T,power", room_rows(noise=noise))
    assert_finds(result, {"loss": 0.06}, 0.02)
    found = {n: (c.range, c.tied_to) for n, c in result.constants.items() if not c.determined}
    assert found == {
        "k": ((0.5, 1.5), ("gain",)),
        "boost": ((0, 1), ()),
        "gain": ((2e-4, 8e-4), ("k",)),
    }


def test_a_combination_beyond_the_ranges_is_in_doubt(fit):
    text = ROOM.replace("gain * power", "gain * k * power").replace(
        "{loss:", "{k: [0.4, 0.5], loss:"
    )
    result = fit(text, "T,power", room_rows())  # gain * k is 6e-4, and may be 4e-4 at most
    assert result.verdict == "unknown"
    assert "outside their ranges" in result.reason


def test_a_log_at_rest_determines_nothing(fit):
    rows = record(rigs.room, [20], (1000, 1000), sensors=0.05, noise=0)
    result = fit(ROOM, "T,power", rows)
    assert [c.tied_to for c in result.constants.values()] == [("gain",), ("loss",)]


@pytest.mark.parametrize("sensors", [0, [0.02, 0.2]])
def test_a_missing_term_is_traced_to_its_equation(fit, sensors):
    step = rigs.motor()
    rows = motor_rows(lambda x, u: step(x, u, 1e-6 * x[1] ** 2), sensors=sensors)
    result = fit(MOTOR, "i,w,V", rows)
    assert (result.verdict, result.mismatches[0].states) == ("mismatch", ("w",))
    assert 'explained by "w"' in result.mismatches[0].message
    assert not any(constant.determined for constant in result.constants.values())


def test_a_missing_state_shows_in_the_past(fit):
    rng, draught = np.random.default_rng(1), [0.0]

    def step(x, u):
        draught[0] = 0.8 * draught[0] + 0.02 * rng.normal()
        return rigs.room(x, u) + draught[0]

    [mismatch] = fit(ROOM, "T,power", room_rows(step, noise=0)).mismatches
    assert "its own past" in mismatch.message


@pytest.mark.parametrize(("declared", "real"), [(0, 2), (1, 0)])
def test_another_delay_is_named(fit, declared, real):
    text = ROOM.replace("  period", f"  delay: {declared}\n  period")
    result = fit(text, "T,power", room_rows(delay=real))
    assert ([x.kind for x in result.mismatches], result.delay) == (["delay"], real)


def test_held_out_steps_that_differ_are_reported_and_covered(fit):
    rows = room_rows()
    rows[-60:, 0] += np.random.default_rng(0).normal(size=60)
    result = fit(ROOM, "T,power", rows)
    assert result.verdict == "unknown"
    assert 0.79 < result.held_out.covered < 0.85  # of 300, nearly all of those 60 are not
    assert result.noise["T"].range[1] >= 1.499 * result.noise["T"].largest


def test_a_plant_with_no_uncertain_constant_gets_its_noise(fit):
    text = ROOM.replace("  uncertain: {loss: [0.02, 0.08], gain: [2.0e-4, 8.0e-4]}\n", "")
    result = fit("constants: {loss: 0.06, gain: 6.0e-4}\n" + text, "T,power", room_rows())
    assert result.verdict == "consistent"
    assert 4 * 0.02 < result.noise["T"].range[1] < 7 * 0.02  # 1.5 times about 3.4 deviations


def test_the_guard_objects_before_the_fit_and_not_after(fit, tmp_path):
    fit(MOTOR, "i,w,V", motor_rows(noise=[0.01, 0.1]), out=tmp_path / "new.yaml")

    def alarms(source, step):
        rng, x = np.random.default_rng(7), np.zeros(2)
        (policy := tmp_path / "policy.onnx").write_bytes(linear_policy(0, -0.02).content)
        with reqward.Runtime(source, policy=policy, skip=["safety", "target"]) as runtime:
            for episode in range(10):
                runtime.reset()
                x = np.array([0, 30.0 * episode])
                for _ in range(50):
                    [volts] = runtime.step(x + rng.uniform(-1, 1, 2) * [0.02, 0.2])
                    x = step(x, volts) + rng.normal(size=2) * [0.01, 0.1]
                if runtime.alarms:
                    return [alarm.kind for alarm in runtime.alarms]
        return []

    assert alarms(task(MOTOR), rigs.motor()) == ["plant"]
    assert alarms(tmp_path / "new.yaml", rigs.motor()) == []
    assert alarms(tmp_path / "new.yaml", rigs.motor(R=1)) == ["plant"]


def test_the_runtime_s_own_log_is_fitted(tmp_path):
    (policy := tmp_path / "policy.onnx").write_bytes(linear_policy(60).content)
    text = ROOM.replace("  period", "  delay: 1\n  period") + "fallback: [1500]"
    with reqward.Runtime(task(text), policy=policy, log=tmp_path / "a.csv", skip=["plant"]) as run:
        x, under_way = np.array([12.0]), 0.0
        for step in range(120):
            [sent] = run.step(None if step == 60 else x)  # the fallback follows
            x, under_way = rigs.room(x, under_way), sent
    assert_finds(reqward.fit_plant(task(text), tmp_path / "a.csv"), ROOM_TRUTH, 0.001)


def test_a_drawn_constant_and_a_property_are_kept_in_another_folder(tmp_path):
    text = ROOM.replace("loss: [0.02, 0.08], ", "") + "properties: [p.drlp]\n"
    text += "constants: {loss: 0.05}\nrandomize: {parameters: {loss: [0.02, 0.08]}}\n"
    (tmp_path / "room.yaml").write_text(text)
    log, out = save(tmp_path / "a.csv", "T,power", room_rows()), tmp_path / "new" / "room.yaml"
    result, new = reqward.fit_plant(tmp_path / "room.yaml", log, out=out), reqward.load_task(out)
    assert_finds(result, ROOM_TRUTH, 0.02)
    assert new.plant.uncertain["loss"] == result.constants["loss"].range
    assert new.properties == ("../p.drlp",)


def test_the_command_keeps_the_task_s_text_and_replaces_nothing_unasked(tmp_path):
    (tmp_path / "motor.yaml").write_text(MOTOR)
    save(tmp_path / "a.csv", "i,w,V", motor_rows(rows=300, noise=0.1), 0.004)
    save(tmp_path / "b.csv", "V,w,i", motor_rows(rows=300, noise=0.1, seed=1)[:, ::-1])
    command = "fit", "motor.yaml", "a.csv", "b.csv", "--out", "new.yaml"
    done = cli(*command, cwd=tmp_path)
    assert done.returncode == 0
    assert "598 logged steps" in done.stdout
    assert "evidence, and not proof" in done.stdout
    assert (tmp_path / "new-residuals.png").read_bytes().startswith(b"\x89PNG")
    text = (tmp_path / "new.yaml").read_text()
    lost = [line.split()[0] for line in MOTOR.splitlines() if line not in text.splitlines()]
    assert lost == ["R:", "J:"]
    assert "# ohms" in text

    again = cli(*command, cwd=tmp_path)
    assert (again.returncode, "already exists" in again.stderr) == (2, True)
    (tmp_path / "motor.yaml").write_text(MOTOR.replace("- K * w", ""))
    wrong = cli(*command, "--overwrite", "--json", cwd=tmp_path)
    assert (wrong.returncode, wrong.json["mismatches"][0]["states"]) == (1, ["i"])
    assert "CONTRADICT" in (tmp_path / "new.yaml").read_text()
