"""The most likely paths to one output. Numerators are solved for exactly, and the rest by Gauss–Newton steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, permutations

import numpy as np
from scipy.optimize import minimize

from qpilot._data.dataset import Dataset
from qpilot._identify.process.drift import Drift
from qpilot._identify.process.path import Path
from qpilot._types import TINY, Bools, Floats

_RIDGE = 1e-12  # beside a Gram matrix with a unit diagonal
_NUDGE = 1e-4  # of a parameter, for its derivative
_ROUNDS, _NO_GAIN = 25, 0.1  # a smaller fall in misfit is nothing beside a parameter's price
_DAMPINGS = (1e-9, 1e-6, 1e-4, 1e-2, 1.0)  # Marquardt's, tried in turn
_LONGEST_STEP = 1.0  # in a logarithm
_ECHO_PRICE = 15  # in parameters, of a dead time that could pass one input off as another
_MIXED_PRICE = 4  # of an output that integrates one input and not another
_ECHO, _NEAR = 0.3, (0.75, 1.5)  # a correlation between two inputs' moves, and the dead times around its lag
_DRIFT_TOLERANCE, _DRIFT_TRIALS = 0.1, 120


@dataclass(frozen=True, eq=False)
class Record:
    """One output with the inputs, and what is assumed of its noise and of how its runs start."""

    y: Floats  # zero where it is not `known`
    known: Bools
    u: Floats  # a row for each input
    first: Bools
    drift: Drift
    at_rest: bool = True

    @classmethod
    def of(cls, data: Dataset, output: int, drift: Drift, at_rest: bool = True) -> "Record":
        y = data.y[:, output]
        return cls(np.nan_to_num(y), ~np.isnan(y), data.u.T.copy(), data.first, drift, at_rest)

    @cached_property
    def runs(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([*np.flatnonzero(self.first).tolist(), len(self.y)])]

    @cached_property
    def count(self) -> int:
        """The readings, less one for each run's level."""
        return max(int(self.known.sum()) - len(self.runs), 1)

    @cached_property
    def gains(self) -> Floats:
        return self.drift.gains(self.known, self.first)

    @cached_property
    def log_determinant(self) -> float:
        """Of the noise's covariance."""
        return -2 * float(np.log(self.gains[self.known, 3]).sum())

    @cached_property
    def echoes(self) -> Bools:
        """For each input, the dead times that would put its steps near those of another."""
        if len(self.u) == 1:
            return np.zeros(self.u.shape, bool)
        rows, moves = len(self.y), np.diff(self.u, axis=1) * ~self.first[1:]
        spectra = np.fft.rfft(moves / (np.linalg.norm(moves, axis=1, keepdims=True) + TINY), 2 * rows)
        echoes = np.zeros(self.u.shape, bool)
        for i, j in permutations(range(len(moves)), 2):
            for delay in (
                np.flatnonzero(np.abs(np.fft.irfft(spectra[i].conj() * spectra[j])[1:rows]) > _ECHO) + 1
            ):
                echoes[i, int(np.ceil(_NEAR[0] * delay)) : int(_NEAR[1] * delay) + 1] = True
        return echoes

    def responses(self, path: Path) -> Floats:
        return path.responses(self.u[path.input], self.first)

    def transients(self, paths: Sequence[Path]) -> Floats | None:
        """Columns of which each run may hold any mix."""
        if self.at_rest or not paths:
            return None
        lengths = [run.stop - run.start for run in self.runs]
        table = np.hstack([path.transients(max(lengths)) for path in paths])
        return np.concatenate([table[:length] for length in lengths])

    def whitened(self, table: Floats, transients: Floats | None) -> Floats:
        """What the noise and the transients leave of each column."""
        table = self.drift.whitened(table, self.gains, self.first)
        if transients is not None:
            transients = self.drift.whitened(transients, self.gains, self.first)
            for run in self.runs:
                part = transients[run]
                table[run] -= part @ solved(part.T @ part, part.T @ table[run])
        return table


def solved(gram: Floats, right: Floats, ridge: Floats | float = _RIDGE) -> Floats:
    """The solution of the normal equations, for columns of any size."""
    return np.asarray(np.linalg.solve(gram + np.diag(ridge * gram.diagonal() + TINY), right))


