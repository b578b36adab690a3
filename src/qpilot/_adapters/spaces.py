"""Gymnasium's spaces as numbered states and actions."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from qpilot._errors import InputError
from qpilot._tabular import checks
from qpilot._tabular.coding import Bins, Coding, Integers, Product
from qpilot._types import Floats

CELLS = 10_000  # the real numbers of an observation share about this many
MAX_BINS = 40  # in one dimension, by default
SURVEY_STEPS = 1_000
UNBOUNDED = 1e9  # environments write "no bound" as infinity, or as the largest float


def action_coding(space: gym.Space[Any]) -> Integers | Product:
    def refuse(box: spaces.Box, path: tuple[Any, ...]) -> Coding:
        raise InputError(
            f"A table needs a finite set of actions, but these are real numbers: {box}. Wrap the environment "
            "in gymnasium.wrappers.DiscretizeAction, or learn a linear controller with `qpilot online`."
        )

    coding: Any = _coding(space, (), refuse, MAX_BINS * CELLS)
    return coding  # type: ignore[no-any-return]


def observation_coding(env: gym.Env[Any, Any], bins: Any, play: Callable[[int], list[Any]]) -> Coding:
    """Cut real numbers into `bins`. Where one has no bounds, `play` shows what range random actions give."""
    boxes: list[spaces.Box] = []
    whole_range = MAX_BINS if bins is not None else CELLS
    _coding(env.observation_space, (), lambda box, _: boxes.append(box) or Bins(()), whole_range)  # type: ignore[func-returns-value]
    cuts = _checked_bins(bins, sum(box.low.size for box in boxes))
    survey = cache(partial(play, SURVEY_STEPS))

    def cut(box: spaces.Box, path: tuple[Any, ...]) -> Bins:
        def seen(i: int) -> Floats:
            return np.array([np.ravel(_part(observation, path))[i] for observation in survey()], float)

        bounds = enumerate(zip(box.low.ravel().tolist(), box.high.ravel().tolist(), strict=True))
        return Bins(tuple(_edges(next(cuts), low, high, partial(seen, i)) for i, (low, high) in bounds))

    return _coding(env.observation_space, (), cut, whole_range)


def _coding(
    space: gym.Space[Any],
    path: tuple[Any, ...],
    cut: Callable[[spaces.Box, tuple[Any, ...]], Coding],
    whole_range: int,
) -> Coding:
    """`cut` deals with a Box, unless it holds whole numbers with at most `whole_range` values each."""
    match space:
        case spaces.Discrete():
            return _integers(space.start, space.n, space)
        case spaces.MultiDiscrete():
            return _integers(space.start, space.nvec, space)
        case spaces.MultiBinary():
            return _integers(np.zeros(space.shape), np.full(space.shape, 2), space)
        case spaces.Box():
            counts = (
                space.high.astype(float) - space.low.astype(float) + 1
                if space.dtype.kind in "biu"
                else np.inf
            )
            return _integers(space.low, counts, space) if np.all(counts <= whole_range) else cut(space, path)
        case spaces.Tuple():
            return Product(
                tuple(_coding(part, (*path, i), cut, whole_range) for i, part in enumerate(space.spaces))
            )
        case spaces.Dict():
            parts = tuple(_coding(part, (*path, key), cut, whole_range) for key, part in space.items())
            return Product(parts, tuple(space.keys()))
    raise InputError(
        f"A table cannot number the space {space}. It takes Discrete, MultiDiscrete, MultiBinary and Box, "
        "and a Tuple or Dict of those."
    )


def _integers(starts: Any, counts: Any, space: gym.Space[Any]) -> Integers:
    return Integers(
        tuple(map(int, np.ravel(starts))),
        tuple(map(int, np.ravel(counts))),
        space.shape or (),
        str(space.dtype),
    )


def _checked_bins(bins: Any, dimensions: int) -> Iterator[Any]:
    """For each real number, a count of bins or the edges between them."""
    if bins is None:  # an even count puts an edge in the middle, where a sign changes
        bins = min(MAX_BINS, max(2, 2 * int(CELLS ** (1 / max(dimensions, 1)) / 2 + 1e-9)))
    each = list(bins) if np.iterable(bins) else [bins]
    if len(each) not in (1, dimensions):
        raise InputError(f"bins has {len(each)} entries, but an observation holds {dimensions} real numbers.")
    each = [_checked_edges(one) if np.iterable(one) else checks.whole("bins", one, 1, 10**6) for one in each]
    each = each * dimensions if len(each) == 1 else each
    cells = math.fsum(math.log2(one if isinstance(one, int) else len(one) + 1) for one in each)
    what = f"A table over {dimensions:,} real numbers"
    checks.fits_in_memory(int(200 * 2 ** min(cells, 99)), what, "Observe fewer of them, or use fewer bins.")
    return iter(each)


def _checked_edges(edges: Any) -> tuple[float, ...]:
    array = checks.finite_array("bins", edges)
    if array.ndim != 1 or (np.diff(array) <= 0).any():
        raise InputError(f"The edges of bins must be a rising list of numbers, not {edges!r}.")
    return tuple(array.tolist())


def _edges(
    bins: int | tuple[float, ...], low: float, high: float, seen: Callable[[], Floats]
) -> tuple[float, ...]:
    """Equal bins between the bounds. A missing bound is set from the values that random play shows."""
    if isinstance(bins, tuple):
        return bins
    if max(-low, high) >= UNBOUNDED:
        values = seen()
        values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        least, most = np.quantile(values, [0.05, 0.95]) if np.ptp(values) else values[0] + [-1, 1]
        if least < 0 < most:
            least, most = min(least, -most), max(most, -least)
        low, high = low if low > -UNBOUNDED else least, high if high < UNBOUNDED else most
    return tuple(np.linspace(low, high, bins + 1)[1:-1].tolist())


def _part(observation: Any, path: tuple[Any, ...]) -> Any:
    return _part(observation[path[0]], path[1:]) if path else observation
