"""Past inputs and outputs as a state: how long a history the data ask for, and its reduction in order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qpilot._lqr.outputs.predictor import Predictor, Segment
from qpilot._lqr.outputs.refine import Trial
from qpilot._lqr.windows import Regression, fold
from qpilot._types import Floats

MAX_HISTORY = 100
_MAX_REGRESSORS = 240
_ROWS_PER_REGRESSOR = 8


def longest_history(segments: Sequence[Segment]) -> int:
    """The longest history that these rows can support. It is 0 if they are too few for any."""
    signals = segments[0].y.shape[1] + segments[0].u.shape[1]
    lengths = np.array([len(segment.y) for segment in segments])
    for length in range(min(MAX_HISTORY, max(_MAX_REGRESSORS // signals, 6)), 0, -1):
        usable = np.maximum(lengths - length, 0).sum()
        if usable >= max(_ROWS_PER_REGRESSOR * length * signals, lengths.sum() / 2):
            return length
    return 0


@dataclass(frozen=True, eq=False)
class HistoryFit:
    """The least-squares prediction of y[k] from [1, z[k−1], ..., z[k−length]], with z = [y; u]."""

    regression: Regression
    length: int
    segments: Sequence[Segment]  # with no missing values

    @classmethod
    def of(cls, segments: Sequence[Segment]) -> "HistoryFit":
        """With the length that minimises Akaike's criterion. One factor holds the fits of all lengths."""
        longest = max(longest_history(segments), 1)
        segments = [Segment(interpolated(y), u) for y, u in segments if len(y) > longest]
        y = np.concatenate([segment.y[longest:] for segment in segments])
        past = np.concatenate([histories(segment, longest) for segment in segments])
        factor = Regression.of(np.column_stack([np.ones(len(y)), past]), y).factor
        (rows, p), signals = y.shape, past.shape[1] // longest

        def criterion(length: int) -> float:
            size = 1 + length * signals
            left = np.abs(np.diag(_triangle(factor[size:, -p:]))) + 1e-300
            return float(np.log(left).sum() + p * size / (rows - size))

        length = min(range(min(3, longest), longest + 1), key=criterion)
        size = 1 + length * signals
        kept = _triangle(factor[:, np.r_[:size, -p:0]])
        return cls(Regression(kept, size, rows), length, segments)

    def silent_lags(self) -> tuple[int, ...]:
        """For each input, how many samples pass before it has a clear effect."""
        regression, p = self.regression, self.segments[0].y.shape[1]
        size, delays = regression.regressors, []
        inverse = (
            np.linalg.inv(regression.factor[:size, :size]).astype(float)[1:].reshape(self.length, -1, size)
        )
        effects = inverse @ regression.factor[:size, size:] @ np.linalg.inv(regression.noise_factor)
        for i in range(p, inverse.shape[1]):
            # Each lag's effect, given that the earlier ones have none. Its square is χ² where it has none too.
            alone = np.linalg.solve(_triangle(inverse[:, i].T).T, effects[:, i])
            delays.append(int(np.argmax((alone**2).sum(axis=1) > p + 6 * np.sqrt(p) + 6)))
        return tuple(delays)

    def states(self, most: int) -> list[Floats]:
        """For each segment's later rows, the `most` mixes of the history that tell most about the future."""
        regression = self.regression
        size, signals = regression.regressors, (regression.regressors - 1) // self.length
        weights = np.linalg.solve(regression.noise_factor.T, regression.coefficients()[:, 1:])
        padded = np.pad(weights, ((0, 0), (0, size - 1)))
        ahead = np.vstack([padded[:, k * signals :][:, : size - 1] for k in range(self.length)])
        mixes = _strongest_mixes(ahead, regression.factor[1:size, 1:size] / np.sqrt(regression.rows))
        return [histories(segment, self.length) @ mixes[:most].T for segment in self.segments]


class Reduction:
    """Predictors of any order, fitted to the leading columns of known states."""

    def __init__(self, states: Sequence[Floats], segments: Sequence[Segment]) -> None:
        """Each of `states` belongs to the last rows of its segment."""
        tables = []
        for x, (y, u) in zip(states, segments, strict=True):
            now = slice(-len(x), -1)
            tables.append(np.column_stack([np.ones(len(x) - 1), u[now], interpolated(y)[now], x[:-1], x[1:]]))
        self.most = int(states[0].shape[1])
        self._m = segments[0].u.shape[1]
        self._factor = _triangle(np.concatenate(tables))[1:, 1:]  # with the means taken out

    @classmethod
    def of(cls, trial: Trial) -> "Reduction":
        """From a predictor's own states, sorted by how much they tell about the future."""
        predictor, (states, _) = trial.predictor, trial.signals()
        A, ahead = predictor.A, trial.whitener @ predictor.C
        for _ in range(10):  # each round doubles the horizon
            ahead, A = _triangle(np.vstack([ahead, ahead @ A])), A @ A
        factor = _triangle(states - states.mean(axis=0)) / np.sqrt(len(states))
        ends = np.cumsum([len(segment.y) for segment in trial.segments])[:-1]
        return cls(np.split(states @ _strongest_mixes(ahead, factor).T, ends), trial.segments)

    def predictor(self, order: int) -> Predictor:
        """Regress y on x, and the next x on [u, y, x]. Unstable poles of the predictor are pulled in."""
        u, y, x, following = np.split(self._factor, [self._m, -2 * self.most, -self.most], axis=1)
        C = np.linalg.lstsq(x[:, :order], y)[0].T.astype(float)
        steps = np.linalg.lstsq(np.hstack([u, y, x[:, :order]]), following[:, :order])[0].T
        G, L, A = np.split(steps, [self._m, -order], axis=1)
        poles, modes = np.linalg.eig(A)
        if np.abs(poles).max() >= 1:
            A = (modes * np.minimum(1, 0.98 / np.abs(poles).clip(1e-9)) * poles @ np.linalg.pinv(modes)).real
        return Predictor(A, G, C, L, np.zeros(len(C)))


def _triangle(rows: Floats) -> Floats:
    return fold(rows[:0], rows)


def _strongest_mixes(ahead: Floats, factor: Floats) -> Floats:
    """Uncorrelated mixes of s, of unit size, sorted by their share of `ahead`·s. s has covariance factor'factor."""
    left, strengths, _ = np.linalg.svd(ahead @ factor.T, full_matrices=False)
    seen = strengths > 1e-13 * strengths[0]
    mixes: Floats = (left[:, seen] / strengths[seen]).T @ ahead
    return mixes


def histories(segment: Segment, length: int) -> Floats:
    """[z[k−1], ..., z[k−length]] for each k from `length` on."""
    windows = sliding_window_view(np.hstack(segment)[:-1], length, axis=0)
    return windows[:, :, ::-1].mT.reshape(len(windows), -1)


def interpolated(y: Floats) -> Floats:
    """Missing values, filled in well enough for a first guess."""
    filled = y.copy()
    for column in filled.T:
        known = ~np.isnan(column)
        if known.any() and not known.all():
            column[~known] = np.interp(np.flatnonzero(~known), np.flatnonzero(known), column[known])
    return np.nan_to_num(filled, copy=False)
