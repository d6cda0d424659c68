import base64
import io
import json
import pickle
import re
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
    model = PPO("MlpPolicy", "Pendulum-v1", policy_kwargs={"activation_fn": torch.nn.PReLU})
    with pytest.raises(InputError, match="not a plain MLP"):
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


def test_statistics_that_do_not_fit_are_named(tmp_path):
    beneath = VecFrameStack(VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")])), 2)
    model = DQN("MlpPolicy", beneath, buffer_size=9)
    with pytest.raises(InputError, match="statistics of 4 numbers, and the model observes 8"):
        export(model, tmp_path / "p.onnx")


def normalised(algorithm, env=lambda: gym.make("Pendulum-v1"), **options):
    """Return a model that has taken some steps under VecNormalize, and that."""
    wrapper = VecNormalize(DummyVecEnv([env]), clip_obs=2, **options)
    kind = "MultiInputPolicy" if env is Rover else "MlpPolicy"
    settings = {"n_steps": 8, "batch_size": 8} if algorithm is PPO else {"buffer_size": 99}
    return algorithm(kind, wrapper, seed=0, **settings).learn(40), wrapper


@pytest.mark.parametrize(
    ("algorithm", "options", "names"),
    [
        (PPO, {}, ("model.zip", "vecnormalize.pkl")),
        (SAC, {}, ("ppo-Pendulum.zip", "vec_normalize.pkl")),
        (TD3, {}, ("Pendulum.zip", "Pendulum/vecnormalize.pkl")),
        (PPO, {"norm_obs": False}, ("rl_40_steps.zip", "rl_vecnormalize_40_steps.pkl")),
        (PPO, {"env": Rover, "norm_obs_keys": ["position"]}, ("model.zip", "stats.pkl")),
    ],
)
def test_a_zip_is_read_with_the_statistics_beside_it(algorithm, options, names, tmp_path):
    model, wrapper = normalised(algorithm, **options)
    zipped, statistics = (tmp_path / name for name in names)
    statistics.parent.mkdir(exist_ok=True)
    model.save(zipped)
    wrapper.save(statistics)
    normalised(PPO)[1].save(tmp_path / "rl_vecnormalize_8_steps.pkl")  # another checkpoint's
    export(model, tmp_path / "live.onnx")  # which is checked against predict
    export(algorithm.load(zipped), tmp_path / "loaded.onnx", normalizer=statistics)
    policies = [
        load_policy(path) for path in (tmp_path / "live.onnx", tmp_path / "loaded.onnx", zipped)
    ]
    x = 5 * np.random.default_rng(0).normal(size=(9, policies[0].inputs))
    assert len({policy.run(x).tobytes() for policy in policies}) == 1
    assert statistics.name in policies[-1].note


def test_lost_or_doubtful_statistics_are_refused(tmp_path):
    model, wrapper = normalised(PPO)
    model.save(zipped := tmp_path / "model.zip")
    with pytest.raises(InputError, match="trained under VecNormalize"):
        load_policy(zipped)
    with pytest.raises(InputError, match="has lost it"):
        export(PPO.load(zipped), tmp_path / "p.onnx")
    export(PPO.load(zipped), tmp_path / "p.onnx", normalizer="none")
    assert load_policy(zipped, statistics="none").sha256 == load_policy(tmp_path / "p.onnx").sha256
    wrapper.save(tmp_path / "a.pkl")
    PPO("MlpPolicy", "Pendulum-v1", n_steps=8, batch_size=8).learn(8).save(tmp_path / "plain.zip")
    with pytest.raises(InputError, match=r"not trained under VecNormalize, but a\.pkl"):
        load_policy(tmp_path / "plain.zip")
    wrapper.save(tmp_path / "b.pkl")
    with pytest.raises(InputError, match="several files"):
        load_policy(zipped)
    assert "b.pkl" in load_policy(zipped, statistics=tmp_path / "b.pkl").note


def test_an_assumption_about_statistics_stays_with_the_file(tmp_path):
    SAC("MlpPolicy", "Pendulum-v1", buffer_size=99).learn(9).save(tmp_path / "p.zip")
    export(SAC.load(tmp_path / "p.zip"), tmp_path / "p.onnx")
    assert all("none were assumed" in load_policy(tmp_path / n).note for n in ("p.zip", "p.onnx"))


def test_statistics_run_no_code(tmp_path):
    PPO("MlpPolicy", "Pendulum-v1").save(tmp_path / "p.zip")
    call = b"cnumpy\nsave\n(V" + str(tmp_path / "sprung").encode() + b"\nI1\ntR."
    for content in (pickle.dumps(Trap(tmp_path / "sprung")), call, b"no pickle", pickle.dumps([])):
        (tmp_path / "vecnormalize.pkl").write_bytes(content)
        with pytest.raises(InputError, match=r"vecnormalize\.pkl: "):
            load_policy(tmp_path / "p.zip")
    assert not [*tmp_path.glob("sprung*")]


def altered(path, weights=lambda x: x, version=None, **settings):
    """Return the network of a saved model, as another version would have written it."""
    with zipfile.ZipFile(path) as archive:
        data, packed = json.loads(archive.read("data")), io.BytesIO(archive.read("policy.pth"))
    data["policy_kwargs"] |= settings
    torch.save(weights(torch.load(packed)), changed := io.BytesIO())
    with zipfile.ZipFile(other := path.with_stem("other"), "w") as archive:
        archive.writestr("data", json.dumps(data))
        archive.writestr("policy.pth", changed.getvalue())
        archive.writestr("_stable_baselines3_version", version or "1.7.0")
    return load_policy(other).network


def test_a_zip_is_read_as_its_version_ran_it(tmp_path):
    PPO("MlpPolicy", "Pendulum-v1", seed=0).save(path := tmp_path / "p.zip")
    x = np.random.default_rng(0).normal(size=(5, 3))
    plain = altered(path)(x)  # far from the box's ends at -2 and 2

    def shared(weights):
        moved = {"policy_net.0": "shared_net.0", "policy_net.2": "policy_net.0"}
        return {re.sub("|".join(moved), lambda m: moved[m[0]], k): v for k, v in weights.items()}

    np.testing.assert_array_equal(altered(path, shared)(x), plain)
    np.testing.assert_allclose(altered(path, squash_output=True)(x), 2 * plain)
    with pytest.raises(InputError, match=r"it has skip\.weight"):
        altered(path, lambda weights: weights | {"skip.weight": torch.ones(1, 3)})
    with pytest.raises(InputError, match="do not fit"):
        altered(path, lambda weights: {k: v for k, v in weights.items() if "y_net.0" not in k})
    with pytest.raises(InputError, match="not known"):
        altered(path, version="3.0.0")
