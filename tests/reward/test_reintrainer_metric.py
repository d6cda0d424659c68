import numpy as np
import pytest

from reqward.reward.reintrainer import distance, inherited, middle, rate

LOW, HIGH, FREE = np.array([0.0]), np.array([4.0]), np.array([[-9.0], [9.0]])


def test_the_middle_lies_towards_the_denser_side():
    assert middle(LOW, HIGH, np.array([[3.0], [1.0]]), FREE) == 1  # (3 * 0 + 1 * 4) / 4


def test_distance_takes_the_density_of_its_side():
    density = np.array([[4.0], [1.0]])
    depths = [distance(np.array([x]), LOW, HIGH, np.ones(1), density) for x in (0, 0.5, 2.5, 4)]
    assert depths == [0, (4 * 0.5**2) ** 0.5 / 4, 0.5, 0]  # (4 - 2.5) / (4 - 1) is 0.5


def test_rate():
    assert (rate(0), rate(np.log(3))) == (0.5, pytest.approx(0.75))


def test_traceback_fades():
    assert inherited(-8, 3, 0.5).tolist() == [-4, -2, -1]
    assert (len(inherited(1, 99, 0.5)), len(inherited(1, 99, 0))) == (9, 0)  # 0.5^10 < 1e-3
