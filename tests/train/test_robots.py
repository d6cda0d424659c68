"""Among these is a test for each defect that was measured in the CLIPS-Executive's learner."""

import threading
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from support import saved, task

import reqward
from reqward import InputError
from reqward.check.proof import Prover
from reqward.progress import silent
from reqward.symbolic.vocabulary import ground
from reqward.train.loop import Trainer
from reqward.train.sb3.advantages import advantages, present_value

THREE = "{id: reqward/Symbolic-v0, kwargs: {world: logistics, globals: {robots: 3, delay: 9}}}"
BLOCKS = "{id: reqward/Symbolic-v0, kwargs: {world: blocksworld}}"


def learner(options="", env=THREE, horizon=20, algorithm="maskable-ppo", more="", seed=0):
    text = f"""
    env: {env}
    horizon: {horizon}
    specs: ["ensure obs[0] >= 0"]
    reward: env
    train: {{algorithm: {algorithm}, normalize: false, options: {{n_epochs: 1, {options}}}}}
    {more}
    """
    return Trainer(Prover(task(text)), seed, None, silent).learner.model


def watched(model, steps):
    """Learn. Return what the executive saw of each decision and result, and each buffer with
    what the policy, before its update, says of those rows."""
    executive, log = (
        model._symbolic_env.executive,
        SimpleNamespace(starts=[], results=[], updates=[]),
    )
    start, finish, train = executive.start, executive.finish, model.train

    def on_start(offer, action):
        seen = {"facts": set(map(ground, executive.facts())), "action": ground(action)}
        seen |= {"choices": set(map(ground, offer.choices)), "busy": len(executive.running)}
        log.starts.append(SimpleNamespace(**seen, episode=executive.episode, time=executive.now()))
        return start(offer, action)

    def on_finish(ticket, reward, done):
        log.results.append((executive.episode, executive.total, executive.now(), reward))
        finish(ticket, reward, done)

    def on_update():
        keys = ("observations", "action_masks", "actions", "values", "log_probs", "returns")
        rows = {key: getattr(model.rollout_buffer, key)[:, 0].copy() for key in (*keys, "rewards")}
        seen, masks, actions = (torch.as_tensor(rows[key]) for key in keys[:3])
        with torch.no_grad():
            again = model.policy.evaluate_actions(seen, actions.long().flatten(), masks)
        busy = len(executive.running)
        log.updates.append(SimpleNamespace(**rows, again=again, busy=busy, at=executive.now()))
        train()

    executive.start, executive.finish, model.train = on_start, on_finish, on_update
    model.learn(steps)
    return log


def joined(log, key):
    return np.concatenate([getattr(update, key) for update in log.updates])


@pytest.mark.parametrize("barrier", ["true", "false"])
def test_every_row_holds_its_own_decisions_data(barrier):
    model = learner(f"n_steps: 50, wait_for_all_robots: {barrier}")
    log, (facts, actions) = (
        watched(model, 256),
        map(np.array, vars(model._symbolic_env.vocabulary).values()),
    )
    assert sum(start.busy == 2 for start in log.starts) > 100  # the three do overlap
    rows = (joined(log, key) for key in ("observations", "action_masks", "actions"))
    for start, seen, mask, action in zip(log.starts, *rows, strict=True):
        assert set(facts[seen == 1]) == start.facts
        assert set(actions[mask == 1]) == start.choices
        assert actions[int(action[0])] == start.action
    for update in log.updates:
        np.testing.assert_allclose(update.values, update.again[0].flatten(), atol=1e-5)
        np.testing.assert_allclose(update.log_probs, update.again[1], atol=1e-5)
    assert [len(update.values) for update in log.updates] == [50] * 5 + [6]
    assert any(update.busy for update in log.updates) == (barrier == "false")
    assert model.counts["masked_picks"] == 0


@pytest.mark.parametrize("steps", [1, 17, 25])
def test_the_step_budget_is_kept_exactly(steps):
    model = learner("n_steps: 16, batch_size: 8")  # which would leave a minibatch of one row
    log = watched(model, steps)
    assert len(log.starts) == len(joined(log, "values")) == model.num_timesteps == steps
    assert all(weights.isfinite().all() for weights in model.policy.parameters())


def test_max_episodes_stops_training():
    assert len(watched(learner("max_episodes: 2"), 100).starts) == 2 * 12


