import base64
import json
import pickle
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from support import Rover

from reqward import InputError, export
from reqward.api.policies import load_policy
from reqward.policy.file import Policy

RELU = {"activation_fn": torch.nn.ReLU}
MODELS = [
    (PPO, "Pendulum-v1", {}),
    (PPO, "Pendulum-v1", {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
    (A2C, "CartPole-v1", {"policy_kwargs": RELU}),
    (SAC, "Pendulum-v1", {"buffer_size": 9}),
    (SAC, "Pendulum-v1", {"buffer_size": 9, "use_sde": True}),
    (TD3, "Pendulum-v1", {"buffer_size": 9}),
    (
        DDPG,
        "Pendulum-v1",
        {"buffer_size": 9, "policy_kwargs": {"activation_fn": torch.nn.LeakyReLU}},
    ),
    (DQN, "CartPole-v1", {"buffer_size": 9}),
]


@pytest.mark.parametrize(("algorithm", "env_id", "options"), MODELS)
def test_a_live_model_and_its_zip_act_as_predict_does(algorithm, env_id, options, tmp_path):
    model = algorithm("MlpPolicy", env_id, seed=0, **options)
    for parameter in model.policy.parameters():
        parameter.data *= 4  # far enough to saturate
    export(model, tmp_path / "p.onnx")
    model.save(tmp_path / "p.zip")
    obs = (
        np.random.default_rng(0)
        .normal(size=(50, *model.observation_space.shape))
        .astype(np.float32)
    )
    expected = model.predict(obs, deterministic=True)[0]
    for name in ("p.onnx", "p.zip"):
        loaded = load_policy(tmp_path / name)
        np.testing.assert_allclose(
            loaded.run(obs) if expected.ndim == 2 else loaded.choose(obs), expected, atol=1e-3
        )
        assert loaded.network.inputs == obs.shape[1]
        assert ("VecNormalize" in loaded.note) == (name == "p.zip")


def test_dict_observations_under_vecnormalize(tmp_path):
    env = VecNormalize(DummyVecEnv([Rover]), norm_obs_keys=["position"], clip_obs=2)
    model = SAC("MultiInputPolicy", env, seed=0, buffer_size=99).learn(50)
    export(model, tmp_path / "p.onnx")
    net, space = Policy.load(tmp_path / "p.onnx"), Rover().observation_space
    for position in (-90, 0.3, 50):
        obs = {"position": np.float32([position]), "speed": np.float32([20]), "gear": 1}
        expected = model.predict(env.normalize_obs(obs), deterministic=True)[0]
        assert net.run(gym.spaces.flatten(space, obs))[0] == pytest.approx(expected, abs=1e-4)
    assert net.network.outputs == 1


def test_what_cannot_be_exported_is_refused(tmp_path):
    model = PPO("MlpPolicy", "Pendulum-v1", policy_kwargs={"activation_fn": torch.nn.ELU})
    with pytest.raises(InputError, match="ELU"):
        export(model, tmp_path / "p.onnx")
    model = PPO("MlpPolicy", "Pendulum-v1")
    model.policy.action_net.register_forward_hook(lambda module, inputs, output: output + 1)
    with pytest.raises(InputError, match="differs from predict"):
        export(model, tmp_path / "p.onnx")
    assert not (tmp_path / "p.onnx").exists()


def test_a_zip_gives_its_exact_action_box(tmp_path):
    limits = np.float32([0.000123454, 0.454])
    env = gym.wrappers.TransformAction(Rover(), lambda a: a, gym.spaces.Box(-limits, limits))
    with np.printoptions(precision=2):
        PPO("MultiInputPolicy", env).save(tmp_path / "p.zip")
    assert (
        load_policy(tmp_path / "p.zip").network.layers[-1].activation.high.tolist()
        == limits.tolist()
    )


class Custom(ActorCriticPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs, **RELU)


class Tanh(torch.nn.ReLU):
    """Named as torch's own, but another function."""


def test_a_zip_with_custom_code_is_refused(tmp_path):
    PPO(Custom, "Pendulum-v1").save(tmp_path / "class.zip")
    PPO("MlpPolicy", "Pendulum-v1", policy_kwargs={"activation_fn": Tanh}).save(tmp_path / "f.zip")
    with pytest.raises(InputError, match="custom class"):
        load_policy(tmp_path / "class.zip")
    with pytest.raises(InputError, match="is not supported"):
        load_policy(tmp_path / "f.zip")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.filterwarnings("ignore")
def test_a_zip_is_never_unpickled(tmp_path):
    PPO("MlpPolicy", "Pendulum-v1").save(tmp_path / "good.zip")
    with zipfile.ZipFile(tmp_path / "good.zip") as good:
        data, weights = json.loads(good.read("data")), good.read("policy.pth")
    trap = pickle.dumps(Trap(tmp_path / "sprung"))
    data["policy_class"][":serialized:"] = base64.b64encode(trap).decode()
    for name, content in (("data.zip", weights), ("weights.zip", trap)):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("data", json.dumps(data))
            archive.writestr("policy.pth", content)
    assert load_policy(tmp_path / "data.zip").inputs == 3
    with pytest.raises(InputError, match="not a model"):
        load_policy(tmp_path / "weights.zip")
    assert not (tmp_path / "sprung").exists()


def test_statistics_that_may_be_lost_or_do_not_fit_are_named(tmp_path):
    beneath = VecFrameStack(VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")])), 2)
    model = DQN("MlpPolicy", beneath, buffer_size=9)
    with pytest.raises(InputError, match="statistics of 4 numbers, and the model observes 8"):
        export(model, tmp_path / "p.onnx")
    model.save(tmp_path / "p.zip")
    with pytest.warns(UserWarning, match="no VecNormalize statistics were assumed"):
        export(DQN.load(tmp_path / "p.zip"), tmp_path / "p.onnx")
