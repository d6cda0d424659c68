import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support import HALVING, task

from reqward.envs.plant import PlantEnv


@pytest.mark.parametrize("imports", ["reqward, gymnasium", "gymnasium, reqward"])
def test_importing_registers_the_ids(imports):
    code = f"import {imports}; print(gymnasium.make('reqward/CartPole-v0').action_space.shape)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(1,)\n"


@pytest.mark.filterwarnings("ignore")
def test_disturbances_stay_in_their_ranges():
    extra = """next: {x: m * u}
  noise: {x: [0.1, 0.2]}
  sensor_noise: [[1, 2]]
  uncertain: {m: [2, 3]}"""
    env = gym.make(
        "reqward/Plant-v0", task=task(HALVING.replace("next: {x: x + u}", extra))
    ).unwrapped
    check_env(env)
    for seed in range(20):
        env.reset(seed=seed)
        mass = env.plant_state[1]
        [seen], *_ = env.step(np.ones(1))
        assert 2 <= mass == env.plant_state[1] <= 3
        assert 0.1 <= env.plant_state[0] - mass <= 0.2
        assert 1 <= seen - env.plant_state[0] <= 2


def test_an_ode_is_integrated_with_the_action_held():
    env = PlantEnv(task(HALVING.replace("next: {x: x + u}", "period: 0.5\n  ode: {x: u - x}")))
    env.reset(options={"state": [0.0]})
    env.step(np.ones(1))
    assert env.plant_state[0] == pytest.approx(1 - np.exp(-0.5), abs=1e-8)


def test_the_action_box_is_rounded_inwards():
    space = PlantEnv(task(HALVING.replace("[u]", "{u: [-0.3, 0.3]}"))).action_space
    assert 0.2999999 < float(space.high[0]) <= 0.3
