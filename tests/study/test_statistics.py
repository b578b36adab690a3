import numpy as np
import pytest
import scipy.stats

from qpilot._study.statistics import estimate


@pytest.mark.parametrize("seeds", [30, 5000])
def test_the_interval_agrees_with_scipy(seeds):
    values = np.random.default_rng(1).exponential(size=seeds)
    low, high = scipy.stats.bootstrap(
        [values], np.mean, n_resamples=2000, method="percentile", rng=0
    ).confidence_interval
    assert estimate(values)[1:3] == pytest.approx((low, high), abs=0.12 * (high - low))


def test_runs_with_no_value_are_left_out_and_counted():
    assert estimate(np.array([1, np.nan, 3, np.inf])) == (2, 1, 3, 2)
    assert str(estimate(np.array([np.nan]))) == "–"
    assert str(estimate(np.array([1500.0]))) == "1,500"
