"""A step that the plant allows raises no alarm, and an alarm is worded when it is read."""

import pickle
from dataclasses import asdict

import numpy as np
import pytest
from runs import in_doubt
from scipy.integrate import solve_ivp
from support import HALVING, linear_policy, random_policy, saved, task

from reqward import Runtime
from reqward.deploy.alarms import Alarm
from reqward.deploy.bands import Bands
from reqward.deploy.estimate import Estimator
from reqward.deploy.tolerance import Tolerance
from reqward.loop.enclosures import Encloser

REST = """
horizon: 20
specs: [ensure abs(x) <= 1000]
prove: {start: {x: [-1, 1], v: [-1, 1]}}
plant:
  state: {x: [-3, 3], v: [-3, 3]}
  uncertain: {a: [0.5, 2.5]}
  disturbance: {w: [-0.3, 0.5]}
  noise: {x: [0, 0.002]}
  sensor_noise: [[-0.01, 0.03], 0.02]
"""
ACTION, CHOICES = "  action: {u: [-1, 1]}\n", "  choices: {u: [-1, 0.5]}\n"
# Each is extreme inside the range of a or of w, where no trial at a corner looks.
PLANTS = {
    "next": (
        ACTION + "  next: {x: 0.8 * x + 0.3 * sin(a) * v, v: 0.5 * v + u - w * w}",
        lambda x, v, u, a, w: [0.8 * x + 0.3 * np.sin(a) * v, 0.5 * v + u - w * w],
    ),
    "pendulum": (
        ACTION + "  period: 0.1\n  ode: {x: v, v: u - v - 4 * sin(a) * sin(x) + w * w}",
        lambda x, v, u, a, w: [v, u - v - 4 * np.sin(a) * np.sin(x) + w * w],
    ),
    "stiff": (
        ACTION + "  period: 0.1\n  ode: {x: 30 * (u * sin(a) - x) - v, v: 5 * x - v + w}",
        lambda x, v, u, a, w: [30 * (u * np.sin(a) - x) - v, 5 * x - v + w],
    ),
    "switched": (
        CHOICES + "  period: 0.1\n  ode: {x: v - x, v: 3 * u * sin(a) - abs(x) - v + w}",
        lambda x, v, u, a, w: [v - x, 3 * u * np.sin(a) - abs(x) - v + w],
    ),
}


def drawn(rng, low, high):
    return rng.choice([low, high, rng.uniform(low, high)])


def moved(name, state, u, a, rng):
    """Return the next state, with no code of the product's. An ode's gust changes at any time."""
    equations, (low, high) = PLANTS[name][1], (-0.3, 0.5)
    if name == "next":
        return np.array(equations(*state, u, a, drawn(rng, low, high)))
    for span in np.diff([0, *np.sort(rng.uniform(0, 0.1, rng.integers(3))), 0.1]):
        given = u, a, drawn(rng, low, high)
        rates = lambda _, y, *given: equations(*y, *given)  # noqa: E731
        state = solve_ivp(rates, (0, span), state, "DOP853", args=given, rtol=1e-9, atol=1e-11)
        state = state.y[:, -1]
    return state


def guard(tmp_path, name, **options):
    parsed, rng = task(REST + PLANTS[name][0]), np.random.default_rng(0)
    network = random_policy(rng, [2, 4, len(parsed.plant.choices) or 1], "tanh")
    path = saved(tmp_path / "policy.onnx", network)
    return Runtime(parsed, policy=path, fallback=[-1], **options)


@pytest.mark.parametrize("tolerance", [None, 0])
@pytest.mark.parametrize("name", PLANTS)
def test_no_episode_that_the_plant_covers_raises_an_alarm(name, tolerance, tmp_path):
    runtime, rng, doubts = guard(tmp_path, name, tolerance=tolerance), np.random.default_rng(1), 0
    for _ in range(15):
        runtime.reset()
        state, a = rng.uniform(-3.5, 3.5, 2), rng.choice([0.5, 2.5, np.pi / 2, 1.2])
        for _ in range(10):
            errors = drawn(rng, -0.01, 0.03), drawn(rng, -0.02, 0.02)
            action = runtime.step(np.float32(state + errors))
            doubts += in_doubt(runtime)
            u = runtime.task.plant.choices[action] if name == "switched" else float(action[0])
            state = moved(name, state, u, a, rng)
            state[0] += drawn(rng, 0, 0.002)
        assert runtime.alarms == []
    assert doubts >= 10  # which bounds had to settle


@pytest.mark.parametrize("name", PLANTS)
def test_the_bands_enclose_the_steps(name):
    parsed, rng = task(REST + PLANTS[name][0]), np.random.default_rng(2)
    bands, used = Bands(parsed, Estimator(parsed), Tolerance(parsed, None)), []
    grid, choices = bands.grid, parsed.plant.choices
    for _ in range(150):
        cell = rng.integers(grid.cuts)
        v = grid.middles(cell) + grid.reach * [drawn(rng, -1, 1) for _ in cell]
        a = rng.choice([0.5, 2.5, np.pi / 2])
        after = moved(name, v[:2], choices[int(v[2])] if choices else v[2], a, rng)
        row = bands.rows[np.ravel_multi_index(cell, grid.cuts)]
        rest = after - row[:, 2:] @ v
        assert np.all((row[:, 0] <= rest) & (rest <= row[:, 1]))
        used.append(np.abs(2 * rest - row[:, 0] - row[:, 1]) / (row[:, 1] - row[:, 0]))
    assert np.max(used) > 0.7


