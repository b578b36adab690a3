"""The inputs as they act on the plant, after their delays and lags."""

from dataclasses import replace

import numpy as np

from qpilot._data.dataset import Dataset
from qpilot._findings import Finding
from qpilot._linear.timing import Timing, lag_weights


def effective(data: Dataset, timing: Timing, slopes: bool = False) -> Dataset:
    """The data with u[k] replaced by the mean input that acted during period k.

    With `slopes`, a smooth input's change over the period follows as a further regressor.
    """
    if timing == Timing.prompt(data.m):
        return data
    age = data.age()[:, None]
    source = np.arange(len(data))[:, None] - np.minimum(timing.delay, age)
    u, unknown = np.take_along_axis(data.u, source, 0), np.take_along_axis(data.unknown, source, 0)
    unknown |= age < timing.delay  # what came before the log is unknown
    if any(timing.lag):
        from qpilot._data.first_order import lagged  # it loads the compiler, which exact logs do not need

        left, mean = lag_weights(np.array(timing.lag))
        u += mean * (lagged(u, data.first, left) - u)
    if not timing.smooth:
        return replace(data, u=u, unknown=unknown)
    changes = np.diff(u, axis=0, append=u[-1:])
    unknown[:-1] |= unknown[1:] & ~data.first[1:, None]
    data = replace(data, u=u + changes / 2, unknown=unknown)
    return data.with_regressors(changes) if slopes else data


def delayed(data: Dataset, timing: Timing, slopes: bool = False) -> Dataset:
    """The same with the inputs as they reach their lags, for a filter that follows the lags itself."""
    return effective(data, timing.lag_times(0), slopes)


def timing_findings(data: Dataset, timing: Timing) -> tuple[Finding, ...]:
    found = []
    for name, delay, lag in zip(data.u_names, timing.delay, timing.lag, strict=True):
        if delay:
            found.append(Finding("delay", input=name, samples=delay, seconds=delay * data.dt))
        if lag:
            found.append(Finding("lag", input=name, seconds=lag * data.dt))
    return tuple(found)
