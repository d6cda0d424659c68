import numpy as np
import pytest
import torch
from support import HALVING, drlp, linear_policy, saved, task

from reqward import InputError, load_task, train_task
from reqward.check.proof import Prover
from reqward.query.property import sized
from reqward.train.reintrainer.feedback import Feedback
from reqward.train.reintrainer.rules import Rule, query_at
from reqward.train.sb3.algorithm import build
from reqward.train.sb3.export import to_policy
from reqward.train.sb3.feedback_env import FeedbackEnv, trace_back
from reqward.train.sb3.property_gradient import PropertyGradient
from reqward.wrappers.factory import task_env

FREE = np.array([[-np.inf] * 2, [np.inf] * 2])
GENTLE = "@Pre\n[0] <= x[0] <= [1]\n@Exp\ny[0][0] <= 0.25\n"
# The state is drawn afresh by every episode. The reward asks for u = 1, the property forbids it.
GREEDY = """
horizon: 2
reward: env
plant: {state: [x], action: [u], next: {x: x}, reward: u}
properties: [gentle.drlp]
prove: {start: {x: [-1, 1]}}
"""
QUICK_TD3 = (
    "algorithm: td3, envs: 4, options: {learning_starts: 100, batch_size: 32, "
    "learning_rate: 0.01, gamma: 0.1, action_noise: 0.3}"
)


def rule(text, limits=FREE, outputs=1):
    return Rule(sized(drlp(text), limits.shape[1], outputs, {})[0], limits)


def greedy(folder, train="{}", text=GREEDY, prop=GENTLE):
    saved(folder / "gentle.drlp", prop)
    return load_task(saved(folder / "task.yaml", f"{text}train: {train}"))


def with_feedback(loaded):
    feedback = Feedback(prover := Prover(loaded), task_env(loaded), 0)
    return prover, feedback, FeedbackEnv(task_env(loaded), feedback)


BOX = "@Pre\n[0, 0] <= x[0] <= [4, 2]\n@Exp\ny[0][0] <= 1\n"


@pytest.mark.parametrize(
    ("penalty", "size"),
    [
        ("constant", 1),
        ("raw_distance", 1 + 1),
        ("distance", (0.5**2 + 1**2) ** 0.5 / 2),  # halfway to the middle, and at it
        ("gap", (0.5**2 + 1**2) ** 0.5 / 2 / 2),  # Lr(0) = 1/2
    ],
)
def test_each_penalty(penalty, size):
    assert rule(BOX).magnitude(penalty, [1, 1]) == pytest.approx(size)


def test_a_side_on_the_environments_limit_is_deepest_and_an_open_feature_is_left_out():
    limited = rule(BOX, np.array([[-9, 0], [4, 2.0]]))
    assert [limited.magnitude("distance", [x, 1]) for x in (0, 1, 4)] == [0, 0.25, 1]
    unbounded = rule("@Pre\n0 <= x[0][0] <= 4\nx[0][1] >= 0\n@Exp\ny[0][0] <= 1\n")
    assert unbounded.magnitude("distance", [1, 1e6]) == 0.5


def test_density_and_gap_are_measured_on_the_network():
    measured, steep = rule(BOX), linear_policy(0.75, 0.5)
    measured.measure_density(steep)  # a tenth of each range moves y by 0.3, and by 0.1
    np.testing.assert_allclose(measured.density, [[1.5, 0.5]] * 2, atol=0.03)
    measured.measure_gap(steep, discrete=False)  # y reaches 4, which is 3 too many
    assert 3 <= measured.gap <= 3.25
    measured.measure_gap(linear_policy(-1, 1.25), discrete=True)  # 2.5 - x0 <= 1 from 1.5 on
    assert 1.5 <= measured.gap <= 2.5


def test_penalties_are_weighed_and_violations_counted(tmp_path):
    settings = "{reintrainer: {penalty: constant, scale: 2, weights: {gentle.drlp: 3}}}"
    for train, penalty in ((settings, 2 * 3), ("{plain: true}", 0)):
        _, feedback, env = with_feedback(greedy(tmp_path, train))
        for x, u, reward in ((0.5, 1, 1 - penalty), (0.5, 0.25, 0.25), (-0.5, 1, 1)):
            env.reset(options={"state": [x]})
            assert env.step(np.float32([u]))[1] == reward
        assert feedback.state.violations == {"gentle.drlp": 1}


def test_a_discrete_action_violates_only_if_every_order_of_the_others_does(tmp_path):
    text = GREEDY.replace("action: [u]", "choices: {u: [0, 0, 0]}")
    prop = "@Pre\nx[0][0] >= -1\n@Exp\ny[0][1] > y[0][0]\n"
    env = with_feedback(greedy(tmp_path, "{reintrainer: {penalty: constant}}", text, prop))[2]
    env.reset()
    assert [env.step(action)[1] for action in (0, 1, 2)] == [-1, 0, 0]


