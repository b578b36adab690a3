"""Why a log does not support a gain: the cause, the column and the remedy."""

from dataclasses import dataclass

import numpy as np

from qpilot._errors import InputError, NotLearned
from qpilot._lqr.runs import Runs
from qpilot._lqr.windows import RANK_TOLERANCE, Regression, fold
from qpilot._types import Floats

_NONE = 1e-5  # a share of an input's spread that counts as no movement
_LITTLE = 0.15
_PROBE = "`qpilot probe` writes a signal that does."


def require_movement(runs: Runs, rows_needed: int) -> None:
    """Refuse runs that are too short, or in which a column never moves."""
    rows = int((~np.isnan(runs.x).all(axis=1)).sum())
    if rows < rows_needed:
        raise NotLearned(
            f"Too few rows: there are {rows}, and these signals need at least {rows_needed}. Log for longer."
        )
    still = runs.spread <= 1e-14 * np.abs(runs.centre)
    for i in np.flatnonzero(still)[::-1]:
        if i >= len(runs.x_names):
            raise NotLearned(
                f"The input {runs.names[i]} never moves (it stays at {runs.centre[i]:g}), so its effect cannot "
                f"be learned. Leave it out, or repeat the experiment and vary it: {_PROBE}"
            )
        raise NotLearned(
            f"{runs.names[i]} never moves (it stays at {runs.centre[i]:g}). Check its sensor, drive the "
            "plant harder, or leave it out."
        )
    for name, spread in zip(runs.names, runs.spread, strict=True):
        if not 1e-18 < spread < 1e18:
            raise InputError(
                f"{name} varies by {spread:.3g}, outside 1e-18 to 1e18. Give it in another unit."
            )


@dataclass(frozen=True, eq=False)
class Excitation:
    """How independently the columns of standardised runs move."""

    factor: Floats  # the triangular factor of [x, u, 1]
    runs: Runs

    @classmethod
    def of(cls, runs: Runs) -> "Excitation":
        complete = ~(np.isnan(runs.x).any(axis=1) | runs.unknown.any(axis=1))
        table = np.column_stack([runs.x, runs.u, np.ones(len(runs))])
        if complete.mean() < 0.2:
            table[:, : runs.x.shape[1]] = runs.interpolated()
        elif not complete.all():
            table = table[complete]
        return cls(fold(np.zeros((table.shape[1],) * 2), table) / np.sqrt(len(table)), runs)

    def no_probe(self, sensor_variances: Floats) -> str | None:
        return self.input_weakness(_NONE, sensor_variances)

    def require_independence(self) -> None:
        """Refuse runs in which some mix of the columns never moves."""
        if cause := self.input_weakness(_NONE):
            raise NotLearned(cause)
        strength, direction = Regression(self.factor, len(self.factor), 1).weakest_direction()
        if strength <= RANK_TOLERANCE:
            raise NotLearned(
                f"A mix of {main_names(self.runs, direction[:-1])} never moves, so the log cannot say whether a gain "
                "is safe in that direction. Leave out states that follow from the others, or excite the "
                "plant from other starting points."
            )

    def input_weakness(self, least: float = _LITTLE, sensor_variances: Floats | float = 0.0) -> str | None:
        """Names an input that has less than this share of movement of its own, if there is one.

        What the sensors' noise keeps the states from explaining is not the input's own.
        """
        n, columns = self.runs.x.shape[1], np.arange(len(self.factor))
        nearly = "" if least == _NONE else "almost "
        for first in (n, 0):  # against the other inputs, and then against the states too
            for i in columns[n:-1]:
                others = np.delete(columns, i)[first:]
                weights = np.zeros(len(columns))
                weights[others] = np.linalg.lstsq(self.factor[:, others], self.factor[:, i], rcond=1e-9)[0]
                own = np.sum((self.factor[:, i] - self.factor @ weights) ** 2)
                if own >= least**2 + 1.3 * np.sum(weights[:n] ** 2 * sensor_variances):
                    continue
                name, sources = self.runs.names[i], main_names(self.runs, weights[:-1])
                if first:
                    return (
                        f"The inputs {name} and {sources} {nearly}always move together, so their effects cannot "
                        f"be told apart. Vary each on its own: {_PROBE}"
                    )
                return (
                    f"The input {name} follows from {sources}, as under feedback with {nearly}no probe "
                    "or with a lone sine, so its effect cannot be told from the plant's own motion. "
                    f"Add a signal that excites it: {_PROBE}"
                )
        return None

    def unreachable_mode(self, steps: Floats, errors: Floats) -> str | None:
        """Names a mode that does not decay, and whose response to the inputs cannot be told from zero."""
        n = len(steps)
        poles, right = np.linalg.eig(np.eye(n) + steps[:, :n])
        left = np.linalg.pinv(right)
        reach = left @ steps[:, n:]
        for i in np.flatnonzero(np.abs(poles) > 1 - 1e-9):
            gaps = poles[i] - poles
            coupling = right @ (reach / np.where(np.abs(gaps) < 1e-12, np.inf, gaps)[:, None])
            reach_errors = left[i] @ errors @ np.vstack([coupling, np.eye(reach.shape[1])])
            if (np.abs(reach[i]) ** 2 < 9 * np.mean(np.abs(reach_errors) ** 2, axis=0) + 1e-24).all():
                return (
                    f"As far as the data show, the plant cannot be stabilised: a mode of "
                    f"{main_names(self.runs, left[i])} does not decay, and no input reaches it. Add an actuator that "
                    "does, or drive the inputs harder."
                )
        return None


def main_names(runs: Runs, weights: Floats) -> str:
    """The few columns that weigh most."""
    sizes = np.abs(weights)
    return ", ".join(runs.names[i] for i in sorted(np.argsort(-sizes)[:4]) if sizes[i] >= 0.2 * sizes.max())


def hidden_states(sign: str) -> str:
    return (
        f"The plant has hidden states: {sign}, which a gain on the named states cannot see. Name the missing "
        "states, or use --outputs (learn_output_lqr) in place of --states."
    )


def far_from_linear(name: str) -> str:
    return (
        f"The plant is far from linear over this log: no linear law explains how {name} moves. "
        "Log smaller movements about one operating point."
    )


def no_effect(names: tuple[str, ...]) -> str:
    return (
        f"There is too much noise to see any effect of {', '.join(names)}. Check that these are the plant's "
        "inputs, and log for longer or with a larger probe."
    )


def too_noisy(name: str, rows: int, rows_wanted: int) -> str:
    if rows < rows_wanted:
        return f"Too few rows: {rows} cannot average out the noise in {name}. Log for longer."
    return (
        f"There is too much noise, most of all in {name}, for how far the inputs moved the plant. Log for "
        "longer, or with a larger probe; `qpilot probe --from RESULT` aims one at what is least sure."
    )
