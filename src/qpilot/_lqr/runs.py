"""Users' arrays, checked and laid end to end on one clock, with spikes and empty cells marked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from qpilot._errors import InputError, NotLearned
from qpilot._lqr import checks, clock
from qpilot._types import Bools, Floats, Ints

MAX_SIGNALS = 200
MAX_CELLS = 400_000_000


@dataclass(frozen=True, eq=False)
class Runs:
    """Row k holds the measurements x[k], and the input u[k] that acts until row k + 1."""

    x: Floats  # NaN where nothing was measured
    u: Floats  # the last known value where `unknown`
    unknown: Bools
    first: Bools  # the rows that do not follow from the row before
    stretch: Floats  # the time to the next row, over dt
    dt: float
    x_names: tuple[str, ...]
    u_names: tuple[str, ...]
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.x)

    @property
    def names(self) -> tuple[str, ...]:
        return self.x_names + self.u_names

    @property
    def plant_columns(self) -> Ints:
        """Where [F − I, G, offset] lie among the coefficients, if further regressors come before the last."""
        return np.append(np.arange(len(self.names)), -1)

    @cached_property
    def centre(self) -> Floats:
        """The mean of each of [x; u]."""
        return np.array([np.nanmean(column) for column in (*self.x.T, *self.u.T)])

    @cached_property
    def spread(self) -> Floats:
        """The standard deviation of each of [x; u]."""
        return np.array([np.nanstd(column) for column in (*self.x.T, *self.u.T)])

    def standardised(self, like: "Runs | None" = None) -> "Runs":
        """The same runs with each column at mean 0 and spread 1, or else on the scale of `like`."""
        n, scale = self.x.shape[1], like or self
        x, u = self.x - scale.centre[:n], self.u - scale.centre[n:]
        x /= scale.spread[:n]
        u /= scale.spread[n:]
        return replace(self, x=x, u=u)

    def take(self, rows: slice | Ints) -> "Runs":
        """These rows alone."""
        first = self.first[rows].copy()
        first[:1] = True
        if not isinstance(rows, slice):
            first[1:] |= np.diff(rows) != 1
        x, u, unknown, stretch = self.x[rows], self.u[rows], self.unknown[rows], self.stretch[rows]
        return replace(self, x=x, u=u, unknown=unknown, first=first, stretch=stretch)

    def busiest(self, rows: int) -> "Runs":
        """About this many rows, in a few stretches spread over the log, where the inputs move most."""
        if len(self) < 2 * rows:
            return self
        size, pieces = rows // 4, 4
        blocks = np.arange(len(self) // size)
        activity = self.u[: len(blocks) * size].reshape(len(blocks), size, -1).std(axis=1).sum(axis=1)
        chosen = np.array([part[activity[part].argmax()] for part in np.array_split(blocks, pieces)])
        return self.take((chosen[:, None] * size + np.arange(size)).ravel())

    def whole_steps(self) -> Bools:
        """For each row but the last: whether its input and both ends of its step are known."""
        measured = np.isnan(self.x).sum(axis=1) == 0
        steps: Bools = measured[:-1] & measured[1:] & ~self.first[1:] & ~self.unknown[:-1].any(axis=1)
        return steps

    def interpolated(self) -> Floats:
        """x with its empty cells filled along straight lines. Good enough for a first guess."""
        rows = np.arange(len(self))
        return np.column_stack([np.interp(rows, rows[~np.isnan(c)], c[~np.isnan(c)]) for c in self.x.T])

    def age(self) -> Ints:
        """How many rows of its own run come before each row."""
        rows = np.arange(len(self))
        return rows - np.maximum.accumulate(rows * self.first)

    def with_inputs(self, further: Floats) -> "Runs":
        """The same runs, with further regressors after the inputs."""
        unknown = np.pad(self.unknown, ((0, 0), (0, further.shape[1])))
        return replace(self, u=np.hstack([self.u, further]), unknown=unknown)

    def noting(self, *notes: str) -> "Runs":
        return replace(self, notes=self.notes + notes)


def prepare(
    t: Any,
    x: Any,
    u: Any,
    x_names: Sequence[str] | None = None,
    u_names: Sequence[str] | None = None,
    symbol: str = "x",
) -> Runs:
    """One run or a list of runs, as `learn_lqr` takes them. `symbol` names `x` in messages."""
    several = _is_list_of_runs(t, x)
    xs, us = (x, u) if several else ([x], [u])
    ts = t if several and _is_list(t) else [t] * len(xs)
    if not _is_list(us) or not len(ts) == len(xs) == len(us):
        raise InputError(f"{symbol} lists {len(xs)} runs, so t and u must each list as many.")
    x_names = _column_names(symbol, xs[0], x_names)
    u_names = _column_names("u", us[0], u_names)
    if len(x_names) + len(u_names) > MAX_SIGNALS:
        raise InputError(
            f"{symbol} and u have {len(x_names) + len(u_names)} columns, and the limit is {MAX_SIGNALS}. "
            "Each row must be one sample: do they need transposing?"
        )

    logs = []
    for number, run in enumerate(zip(ts, xs, us, strict=True), 1):
        try:
            logs.append(_checked(*run, symbol, x_names, u_names))
        except InputError as error:
            raise InputError(f"Run {number}: {error}" if several else error) from None
    return _on_one_clock(logs, x_names, u_names)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _is_list_of_runs(t: Any, x: Any) -> bool:
    """A list is of runs if its items are tables, or signals too long to be one sample of the states."""
    if not _is_list(x) or not x:
        return False
    first = checks.numbers("Each run or row", x[0], finite=False)
    return first.ndim == 2 or first.size > MAX_SIGNALS or bool(_is_list(t) and t and np.ndim(t[0]))


def _table(symbol: str, value: Any) -> Floats:
    table = checks.numbers(symbol, value, finite=False)
    if table.ndim not in (1, 2) or 0 in table.shape[1:]:
        raise InputError(f"{symbol} must have shape (samples, signals), but has shape {table.shape}.")
    return table[:, None] if table.ndim == 1 else table


def _column_names(symbol: str, table: Any, names: Sequence[str] | None) -> tuple[str, ...]:
    """The names that were given, else a data frame's own, else x1, x2 and so on."""
    if names is None:
        names = getattr(table, "columns", [f"{symbol}{i + 1}" for i in range(_table(symbol, table).shape[1])])
    return tuple(map(str, names))