class Fit:
    """These paths, with the numerators that suit them best."""

    def __init__(self, record: Record, paths: Sequence[Path], known: "Fit | None" = None) -> None:
        """The responses of a `known` fit to the same inputs are not simulated again."""
        self.record, self.paths = record, tuple(paths)
        before: dict[Path, Floats] = known.responses if known else {}
        self.responses: dict[Path, Floats] = {
            path: before[path] if path in before else record.responses(path) for path in paths
        }
        self.transients = record.transients(paths)
        table = self.whitened([*self.responses.values(), record.y])
        self._columns, gram = table[:, :-1], table.T @ table
        weights = solved(gram[:-1, :-1], gram[:-1, -1])
        self.errors: Floats = table[:, -1] - self._columns @ weights
        self.variance = float(self.errors @ self.errors) / record.count + TINY  # of the white noise
        self.misfit = (
            record.count * float(np.log(self.variance)) + record.log_determinant
        )  # −2 log likelihood
        ends = np.cumsum([0, *(path.zeros + 1 for path in paths)])
        self.numerators = {path: weights[a:b] for path, (a, b) in zip(paths, pairwise(ends), strict=True)}

    @property
    def price(self) -> float:
        """Schwarz's, of one parameter."""
        return float(np.log(self.record.count + 1))

    @property
    def criterion(self) -> float:
        """The less, the likelier this fit is beside others."""
        return self.priced_misfit + self.record.drift.surprise(self.variance)

    @property
    def priced_misfit(self) -> float:
        record, rows = self.record, len(self.errors)
        starts = 0 if self.transients is None else self.transients.shape[1] * len(record.runs)
        echoes = sum(bool(record.echoes[path.input, min(int(path.delay), rows - 1)]) for path in self.paths)
        unknowns = sum(path.unknowns for path in self.paths) + starts + _ECHO_PRICE * echoes
        unknowns += _MIXED_PRICE * (len({path.integrates for path in self.paths}) > 1)
        return self.misfit + self.price * unknowns + sum(path.surprise(rows) for path in self.paths)

    def whitened(self, columns: Sequence[Floats]) -> Floats:
        return self.record.whitened(np.column_stack(columns), self.transients)

    def effect(self, path: Path) -> Floats:
        """The part of the output that comes by this path."""
        return self.responses[path] @ self.numerators[path]

    def path_from(self, input: int) -> Path | None:
        return next((path for path in self.paths if path.input == input), None)

    def with_path(self, input: int, path: Path | None) -> "Fit":
        """With this path from that input, or with none. It comes last."""
        if path:
            path = path.at(np.clip(path.parameters, *path.bounds(len(self.errors))))
        others = [each for each in self.paths if each.input != input]
        return Fit(self.record, [*others, path] if path else others, self)

    def on(self, record: Record) -> "Fit":
        """The same paths, on a record with the same inputs."""
        return Fit(record, self.paths, self)

    def slopes(self, paths: Sequence[Path]) -> list[Floats]:
        """The derivative of the output with respect to each of these paths' parameters."""
        return [
            (self.record.responses(nudged) - self.responses[path]) @ self.numerators[path] / _NUDGE
            for path in paths
            for nudged in path.nudged(_NUDGE)
        ]

    def refined(self, last: int | None = None, rounds: int = _ROUNDS) -> "Fit":
        """With the best parameters for all paths, or for so many of the last."""
        fit = self
        for _ in range(rounds if self.paths else 0):
            before, fit = fit, fit._improved(last or len(self.paths))
            if before.misfit - fit.misfit < _NO_GAIN:
                break
        return fit

    def with_likeliest_drift(self) -> "Fit":
        """By restricted likelihood, which allows for the drift that the paths have taken for their own."""
        table = np.column_stack([*self.responses.values(), *self.slopes(self.paths), self.record.y])
        start, bounds = self.record.drift, self.record.drift.bounds

        def record_at(parameters: Floats) -> Record:
            return replace(self.record, drift=start.at(parameters))

        def misfit(parameters: Floats) -> float:
            record = record_at(parameters)
            white = record.whitened(table, self.transients)
            gram = white.T @ white
            sizes = np.linalg.cholesky(gram + np.diag(_RIDGE * gram.diagonal() + TINY)).diagonal()
            fitted = np.log(sizes[:-1]).sum() + (record.count - len(sizes)) * np.log(sizes[-1])
            return (
                2 * float(fitted)
                + record.log_determinant
                + record.drift.surprise(sizes[-1] ** 2 / record.count)
            )

        first = min(np.clip([each.parameters for each in (start, *start.kinds())], *bounds), key=misfit)
        steps = np.where(first < bounds.mean(axis=0), 1, -1) * np.eye(len(first) + 1, len(first), -1)
        options = {"initial_simplex": first + steps, "fatol": _DRIFT_TOLERANCE, "xatol": np.inf}
        found = minimize(
            misfit, first, method="Nelder-Mead", bounds=bounds.T, options=options | {"maxfev": _DRIFT_TRIALS}
        )
        return self.on(record_at(found.x))

    def _improved(self, last: int) -> "Fit":
        """After one step downhill, if there is one."""
        kept, moving = self.paths[:-last], self.paths[-last:]
        table = np.hstack([self._columns, self.whitened(self.slopes(moving))])
        gram, pull, linear = table.T @ table, table.T @ self.errors, self._columns.shape[1]
        now = np.concatenate([path.parameters for path in moving])
        low, high = np.hstack([path.bounds(len(table)) for path in moving])
        ends = np.cumsum([len(path.parameters) for path in moving])
        is_logarithm = np.ones(len(now), bool)
        is_logarithm[ends - 1] = False

        for damping in _DAMPINGS:
            ridge, free = np.repeat([_RIDGE, damping], [linear, len(now)]), np.ones(len(gram), bool)
            free[linear:] = low < high
            while True:  # a parameter that pushes against its bound is held
                whole = np.zeros(len(gram))
                whole[free] = solved(gram[free][:, free], pull[free], ridge[free])
                step = whole[linear:]
                pushing = ((now <= low + _RIDGE) & (step < 0)) | ((now >= high - _RIDGE) & (step > 0))
                if not pushing.any():
                    break
                free[linear:] &= ~pushing
            if whole @ pull < _NO_GAIN * self.variance:
                break
            step /= max(np.abs(step[is_logarithm]).max(initial=0) / _LONGEST_STEP, 1)
            values = np.split(np.clip(now + step, low, high), ends[:-1])
            better = Fit(self.record, [*kept, *map(Path.at, moving, values)], self)
            if better.misfit < self.misfit:
                return better
        return self
