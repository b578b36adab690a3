"""The margins and the step response of a result's controller."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qpilot._lqr.control.controller import Controller
from qpilot._lqr.control.margins import Margins
from qpilot._report.page import Page, label
from qpilot._types import Floats

_SHOWN = 6  # signals in a panel
_POINTS = 600


def fill_controller(result: Any, page: Page) -> None:
    """For a result of the full state or of outputs."""
    controller: Controller = result.controller()
    rows = _margin_rows(controller, "regulating")
    controller.setpoint = controller.y_op
    page.heading("Margins")
    page.paragraph(
        "How much one input's path may change before the loop turns unstable, on the plant that the data imply. "
        "The controller regulates about the operating point until it is given a setpoint, and then tracks."
    )
    page.table(["Input", "Mode", "Gain", "Phase", "Delay"], rows + _margin_rows(controller, "tracking"))

    page.heading("Step response")
    if not controller.law.holding.count:
        page.paragraph("The log shows no lasting effect of the inputs, so no other setpoint can be held.")
        return
    caption = (
        "Left: a step in the setpoint. Right: a constant load on every input, which the integral action notices "
        f"in about {controller.integral_time:.3g} s. Each signal is a deviation from the operating point, over "
        "its spread in the log. Limits are left out."
    )
    with page.figure(caption, 5) as figure:
        draw_steps(controller, figure)


def draw_steps(controller: Controller, figure: Figure) -> None:
    loop, holding = controller.loop, controller.law.holding
    change = loop.model.C @ holding.states @ (loop.y_spread * _held_best(controller))
    notice = controller.integral_time / loop.dt if holding.count else 0
    cases = {
        "New setpoint": (change, 0 * loop.u_op, 6 * holding.time),
        "Constant load": (0 * change, loop.u_spread / 4, 5 * (holding.time + notice)),
    }
    panels = figure.subplots(2, 2, sharex="col")
    for (top, bottom), (title, (setpoint, load, steps)) in zip(panels.T, cases.items(), strict=True):
        t, y, u = _response(controller, setpoint, load, steps)
        for name, signal, goal in zip(
            controller.output_names[:_SHOWN], (y / loop.y_spread).T, setpoint / loop.y_spread, strict=False
        ):
            (line,) = top.plot(t, signal, label=label(name))
            top.axhline(goal, color=line.get_color(), linestyle=":", linewidth=0.8)
        for name, signal in zip(controller.input_names[:_SHOWN], (u / loop.u_spread).T, strict=False):
            bottom.plot(t, signal, label=label(name), drawstyle="steps-post")
        top.set_title(title, loc="left")
        bottom.set_xlabel("time (s)")
    for axes, signals in zip(panels[:, 0], ("outputs", "inputs"), strict=True):
        axes.set_ylabel(f"{signals}, in spreads")
        axes.legend()


def _held_best(controller: Controller) -> Floats:
    """Picks the first output that the inputs can move well."""
    movable = 1 - np.diag(controller.law.holding.miss)
    return np.eye(1, len(movable), int(np.argmax(movable >= movable.max() / 2))).ravel()


def _response(controller: Controller, setpoint: Floats, load: Floats, steps: float) -> tuple[Any, ...]:
    """t, y − y_op and u − u_op on the implied plant, from rest."""
    plant, stride = controller.loop.plant, int(steps // _POINTS) + 1
    joint, K = controller.law.tracking.feedback.around(plant)
    push = controller.law.holding.N @ setpoint
    final = joint.steady_states(K, joint.G @ push + np.pad(plant.G @ load, (0, joint.n - plant.n)))
    jump, states = np.linalg.matrix_power(joint.F - joint.G @ K, stride), [0 * final]
    for _ in range(max(int(steps / stride), 10)):
        states.append(final + jump @ (states[-1] - final))
    return (
        np.arange(len(states), dtype=np.float64) * stride * controller.dt,
        states @ joint.C.T,
        push - states @ K.T,
    )


def _margin_rows(controller: Controller, mode: str) -> list[list[str]]:
    pairs = zip(controller.input_names, controller.margins(), strict=True)
    return [[name, mode, *_in_words(margins)] for name, margins in pairs]


def _in_words(margins: Margins) -> list[str]:
    texts = [
        f"×{margins.gain_down:.2g} to ×{margins.gain_up:.3g}",
        f"{margins.phase:.0f}°",
        f"{margins.delay:.3g} s",
    ]
    return [text.replace("inf", "∞") for text in texts]
