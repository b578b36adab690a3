"""A probe file: a header, a column of times, and a column for each input."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qpilot import _checks as checks
from qpilot._errors import InputError
from qpilot._io.logs import read_log
from qpilot._io.logs.log import MAX_ROWS, matches
from qpilot._io.logs.text import column_names
from qpilot._types import Floats

_ROUNDING = 0.1  # of the period, by which a row's time may be off


@dataclass(frozen=True, eq=False)
class ProbeFile:
    names: tuple[str, ...]
    dt: float
    rows: Floats  # one for each period


def read_probe(path: Path, dt: float | None = None) -> ProbeFile:
    """Given `dt`, each row holds until the time of the next, so a bump test takes a few lines."""
    try:
        header = column_names(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    clock = [*matches("time", header), *matches("t", header)][:1]
    inputs = [i + 1 for i, name in enumerate(header) if name and [i] != clock]
    if not (clock and inputs):
        raise InputError(f"{path} needs a header that names the column 'time' and each input.")
    log = read_log(path, inputs, clock[0] + 1)
    assert log.times is not None
    t = log.times - log.times[0]
    if len(bad := np.flatnonzero(np.isnan(log.values).any(axis=1) | ~(np.diff(t, prepend=-1) > 0))):
        raise InputError(
            f"{path}: row {bad[0] + 1} needs a later time than the last, and a number for each input."
        )
    if dt is not None:
        return _held(log.names, t, log.values, checks.seconds("--dt", dt))
    period = float(f"{t[-1] / max(len(t) - 1, 1):.12g}")
    if not np.abs(t - period * np.arange(len(t))).max() < _ROUNDING * period:
        raise InputError(f"The times in {path} are not evenly spaced. Give the device's period with --dt.")
    return ProbeFile(log.names, period, log.values)


def _held(names: tuple[str, ...], t: Floats, values: Floats, dt: float) -> ProbeFile:
    if t[-1] / dt >= MAX_ROWS:
        raise InputError(f"The probe lasts {t[-1] / dt:.3g} periods of {dt:g} s; the limit is {MAX_ROWS:,}.")
    starts = np.rint(t / dt).astype(int)
    return ProbeFile(names, dt, np.repeat(values, np.diff(starts, append=starts[-1] + 1), axis=0))
