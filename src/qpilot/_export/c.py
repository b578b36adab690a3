"""Fill the C templates that lie beside this file."""

import copy
import re
import textwrap
from importlib.resources import files
from string import Template
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from qpilot._errors import InputError
from qpilot._linear.state_space import StateSpace
from qpilot._runtime.controller import Controller
from qpilot._types import Floats

Precision = Literal["double", "float"]

_STEPS, _CHECK_EVERY, _NEW_SETPOINT_AT, _NAN_AT = 10_000, 20, 100, 120
_TOLERANCE = {"double": 1e-9, "float": 5e-3}  # of each input's spread in the log, plus its rounding


def sources(controller: Controller, name: str, precision: Precision) -> dict[str, str]:
    """The header, the source and the self-test, by file name."""
    if not re.fullmatch(r"[A-Za-z]\w{0,40}", name, re.ASCII):
        raise InputError(f"--name {name!r} must be a C name: a letter, then up to 40 letters, digits or _.")
    words = {
        "name": name,
        "NAME": name.upper(),
        "real": precision,
        "largest": "DBL_MAX" if precision == "double" else "FLT_MAX",
        "dt": repr(float(controller.dt)),
        "outputs": len(controller.y_op),
        "inputs": len(controller.u_op),
        "states": len(controller.law.F),
        "output_names": _strings(controller.output_names),
        "input_names": _strings(controller.input_names),
        "tracks": int(controller.tracks),
        "plant_states": _plant(controller).n,
        "steps": _STEPS,
        "check_every": _CHECK_EVERY,
        "new_setpoint_at": _NEW_SETPOINT_AT,
        "nan_at": _NAN_AT,
    }
    constants = {
        ".h": "",
        ".c": _arrays(_constants(controller), precision),
        "_test.c": _arrays(_rehearsal(copy.copy(controller), precision), "double"),
    }
    templates = files(__package__)
    return {
        name + end: Template((templates / f"controller{end}.in").read_text()).substitute(
            words, constants=text
        )
        for end, text in constants.items()
    }


def _constants(controller: Controller) -> dict[str, Floats]:
    """Every number that the C needs for a step and for a new setpoint."""
    law = controller.law
    return {
        **{name: getattr(controller, name) for name in ("y_op", "u_op")},
        **dict(zip(("u_low", "u_high"), controller.u_limits, strict=True)),
        "first_setpoint": controller.setpoint,
        **{name: getattr(law, name) for name in "FGCN"},
        "K": law.tracking.K,
        "M_regulating": law.regulating.M,
        "M_tracking": law.tracking.M,
        **{name: getattr(law.reach, name) for name in ("effort", "miss", "doubt", "y_slack", "u_slack")},
        "start": law.start,
        "takeover": law.takeover,
        "fade": np.array([law.fade]),
    }


def _plant(controller: Controller) -> StateSpace:
    """The plant of the self-test."""
    return controller.law.plant.nominal.without_lag().augmented()


def _rehearsal(controller: Controller, precision: Precision) -> dict[str, Floats]:
    """The self-test's constants, with what Python commands in the same run."""
    plant, logged, (low, high) = _plant(controller), controller.law.plant, controller.u_limits
    gentle = 0.02 * np.minimum(logged.u_spread, high - low)
    new_setpoint, wild = (controller.setpoint + plant.y_op) / 2, logged.y_spread
    try:
        controller.require_holdable(new_setpoint)
    except InputError:  # the limits leave out the operating point
        new_setpoint = controller.setpoint
    controller.reset(plant.u_op)
    s, commands = np.zeros(plant.n), []
    for step in range(_STEPS + 1):
        if step == _NEW_SETPOINT_AT:
            controller.setpoint = new_setpoint
        y = plant.y_op + plant.C @ s + (wild if step == _STEPS else np.nan if step == _NAN_AT else 0)
        commands.append(controller.step(y))
        with np.errstate(all="ignore"):
            s = plant.F @ s + plant.G @ (commands[-1] - plant.u_op + gentle)
    expected = np.array(commands[::_CHECK_EVERY])
    rounding = (
        100 * np.finfo(precision if precision == "double" else "single").eps * np.abs(expected).max(axis=0)
    )
    return {
        "F": plant.F,
        "G": plant.G,
        "C": plant.C,
        "y_op": plant.y_op,
        "u_op": plant.u_op,
        "load": gentle,
        "new_setpoint": new_setpoint,
        "wild": wild,
        "tolerance": _TOLERANCE[precision] * logged.u_spread + rounding,
        "expected": expected,
    }


def _arrays(arrays: dict[str, Floats], precision: Precision) -> str:
    lines = []
    for name, values in arrays.items():
        size = " * ".join(map(str, values.shape))
        body = textwrap.fill(
            ", ".join(_literals(values, precision)),
            110,
            initial_indent="    ",
            subsequent_indent="    ",
            break_on_hyphens=False,
        )
        lines.append(f"static const {precision} {name}[{size}] = {{\n{body}\n}};")
    return "\n".join(lines)


def _literals(values: ArrayLike, precision: Precision) -> list[str]:
    """The shortest text that reads back exactly. Infinity becomes the largest number there is."""
    kind, suffix = (np.float64, "") if precision == "double" else (np.float32, "f")
    largest = float(np.finfo(kind).max)
    return [str(value) + suffix for value in np.clip(np.ravel(values), -largest, largest).astype(kind)]


def _strings(names: tuple[str, ...]) -> str:
    """An initialiser of C strings, in which every byte that could mean something to C is escaped."""

    def escaped(name: str) -> str:
        data = name[:200].encode(errors="replace")
        return re.sub(rb"[^\w ()\[\]%.,:+-]", lambda byte: b"\\%03o" % ord(byte[0]), data).decode()

    return "{" + ", ".join(f'"{escaped(name)}"' for name in names) + "}"