def test_the_bands_say_nothing_off_their_grid(tmp_path):
    runtime, rng, doubts = guard(tmp_path, "pendulum"), np.random.default_rng(3), 0
    for x in np.linspace(4, 12, 20):
        runtime.reset()
        [u] = runtime.step([x - 0.01, -0.02])
        runtime.step(moved("pendulum", [x, 0], float(u), np.pi / 2, rng) + np.array([0.03, 0.02]))
        assert runtime.alarms == []
        doubts += in_doubt(runtime)
    assert doubts >= 3


@pytest.mark.parametrize("start", [[0.5, 0.5], [8, 0]], ids=["on the grid", "off it"])
@pytest.mark.parametrize("name", PLANTS)
def test_the_kernel_raises_an_alarm_just_beyond_what_its_message_allows(
    name, start, tmp_path, monkeypatch
):
    runtime = guard(tmp_path, name)

    def alarms(obs):
        with monkeypatch.context() as patch:
            patch.delattr(Encloser, "enclose")  # no step may need Python's
            runtime.reset(), runtime.step(start), runtime.step(obs)
        return runtime.alarms

    def allowed(obs):
        [alarm] = alarms(obs)
        assert (alarm.kind, alarm.step) == ("plant", 1)
        return [float(end) for end in alarm.message.split("allows ")[1].split(" to ")]

    x = np.mean(allowed([50, 50])) + 0.01  # the middle of its sensor's noise
    low, high = allowed([x, 50])
    spare = 0.06  # the tolerance grows with the reading, and was 1e-3 (1 + 50) there
    assert high - low < 3
    assert alarms([x, high + 1e-4])
    assert alarms([x, low - 1e-4])
    assert not alarms([x, high - spare])
    assert not alarms([x, low + spare])


def test_an_ode_of_more_states_than_an_array_has_axes_is_checked(tmp_path):
    states = [f"x{i}" for i in range(66)]
    rates, start = (", ".join(f"{x}: {y}" for x in states) for y in ("u", "0"))
    text = f"plant: {{state: [{', '.join(states)}], action: [u], period: 0.1, ode: {{{rates}}}}}"
    text += f"\nhorizon: 5\nspecs: [ensure x0 <= 9]\nprove: {{start: {{{start}}}}}"
    network = saved(tmp_path / "policy.onnx", linear_policy(*[0] * 66))
    runtime = Runtime(task(text), policy=network, fallback=[0])
    for last in (0, 0, 1):
        runtime.step([0] * 65 + [last])
    assert [(alarm.step, alarm.message[:9]) for alarm in runtime.alarms] == [(2, "x65 is 1;")]


def test_words_that_are_read_late_describe_the_step_of_the_alarm(tmp_path):
    network = saved(tmp_path / "policy.onnx", linear_policy(-0.5))
    runtime = Runtime(task(HALVING), policy=network, fallback=[0])
    alarms = runtime.alarms
    for obs, age in (([0.8], 0), ([0.7], 0), ([0.1], 3), ([1.6], 0), ([0.1], 4), ([np.inf], 0)):
        runtime.step(obs, age=age)
    runtime.reset()
    runtime.step([0.2]), runtime.step([0.9]), runtime.step(None)
    assert [*map(str, alarms)] == [
        "plant alarm at step 1: x is 0.7; the plant allows 0.399934 to 0.400066",
        "stale alarm at step 2: input is 3 s old",
        'safety alarm at step 3: "ensure abs(x) <= 1.5" is violated',
        "nan alarm at step 5: the input is not finite",
    ]
    assert runtime.alarms[0].message.startswith("x is 0.9; the plant allows 0.09")
    copy = pickle.loads(pickle.dumps(runtime.alarms[1]))
    assert copy == runtime.alarms[1] == Alarm("stale", 2, "there is no input")
    assert asdict(copy) == {"kind": "stale", "step": 2, "message": "there is no input"}


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"other": 1}, "There is no info['d']; info has: other"),
        ({"d": [1, 2]}, "info['d'] is not one number (TypeError("),
    ],
)
def test_words_about_info_outlast_its_reuse(info, words, tmp_path):
    text = "env: Rover-v0\nhorizon: 9\nvariables: {d: \"info['d']\"}\nspecs: [ensure d <= 5]"
    network = saved(tmp_path / "policy.onnx", linear_policy(1))
    runtime, info = Runtime(task(text), policy=network, fallback=[0]), dict(info)
    runtime.step([0], info)
    info.clear()
    runtime.step([0], info)
    [alarm] = runtime.alarms
    assert (alarm.kind, alarm.step, words in alarm.message) == ("nan", 0, True)
