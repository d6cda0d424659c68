import json

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DDPG, DQN, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv
from support import saved, task

import reqward
from reqward import CounterfactualBuffer, InputError, Machine
from reqward.policy.file import Policy
from reqward.task.load import examples
from reqward.train.sb3 import checkpoint
from reqward.train.sb3.algorithm import build
from reqward.train.settings import check_settings

LETTERS = examples()["letter-world"]
# The first state pays for the push that was carried out. Any step ends the second.
TWO = Machine(
    {
        "first": [{"when": "never", "to": "second"}, {"reward": "action[0]"}],
        "second": [{"to": "success"}],
    },
    {"never": "obs[0] > 9"},
)


@pytest.mark.parametrize("algorithm", [SAC, TD3, DDPG])
def test_every_environment_gives_rows_with_their_own_ends(algorithm):
    def make():
        ground = gym.make("reqward/PuckWorld-v0", max_episode_steps=2)
        return reqward.shape(ground, TWO, "sparse", counterfactual=True)

    options = {"buffer_size": 20, "learning_starts": 6, "policy_kwargs": {"net_arch": [4]}}
    model = algorithm(
        "MlpPolicy", DummyVecEnv([make] * 3), replay_buffer_class=CounterfactualBuffer, **options
    )
    buffer = model.learn(12).replay_buffer
    assert (buffer.full, buffer.pos) == (True, 12 * 2 - 20)
    second = buffer.observations[:, 0, -1] == 1
    assert second.sum() == 10
    np.testing.assert_array_equal(buffer.dones[:, 0], second)  # no time limit counts
    pushed = 0.1 * buffer.actions[:, 0, 0]  # the buffer's actions are scaled to [-1, 1]
    np.testing.assert_allclose(buffer.rewards[:, 0], np.where(second, 1, pushed), atol=1e-7)
    speeds = buffer.observations[:, 0, 2] + pushed  # not those after a reset
    np.testing.assert_allclose(buffer.next_observations[:, 0, 2], speeds.clip(-0.15, 0.15), 0, 1e-6)


def test_a_wrapper_that_the_rows_would_miss_is_refused():
    env = reqward.shape(gym.make("reqward/LetterWorld-v0"), "letter-world", counterfactual=True)
    scaled = gym.wrappers.TransformReward(env, lambda reward: 2 * reward)
    with pytest.raises(InputError, match=r"beneath reqward\.shape"):
        DQN("MlpPolicy", scaled, buffer_size=99, replay_buffer_class=CounterfactualBuffer).learn(4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("algorithm: dqn", "algorithm: a2c", "on-policy"),
        ("gamma: 0.9", "n_steps: 3", "single steps"),
        ("horizon: 100", "stack: 2", "cannot be stacked"),
        ("horizon: 100", "properties: [p.drlp]", "plain: true"),
    ],
)
def test_settings_that_do_not_fit_are_refused(old, new, message):
    with pytest.raises(InputError, match=message):
        check_settings(task(LETTERS.replace(old, new)))


def test_a_run_stands_alone_resumes_and_draws_its_machine(tmp_path, monkeypatch):
    monkeypatch.setattr("reqward.evaluate.recording.EPISODES", 8)
    monkeypatch.setattr("reqward.run.explanation.RUN_QUESTION", 0.1)
    monkeypatch.setattr("reqward.report.page.MAX_CHARTS", 1)
    edges = "(0,1,'a',ConstantRewardFunction(0))\n(0,0,'!a',ConstantRewardFunction(0))\n"
    edges += "(1,2,'b',ConstantRewardFunction(1))\n(1,1,'!b',ConstantRewardFunction(0))\n"
    file = saved(tmp_path / "m.txt", f"0\n[2]\n{edges}")
    options = {"gamma": 0.8, "learning_starts": 200, "target_update_interval": 50}
    options |= {"learning_rate": 0.01, "exploration_final_eps": 0.8, "buffer_size": 9999}
    written = {
        "env": "reqward/LetterWorld-v0",
        "horizon": 12,
        "events": {"a": "obs[2] == 1", "b": "obs[2] == 4"},
        "machine": "m.txt",
        "train": {"algorithm": "dqn", "counterfactual": True, "envs": 2, "options": options},
    }
    source, out = saved(tmp_path / "t.yaml", json.dumps(written)), tmp_path / "run"
    reqward.train_task(source, out=out, steps=400)
    file.unlink()
    result = reqward.run_task(out / "task.yaml", out=out, steps=1600)
    assert result["eval"]["rates"]["S+T"] == 1  # it must turn round where it has been before
    assert Policy.load(out / "policy.onnx").inputs == 2 + 3 + 7 + 2
    model, _ = build(reqward.load_task(out / "task.yaml"), 0)
    checkpoint.restore(out / "checkpoint.pt", model)
    assert model.replay_buffer.pos == 2 * 1600
    page = (out / "report.html").read_text()
    assert '<svg id="machine"' in page
    assert "b: to success, pays 1" in page
