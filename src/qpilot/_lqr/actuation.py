"""The inputs as the plant felt them, under each timing that might be the true one."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from qpilot._lqr.runs import Runs
from qpilot._lqr.timing import Timing, lag_weights

MAX_DELAY = 12  # samples
_MAX_SUSPECTS = 6  # inputs that are each given a timing of their own


def felt(runs: Runs, timing: Timing, slopes: bool = False) -> Runs:
    """The runs with u[k] replaced by the mean input that acted during period k.

    With `slopes`, a smooth input's change over the period follows as a further input.
    """
    if timing == Timing.prompt(runs.u.shape[1]):
        return runs
    age = runs.age()[:, None]
    source = np.arange(len(runs))[:, None] - np.minimum(timing.delay, age)
    u, unknown = np.take_along_axis(runs.u, source, 0), np.take_along_axis(runs.unknown, source, 0)
    unknown |= age < timing.delay  # what came before the log is unknown
    if any(timing.lag):
        from qpilot._lqr.noisy.kalman import lagged

        left, mean = lag_weights(np.array(timing.lag))
        u += mean * (lagged(u, runs.first, left) - u)
    if not timing.smooth:
        return replace(runs, u=u, unknown=unknown)
    changes = np.diff(u, axis=0, append=u[-1:])
    unknown[:-1] |= unknown[1:] & ~runs.first[1:, None]
    runs = replace(runs, u=u + changes / 2, unknown=unknown)
    return runs.with_inputs(changes) if slopes else runs


Changes = Callable[[int, float], Iterable[tuple[int, float]]]  # from a delay and a lag to others


def alternatives(timing: Timing, suspects: Iterable[int], changes: Changes) -> list[Timing]:
    """Timings that differ from this one in smoothness, in all inputs alike, or in one suspect input."""
    groups = [[i] for i in suspects][:_MAX_SUSPECTS]
    groups += [list(range(len(timing.delay)))] * bool(groups)
    found = [replace(timing, smooth=not timing.smooth)]
    for group in groups:
        for delay, lag in changes(timing.delay[group[0]], timing.lag[group[0]]):
            if 0 <= delay <= MAX_DELAY and lag >= 0:
                delays = tuple(delay if i in group else old for i, old in enumerate(timing.delay))
                lags = tuple(lag if i in group else old for i, old in enumerate(timing.lag))
                found.append(Timing(delays, lags, timing.smooth))
    return [other for other in dict.fromkeys(found) if other != timing]


def any_delay(delay: int, lag: float) -> list[tuple[int, float]]:
    return [(other, lag) for other in range(MAX_DELAY + 1)]


def nearby(delay: int, lag: float) -> list[tuple[int, float]]:
    lags = [lag * factor for factor in (0.4, 0.7, 0.9, 1.1, 1.4, 2.5)] if lag else [0.3]
    delays = [(delay + shift, lag) for shift in (-1, 1, 2, 4)]
    return [
        (0, 0.0),
        *delays,
        *((delay, other) for other in lags),
        (delay - 1, lag + 1),
        (delay + 1, max(lag - 1, 0.0)),
    ]


def describe(timing: Timing, runs: Runs) -> tuple[str, ...]:
    notes = [f"The inputs are {'smooth' if timing.smooth else 'held'} between rows."]
    for name, delay, lag in zip(runs.u_names, timing.delay, timing.lag, strict=True):
        if delay:
            notes.append(
                f"{name} acts after a delay of {delay} sample{'s' * (delay > 1)} ({delay * runs.dt:.3g} s)."
            )
        if lag:
            notes.append(
                f"{name} acts through a lag of about {lag * runs.dt:.2g} s, which the bound allows for."
            )
    return tuple(notes)
