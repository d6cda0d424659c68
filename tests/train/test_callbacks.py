import json

import pytest
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from support import HALVING, task

from reqward import InputError, run_task, train_task

FALLING = """
env: CartPole-v1
variables: {angle: {fn: "obs[2]", min: -1, max: 1}, x: {fn: "obs[0]", min: -3, max: 3}}
specs: [ensure abs(angle) <= 0.1, achieve x >= 2]
reward: hprs
horizon: 12
train: {steps: 256, envs: 2, evaluate_every: 64, normalize: false,
        options: {n_steps: 16, batch_size: 32, learning_rate: 0.0}, EXTRA}
"""


class Diary(BaseCallback):
    def __init__(self):
        super().__init__()
        self.events, self.steps = [], []

    def _on_training_start(self):
        self.events.append("start")

    def _on_rollout_start(self):
        self.events.append("rollout")

    def _on_rollout_end(self):
        self.events.append("update")

    def _on_training_end(self):
        self.events.append("end")

    def _on_step(self):
        rows = zip(self.locals["rewards"].tolist(), self.locals["infos"], strict=True)
        self.steps += [(self.num_timesteps, *row) for row in rows]
        return True


def falling(extra=""):
    return task(FALLING.replace("EXTRA", extra))


def test_callbacks_see_one_training_however_often_it_pauses(tmp_path):
    diary, saver = Diary(), CheckpointCallback(64, str(tmp_path / "zips"))

    train_task(falling(), out=tmp_path / "run", callback=[diary, saver])

    assert len(json.loads((tmp_path / "run/training.json").read_text())["curve"]) == 4
    assert diary.events == ["start", *["rollout", "update"] * 8, "end"]
    assert [step for step, *_ in diary.steps[::2]] == [*range(2, 257, 2)]
    assert len([*(tmp_path / "zips").iterdir()]) == 2


def test_a_function_may_stop_training_and_the_run_is_finished(tmp_path):
    def early(local, _):
        return local["self"].num_timesteps < 100

    assert train_task(falling(), out=tmp_path, callback=early)["steps"] == 100


def test_a_proof_that_ends_training_ends_it_for_callbacks(tmp_path):
    diary = Diary()
    quick = "train: {evaluate_every: 256, options: {n_steps: 32, learning_rate: 0.01}}"

    assert run_task(task(HALVING + quick), out=tmp_path, callback=diary)["verdict"] == "proven"

    assert diary.num_timesteps < 400_000
    assert (diary.events.count("end"), diary.events[-1]) == (1, "end")


@pytest.mark.parametrize(
    ("source", "callback", "message"),
    [(HALVING, Diary(), "learns through its plant"), (None, Diary, "Pass an instance")],
)
def test_a_callback_that_would_never_be_called_is_refused(source, callback, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_task(task(source) if source else falling(), out=tmp_path / "run", callback=callback)
    assert not (tmp_path / "run").exists()


def test_caution_scales_the_loss_at_a_fall_and_nothing_else(tmp_path):
    """At a learning rate of 0 both runs play the same episodes."""
    plain, careless = Diary(), Diary()
    train_task(falling(), out=tmp_path / "a", callback=plain)
    train_task(falling("caution: [0, 0.5]"), out=tmp_path / "b", callback=careless)

    kinds = set()
    for (step, full, info), (_, paid, _) in zip(plain.steps, careless.steps, strict=True):
        fell = "episode" in info and not info["TimeLimit.truncated"]
        rollouts_before = (step - 1) // 32  # of 8
        assert paid == pytest.approx(full * (0.5 * rollouts_before / 8 if fell else 1))
        kinds.add(("episode" in info, fell))
    assert len(kinds) == 3
