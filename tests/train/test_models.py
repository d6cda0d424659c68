"""Each algorithm's zip and live model must act as its own `predict` does."""

import io
import zipfile

import numpy as np
import pytest
import torch
from made import Made, made
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from reqward import InputError, Runtime, evaluate_policy, export, load_policy

nn = torch.nn
SMALL, SDE = {"net_arch": [6, 5]}, {"use_sde": True}
CNN = {"net_arch": [5], "features_extractor_kwargs": {"features_dim": 7}}
MODELS = [
    (TQC, "MlpPolicy", "box", "box", SMALL, {}),
    (TQC, "MultiInputPolicy", "dict", "box", SMALL | {"clip_mean": 0.5}, SDE),
    (CrossQ, "MlpPolicy", "box", "box", SMALL, {}),
    (CrossQ, "MlpPolicy", "box", "box", SMALL | {"batch_norm_eps": 0.5}, SDE),
    (CrossQ, "MlpPolicy", "box", "box", SMALL | {"batch_norm": False}, {}),
    (CrossQ, "MlpPolicy", "box", "box", {"net_arch": []}, {}),
    (QRDQN, "MlpPolicy", "box", "three", SMALL, {}),
    (QRDQN, "MlpPolicy", "digits", "three", SMALL | {"n_quantiles": 4}, {}),
    (ARS, "MlpPolicy", "box", "box", {}, {}),
    (ARS, "MlpPolicy", "box", "box", {"net_arch": []}, {}),
    (ARS, "MlpPolicy", "box", "box", SMALL | {"squash_output": False, "with_bias": False}, {}),
    (ARS, "MlpPolicy", "box", "three", SMALL, {}),
    (ARS, "LinearPolicy", "box", "box", {}, {}),
    (ARS, "LinearPolicy", "box", "box", {"squash_output": True, "with_bias": True}, {}),
    (TRPO, "MlpPolicy", "box", "box", SMALL, SDE),
    (MaskablePPO, "MlpPolicy", "box", "three", SMALL, {}),
    (MaskablePPO, "MlpPolicy", "box", "digits", SMALL, {}),
    (MaskablePPO, "MlpPolicy", "box", "bits", SMALL, {}),
    (PPO, "MlpPolicy", "box", "bits", SMALL, {}),
    (PPO, "MlpPolicy", "icon", "three", SMALL, {}),
    (PPO, "MlpPolicy", "icon", "box", SMALL | {"normalize_images": False}, {}),
    (A2C, "CnnPolicy", "photo", "box", CNN | {"share_features_extractor": False}, {}),
    (DQN, "CnnPolicy", "photo", "three", CNN, {}),
    (SAC, "MultiInputPolicy", "camera", "box", SMALL, {}),
    *(
        (PPO, "MlpPolicy", "box", "box", SMALL | {"activation_fn": f}, {})
        for f in (nn.ELU, nn.GELU, nn.SiLU, nn.Mish, nn.Softplus, nn.ReLU6, nn.Hardtanh)
    ),
]


def randomised(algorithm, policy, env, settings, **options):
    """Return an untrained model whose sums are about 1 in size, so that some saturate."""
    options |= {"buffer_size": 9} if algorithm in (TQC, CrossQ, QRDQN, DQN, SAC) else {}
    model = algorithm(policy, env, policy_kwargs=dict(settings), seed=0, **options)
    generator = torch.Generator().manual_seed(1)
    for name, values in model.policy.state_dict().items():
        if name.endswith("ra_var"):
            values.uniform_(0.2, 2, generator=generator)
        elif values.is_floating_point():
            size = 1.5 / values[0].numel() ** 0.5 if values.dim() > 1 else 0.3
            values.normal_(1.0 * name.endswith("scale"), size, generator=generator)
    return model


