"""Plant files: JSON, or MATLAB's .mat, with the matrices A and B."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from qpilot import _checks as checks
from qpilot._errors import InputError
from qpilot._runtime.simulated import SimulatedPlant

_MAX_BYTES = 50_000_000


def read_plant(path: str | PathLike[str]) -> SimulatedPlant:
    """Read A and B, and any of Q, R, N, x0 and K_published. A period Ts above zero marks a sampled plant."""
    path = Path(path)
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"it is larger than the limit of {_MAX_BYTES // 10**6} MB.")
        return _plant(_mat(path) if path.suffix.lower() == ".mat" else _json(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON ({error}).") from None


def _mat(path: Path) -> Any:
    import scipy.io
    import scipy.sparse

    try:
        variables = scipy.io.loadmat(path, simplify_cells=True)
    except Exception as error:  # SciPy reports damage in many ways
        raise InputError(f"it cannot be read ({error}). In MATLAB: save(file, 'A', 'B', '-v7').") from None
    return {
        name: value.toarray() if scipy.sparse.issparse(value) else value
        for name, value in variables.items()
        if not name.startswith("__")
    }


def _plant(content: Any) -> SimulatedPlant:
    found = _entries(content)
    if "a" not in found:  # perhaps they are inside one structure
        inner = [entries for value in found.values() if "a" in (entries := _entries(value))]
        found = found | inner[0] if len(inner) == 1 else found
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


def _entries(content: Any) -> dict[str, Any]:
    """A mapping with its names in lower case. Where both cases occur, the capital wins."""
    if not isinstance(content, dict):
        return {}
    names = sorted(set(content) - {"n"}, reverse=True)  # n counts the states, and is not the weight N
    return {name.strip().lower(): content[name] for name in names if content[name] is not None}
