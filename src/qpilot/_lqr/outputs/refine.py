"""The most likely predictor: the one whose errors have the least log det covariance.

That stays consistent under feedback, since a prediction uses only the past. Each Gauss–Newton step is followed
by an exact fit of the parameters that enter linearly. Without that, slow poles take hundreds of steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qpilot._lqr.outputs.predictor import Predictor, Segment, count_rows
from qpilot._types import Floats

_UNSEEN = 1e-14  # less curvature than this share of the most is a mere change of the state's basis
_MAX_CAUTION = 9


@dataclass(frozen=True, eq=False)
class Trial:
    """A predictor on given segments, with each one's first state."""

    predictor: Predictor
    segments: Sequence[Segment]
    firsts: Floats
    noise: Floats  # the covariance of the errors
    misfit: float  # −2 log likelihood, up to a constant; infinite if the predictor is unstable

    @classmethod
    def of(cls, predictor: Predictor, segments: Sequence[Segment], firsts: Floats) -> "Trial":
        p = len(predictor.C)
        squares, counts = np.zeros((p, p)), np.zeros(p)
        penalty = np.sum(predictor.sluggishness(count_rows(segments)) ** 2)
        for segment, first in zip(segments, firsts, strict=True) if penalty < np.inf else ():
            for _, errors, _ in predictor.blocks(segment, first):
                with np.errstate(all="ignore"):
                    squares += errors.T @ errors
                counts += [np.count_nonzero(column) for column in errors.T]
        if not (counts.all() and (np.abs(squares) < 1e50).all()):
            return cls(predictor, segments, firsts, np.eye(p), np.inf)
        noise = squares / np.sqrt(np.outer(counts, counts)) * (1 + 1e-12 * np.eye(p))
        misfit = counts.mean() * np.linalg.slogdet(noise)[1] + penalty
        return cls(predictor, segments, firsts, noise, float(misfit))

    @classmethod
    def started(cls, predictor: Predictor, segments: Sequence[Segment]) -> "Trial":
        """With the bias and the first states that suit the predictor best."""
        return cls.of(predictor, segments, np.zeros((len(segments), predictor.n))).solved(len(predictor.bias))

    @cached_property
    def whitener(self) -> Floats:
        """W, for which We has unit covariance."""
        return np.linalg.inv(np.linalg.cholesky(self.noise)).astype(float)

    @cached_property
    def slope(self) -> "Slope":
        return Slope.at(self, self.predictor.size, self.whitener)

    def signals(self) -> tuple[Floats, Floats]:
        """The states and the errors of all rows."""
        pairs = zip(self.segments, self.firsts, strict=True)
        states, errors, _ = zip(*(b for pair in pairs for b in self.predictor.blocks(*pair)), strict=True)
        return np.concatenate(states), np.concatenate(errors)

    def solved(self, size: int, whitener: Floats | None = None) -> "Trial":
        """With the best first states, and the best values of the first `size` parameters."""
        if self.misfit == np.inf:
            return self
        return Slope.at(self, size, self.whitener if whitener is None else whitener).step(self)

    def refined(self, rounds: int = 15, enough: float = 3.0) -> "Trial":
        """After steps downhill, until one lowers the misfit by less than `enough`."""
        trial, caution, linear = self, 0, self.predictor.linear_size
        for _ in range(rounds if self.misfit < np.inf else 0):
            while (
                better := trial.slope.step(trial, caution).solved(linear, trial.whitener)
            ).misfit >= trial.misfit:
                caution += 1
                if caution > _MAX_CAUTION or trial.slope.promise(caution) < enough:
                    return trial
            gain, trial, caution = trial.misfit - better.misfit, better, max(caution - 1, 0)
            if gain < enough:
                break
        return trial


@dataclass(frozen=True, eq=False)
class Slope:
    """The misfit near a trial, as a quadratic in the parameters, with the first states eliminated."""

    directions: Floats  # columns along which the Fisher information is diagonal
    curvatures: Floats
    pulls: Floats  # the descent along each direction
    first_steps: Floats  # for each segment, the matrix from [−step; 1] to its first state's step

    @classmethod
    def at(cls, trial: Trial, size: int, whitener: Floats) -> "Slope":
        predictor, n, rows = trial.predictor, trial.predictor.n, count_rows(trial.segments)
        J = predictor.sluggishness_slopes(rows)[:, :size]
        total, first_steps = J.T @ np.column_stack([J, -predictor.sluggishness(rows)]), []
        for segment, first in zip(trial.segments, trial.firsts, strict=True):
            gram = np.zeros((n + size, n + size + 1))  # J'[J e]
            for _, errors, slopes in predictor.blocks(segment, first, n + size):
                J = np.dot(whitener, slopes.reshape(len(whitener), -1)).reshape(-1, n + size)
                gram[:, :-1] += J.T @ J
                gram[:, -1] += np.dot(whitener, errors.T).ravel() @ J
            directions, curvatures = _diagonalised(gram[:n, :n])
            first_steps.append(directions / curvatures @ (directions.T @ gram[:n, n:]))
            total += gram[n:, n:] - gram[n:, :n] @ first_steps[-1]
        directions, curvatures = _diagonalised(total[:, :-1])
        return cls(directions, curvatures, total[:, -1] @ directions, np.array(first_steps))

    def step(self, trial: Trial, caution: int = 0) -> Trial:
        step = self.directions @ (self._shares(caution) * self.pulls / self.curvatures)
        firsts = trial.firsts + self.first_steps @ np.append(-step, 1)
        return Trial.of(trial.predictor.moved(step), trial.segments, firsts)

    def promise(self, caution: int) -> float:
        """The fall in misfit that the step would bring if the quadratic were exact."""
        shares = self._shares(caution)
        return float(np.sum(shares * (2 - shares) * self.pulls**2 / self.curvatures))

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        """Plausible errors of the parameters, from the inverse Fisher information."""
        white = rng.standard_normal((count, len(self.curvatures)))
        errors: Floats = white / np.sqrt(self.curvatures) @ self.directions.T
        return errors

    def _shares(self, caution: int) -> Floats:
        """How much of the full step to take in each direction. Caution halves it, and then damps it too."""
        damping = 0 if caution < 3 else min(self.curvatures[0] * 30.0 ** (caution - 2), 1)
        return 0.5 ** min(caution, 2) * self.curvatures / (self.curvatures + damping)


def _diagonalised(gram: Floats) -> tuple[Floats, Floats]:
    """D and c with D' gram D = diag(c), over the directions that the data see."""
    scale = np.sqrt(np.maximum(np.diag(gram), 1e-200))
    curvatures, directions = np.linalg.eigh(gram / np.outer(scale, scale))
    seen = curvatures > _UNSEEN * max(curvatures[-1], 1)
    return directions[:, seen] / scale[:, None], curvatures[seen]
