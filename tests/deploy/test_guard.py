"""The runtime acts as evaluation does, and falls back on bad input and violations."""

import json
import shutil
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from runs import proven_run, trained_run
from support import HALVING, ROOT, linear_policy, policy, random_policy, saved, task

from reqward import InputError, Runtime, monitor_log
from reqward.deploy.spaces import from_record, to_record
from reqward.monitor.episode import Monitor
from reqward.wrappers.factory import base_env, task_env, to_actions

FIXTURES = ROOT / "tests" / "fixtures"
ROVER = """
env: Rover-v0
horizon: 20
stack: 3
reward: env
fallback: [5]
variables:
  distance: {fn: "info['distance']", min: 0, max: 9}
  speed: {fn: "obs['speed']", min: -1, max: 1}
  unused: "info['no robot has this']"
specs: [ensure distance <= 50, encourage speed >= prev(speed)]
"""
CHOICE = """
horizon: 9
plant: {state: [x], choices: {u: [-1, 0, 1]}, next: {x: x + u / 10}}
specs: [ensure abs(x) <= 2]
prove: {start: {x: [-1, 1]}}
fallback: [0]
"""
PATROL = """
horizon: 30
stack: 2
reward: env
fallback: [0]
plant: {state: [x], action: [u], next: {x: x + u}}
prove: {start: {x: [-0.1, 0.1]}}
events: {right: x >= 1, left: x <= -1, far: abs(x) >= 3}
machine:
  counters: {trips: {max: 2}}
  states:
    out: [{when: far, to: failure}, {when: right, to: back, add: {trips: 1}}]
    back: [{when: left and trips >= 2, to: success}, {when: left, to: out}]
"""


def kinds(runtime):
    return [alarm.kind for alarm in runtime.alarms]


@pytest.fixture
def halving(tmp_path):
    return trained_run(tmp_path / "run", HALVING + "fallback: [0.25]\n", linear_policy(-0.5))


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FIXTURES / "run-v1", tmp_path / "stored")


def test_it_acts_without_torch_or_an_environment():
    program = f"""
import sys, gymnasium, reqward
gymnasium.make = None
runtime = reqward.Runtime({str(FIXTURES / "run-v1")!r}, fallback=[0])
assert runtime.step([0.5])[0] < 0 and runtime.covered
assert not {{"torch", "stable_baselines3", "numba", "reqward.envs"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def side_by_side(run, text, network, steps):
    """Yield the runtime after each step, having checked its action against evaluation's loop."""
    runtime, plain, shaped = Runtime(run), base_env(task(text)), task_env(task(text))
    (obs, info), (fed, _) = plain.reset(seed=1), shaped.reset(seed=1)
    for _ in range(steps):
        action = runtime.step(obs, info)
        expected = to_actions(plain.action_space, network.run(fed))[0]
        np.testing.assert_allclose(action, expected, rtol=0, atol=3e-7)  # float32's rounding near 1
        yield runtime
        (obs, *_, info), fed = plain.step(action), shaped.step(action)[0]


def test_stacked_dict_observations_give_the_actions_of_evaluation(tmp_path):
    network = random_policy(np.random.default_rng(0), [12, 8, 1], "tanh")
    run = trained_run(tmp_path, ROVER, network)
    *_, runtime = side_by_side(run, ROVER.replace("  unused", "#"), network, 10)
    assert (runtime.alarms, runtime.info_keys, runtime.covered) == ([], ["distance"], False)
    assert runtime.status()["step"] == 9


def test_a_machine_feeds_the_network_and_its_failure_is_an_alarm(tmp_path):
    network = linear_policy(0, 0, 0, 0.01, 0, 0.6, -0.6, 0)  # (x, out, back, trips), twice
    run = trained_run(tmp_path, PATROL, network)
    seen = [runtime.status()["machine"] for runtime in side_by_side(run, PATROL, network, 12)]
    assert seen[0] == {"state": "out", "counters": {"trips": 0}}
    assert {"state": "back", "counters": {"trips": 2}} in seen
    runtime = Runtime(run, skip=["plant"])
    assert [runtime.step([x])[0] for x in (0, -3)] == [pytest.approx(0.6), 0]
    assert kinds(runtime) == ["target"]


