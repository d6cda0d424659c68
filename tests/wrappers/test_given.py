import numpy as np
import pytest
from made import Costly, Made, made
from support import HALVING, policy, task

from reqward import InputError, check_task, draft_task, evaluate_policy, load_task, shape
from reqward.task.load import parse_task
from reqward.wrappers.factory import completed, named_env, task_vector

STILL = policy((np.zeros((2, 2)), [0, 0], "linear"))


def first_observation(*wrappers, sees="box"):
    return named_env(load_task(made(sees, wrappers=[*wrappers]))).reset(seed=0)[0]


@pytest.mark.parametrize(
    "written",
    [
        {"ReshapeObservation": {"shape": [1, 2]}},
        {"gymnasium.wrappers.ReshapeObservation": {"shape": [1, 2]}},
        {"id": "gymnasium.wrappers:ReshapeObservation", "kwargs": {"shape": [1, 2]}},
    ],
)
def test_a_wrapper_has_several_spellings(written):
    assert first_observation(written).tolist() == [first_observation().tolist()]


def test_wrappers_apply_in_order():
    wider = {"RescaleObservation": {"min_obs": [-2, -3], "max_obs": [2, 3]}}
    expected = np.append(first_observation() * [2, 3], 0)
    np.testing.assert_allclose(first_observation(wider, "TimeAwareObservation"), expected, 1e-6)


def test_a_wrapper_sees_the_time_limit_that_the_horizon_replaces():
    feature = made(horizon=7, wrappers="sb3_contrib.common.wrappers.TimeFeatureWrapper")
    env = named_env(load_task(feature))
    env.reset(seed=0)
    steps = [env.step(np.zeros(2)) for _ in range(6)]
    assert steps[0][0][-1] == pytest.approx(1 - 1 / 5)
    assert not any(step[3] for step in steps)


def test_a_batched_environment_does_not_skip_its_wrappers():
    text = "env: reqward/CartPoleObstacle-v0\nvariables: {x: 'obs[0]'}\nspecs: [ensure x < 9]\n"
    assert task_vector(completed(task(text)), None, 2)
    assert not task_vector(completed(task(text + "wrappers: [ClipAction]")), None, 2)


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("FlatenObservation", 'Did you mean "FlattenObservation"'),
        ("nowhere.Thing", "No module named 'nowhere'"),
        ("builtins:print", "not a subclass of gymnasium.Wrapper"),
        ({"ClipReward": {"least": 0}}, "Its arguments are: min_reward, max_reward"),
        ("GrayscaleObservation", "cannot apply the wrapper"),
        ("NormalizeObservation", "normalize: true"),
        ({"ClipAction": 3}, "should be a mapping"),
    ],
)
def test_a_bad_wrapper_is_explained(wrapper, message):
    with pytest.raises(InputError, match=message) as raised:
        check_task(made(wrappers=[wrapper]))
    assert str(raised.value).startswith("<task>:wrappers")


def test_a_plant_alone_takes_no_wrappers():
    with pytest.raises(InputError, match="only a plant"):
        task(HALVING + "wrappers: [ClipAction]")


def test_the_cost_of_a_six_value_step_is_in_info():
    variables = {"cost": {"fn": "info['cost']", "initial": 0}}
    for most, safe in ((1.25, 1), (1.2, 0)):  # 5 steps of 0.25, by the environment's own limit
        costly = made(env="made:Costly-v0", variables=variables)
        costly["specs"] = [f"ensure total(cost) <= {most}"]
        assert evaluate_policy(costly, STILL, episodes=1).rates["S"] == safe
    env = shape(Costly(), costly, "env")
    env.reset(seed=0)
    assert env.step(np.zeros(2))[4]["cost"] == 0.25
    assert "info['cost']" in draft_task("made:Costly-v0")


def test_what_is_no_number_is_refused_and_a_draft_leaves_it_out():
    with pytest.raises(InputError, match=r"obs\['mission'\] is a Words.*\n.*FilterObservation"):
        check_task(made("grid"))
    stages = []
    text = draft_task("made:Grid-v0", progress=lambda *said: stages.append(said))
    assert check_task(parse_task(text)).trainable
    assert "obs['image']" not in text
    assert stages[-1] == ("sampling the ranges", 4029, 4030)


@pytest.mark.parametrize(
    ("outputs", "bits"),
    [([0.3, -0.2, 2], [1, 0, 1]), ([0, 1, 1], [0, 1, 1]), ([1, 0, -3, -2, 0, 0], [0, 1, 0])],
    ids=["logits", "bits", "two scores each"],
)
def test_a_network_gives_bits_in_three_ways(outputs, bits):
    constant = policy((np.zeros((len(outputs), 2)), outputs, "linear"))
    evaluate_policy(made(does="bits"), constant, episodes=1)
    assert Made.steps[-1][1].tolist() == bits


def test_probabilities_are_not_taken_for_logits():
    with pytest.raises(InputError, match="probabilities or logits"):
        evaluate_policy(made(does="bits"), policy((np.ones((3, 2)), [0] * 3, "sigmoid")))
