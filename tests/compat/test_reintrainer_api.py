import math
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import linear_policy, saved

from reqward import InputError
from reqward.compat.reinfier import DRLP, Reintrainer, res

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


def test_a_curriculum_chooses_what_each_round_pays_for(tmp_path):
    """The limit falls from 4 to 2 to the property's own, and each round's gain just meets it."""
    limits, asked, seen = [4, 2, 0.25], [], []
    stage = DRLP(GENTLE.replace("0.25", "limit"))

    def curriculum(round, curr_model_dirpath, verification_results):
        asked.append((round, bool(curr_model_dirpath), [r.result for r in verification_results]))
        return [DRLP(stage, {"limit": limits[round]})]

    def train(next_model_dirpath, reward_api, **_):
        violated = [reward_api["is_violated"]([[0.5]], [[y]])[1] for y in (1, 3, 5)]
        seen.append((violated, reward_api["get_reward"]([[0.5]], [[5]], 0, True)))
        saved(Path(next_model_dirpath, "model.onnx"), linear_policy(limits[len(seen) - 1] - 0.1))

    trainer = Reintrainer([GENTLE], train, tmp_path, curriculum_api=curriculum)
    [(proven, _, _)] = trainer.train(9)

    assert proven
    assert asked == [(0, False, []), (1, True, [False]), (2, True, [False])]
    assert [violated.count(True) for violated, _ in seen] == [1, 2, 3]
    # A new stage is priced by the last model: Lr(0), then Lr(3.9 - 2), with that gap found to 1/4.
    assert seen[0][1] == -20 * 0.5
    assert -20 / (1 + math.exp(-2.15)) <= seen[1][1] <= -20 / (1 + math.exp(-1.9))
    assert trainer.properties_apply[0].variables == {"limit": 0.25}


@pytest.mark.parametrize("chosen", [None, GENTLE, [0]])
def test_a_curriculum_must_return_properties(chosen, tmp_path):
    with pytest.raises(InputError, match="a list of properties"):
        Reintrainer([GENTLE], print, tmp_path, curriculum_api=lambda **_: chosen).train(1)


def test_rho_is_the_derivative_at_a_corner():
    network, trainer = res.get_example()[0], Reintrainer([GENTLE], print)
    region = {0: (-1, 2), 1: SimpleNamespace(lower=-1, upper=0)}
    assert trainer.measure_rho(network, region, 1, "Lower") == 1  # |-1 * 1|, of the second neuron
    assert trainer.measure_rho(network, region, 1, "Upper") == 4  # 2 * 2, of the first
    with pytest.raises(InputError, match="no corner"):
        trainer.measure_rho(network, region, 1, "middle")
    with pytest.raises(InputError, match="from 0 to 1"):
        trainer.measure_rho(network, region, 2, "Lower")