@pytest.mark.parametrize(
    ("bad", "kind"),
    [
        ({"obs": [np.nan]}, "nan"),
        ({"obs": [np.inf]}, "nan"),
        ({"obs": [1e39]}, "nan"),
        ({"obs": [0.4], "state": [np.nan]}, "nan"),
        ({"obs": None}, "stale"),
        ({"obs": [0.4], "age": 0.26}, "stale"),
        ({"obs": [0.4], "age": np.nan}, "stale"),
        ({"obs": [0.41]}, "plant"),
        ({"obs": [0.5], "state": [0.4]}, "plant"),
    ],
)
def test_an_alarm_gives_the_fallback_until_reset(halving, bad, kind):
    runtime = Runtime(halving)
    assert runtime.step([0.8], age=0.25) == np.float32(-0.4)
    assert runtime.step(**bad) == 0.25
    assert (runtime.alarms[0].kind, runtime.alarms[0].step) == (kind, 1)
    assert runtime.step([0.2]) == 0.25
    runtime.reset()
    assert (runtime.step([0.2]), runtime.alarms) == (np.float32(-0.1), [])


def test_an_output_that_is_not_finite_is_never_given(tmp_path):
    run = trained_run(tmp_path, HALVING.replace("1.5", "1e30"), linear_policy(1e30))
    runtime = Runtime(run, fallback=[0])
    assert (runtime.step([1e20]), kinds(runtime)) == (0, ["nan"])


def test_requirements_raise_one_alarm_each_and_are_followed_after_it(halving):
    runtime = Runtime(halving, skip=["plant"])
    for x in (0, 1.6, 1.7, 0.5, 0.5, 0.5, 0.5, 0.5):
        runtime.step([x])
    assert [(a.kind, a.step) for a in runtime.alarms] == [("safety", 1), ("target", 6)]
    assert runtime.status()["requirements"]["ensure abs(x) <= 1.5"] == {"holds": True, "result": 0}


def test_a_missing_entry_of_info_is_an_alarm_that_names_it(tmp_path):
    runtime = Runtime(trained_run(tmp_path, ROVER, linear_policy(*[0] * 12)))
    obs = {"position": [0], "speed": [0], "gear": 0}
    assert runtime.step(obs, {"distance": 1}) == 0
    assert runtime.step(obs, {}) == 5
    assert "info['distance']" in runtime.alarms[0].message
    assert runtime.status()["variables"]["distance"] == 1
    with pytest.raises(InputError, match="does not fit"):
        runtime.step({"position": [0]})


def test_discrete_actions_obey_a_mask_and_fall_back_by_value(tmp_path):
    run = trained_run(tmp_path, CHOICE, policy(([[1], [0], [-1]], [0, 0, 0], "linear")))
    runtime = Runtime(run)
    assert runtime.step([0.5]) == 0  # the scores are 0.5, 0 and -0.5
    assert runtime.step([0.4], mask=[False, False, True]) == 2
    assert runtime.step([0.5], mask=[False, False, False]) == 1  # where the choice 0 is
    assert kinds(runtime) == ["mask"]
    with pytest.raises(InputError, match="none of the plant's choices"):
        Runtime(run, fallback=[2])
    with pytest.raises(InputError, match="does not fit"):
        Runtime(run).step([0.5], mask=[True])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "there is no fallback"),
        ({"fallback": [0, 0]}, "has 2 numbers, but an action has 1"),
        ({"fallback": [np.nan]}, "is not an action"),
        ({"fallback": [0], "skip": ["horizn"]}, 'Did you mean "horizon"'),
        ({"fallback": [0], "max_age": 0}, "above 0"),
    ],
)
def test_bad_options_are_refused_before_it_starts(options, message):
    with pytest.raises(InputError, match=message):
        Runtime(FIXTURES / "run-v1", **options)


