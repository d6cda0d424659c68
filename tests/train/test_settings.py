"""Unusual spaces train, and `check` refuses whatever `run` does."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from made import BRIEF, SPACES, Made, made
from support import ROOT

from reqward import InputError, Runtime, check_task, load_policy, run_task, train_task
from reqward.check import trials
from reqward.train.actions import box_bounds, stretch

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def no_diagnosis(monkeypatch):
    monkeypatch.setattr(trials, "SECONDS", -1)


def sac(**options):
    return {"algorithm": "sac", "options": options}


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (made(does="dict"), "actions of the kind Dict"),
        (made(does="three", train=sac()), "sac cannot learn"),
        (made(does="bits", train={"algorithm": "dqn"}), "Use ppo, a2c."),
        (made(does="one-sided", train=sac()), "unbounded"),
        (made(train={"algorithm": "maskable-ppo"}), "needs discrete actions"),
        (made(train={"counterfactual": True}), "on-policy"),
        (made(train=sac() | {"counterfactual": True}), "needs a machine"),
        (made(train={"options": {"gama": 1}}), 'Did you mean "gamma"'),
        (made(train={"options": {"batch_size": 1}}), "refuses the options"),
        (made(train=sac(batch_size=10**12)), "batch_size is over the limit"),
        (made(train=sac(batch_size=256, n_steps=10**8)), "batch_size is over the limit"),
        (made(train={"options": {"policy_kwargs": {"net_arch": [0]}}}), "no neurons"),
        (made(train={"options": {"policy_kwargs": {"activation_fn": "ELU"}}}), 'Set "activation"'),
        (made(train=sac(action_noise=[1, 2, 3])), "one for each of 2"),
        (made(train=sac(train_freq=[1, "episode"]) | {"envs": 2}), "only in one environment"),
        (made(properties=["pendulum-phi3.drlp"]), "sizes"),
        (made("poster"), "1,080,000 numbers"),
        (made("sequence"), "obs is a Sequence"),
        (made(fault="size"), "does not fit its space"),
        (made(fault="nan"), "number 0 of the observation is nan"),
        (made(fault="none"), "reward is None"),
        (made(fault="gym"), "four values"),
        (made(fault="bare reset"), r"must give \(observation, info\)"),
    ],
)
def test_check_refuses_what_run_does(task, message, tmp_path):
    with pytest.raises(InputError, match=message):
        check_task(task)
    with pytest.raises(InputError, match=message):
        run_task(task, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_task_that_only_scores_is_not_called_valid(tmp_path):
    assert check_task(made()).trainable
    assert not check_task(made(env=None)).trainable
    assert not check_task(made(specs=["ensure count < 9"])).trainable


def test_check_needs_no_torch_without_options():
    code = (
        "import sys, made, reqward; reqward.check_task(made.made()); print('torch' in sys.modules)"
    )
    tests = Path(__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tests).strip() == b"False"


def test_an_action_starts_inside_its_only_limit():
    middle, reach = stretch(box_bounds(SPACES["one-sided"]))  # [5, inf], [-inf, -3] and [-2, 6]
    assert (middle.tolist(), reach.tolist()) == ([6, -4, 2], [1, 1, 4])


@pytest.mark.parametrize("does", ["bits", "bit grid", "free", "one-sided"])
def test_these_actions_are_trained_and_guarded(does, tmp_path):
    space = SPACES[does]
    fallback = [5, -3, 0] if does == "one-sided" else [0] * int(np.prod(space.shape))
    delayed = {"randomize": {"action_delay": 1}} if does == "bits" else {}
    train_task(made(does=does, train=BRIEF, fallback=fallback, **delayed), out=tmp_path / "run")
    obs, action = Made.steps[-1]  # of the final evaluation
    with Runtime(tmp_path / "run") as runtime:
        guarded = runtime.step(obs, {"count": 0})
        assert not runtime.alarms
    assert space.contains(guarded)
    if not delayed:
        np.testing.assert_allclose(guarded, action, atol=1e-5)


@pytest.mark.parametrize(
    "train",
    [BRIEF, BRIEF | {"normalize": True}, {"algorithm": "sac", "steps": 4}],
    ids=["fixed scale", "running statistics", "off-policy"],
)
def test_an_images_policy_is_no_larger_than_its_weights(train, tmp_path):
    result = train_task(made("photo", train=train, horizon=2), out=tmp_path / "run")
    first_layer = 36 * 40 * 3 * 32 * 4  # bytes
    assert first_layer < Path(result["policy"]).stat().st_size < 1.25 * first_layer
    assert load_policy(result["policy"]).network.inputs == 36 * 40 * 3


def stored(out):
    return torch.load(out / "checkpoint.pt", weights_only=True)


def test_a_wide_run_of_76a567b_resumes_unscaled_and_with_its_whole_buffer(tmp_path, monkeypatch):
    """DQN on 1,025 inputs, after 4 steps. A new run's buffer would have room for 2 of them."""
    monkeypatch.setattr("reqward.train.sb3.algorithm._BUFFER_BYTES", 2 * 2 * 1025 * 4)
    out = shutil.copytree(ROOT / "tests/fixtures/run-wide-v1", tmp_path / "run")
    before = stored(out)["buffer"]["arrays"]["observations"]
    for steps in (6, 8):  # the second goes on from a checkpoint of today
        assert train_task(out / "task.yaml", out=out, steps=steps)["steps"] == steps
        after = stored(out)["buffer"]["arrays"]["observations"]
        assert (len(after), stored(out)["moments"]) == (steps, [])
        assert torch.equal(after[:4], before)


def test_a_stored_checkpoint_of_version_3_resumes_as_an_image(tmp_path):
    out = shutil.copytree(ROOT / "tests/fixtures/run-wide-v2", tmp_path / "run")
    before = stored(out)
    assert (before["version"], before["as_image"]) == (3, True)
    assert train_task(out / "task.yaml", out=out, steps=6)["steps"] == 6
    seen = [state["buffer"]["arrays"]["observations"][:4] for state in (before, stored(out))]
    assert torch.equal(*seen)
    assert stored(out)["as_image"]


@pytest.mark.parametrize("earlier", [False, True])
def test_a_wide_run_of_ppo_keeps_its_kind_of_scale(earlier, tmp_path, monkeypatch):
    """Before version 3 of the checkpoint it had running statistics, and now it has fixed ones."""
    task, out = made("wide", train=BRIEF), tmp_path / "run"
    with monkeypatch.context() as patch:
        if earlier:
            patch.setattr("reqward.train.sb3.algorithm.WIDE", 10**6)
        train_task(task, out=out)
    mean = stored(out)["moments"][0][0]
    assert train_task(task, out=out, steps=32)["steps"] == 32
    assert (stored(out)["moments"][0][0] != mean) == earlier


def test_an_on_policy_batch_is_at_most_its_rollout(tmp_path):
    train = BRIEF | {"options": BRIEF["options"] | {"batch_size": 10**12}}
    assert train_task(made(train=train), out=tmp_path / "run")["steps"] == 16