def test_credit_is_discounted_by_elapsed_time():
    """Two whole episodes, in a rollout with room for more: nothing but they may count."""
    log = watched(learner("gamma: 0.8, gae_lambda: 1, time_unit: 2"), 24)
    expected = [
        sum(
            0.8 ** ((time - start.time) / 2) * reward
            for episode, decisions, time, reward in log.results
            if episode == start.episode and decisions >= number
        )
        for number, start in enumerate(log.starts, 1)
    ]
    np.testing.assert_allclose(joined(log, "returns"), expected, atol=1e-4)


def test_advantages():
    ones = np.ones(2)
    found = advantages(np.array([1.0, 2]), ones, np.array([1.0, 4]), ones / 2, np.array([0.5, 0]))
    assert found.tolist() == [(1 + 0.5 - 1) + 0.5 * 0.5 * 3, 3]  # 3 = 2 + 0.5 * 4 - 1
    assert present_value([(0, 1), (2, 8)], 0.5) == 1 + 8 / 4


def test_an_episode_that_is_cut_short_bootstraps_and_leaves_nothing_to_the_next():
    model = learner("gae_lambda: 1", horizon=2)  # two robots are at work at every reset
    model.policy.value_net.weight.data[:], model.policy.value_net.bias.data[:] = 0, 5
    log = watched(model, 20)
    assert {episode for episode, *_ in log.results} == {10}  # where the barrier waits for them
    assert joined(log, "returns")[:18].tolist() == [5] * 18


@pytest.mark.parametrize("barrier", ["true", "false"])
def test_rollouts_by_time(barrier):
    log = watched(learner(f"n_time: 12, deadzone: 5, wait_for_all_robots: {barrier}"), 10)
    first = log.updates[0]
    assert all(start.time < 12 - 5 for start in log.starts[: len(first.values)])
    assert log.starts[len(first.values)].time == first.at
    assert (first.at == 12, first.busy > 0) == (barrier == "false",) * 2
    assert len(joined(log, "values")) == 10


def test_a_forced_no_op_makes_no_row_and_its_reward_goes_to_the_last_decision():
    log = watched(learner("gamma: 1", BLOCKS), 60)
    assert 0 not in joined(log, "actions")
    episodes, rewards = [start.episode for start in log.starts], joined(log, "rewards")
    ends = np.flatnonzero(np.diff(episodes))
    assert len(ends) > 5
    assert [rewards[end] - log.results[end][3] for end in ends if rewards[end] < 1000] == [
        -100 for end in ends if log.results[end][3] < 1000
    ]


def test_one_thread_uses_the_policy_and_a_seed_repeats():
    models, threads = [learner("n_steps: 10", seed=3)], set()
    models[0].policy.action_net.register_forward_hook(lambda *_: threads.add(threading.get_ident()))
    models[0].learn(20)
    models.append(learner("n_steps: 10", seed=3).learn(20))
    assert threads == {threading.get_ident()}
    assert all(map(torch.equal, *(model.policy.parameters() for model in models)))


class Doors(gym.Env):
    """Pays the door's number. The best of all is always locked."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def action_masks(self):
        return [1, 1, 1, 0]

    def step(self, action):
        return np.ones(1, np.float32), float(action), True, False, {}


gym.register("Doors-v0", Doors, max_episode_steps=1)
DOORS = 'env: Doors-v0\nspecs: ["ensure obs[0] >= 0"]\nreward: env\n'


def test_any_environment_with_masks_is_learnt_and_evaluated_under_them(tmp_path):
    mine = task(DOORS + "train: {algorithm: maskable-ppo, options: {n_steps: 32}}")
    assert reqward.train_task(mine, out=tmp_path / "run", steps=96)["eval"]["env_return"] == 2
    theirs = MaskablePPO("MlpPolicy", Doors())
    theirs.policy.action_net.bias.data[:] = torch.tensor([0.0, 5, 0, 9])
    reqward.export(theirs, path := tmp_path / "theirs.onnx")
    assert reqward.evaluate_policy(mine, path, episodes=1).env_return == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "ppo"}, "would choose actions that this world forbids"),
        ({"env": "CartPole-v1"}, "a method action_masks"),
        ({"options": "n_tim: 3"}, 'Did you mean "n_time"'),
        ({"options": "n_steps: 0"}, "a whole number above 0"),
        ({"options": "gamma: high"}, "must be a number"),
        ({"options": "deadzone: 3"}, "below n_time"),
    ],
)
def test_settings_that_cannot_work_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        learner(**arguments)


def test_nothing_is_proven_of_a_network_without_its_mask(tmp_path):
    claim = "@Pre\nx_size = 1\ny_size = 4\n@Exp\ny[0][0] <= 1\n"
    with pytest.raises(InputError, match="without its mask"):
        learner(env="Doors-v0", more=f"properties: [{saved(tmp_path / 'p.drlp', claim)}]")