def _checked(
    t: Any, x: Any, u: Any, symbol: str, x_names: tuple[str, ...], u_names: tuple[str, ...]
) -> tuple[clock.Clock, Floats, Floats]:
    x, u = _table(symbol, x), _table("u", u)
    if len(u) == len(x) - 1 > 0:  # no input acted after the last state
        u = np.vstack([u, u[-1]])
    if len(u) != len(x):
        raise InputError(
            f"{symbol} has shape {x.shape} and u has shape {u.shape}, but each needs one row per sample."
        )
    if x.size + u.size > MAX_CELLS:
        raise InputError(f"The run has {x.size + u.size:,} cells, and the limit is {MAX_CELLS:,}.")
    if len(x) < 2:
        raise NotLearned(f"Too few rows: a run has only {len(x)}. Log for longer.")
    for name, table, names in ((symbol, x, x_names), ("u", u, u_names)):
        if table.shape[1] != len(names):
            raise InputError(f"{name} has {table.shape[1]} columns, but needs {len(names)}.")
        for column_name, column in zip(names, table.T, strict=True):
            if np.isnan(column).all():
                raise InputError(f"{column_name} holds no numbers: every cell is empty or NaN.")
            if (huge := np.abs(column) > 1e150).any():
                row = huge.argmax()
                raise InputError(f"{column_name} is {column[row]} in row {row + 1}; it must be finite.")
    run_clock = clock.read(t, len(x))
    x, u = x[run_clock.rows], u[run_clock.rows]
    end = _before_runaway(x, 3 * (x.shape[1] + u.shape[1]) + 12)
    return (
        replace(run_clock, intervals=run_clock.intervals[: end - 1], runaway=len(x) - end),
        x[:end],
        u[:end],
    )


def _before_runaway(x: Floats, fewest: int) -> int:
    """How many rows to keep. Once a plant has run away, its size drowns every other mode in rounding."""
    marks = np.linspace(min(fewest, len(x) - 1), len(x) - 1, 5).astype(int)
    sizes = np.abs(x[marks] - x[0])
    steadily = (sizes[1:] > 10 * sizes[:-1]).all(axis=0) & (sizes[-1] > 1e6 * sizes[0]) & (sizes[0] > 0)
    if not steadily.any():
        return len(x)
    column = steadily.argmax()
    return max(int(np.argmax(np.abs(x[:, column] - x[0, column]) > 1e4 * sizes[0, column])), fewest)