def test_a_property_of_two_steps_is_traced_back(tmp_path):
    smooth = "@Pre\n[[-1]]*2 <= x[0:2] <= [[1]]*2\n@Exp\ny[1][0] - y[0][0] <= 1\n"
    env = with_feedback(greedy(tmp_path, "{reintrainer: {penalty: constant}}", prop=smooth))[2]
    env.reset()
    assert env.step(np.float32([-1]))[1::3] == (-1, {})
    assert env.step(np.float32([1]))[1::3] == (1 - 1, {"traced": (-1, 1)})


@pytest.mark.parametrize("algorithm", ["ppo", "td3"])
def test_traceback_reaches_the_earlier_steps_of_its_own_episode(algorithm):
    model = build(
        task(HALVING + f"train: {{algorithm: {algorithm}, envs: 2, normalize: false}}"), 0
    )[0]
    buffer = getattr(model, "rollout_buffer", None) or model.replay_buffer
    buffer.pos = 4
    trace_back(model, [{"traced": (-8, 3)}, {"traced": (8, 50)}], 0.5)
    assert buffer.rewards[:5].T.tolist() == [[0, -1, -2, -4, 0], [0.5, 1, 2, 4, 0]]
    assert not buffer.rewards[5:].any()


def test_specs_shape_the_environments_own_reward():
    own = task(HALVING.replace("  next:", "  reward: 0\n  next:") + "reward: env")
    _, feedback, env = with_feedback(own)
    # The target's score is 1 - (abs(x) - 0.1) / 1.9. The ensure's margin is at its widest twice.
    env.reset(options={"state": [1.05]})
    assert env.step(np.float32([-0.95]))[1] == pytest.approx(0.95 / 1.9 + (1 - 1))
    assert env.step(np.float32([1.9]))[1] == pytest.approx(-1.9 / 1.9 + (0 - 1) - 1)
    assert list(feedback.state.violations.values()) == [1, 1]


def test_a_counterexample_comes_back_as_experience_and_as_a_start(tmp_path):
    prover, feedback, env = with_feedback(greedy(tmp_path, "{reintrainer: {penalty: constant}}"))
    feedback.learn_from(bad := linear_policy(1), proof := prover.prove(bad))
    while feedback.state.synthetic:
        shown = env.reset()[0]
        assert 0 <= shown[0] <= 1
        assert env.step(np.float32([1]))[1:4] == (-1, False, True)
    [[found]] = proof.requirements[0].detail["counterexample"]["x"]
    starts = sum(env.reset()[0][0] == np.float32(found) for _ in range(40))
    assert feedback.state.fed_back == {"starts": starts, "experiences": 64}
    assert (starts > 3, feedback.state.violations) == (True, {"gentle.drlp": 0})


def test_a_failing_start_of_the_closed_loop_is_trained_on_until_it_is_proven():
    prover, feedback, env = with_feedback(task(HALVING))
    feedback.learn_from(weak := linear_policy(-0.318), prover.prove(weak))  # it fails at the edges
    assert sum(abs(env.reset()[0][0]) > 0.999 for _ in range(40)) > 3
    feedback.learn_from(good := linear_policy(-0.5), prover.prove(good))
    assert feedback.state.starts == []


@pytest.mark.parametrize(
    "learner",
    [
        "algorithm: ppo, steps: 3000, envs: 4, options: {n_steps: 64, learning_rate: 0.01}",
        f"steps: 2000, {QUICK_TD3}",
    ],
)
def test_the_penalty_alone_teaches_a_property_that_plain_training_breaks(learner, tmp_path):
    counts = {}
    for name, mode in (
        ("plain", "plain: true"),
        ("ours", "repair: false, reintrainer: {scale: 9}"),
    ):
        loaded = greedy(tmp_path, f"{{{learner}, net: [8], {mode}}}")
        [counts[name]] = train_task(loaded, out=tmp_path / name)["violations"].values()
    assert counts["ours"] < counts["plain"] / 2


@pytest.mark.parametrize(
    ("train", "prop", "message"),
    [
        ("{reintrainer: {weights: {gentel.drlp: 2}}}", GENTLE, 'Did you mean "gentle.drlp"'),
        ("{reintrainer: {penalty: dist}}", GENTLE, "cannot be 'dist'"),
        ("{reintrainer: {traceback: 1}}", GENTLE, "less than 1"),
        ("{}", GENTLE.replace("y[0][0]", "y[0][1]"), "gentle.drlp:4"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(train, prop, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_task(greedy(tmp_path, train, prop=prop), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_property_gradient_turns_the_learners_own_update_away_from_a_violation(tmp_path):
    loaded = greedy(tmp_path, f"{{net: [8], {QUICK_TD3}}}", prop=GENTLE.replace("0.25", "-0.9"))
    model, bounds = build(loaded, 0)
    PropertyGradient(model, bounds, 0).set_queries(
        [query_at(sized(Prover(loaded).properties[0], 1, 1, {})[0])]
    )
    before = to_policy(model, bounds).run([0.5]).item()
    for _ in range(50):  # a learner that would all but stand still
        for parameter in model.actor.parameters():
            parameter.grad = torch.randn_like(parameter) * 1e-3
        model.actor.optimizer.step()
    assert to_policy(model, bounds).run([0.5]).item() < before - 0.1