def assert_acts_as_predict(model, task, path, prepare=lambda obs: obs):
    Made.steps.clear()
    evaluate_policy(task, path, episodes=4)
    kwargs = task["env"]["kwargs"]
    masks = {"action_masks": Made(**kwargs).action_masks()} if type(model) is MaskablePPO else {}
    assert len(Made.steps) == 20
    for obs, action in Made.steps:
        expected = model.predict(prepare(obs), deterministic=True, **masks)[0]
        np.testing.assert_allclose(action, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("algorithm", "policy", "sees", "does", "settings", "options"), MODELS)
def test_a_model_acts_as_predict_does(algorithm, policy, sees, does, settings, options, tmp_path):
    model = randomised(algorithm, policy, Made(sees, does), settings, **options)
    model.save(tmp_path / "p.zip")
    export(model, tmp_path / "p.onnx")  # which compares far out too
    for name in ("p.zip", "p.onnx"):
        assert_acts_as_predict(model, made(sees, does), tmp_path / name)
    zipped, live = (load_policy(tmp_path / name) for name in ("p.zip", "p.onnx"))
    x = 9 * np.random.default_rng(0).normal(size=(9, live.inputs))
    np.testing.assert_array_equal(zipped.run(x), live.run(x))
    np.testing.assert_allclose(zipped.network(x), live.run(x), atol=1e-3)  # as the prover reads it


def test_a_dict_is_fed_by_its_keys_in_any_order(tmp_path):
    model = randomised(PPO, "MultiInputPolicy", Made("dict, sorted"), SMALL)  # as Gym kept it
    model.save(tmp_path / "p.zip")
    assert_acts_as_predict(model, made("dict"), tmp_path / "p.zip")


def test_statistics_apply_beside_an_image(tmp_path):
    env = VecNormalize(DummyVecEnv([lambda: Made("camera")]), norm_obs_keys=["speed"], clip_obs=1)
    env.obs_rms["speed"].mean += 0.4
    model = randomised(PPO, "MultiInputPolicy", env, SMALL)
    model.save(tmp_path / "p.zip")
    env.save(tmp_path / "vecnormalize.pkl")
    assert_acts_as_predict(model, made("camera"), tmp_path / "p.zip", env.normalize_obs)


def test_an_early_linear_policy_of_ars_is_clipped_and_not_squashed(tmp_path):
    randomised(ARS, "LinearPolicy", Made(), {}).save(tmp_path / "new.zip")
    torch.save({"action_net.weight": torch.tensor([[0.5, 0], [0, 3]])}, weights := io.BytesIO())
    with (
        zipfile.ZipFile(tmp_path / "new.zip") as new,
        zipfile.ZipFile(tmp_path / "p.zip", "w") as old,
    ):
        old.writestr("data", new.read("data"))
        old.writestr("policy.pth", weights.getvalue())
    assert load_policy(tmp_path / "p.zip").run([1, 1]).tolist() == [[0.5, 1]]


def test_the_best_model_of_a_zoo_run_has_the_runs_statistics(tmp_path):
    env = VecNormalize(DummyVecEnv([Made]))
    PPO("MlpPolicy", env, n_steps=8, batch_size=8).learn(8).save(tmp_path / "best_model.zip")
    (tmp_path / "Made-v0").mkdir()
    (tmp_path / "Made-v0/args.yml").touch()
    env.save(tmp_path / "Made-v0/vecnormalize.pkl")
    assert "vecnormalize.pkl" in load_policy(tmp_path / "best_model.zip").note


def test_a_recurrent_zip_is_refused_by_name(tmp_path):
    RecurrentPPO("MlpLstmPolicy", Made(), policy_kwargs={"lstm_hidden_size": 2}).save(
        tmp_path / "p"
    )
    with pytest.raises(InputError, match="recurrent policy"):
        load_policy(tmp_path / "p.zip")


def test_the_guard_takes_no_image_with_its_channels_elsewhere(tmp_path):
    export(randomised(PPO, "MlpPolicy", env := Made("icon"), SMALL), path := tmp_path / "p.onnx")
    with pytest.raises(InputError, match=r"shape \(3, 7, 6\)"):
        Runtime(made(fallback=[0, 0]), policy=path, observation_space=env.observation_space)
