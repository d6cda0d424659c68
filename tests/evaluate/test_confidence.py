import numpy as np
import pytest
from scipy import stats

from reqward import InputError
from reqward.evidence.confidence import episodes_needed, lower_bound, percent_below, upper_bound


@pytest.mark.parametrize("episodes", [1, 2, 10, 299, 5000, 200_000])
def test_the_bounds_are_the_beta_quantiles_rounded_outwards(episodes):
    for met in {1, episodes // 2 + 1, max(episodes - 3, 1), episodes}:
        exact = stats.beta.ppf(0.05, met, episodes - met + 1)
        assert exact - 1e-6 <= lower_bound(met, episodes) <= exact
        assert 1 - exact <= upper_bound(episodes - met, episodes) <= 1 - exact + 1e-6
    assert (lower_bound(0, episodes), upper_bound(episodes, episodes)) == (0, 1)


def test_a_bound_is_wrong_at_most_once_in_twenty_whatever_the_rate():
    counts = np.arange(41)
    bounds = np.array([lower_bound(met, 40) for met in counts])
    rates = [*np.nextafter(bounds[1:], 0), *np.linspace(0, 1, 101)]  # the worst are just below one
    wrong = [stats.binom.pmf(counts[bounds > rate], 40, rate).sum() for rate in rates]
    assert 0.0499 < max(wrong) <= 0.05


@pytest.mark.parametrize(("rate", "needed"), [(0.01, 1), (0.5, 5), (0.99, 299), (0.999, 2995)])
def test_the_episodes_needed_are_just_enough(rate, needed):
    assert episodes_needed(rate) == needed  # the least n with rate^n <= 0.05
    assert lower_bound(needed - 1, needed - 1) < rate <= lower_bound(needed, needed)


@pytest.mark.parametrize("rate", [0, 1, 99, -0.5, float("nan")])
def test_a_rate_that_no_sample_can_show_is_refused(rate):
    with pytest.raises(InputError, match="above 0 and below 1"):
        episodes_needed(rate)


@pytest.mark.parametrize(
    ("bound", "text"),
    [(0.0, "0.0%"), (0.97059, "97.0%"), (0.99799, "99.7%"), (0.99996, "99.996%"), (0.5, "50.0%")],
)
def test_a_bound_is_printed_rounded_down(bound, text):
    assert percent_below(bound + 1e-12) == text
