import json

import gymnasium as gym
import numpy as np
import pytest
from support import DATA, Scripted, needs_data, task

import reqward
from reqward.reward.hprs import potential, shaped_reward


def test_potential():
    assert potential([1, 1], 0.5, [0.5, 1]) == 3.25  # 2 + 0.5 + 0.5 * 0.5 + 0.5 * 1
    assert potential([1, 0], 0.5, [0.5, 1]) == 1  # nothing counts below a violation
    assert potential([], 0.5, []) == 0.5


def test_shaped_reward():
    assert shaped_reward(1, 1.0, 4.0, True, None) == 4  # 1 + 4 - 1, at an end too
    assert shaped_reward(1, 1.0, 4.0, False, 0.5) == 2  # 1 + 0.5 * 4 - 1
    assert shaped_reward(1, 1.0, 4.0, True, 0.5) == 0  # 1 + 0.5 * 0 - 1


@needs_data
@pytest.mark.parametrize("number", range(13))
def test_golden_episodes_match_the_paper(number):
    golden = json.loads((DATA / "golden" / "hprs.json").read_text())
    episode = golden["episodes"][number]
    paper, real = episode["paper"], episode["env_id"]
    base = (
        gym.make(real, max_episode_steps=episode["max_episode_steps"])
        if real
        else Scripted(episode["observations"])
    )
    env = reqward.shape(base, task(golden["specs"][episode["spec"]]), "hprs")
    scores, rewards, outcomes = [env.reset(seed=episode["seed"])[1]["reqward"]["scores"]], [], []
    for action in episode["actions"]:
        _, reward, _, _, info = env.step(np.array(action) if isinstance(action, list) else action)
        rewards.append(reward)
        scores.append(info["reqward"]["scores"])
        outcomes += [info["reqward"]["outcome"]] if "outcome" in info["reqward"] else []

    tolerance = 1e-6 if real else 1e-9
    np.testing.assert_allclose(rewards, paper["reward"]["HPRS"], atol=tolerance, rtol=0)
    table = np.array([list(row.values()) for row in scores]).T
    np.testing.assert_allclose(table, paper["score"], atol=tolerance, rtol=0)
    if episode["name"] == "ranges_and_ties":  # truth is exact: gap = 1 breaks gap > 1
        assert (outcomes[0]["safe"], outcomes[0]["steps"]) == (False, 2)
    else:
        assert outcomes[0]["score"] == pytest.approx(
            (paper["until_decided"] or paper["whole"])["PAM"]
        )
        assert outcomes[0]["steps"] == (paper["decided_at"] or episode["steps"])


@needs_data
@pytest.mark.parametrize(
    ("file", "env_id"),
    [
        ("CartPole-v1", "CartPole-v1"),
        ("LunarLanderContinuous-v2", "LunarLanderContinuous-v3"),
        ("BipedalWalker-v3_lidar", "BipedalWalker-v3"),
    ],
)
def test_auto_shaping_files_work_on_their_environments(file, env_id):
    env = reqward.shape(gym.make(env_id), DATA / "auto_shaping" / f"{file}.yaml")
    env.reset(seed=0)
    env.action_space.seed(0)
    rewards, done = [], False
    while not done:
        _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        rewards.append(reward)
        done = terminated or truncated
    assert np.isfinite(rewards).all()
    assert len(set(rewards)) > 1
