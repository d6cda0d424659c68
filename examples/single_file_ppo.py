"""PPO in one file, in the manner of CleanRL. Reqward supplies the reward in one line.

python single_file_ppo.py [METHOD]
"""

import sys
from pathlib import Path

import gymnasium as gym
import torch
from torch import nn

import reqward

ENVS, STEPS, UPDATES, EPOCHS, GAMMA, LAMBDA, CLIP = 32, 31, 20, 8, 0.95, 0.9, 0.2

task = reqward.load_task(Path(__file__).with_name("reach.yaml"))
envs = gym.make_vec("reqward/Plant-v0", ENVS, task=task)
envs = reqward.shape(envs, task, sys.argv[1] if sys.argv[1:] else "hprs")

torch.manual_seed(0)
torch.set_num_threads(1)
inputs, outputs = envs.single_observation_space.shape[0], envs.single_action_space.shape[0]
actor = nn.Sequential(nn.Linear(inputs, 32), nn.Tanh(), nn.Linear(32, outputs))
critic = nn.Sequential(nn.Linear(inputs, 32), nn.Tanh(), nn.Linear(32, 1), nn.Flatten(-2))
log_std = nn.Parameter(torch.full((outputs,), -0.7))
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters(), log_std], lr=0.01)


def policy(obs):
    return torch.distributions.Independent(torch.distributions.Normal(actor(obs), log_std.exp()), 1)


def tensor(array):
    return torch.as_tensor(array, dtype=torch.float32)


obs, done = tensor(envs.reset(seed=0)[0]), torch.zeros(ENVS)
for update in range(UPDATES):
    rows, on_target = [], []
    with torch.no_grad():
        for _ in range(STEPS):
            action = policy(obs).sample()
            after, reward, terminated, truncated, info = envs.step(action.clip(-1, 1).numpy())
            # A Gymnasium vector resets on the step after an end, and that step is no transition.
            real, done = 1 - done, tensor(terminated | truncated)
            # A violation terminates. The horizon only truncates, so the value goes on beyond it.
            future = GAMMA * critic(tensor(after)) * (1 - tensor(terminated))
            rows.append((obs, action, tensor(reward) + future - critic(obs), done, real))
            on_target += list(info["reqward"]["scores"]["conquer abs(x) <= 0.2"][done > 0] == 1)
            obs = tensor(after)
        seen, actions, advantages, ends, real = map(torch.stack, zip(*rows, strict=True))
        for step in reversed(range(STEPS - 1)):
            advantages[step] += GAMMA * LAMBDA * (1 - ends[step]) * advantages[step + 1]
        seen, actions, advantages = seen[real > 0], actions[real > 0], advantages[real > 0]
        returns, before = advantages + critic(seen), policy(seen).log_prob(actions)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    for _ in range(EPOCHS):
        ratio = (policy(seen).log_prob(actions) - before).exp()
        gain = torch.min(ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages)
        optimizer.zero_grad()
        ((critic(seen) - returns).square().mean() - gain.mean()).backward()
        optimizer.step()
    print(f"update {update}: on target {sum(on_target) / max(len(on_target), 1):.2f}")
