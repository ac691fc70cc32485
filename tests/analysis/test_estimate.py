import numpy as np
import pytest
from scipy import stats

from flopwatch.analysis.estimate import estimate
from flopwatch.analysis.verdict import side_by_side


def test_the_level_is_a_trimmed_mean_that_outliers_do_not_move():
    samples = np.random.default_rng(1).lognormal(0, 0.01, 50)
    assert estimate(samples).value == pytest.approx(np.exp(stats.trim_mean(np.log(samples), 0.2)))
    assert estimate([*samples, 30, 40]).value == pytest.approx(estimate(samples).value, rel=1e-3)


def test_constant_samples_have_no_spread():
    assert tuple(vars(estimate([2.0] * 5)).values()) == pytest.approx((2, 2, 2))


@pytest.mark.parametrize(("count", "correlation"), [(3, 0.0), (30, 0.0), (200, 0.0), (200, 0.6)])
def test_the_interval_holds_the_truth_about_95_times_in_100(count, correlation):
    noise = np.random.default_rng(2).normal(0, 0.01, (1000, count))
    for n in range(1, count):
        noise[:, n] += correlation * noise[:, n - 1]
    held = np.mean([(found := estimate(row)).low <= 1 <= found.high for row in np.exp(noise)])
    assert 0.92 <= held <= 0.985


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1.002, 1.004, "faster"),
        (0.90, 0.998, "slower"),
        (1.0002, 1.0006, "same"),
        (0.995, 1.009, "same"),
        (0.98, 1.001, "undecided"),
    ],
)
def test_verdicts(low, high, verdict):
    assert side_by_side(is_gpu=True).judge(low, high) == verdict
