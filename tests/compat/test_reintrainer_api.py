from pathlib import Path

import pytest
from support import linear_policy, saved

from reqward import InputError
from reqward.compat.reinfier import Reintrainer

GENTLE = "@Pre\n[0] <= x[0] <= [1]\n@Exp\ny[0][0] <= 0.25\n"


def test_rounds_go_on_until_it_is_proven(tmp_path):
    rewards, earlier = [], []

    def train(next_model_dirpath, total_cycle, reward_api, curr_model_dirpath=None, **_):
        steps = ((0.5, 1), (0.5, 0), (2, 1))
        found = [reward_api["is_violated"]([[x]], [[y]]) for x, y in steps]
        assert found == [(True, True), (True, False), (False, False)]
        rewards.append(reward_api["get_reward"]([[0.5]], [[1]], 3, True))
        earlier.append(curr_model_dirpath)
        saved(Path(next_model_dirpath, "model.onnx"), linear_policy(9 if len(earlier) < 2 else 0.1))

    [(proven, _, _)] = Reintrainer([GENTLE], train, tmp_path).train(5)

    assert (proven, earlier) == (True, [None, str(tmp_path / "round_000")])
    assert rewards == [3 - 20 * 0.5, pytest.approx(3 - 20, abs=0.1)]  # Lr(0), then Lr(8.75)
    with pytest.raises(InputError, match="trained already"):
        Reintrainer([GENTLE], train, tmp_path).train(1)
    Reintrainer([GENTLE], train, tmp_path, round_exsited=1).train(1)
    assert earlier[-1] == str(tmp_path / "round_001")


def test_a_command_is_not_run():
    with pytest.raises(InputError, match="not commands"):
        Reintrainer([GENTLE], "python train.py")
