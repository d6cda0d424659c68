"""Train with Stable-Baselines3 directly, then export, score and prove the result.

python with_sb3.py [METHOD]
"""

import sys
from pathlib import Path

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

import reqward

task = reqward.load_task(Path(__file__).with_name("reach.yaml"))
method = sys.argv[1] if sys.argv[1:] else "hprs"


def shaped():
    # Shape each environment beneath the vectoriser. VecMonitor, above it, logs the shaped reward.
    return reqward.shape(gym.make("reqward/Plant-v0", task=task), task, method)


envs = VecMonitor(DummyVecEnv([shaped] * 8))
model = PPO("MlpPolicy", envs, n_steps=64, batch_size=256, n_epochs=5, learning_rate=3e-3, seed=0)
model.learn(5000)

reqward.export(model, "reach.onnx")
print("S+T:", reqward.evaluate_policy(task, "reach.onnx").rates["S+T"])
print("proof:", reqward.prove_policy(task, "reach.onnx").verdict)