def _on_one_clock(
    logs: list[tuple[clock.Clock, Floats, Floats]], x_names: tuple[str, ...], u_names: tuple[str, ...]
) -> Runs:
    dt = clock.common_period([run_clock for run_clock, _, _ in logs])
    pieces = []
    for run_clock, x, u in logs:
        grid = run_clock.grid(dt)
        unknown = np.isnan(u)
        u = _filled(u) if unknown.any() else u
        if len(grid.source) > len(x):
            x, u = x[grid.source], u[grid.source]
            x[grid.inserted] = np.nan
            unknown = unknown[grid.source] | grid.dropped[:, None]
        pieces.append((x, u, unknown, grid.first, grid.stretch))
    x, u, unknown, first, stretch = map(np.concatenate, zip(*pieces, strict=True))

    notes = clock.describe([run_clock for run_clock, _, _ in logs], dt)
    empty = sum(np.isnan(np.hstack([x, u])).sum(axis=0) for _, x, u in logs)
    notes += count_by_column("Empty or NaN cells were skipped", x_names + u_names, np.asarray(empty))
    notes += _quantised(x, x_names)
    return _without_spikes(Runs(x, u, unknown, first, stretch, dt, x_names, u_names, notes))


def _quantised(x: Floats, names: Sequence[str]) -> tuple[str, ...]:
    """A note on the columns that keep returning to the same few levels. The fit takes the rounding for noise."""
    found = []
    for name, column in zip(names, x[:: 1 + len(x) // 5000].T, strict=True):
        measured = column[~np.isnan(column)]
        gaps = np.diff(np.unique(measured))
        if 2 < len(gaps) < len(measured) / 2:
            found.append(f"{name} by {np.quantile(gaps, 0.25, method='lower'):.3g}")
    return (f"Quantised sensors step: {', '.join(found)}.",) if found else ()


def _filled(table: Floats) -> Floats:
    """Each NaN replaced by the last number above it, or else by the first below."""
    known = ~np.isnan(table)
    source = np.maximum.accumulate(np.where(known, np.arange(len(table))[:, None], known.argmax(0)), axis=0)
    return np.take_along_axis(table, source, axis=0)


def _without_spikes(runs: Runs) -> Runs:
    """Mark gross spikes as missing. Small ones are found later, against the fitted plant."""
    counts = []
    for column in runs.x.T:
        spikes = _spikes(column)
        column[spikes] = np.nan
        counts.append(len(spikes))
    for column, unknown in zip(runs.u.T, runs.unknown.T, strict=True):
        spikes = _spikes(column)
        if len(spikes):
            spikes = spikes[~_plant_jumps(runs.x, spikes)]  # else it was a true pulse
            runs.first[np.minimum(spikes + 1, len(runs) - 1)] = True  # it may be one all the same
            column[spikes], unknown[spikes] = np.nan, True
            column[:] = _filled(column[:, None])[:, 0]
        counts.append(len(spikes))
    return runs.noting(*count_by_column("Spikes were skipped", runs.names, np.array(counts)))


def _plant_jumps(x: Floats, rows: Ints) -> Bools:
    """Whether some measurement moves unusually far just after each of these rows."""
    moves = np.nan_to_num(np.abs(np.diff(x, axis=0, append=x[-1:])))
    unusual = (moves > 3 * np.quantile(moves, 0.9, axis=0)).sum(axis=1)
    jumps: Bools = unusual[np.minimum(rows[:, None] + np.arange(3), len(x) - 1)].sum(axis=1) > 0
    return jumps


def _spikes(column: Floats) -> Ints:
    """The rows that are far outside the column's usual range, and far from their neighbours too."""
    rows = np.flatnonzero(~np.isnan(column))
    values = column[rows]
    low, high = np.quantile(values[:: 1 + len(values) // 20_000], [0.05, 0.95])
    reach = 2 * (high - low)
    far = np.flatnonzero((values < low - reach) | (values > high + reach))
    if reach == 0 or len(values) < 50 or not len(far):
        return far[:0]
    around = values[np.clip(far - 3, 0, len(values) - 7)[:, None] + np.arange(7)]
    typical = np.median(around, axis=1)
    scatter = np.median(np.abs(around - typical[:, None]), axis=1)
    spikes: Ints = rows[far[np.abs(values[far] - typical) > reach + 10 * scatter]]
    return spikes


def count_by_column(what: str, names: Sequence[str], counts: Ints) -> tuple[str, ...]:
    """A note such as "Spikes were skipped: 3 in T1, 1 in T2.", or none if every count is zero."""
    found = [f"{count:,} in {name}" for name, count in zip(names, counts, strict=True) if count]
    return (f"{what}: {', '.join(found)}.",) if found else ()
