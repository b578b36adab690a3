"""From time stamps to a sample period, with jitter, dropped rows and gaps told apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qpilot._errors import InputError
from qpilot._lqr import checks
from qpilot._types import Bools, Floats, Ints

LONGEST_BRIDGE = 20  # periods; after a longer gap the run starts afresh
MAX_PERIOD_RATIO = 100
_STEADY = 1e-7  # jitter below this share of the period is the stamps' rounding


@dataclass(frozen=True, eq=False)
class Grid:
    """A run's rows on a common period, with rows inserted where the run has none."""

    source: Ints  # the logged row at or before each row
    inserted: Bools
    dropped: Bools  # inserted where the logger missed a row, so the input there is unknown
    first: Bools
    stretch: Floats


@dataclass(frozen=True, eq=False)
class Clock:
    """One run's timing."""

    period: float
    intervals: Floats
    rows: slice | Ints  # those that have a time of their own
    skipped: int = 0
    runaway: int = 0  # rows cut from the end

    @property
    def periods(self) -> Ints:
        """The whole periods in each interval."""
        return np.maximum(np.rint(np.minimum(self.intervals / self.period, 1e9)), 1).astype(np.int64)

    def grid(self, dt: float) -> Grid:
        periods, parts = self.periods, max(round(self.period / dt), 1)
        gap = periods > LONGEST_BRIDGE
        steps = np.append(np.where(gap, 1, periods * parts), 1)
        stretch = np.append(np.where(gap, 1, self.intervals / (steps[:-1] * dt)), 1)
        stretch[np.abs(stretch - 1) < _STEADY] = 1
        source = np.repeat(np.arange(len(steps)), steps)
        position = np.arange(len(source)) - (np.cumsum(steps) - steps)[source]
        first = np.append(True, gap)[source] & (position == 0)
        return Grid(source, position > 0, position >= parts, first, stretch[source])


def read(t: Any, rows: int) -> Clock:
    """The clock of a run of `rows` rows, from its times or its sample period."""
    if getattr(getattr(t, "dtype", None), "kind", "") in ("M", "m"):  # dates or durations
        stamps = np.asarray(t)
        t = (stamps - stamps[0]) / np.timedelta64(1, "s")
    times = checks.numbers("t", t, finite=False).squeeze()
    if times.ndim == 0:
        period = checks.positive("The sample period t", float(times))
        return Clock(period, np.full(rows - 1, period), slice(None))
    if times.shape != (rows,):
        raise InputError(f"t has shape {times.shape}, but needs one time for each of the {rows} rows.")

    kept = np.flatnonzero(np.isfinite(times))
    if len(kept) < 2 or np.ptp(times[kept]) == 0:
        raise InputError("The time never advances, or is NaN. Give the sample period in its place.")
    intervals = np.diff(times[kept])
    if (intervals < 0).any():
        before, row = kept[(intervals < 0).argmax() :][:2]
        raise InputError(
            f"The time goes back from {times[before]:g} to {times[row]:g} in row {row + 1}. "
            "Sort the rows, or give each run separately."
        )
    if len(kept) == rows and (steady := _period_behind_rounding(times, intervals)):
        return Clock(steady, np.full(rows - 1, steady), slice(None))
    if (intervals == 0).mean() > 0.2:
        raise InputError(
            f"{(intervals == 0).mean():.0%} of the rows repeat the time of the row before, so the stamps are "
            "too coarse to show the sample period. Give the sample period in their place."
        )
    kept, intervals = kept[np.append(intervals > 0, True)], intervals[intervals > 0]
    return Clock(_period(intervals), intervals, kept if len(kept) < rows else slice(None), rows - len(kept))


def _period_behind_rounding(times: Floats, intervals: Floats) -> float | None:
    """The period of a steady clock whose stamps were rounded, as 0, 0.02, 0.03, 0.05 are at 60 Hz."""
    period = float(times[-1] - times[0]) / len(intervals)
    off_the_line = np.ptp(times - times[0] - period * np.arange(len(times)))
    resolution = np.ptp(intervals)
    # One dropped or repeated row also gives two kinds of interval, but one kind is then rare.
    rarer_kind = min(np.sum(intervals > period), np.sum(intervals < period))
    return (
        period
        if rarer_kind > 5 and off_the_line < 1.05 * resolution < np.ptp(times) / 5 and _two_kinds(intervals)
        else None
    )


def _two_kinds(intervals: Floats) -> bool:
    from_an_end = np.minimum(intervals - intervals.min(), intervals.max() - intervals)
    return bool(from_an_end.max() < 0.01 * np.ptp(intervals))


def _period(intervals: Floats) -> float:
    """The time that passed over the periods that passed, leaving out long gaps."""
    period = float(np.quantile(intervals, 0.35, method="lower"))  # below the intervals with a dropped row
    for _ in range(3):
        periods = np.maximum(np.rint(intervals / period), 1)
        short = periods <= 3
        period = float(intervals[short].sum() / periods[short].sum())
    return float(f"{period:.12g}")


def common_period(clocks: list[Clock]) -> float:
    """The shortest of the runs' periods."""
    periods = np.array([clock.period for clock in clocks])
    if periods.max() > MAX_PERIOD_RATIO * periods.min():
        raise InputError(
            f"The runs' sample periods range from {periods.min():g} to {periods.max():g} s, more than "
            f"{MAX_PERIOD_RATIO} to 1. Are their times in the same unit?"
        )
    return float(periods.min())


def describe(clocks: list[Clock], dt: float) -> tuple[str, ...]:
    """What was found, the sample period always."""
    periods = np.concatenate([clock.periods for clock in clocks])
    shares = np.concatenate([clock.intervals / clock.period for clock in clocks])
    bridged = periods <= LONGEST_BRIDGE
    jitter = np.std((shares - periods)[bridged])
    runs = f" in {len(clocks)} runs" if len(clocks) > 1 else ""
    notes = [f"The sample period is {dt:.6g} s, over {len(periods) + len(clocks):,} rows{runs}."]
    if slower := sorted({float(f"{clock.period:.3g}") for clock in clocks if clock.period > 1.02 * dt}):
        notes.append(f"Some runs have a longer period: {', '.join(f'{period:g}' for period in slower)} s.")
    if jitter > 1e-4:
        notes.append(f"The clock jitters by {100 * jitter:.2g}% of the period.")
    if dropped := int((periods[bridged] - 1).sum()):
        notes.append(f"Dropped rows were bridged: {dropped:,}.")
    if gaps := int((~bridged).sum()):
        notes.append(f"Long gaps, after which the run starts afresh: {gaps:,}.")
    if skipped := sum(clock.skipped for clock in clocks):
        notes.append(f"Rows with a missing or repeated time were skipped: {skipped:,}.")
    if runaway := sum(clock.runaway for clock in clocks):
        notes.append(f"The plant ran away, so the last {runaway:,} rows were left out.")
    return tuple(notes)
