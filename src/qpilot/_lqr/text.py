"""A learned gain in words and columns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from qpilot._types import Floats

if TYPE_CHECKING:
    from qpilot._lqr.result import LQRResult


def describe(result: "LQRResult") -> str:
    fit = result.fit
    parts = [verdict(result), "The law is u = u_op - K (x - x_op)."]
    if result.K is not None:
        parts.append(
            "K, the continuous-time optimum:\n" + columns(result.K, fit.input_names, fit.state_names)
        )
    parts.append(
        f"K_sampled, the best gain to hold for {result.dt:.6g} s. Run this one on a rig:\n"
        + columns(result.K_sampled, fit.input_names, gain_columns(result))
    )
    if any(result.delay):
        parts.append(
            "The last columns act on past inputs, less u_op. result.controller() keeps them for you."
        )
    parts.append(
        f"x_op: {named(fit.state_names, result.x_op)}\nu_op: {named(fit.input_names, result.u_op)}\n"
        f"{'Poles' if result.K is not None else 'Sampled poles'}: "
        + ", ".join(_pole(pole) for pole in result.poles if pole.imag >= 0)
    )
    if result.validation:
        parts.append(validation(result.validation))
    if fit.notes:
        parts.append("\n".join(f"- {note}" for note in fit.notes))
    return "\n\n".join(parts)


def verdict(result: "LQRResult") -> str:
    if result.cause:
        return "DOUBTFUL: the data do not support this gain. Do not run it."
    return (
        f"With 95% confidence, this gain costs at most {percent(result.excess_cost)} more than the optimum."
    )


def validation(shares: dict[str, float]) -> str:
    scores = ", ".join(f"{share:.1%} of {name}" for name, share in shares.items())
    return f"Of the variation in the other run, the model predicts {scores}."


def percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def gain_columns(result: "LQRResult") -> list[str]:
    """What each column of `K_sampled` multiplies."""
    inputs = zip(result.fit.input_names, result.delay, strict=True)
    return [*result.fit.state_names, *(f"{name}[k-{k + 1}]" for name, delay in inputs for k in range(delay))]


def named(names: Sequence[str], values: Floats) -> str:
    return ", ".join(f"{name} = {value:.6g}" for name, value in zip(names, values, strict=True))


def columns(matrix: Floats, row_names: Sequence[str], column_names: Sequence[str]) -> str:
    """Four decimals, or an exponent in a column where those would hide the digits."""
    styles = [".4f" if 0.01 <= size < 1e6 else ".4e" for size in np.abs(matrix).max(axis=0)]
    cells = [["", *column_names]]
    cells += [[name, *map(format, row, styles)] for name, row in zip(row_names, matrix, strict=True)]
    widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
    return "\n".join("".join(map(str.rjust, row, widths)) for row in cells)


def _pole(pole: complex) -> str:
    return f"{pole.real:.4g}" + (f" +/- {pole.imag:.4g}j" if pole.imag else "")
