"""The self-test's run: what Python commands in closed loop, on the plant that the data imply.

The C replays the readings, and is told at nearly every step that Python's command was applied. So its errors do not
add up, and it needs no plant. Every number that it is given has 32 bits, so that each build sees the same ones.
"""

import copy
import warnings

import numpy as np
from numpy.typing import ArrayLike

from qpilot._errors import InputError
from qpilot._runtime.controller import Controller
from qpilot._types import Floats

STEPS = 200  # with two inputs and two outputs, the record takes a tenth of an Uno's flash
SCRIPT = {
    "NEW_SETPOINT_AT": 30,
    "NAN_AT": 60,
    "MANUAL_AT": 80,
    "MANUAL_END": 85,
    "RAMP_AT": 100,
    "RAMP_END": 130,
    "ROWS_AHEAD": 3,
    "FAR_AT": 160,
    "PLAIN_EVERY": 16,
}
_WILD_AT, _DISTURBED_AT = 70, 45
_LOAD, _MOVE, _FAR, _RUN_AWAY, _WILD = 0.02, 0.1, 1, 10, 1e3  # in spreads
_MOST_ASKED = (
    10  # of an input's spread, by a move of the setpoint: a larger one would leave nothing unclipped
)
_TOLERANCE = {32: 5e-3, 64: 1e-7}  # of each input's spread, beside what the rounding of the setpoint does
_ROUNDINGS = 8


def rehearsal(original: Controller) -> dict[str, Floats]:
    """The self-test's constants."""
    controller, law, at = copy.copy(original), original.law, SCRIPT
    logged, plant = law.plant, law.plant.nominal.without_lag().augmented()
    start = np.where(law.free, controller.y_op, controller.setpoint)
    move = (np.eye(plant.p) - law.reach.miss) @ (np.where(start > controller.y_op, -1, 1) * logged.y_spread)
    move /= max(1, np.abs(law.N @ move / logged.u_spread).max() / _MOST_ASKED)
    ramp = 1 + np.arange(at["RAMP_END"] - at["RAMP_AT"] + at["ROWS_AHEAD"]) / (at["RAMP_END"] - at["RAMP_AT"])
    references, far_off = _in_32_bits(start + _MOVE * np.outer(ramp, move)), _in_32_bits(start + _FAR * move)
    applied = u_at_first = _in_32_bits(np.clip(controller.holding(start), *controller.u_limits))
    load = _LOAD * np.minimum(logged.u_spread, np.ptp(controller.u_limits, axis=0))
    state, resting = np.zeros(plant.n), law.effect(u_at_first)

    controller.reset(applied)
    readings, commands, d = [], [], law.d_op
    for step in range(STEPS):
        y = start + plant.C @ state + _WILD * logged.y_spread * (step == _WILD_AT)
        readings.append(_in_32_bits([*y, *(d + _LOAD * law.gate[plant.p :] * (step >= _DISTURBED_AT))]))
        y, loads = np.split(readings[-1] + (np.nan if step == at["NAN_AT"] else 0), [plant.p])
        if step == at["NEW_SETPOINT_AT"]:
            _try_setpoint(controller, np.where(law.free, np.nan, references[0]))
        if at["MANUAL_AT"] <= step < at["MANUAL_END"]:
            applied = u_at_first
        rows = far_off[None] if step == at["FAR_AT"] else None
        if at["RAMP_AT"] <= step < at["RAMP_END"]:
            rows = references[step - at["RAMP_AT"] :][: at["ROWS_AHEAD"]]

        if step % at["PLAIN_EVERY"] == 1 and rows is None:
            commands.append(controller.step(y))
        else:
            reference = None if rows is None else np.where(law.free, np.nan, rows)
            commands.append(controller.step(y, applied, loads if len(loads) else None, reference))
        applied = commands[-1]
        state = plant.F @ state + plant.G @ (law.effect(applied) - resting + load)
        state /= max(1, np.abs(plant.C @ state / logged.y_spread).max() / _RUN_AWAY)

    rounded = np.abs(commands).max(axis=0) + np.abs(law.N) @ np.abs(start)
    return {
        "u_at_first": u_at_first,
        "references": references,
        "far_off": far_off,
        "readings": np.array(readings),
        "commands": np.array(commands),
        **{
            f"tolerance_in_{bits}_bits": share * logged.u_spread
            + _ROUNDINGS * np.finfo(f"float{bits}").eps * rounded
            for bits, share in _TOLERANCE.items()
        },
    }


def _in_32_bits(values: ArrayLike) -> Floats:
    return np.asarray(values, np.float32).astype(float)


def _try_setpoint(controller: Controller, setpoint: Floats) -> None:
    """One that is refused leaves the old one, in C as here."""
    with warnings.catch_warnings(action="ignore"):
        try:
            controller.setpoint = setpoint
        except InputError:
            return
