"""Plant files: JSON, or MATLAB's .mat, with the matrices A and B."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from qpilot import _checks as checks
from qpilot._errors import InputError
from qpilot._io.matlab import Unread, read_matlab
from qpilot._runtime.simulated import SimulatedPlant

_MAX_BYTES = 50_000_000
_NAMES = ("A", "B", "Q", "R", "N", "x0", "Ts", "dt", "sampled", "K_published")


def read_plant(path: str | PathLike[str]) -> SimulatedPlant:
    """Read A and B, and any of Q, R, N, x0 and K_published. A period Ts above zero marks a sampled plant."""
    path = Path(path)
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"it is larger than the limit of {_MAX_BYTES // 10**6} MB.")
        is_matlab = path.suffix.lower() == ".mat"
        return _plant(read_matlab(path) if is_matlab else _json(path), is_matlab)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON ({error}).") from None


def _plant(content: Any, is_matlab: bool) -> SimulatedPlant:
    found = _entries(content, is_matlab)
    if "a" not in found and isinstance(content, dict):  # perhaps they are inside one structure
        inner = [entries for value in content.values() if "a" in (entries := _entries(value, is_matlab))]
        found = found | inner[0] if len(inner) == 1 else found
    found = {name: _dense(name, value) for name, value in found.items()}
    if missing := [name.upper() for name in "ab" if name not in found]:
        raise InputError(
            f"it holds no matrix named {' or '.join(missing)}. A plant file needs A and B as plain matrices; "
            "for a MATLAB ss object, take them out with ssdata."
        )
    if "dt" in found and "ts" not in found and not isinstance(found.get("sampled"), bool):
        raise InputError(
            'with dt it is unclear whether A and B are sampled. Add "sampled": true or false, or name a '
            "sampled plant's period Ts."
        )
    period = checks.vector("Ts", found.get("ts", found.get("dt", 0)), 1).item()
    plant = SimulatedPlant.checked(found["a"], found["b"])
    published = found.get("k_published")
    return SimulatedPlant(
        plant.A,
        plant.B,
        sampled=bool(found.get("sampled", period)),
        dt=period if period > 0 else None,  # MATLAB writes −1 for a period that is not known
        Q=found.get("q"),
        R=found.get("r"),
        N=found.get("n"),
        x0=found.get("x0"),
        K_published=None if published is None else checks.matrix("K_published", published, plant.B.T.shape),
    )


def _entries(content: Any, is_matlab: bool) -> dict[str, Any]:
    """What a plant may hold, by its name in lower case. Where both cases occur, the capital wins.

    A MATLAB workspace is full of other variables, so there the case must be right; only `ss` writes a and b.
    """
    if not isinstance(content, dict):
        return {}
    spellings = (*_NAMES, "a", "b") if is_matlab else [name.lower() for name in _NAMES]
    names = sorted(set(content) - {"n"}, reverse=True)  # n counts the states, and is not the weight N
    known = (name for name in names if (name if is_matlab else name.strip().lower()) in spellings)
    return {name.strip().lower(): content[name] for name in known if content[name] is not None}


def _dense(name: str, value: Any) -> Any:
    if isinstance(value, Unread):
        raise InputError(f"{name.upper()} cannot be read. {value.reason}")
    if not hasattr(value, "toarray"):
        return value
    if max(value.shape) > checks.MAX_SIGNALS:
        raise InputError(f"{name.upper()} has shape {value.shape}; the limit is {checks.MAX_SIGNALS} states.")
    return value.toarray()
