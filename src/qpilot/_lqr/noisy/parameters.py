"""What the likelihood is a function of: a plant, its actuators' lags, and the sizes of the noises."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qpilot._lqr.timing import lag_weights
from qpilot._types import Floats, Ints

LEAST_VARIANCE = 1e-13  # with less, rounding spoils the filter's covariance


@dataclass(frozen=True, eq=False)
class Parameters:
    """The filter's state is x, followed by the value w of each lag:

        x[k+1] = x + steps · [x; u; 1] + coupling · (w − u)        w[k+1] = left · w + (1 − left) · u

    A disturbance may enter before each input's lag, after it, and at each state.
    """

    steps: Floats  # [F − I, G, offset]
    lag: Floats  # of each input, in samples
    variances: Floats  # of the disturbances, in that order, and then of each sensor's noise

    @cached_property
    def _lagged(self) -> Ints:
        return np.flatnonzero(self.lag)

    @cached_property
    def own_columns(self) -> Ints:
        """Where [x; u; 1] lie in the filter's [x; w; u; 1]."""
        n, width = self.steps.shape
        return np.append(np.arange(n), np.arange(n, width) + len(self._lagged))

    def _weights(self) -> tuple[Floats, Floats, Floats]:
        """coupling = (mean·I + early·(F − I)) G: what acts early in a period has longer to move the plant."""
        lag = self.lag[self._lagged]
        left, mean = lag_weights(lag)
        return left, mean, mean / 2 - lag * (mean - left)

    @cached_property
    def filter_steps(self) -> Floats:
        """`steps` for the filter's state."""
        (n, width), lags = self.steps.shape, len(self._lagged)
        left, mean, early = self._weights()
        G = self.steps[:, n + self._lagged]
        coupling = np.vstack([G * mean + self.steps[:, :n] @ G * early, np.diag(left - 1)])
        steps = np.zeros((n + lags, width + lags))
        steps[:n, self.own_columns] = self.steps
        steps[:, n : n + lags] = coupling
        steps[:, n + lags + self._lagged] -= coupling
        return steps

    def pull_back(self, slope: Floats) -> Floats:
        """Slopes in `steps`, from a stack of slopes in `filter_steps`: the chain rule."""
        n, lags = len(self.steps), len(self._lagged)
        if not lags:
            return slope
        _, mean, early = self._weights()
        coupling = slope[..., :n, n : n + lags] - slope[..., :n, n + lags + self._lagged]
        pulled = slope[..., :n, self.own_columns]
        pulled[..., n + self._lagged] += coupling * mean + self.steps[:, :n].T @ coupling * early
        pulled[..., :n] += coupling * early @ self.steps[:, n + self._lagged].T
        return pulled

    @cached_property
    def entries(self) -> Floats:
        """The direction in which each disturbance enters the filter's state."""
        n, size = len(self.steps), len(self.filter_steps)
        after = np.eye(size, n) @ np.hstack([self.steps[:, n:-1], np.eye(n)])
        return np.hstack([self.filter_steps[:, size:-1], after])

    @property
    def disturbance(self) -> Floats:
        return self.entries * self.variances[: self.entries.shape[1]] @ self.entries.T

    @property
    def sensor(self) -> Floats:
        return self.variances[self.entries.shape[1] :]

    def with_inputs(self, count: int) -> "Parameters":
        """For `count` inputs. The new ones have no effect yet."""
        m = len(self.lag)
        return replace(
            self,
            steps=np.insert(self.steps, [-1] * (count - m), 0.0, axis=1),
            lag=np.pad(self.lag, (0, count - m)),
            variances=np.insert(self.variances, [m, 2 * m] * (count - m), LEAST_VARIANCE),
        )
