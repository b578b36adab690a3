"""The prediction-error method. The most likely predictor is the one whose errors have the least log det covariance.

That stays consistent under feedback, since a prediction uses only the past. Each Gauss–Newton step is followed
by an exact fit of the parameters that enter linearly. Without that, slow poles take hundreds of steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qpilot._data.dataset import Dataset
from qpilot._identify.outputs.predictor import Predictor, Segment, count_rows, segments_of
from qpilot._linear.state_space import StateSpace
from qpilot._types import Floats

_UNSEEN = 1e-14  # less curvature than this share of the most is a mere change of the state's basis
_RIDGE, _LEAST_CURVATURE = 1e-12, 1e-200  # they keep a covariance invertible, and a scale above zero
_DIVERGED = 1e50  # summed squares of standardised errors
_ROUNDS, _NO_GAIN = 15, 3.0  # a smaller fall in misfit is less than a parameter's price
# Each failed step adds a level of restraint. The first levels halve the step, and the others damp it by a factor.
_HALVINGS, _DAMPING_FACTOR, _MAX_RESTRAINT = 2, 30.0, 9


@dataclass(frozen=True, eq=False)
class Fit:
    """A predictor on given segments, with each one's first state."""

    predictor: Predictor
    segments: Sequence[Segment]
    firsts: Floats
    noise: Floats  # the covariance of the errors
    misfit: float  # −2 log likelihood, up to a constant; infinite if the predictor is unstable

    @classmethod
    def of(cls, predictor: Predictor, segments: Sequence[Segment], firsts: Floats) -> "Fit":
        p = len(predictor.C)
        squares, counts = np.zeros((p, p)), np.zeros(p)
        penalty = np.sum(predictor.excess_memory(count_rows(segments)) ** 2)
        for segment, first in zip(segments, firsts, strict=True) if penalty < np.inf else ():
            for _, errors, _ in predictor.blocks(segment, first):
                with np.errstate(all="ignore"):
                    squares += errors.T @ errors
                counts += [np.count_nonzero(column) for column in errors.T]
        if not (counts.all() and (np.abs(squares) < _DIVERGED).all()):
            return cls(predictor, segments, firsts, np.eye(p), np.inf)
        noise = squares / np.sqrt(np.outer(counts, counts)) * (1 + _RIDGE * np.eye(p))
        misfit = counts.mean() * np.linalg.slogdet(noise)[1] + penalty
        return cls(predictor, segments, firsts, noise, float(misfit))

    @classmethod
    def started(cls, predictor: Predictor, segments: Sequence[Segment]) -> "Fit":
        """With the bias and the first states that suit the predictor best."""
        return cls.of(predictor, segments, np.zeros((len(segments), predictor.n))).solved(len(predictor.bias))

    @cached_property
    def whitener(self) -> Floats:
        """W, for which We has unit covariance."""
        return np.linalg.inv(np.linalg.cholesky(self.noise)).astype(float)

    @cached_property
    def quadratic(self) -> "Quadratic":
        return Quadratic.at(self, self.predictor.size, self.whitener)

    def signals(self) -> tuple[Floats, Floats]:
        """The states and the errors of all rows."""
        pairs = zip(self.segments, self.firsts, strict=True)
        states, errors, _ = zip(*(b for pair in pairs for b in self.predictor.blocks(*pair)), strict=True)
        return np.concatenate(states), np.concatenate(errors)

    def solved(self, size: int, whitener: Floats | None = None) -> "Fit":
        """With the best first states, and the best values of the first `size` parameters."""
        if self.misfit == np.inf:
            return self
        return Quadratic.at(self, size, self.whitener if whitener is None else whitener).step(self)

    def refined(self, rounds: int = _ROUNDS) -> "Fit":
        """After steps downhill, until one gains next to nothing."""
        fit, restraint, linear = self, 0, self.predictor.linear_size
        for _ in range(rounds if self.misfit < np.inf else 0):
            while True:
                better = fit.quadratic.step(fit, restraint).solved(linear, fit.whitener)
                if better.misfit < fit.misfit:
                    break
                restraint += 1
                if restraint > _MAX_RESTRAINT or fit.quadratic.promise(restraint) < _NO_GAIN:
                    return fit
            gain, fit, restraint = fit.misfit - better.misfit, better, max(restraint - 1, 0)
            if gain < _NO_GAIN:
                break
        return fit


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The misfit near a fit, as a quadratic in the parameters, with the first states eliminated."""

    directions: Floats  # columns along which the Fisher information is diagonal
    curvatures: Floats
    pulls: Floats  # the descent along each direction
    first_steps: Floats  # for each segment, the matrix from [−step; 1] to its first state's step

    @classmethod
    def at(cls, fit: Fit, size: int, whitener: Floats) -> "Quadratic":
        predictor, n, rows = fit.predictor, fit.predictor.n, count_rows(fit.segments)
        J = predictor.excess_memory_slopes(rows)[:, :size]
        total, first_steps = J.T @ np.column_stack([J, -predictor.excess_memory(rows)]), []
        for segment, first in zip(fit.segments, fit.firsts, strict=True):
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

    def step(self, fit: Fit, restraint: int = 0) -> Fit:
        step = self.directions @ (self._shares(restraint) * self.pulls / self.curvatures)
        firsts = fit.firsts + self.first_steps @ np.append(-step, 1)
        return Fit.of(fit.predictor.moved(step), fit.segments, firsts)

    def promise(self, restraint: int) -> float:
        """The fall in misfit that the step would bring if the quadratic were exact."""
        shares = self._shares(restraint)
        return float(np.sum(shares * (2 - shares) * self.pulls**2 / self.curvatures))

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        """Errors of the parameters, from the inverse Fisher information."""
        white = rng.standard_normal((count, len(self.curvatures)))
        errors: Floats = white / np.sqrt(self.curvatures) @ self.directions.T
        return errors

    def _shares(self, restraint: int) -> Floats:
        """How much of the full step to take in each direction."""
        beyond = restraint - _HALVINGS
        damping = min(self.curvatures[0] * _DAMPING_FACTOR**beyond, 1) if beyond > 0 else 0
        return 0.5 ** min(restraint, _HALVINGS) * self.curvatures / (self.curvatures + damping)


def predicted_states(model: StateSpace, data: Dataset) -> Floats:
    """The state at each row, from the rows before. The data are deviations, with the inputs as they act."""
    assert model.L is not None
    predictor = Predictor(model.F - model.L @ model.C, model.G, model.C, model.L, np.zeros(model.p))
    segments = segments_of(data, (0,) * model.m)
    fit = Fit(predictor, segments, np.zeros((len(segments), model.n)), model.noise, 0.0)
    firsts = Quadratic.at(fit, model.p, np.diag(np.diag(model.noise) ** -0.5)).first_steps[..., -1]
    return replace(fit, firsts=firsts).signals()[0]


def _diagonalised(gram: Floats) -> tuple[Floats, Floats]:
    """D and c with D' gram D = diag(c), over the directions that the data see."""
    scale = np.sqrt(np.maximum(np.diag(gram), _LEAST_CURVATURE))
    with np.errstate(all="ignore"):  # a predictor that diverges between sparse readings leaves only rounding
        correlations = np.nan_to_num(gram / np.outer(scale, scale)).clip(-1, 1)
    curvatures, directions = np.linalg.eigh(correlations)
    seen = curvatures > _UNSEEN * max(curvatures[-1], 1)
    return directions[:, seen] / scale[:, None], curvatures[seen]
