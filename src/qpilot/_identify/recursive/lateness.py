"""Whether an input acts late, which the recursive fit cannot allow for.

Δx is regressed on the last two readings and the recent inputs. The probe makes the newest input partly random, so
its coefficient is its true first effect, whatever the noise. If that is nothing beside an older one's, it acts late.
"""

import numpy as np

from qpilot._slices import Slices
from qpilot._types import Floats, Ints

ROWS = 1000  # the most that are read
_LAGS = 8  # a longer delay shows in the oldest of them, since the probe holds its levels
_ROWS_FOR_EACH = 3  # regressor
_CLEAR, _NOTHING = (
    60,
    0.04,
)  # the least χ² of a late effect, above chance; and the share of it that is no effect
_RIDGE = 1e-10  # on the correlations, since exact readings follow from one another


def acts_late(stamps: Ints, log: Floats, n: int) -> Slices[bool]:
    """`log` has rows of [x, u], for n states."""
    m, now = log.shape[1] - n, np.arange(_LAGS, len(log) - 1)
    now = now[(stamps[now + 1, 1] > _LAGS) & (stamps[now + 1, 0] - stamps[now - _LAGS, 0] == _LAGS + 1)]
    inputs = [log[now - lag, n:] for lag in range(_LAGS + 1)]
    table = np.hstack([*inputs, log[now, :n], log[now - 1, :n], log[now + 1, :n] - log[now, :n]])
    table, known = table[np.isfinite(table).all(axis=1)], table.shape[1] - n
    if len(table) < _ROWS_FOR_EACH * known:
        return False
    yield
    correlations = np.corrcoef(table.T) + _RIDGE * np.eye(table.shape[1])
    if not np.isfinite(correlations).all():  # a signal never moved
        return False
    yield
    inverse = np.linalg.inv(correlations[:known, :known])
    effects = inverse @ correlations[:known, known:]
    left = correlations[known:, known:] - correlations[known:, :known] @ effects
    squares = np.sum(effects * np.linalg.solve(left, effects.T).T, axis=1)
    scores = ((len(table) - known) * squares / inverse.diagonal())[: m * (_LAGS + 1)].reshape(-1, m) - n
    later = scores[1:].max(axis=0)
    return bool(((later > _CLEAR + n) & (scores[0] < _NOTHING * later)).any())
