import numpy as np
import pytest
from scipy.stats import trim_mean

from reqward.study.statistics import difference, estimate, interval, iqm


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert iqm([100, 1, 2, 4]) == 3  # (2 + 4) / 2
    assert iqm([0, 0, 9]) == 3  # 3 // 4 is 0: nothing is dropped
    assert iqm([8, 1, 7, 2, 60, 3, 50, 4]) == 5.5  # (3 + 4 + 7 + 8) / 4
    for count in range(1, 14):
        values = np.random.default_rng(count).normal(size=count)
        assert iqm(values) == pytest.approx(trim_mean(values, 0.25))


def test_intervals_match_the_distributions_worked_out_by_hand():
    # Three draws from (0, 0, 1) are all 1 with chance 1/27, which is above 2.5%.
    assert interval([[0, 0, 1]]) == [0, 1]
    # Four from (0, 0, 0, 1) have an IQM of 1 if three or four are 1: 13/256, above 2.5% too.
    assert interval([[0, 0, 0, 1]]) == [0, 1]
    # Five from (0, 0, 0, 0, 1) have k ones, and an IQM of (k - 1) / 3. k >= 4 has chance 0.7%,
    # and k >= 3 has 5.8%.
    assert interval([[0, 0, 0, 0, 1]]) == pytest.approx([0, 2 / 3])


def test_seeds_are_drawn_again_only_within_their_task():
    assert interval([[0, 0], [1, 1]]) == [0.5, 0.5]
    assert interval([[0, 0, 1, 1]]) == [0, 1]


def test_one_seed_has_no_interval():
    assert estimate([[0.25], [0.5, 0.75]]) == {"mean": 0.5, "iqm": 0.5, "interval": None}
    assert difference([[1]], [[0, 0]]) is None


def test_a_difference_draws_each_side_on_its_own():
    # Each extreme needs both draws of both sides, which has chance 1/16.
    assert difference([[2, 3]], [[0, 1]]) == [1, 3]
    assert difference([[0, 1]], [[0, 1]]) == [-1, 1]


def test_intervals_repeat_and_ignore_the_order_of_seeds():
    values = np.random.default_rng(0).uniform(size=12)
    assert interval([values]) == interval([values[::-1]])
