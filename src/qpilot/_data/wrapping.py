"""Angles and counters that wrap around, such as from π to −π or from 4095 to 0."""

from collections.abc import Sequence

import numpy as np

from qpilot._types import Floats

_TURNS = np.array(
    [2 * np.pi, 360, *2.0 ** np.arange(8, 33)]
)  # radians, degrees, and counters of 8 to 32 bits
_SAME_TURN = 0.02  # a relative difference
_USUAL_MOVE, _LARGEST_MOVE = 0.99, 3  # once unwrapped, no move is over thrice that quantile of the others
_SMOOTH = 0.2  # of a turn: the usual move must be less, or a wrap cannot be told from a move
_IN_BETWEEN = 0.1  # the share of rows in the middle half of the range, which a square wave lacks
_FEWEST_ROWS = 20
_DIGITS = 3  # of a turn that is none of the usual ones, such as 1 or 4000


def turn_of(runs: Sequence[Floats]) -> float:
    """The step by which a signal wraps in these runs, or 0 if it does not."""
    runs = [run[~np.isnan(run)] for run in runs]
    span, moves = max(map(np.max, runs)) - min(map(np.min, runs)), np.concatenate([*map(np.diff, runs)])
    is_jump = np.abs(moves) > span / 2
    if len(moves) < _FEWEST_ROWS or not is_jump.any() or is_jump.mean() > 1 / 2:
        return 0.0
    usual, jumps = np.quantile(np.abs(moves[~is_jump]), _USUAL_MOVE), np.flatnonzero(is_jump)
    turn = np.median(np.abs(moves[jumps] - np.interp(jumps, np.flatnonzero(~is_jump), moves[~is_jump])))
    if (known := np.abs(_TURNS / turn - 1) < _SAME_TURN).any():
        turn = _TURNS[known][0]
    else:
        values = np.concatenate(runs)
        if np.mean(np.abs(values - values.min() - span / 2) < span / 4) < _IN_BETWEEN:
            return 0.0
        turn = float(f"{turn:.{_DIGITS}g}")
    left = np.abs(np.abs(moves[jumps]) - turn).max()
    return float(turn) if usual < _SMOOTH * turn and left <= _LARGEST_MOVE * usual else 0.0


def unwrap(runs: Sequence[Floats], turn: float) -> None:
    """In place. Each run is put within half a turn of the first, so that an angle at rest is one angle."""
    for run in runs:
        known = ~np.isnan(run)
        run[known] = np.unwrap(run[known], period=turn)
        run -= turn * np.rint((np.nanmedian(run) - np.nanmedian(runs[0])) / turn)