@pytest.mark.parametrize("kind", ["halving", "stored"])
def test_a_changed_policy_or_task_is_refused(kind, request):
    run = request.getfixturevalue(kind)
    assert not {"policy.onnx", "task.yaml"} & set(Runtime(run, fallback=[0]).unchecked)
    text = (run / "task.yaml").read_text()
    saved(run / "task.yaml", text.replace("1.5", "9"))
    with pytest.raises(InputError, match=r"task\.yaml: the file is not the one"):
        Runtime(run, fallback=[0])
    saved(run / "task.yaml", text)
    saved(run / "policy.onnx", linear_policy(1))
    with pytest.raises(InputError, match=r"policy\.onnx: the file is not the one"):
        Runtime(run, fallback=[0])


def test_a_changed_or_missing_certificate_is_refused(stored):
    certificate = json.loads((stored / "certificate.json").read_text())
    for change in ({"plant_sha256": "0"}, {"region": {}}):
        saved(stored / "certificate.json", json.dumps(certificate | change))
        with pytest.raises(InputError, match=r"certificate\.json: the file is not the one"):
            Runtime(stored, fallback=[0])
    (stored / "certificate.json").unlink()
    with pytest.raises(InputError, match=r"certificate\.json: cannot read"):
        Runtime(stored, fallback=[0])
    with pytest.raises(InputError, match="not a run folder"):
        Runtime(stored.parent)


def test_an_older_run_without_hashes_says_so():
    runtime = Runtime(FIXTURES / "run-v2", fallback=[0])
    assert runtime.unchecked == ("task.yaml", "policy.onnx")
    runtime.step([0.5])
    assert (runtime.checks, runtime.alarms, runtime.covered) == (("plant",), [], False)


def test_spaces_survive_their_record():
    parts = [
        ("z", gym.spaces.MultiDiscrete([2, 3], start=[1, -1])),
        ("a", gym.spaces.Tuple([gym.spaces.Discrete(3, start=-1), gym.spaces.MultiBinary(2)])),
        ("m", gym.spaces.Box(0, 255, (2, 2), np.uint8)),
    ]
    space = gym.spaces.Dict(parts, seed=0)
    restored, sample = from_record(json.loads(json.dumps(to_record(space)))), space.sample()
    assert (gym.spaces.flatten(restored, sample) == gym.spaces.flatten(space, sample)).all()


def test_monitor_reads_the_log_back_with_one_file_for_each_episode(halving, tmp_path):
    with Runtime(halving, log=tmp_path / "log.csv") as runtime:
        for obs in ([0.8], [0.4], None, [np.nan], [1.6], [0.05]):
            runtime.step(obs)
        result = monitor_log(halving, runtime.log)  # while it is still open
        runtime.reset()
        runtime.step([0.0])
    assert (result["rows"], result["gaps"]) == (4, {"rows": 2, "first_line": 4})
    assert result["requirements"][0]["first_violation"]["line"] == 6
    assert (tmp_path / "log.csv").read_text().splitlines()[5].endswith(",1.6,0.25,stale")
    assert monitor_log(halving, tmp_path / "log-2.csv")["score"] == 1.75
    with pytest.raises(InputError, match="a new, plain CSV"):
        Runtime(halving, log=tmp_path / "log.csv")


def test_a_masked_policy_follows_its_plan_and_never_acts_without_a_mask():
    env = gym.make("reqward/Symbolic-v0", world="blocksworld")
    runtime = Runtime(FIXTURES / "run-symbolic-v1", fallback=0, action_space=env.action_space)
    (obs, _), total = env.reset(seed=0), 0
    with pytest.raises(InputError, match="trained with an action mask"):
        runtime.step(obs)
    for _ in range(6):
        world = env.unwrapped
        action = runtime.step(obs, {"facts": world.facts}, mask=world.action_masks())
        obs, reward, *_ = env.step(action)
        total += reward
    assert (total, runtime.alarms) == (1200, [])


TRACKING = """
horizon: 60
stack: 2
reward: env
fallback: [0]
memory: {z: z + 0.1 * (r - x)}
plant:
  state: [x]
  action: [u]
  delay: 1
  disturbance: {w: 0.01}
  reference: {r: {range: [0, 1], holds: 10}}
  next: {x: 0.9 * x + u + w}
specs: ["ensure abs(x) <= 3 within 2 whenever r != prev(r)"]
prove: {start: {x: 0}}
"""


def test_an_integrator_and_a_set_point_that_jumps_raise_no_alarm(tmp_path):
    network = linear_policy(0, 0, 0, -0.3, 0.3, 0.2)  # (x, r, z), twice
    statuses = [
        (runtime.alarms, runtime.status()["memory"]["z"])
        for runtime in side_by_side(proven_run(tmp_path, TRACKING, network), TRACKING, network, 60)
    ]
    assert not any(alarms for alarms, _ in statuses)
    assert len({z for _, z in statuses}) > 50


@pytest.mark.parametrize("rows", [[[0, 0], [0, 0.1], [0, 0.2]], [[0, 0], [0, 2]]])
def test_a_set_point_that_jumps_too_soon_or_too_far_is_an_alarm(rows, tmp_path):
    network = linear_policy(0, 0, 0, -0.3, 0.3, 0.2)
    runtime = Runtime(proven_run(tmp_path, TRACKING, network))
    for row in rows:
        assert not runtime.alarms
        runtime.step(row)
    assert "plant" in kinds(runtime)


def test_a_missed_deadline_is_an_alarm_at_its_step(tmp_path):
    text = HALVING.replace("conquer abs(x) <= 0.1", "ensure x < 0.1 within 2 whenever x > 0.5")
    runtime = Runtime(trained_run(tmp_path, text + "fallback: [0]", linear_policy(0)))
    alarms = [(runtime.step([0.75]), len(runtime.alarms))[1] for _ in range(3)]
    assert alarms == [0, 0, 1]


EVERY_OPERATION = """
env: Rover-v0
horizon: 9
reward: env
fallback: [0]
variables:
  a: obs[0]
  b: obs[1]
  c: "a % b + sign(a) + floor(b) + atan2(a, b) + abs(a) ** b + max(a, b) / exp(-b) - tan(a)"
  d: {fn: "sum(info['v'] - prev(info['v'])) + info['w'] + prev(c)", initial: 7}
specs: [ensure c + d <= 1e9, encourage a < b]
"""


def test_the_kernel_and_what_is_told_give_the_values_of_the_monitor(tmp_path):
    parsed, rng = task(EVERY_OPERATION), np.random.default_rng(0)
    runtime = Runtime(parsed, policy=saved(tmp_path / "policy.onnx", linear_policy(0, 0)))
    monitor = Monitor(parsed, on_plant=False, batched=False, graded=False, ends=False)
    for step in range(40):
        obs, info = rng.normal(size=2), {"v": rng.normal(size=3)} | ({"w": 1} if step else {})
        if step == 20:
            runtime.step(obs, {"v": np.ones(3)})  # it cannot be read, so it is nobody's past
        runtime.step(obs, info)
        (monitor.step if step else monitor.start)(obs, [0], info, None, None)
        status = runtime.status()
        assert [*status["variables"].values()] == pytest.approx(monitor.values)
        assert [r["result"] for r in status["requirements"].values()] == monitor.results()
    assert [(alarm.kind, alarm.step) for alarm in runtime.alarms] == [("nan", 20)]


def test_a_machine_of_the_most_states_is_followed(tmp_path):
    moves = "[{{when: far, to: failure}}, {{when: right, to: {}}}]"
    states = [f"s{k}: {moves.format(f's{k + 1}' if k < 255 else 'success')}" for k in range(256)]
    text = PATROL.split("events")[0].replace("stack: 2", "")
    text += f"events: {{right: x >= 1, far: x >= 3}}\nmachine: {{states: {{{', '.join(states)}}}}}"
    network = saved(tmp_path / "policy.onnx", linear_policy(*[0] * 257))
    runtime = Runtime(task(text), policy=network, skip=["plant"])
    for x in (0, 1, 1, 0):
        runtime.step([x])
    assert runtime.status()["machine"]["state"] == "s2"
    runtime.step([3])
    assert (runtime.status()["machine"]["state"], kinds(runtime)) == ("failure", ["target"])
