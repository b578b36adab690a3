"""The margins and the step response of a result's controller."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qpilot._control_law.description import ControlLaw
from qpilot._control_law.law import ObserverFeedback
from qpilot._control_law.loop import Loop
from qpilot._linear.margins import Margins
from qpilot._report.page import Page, label
from qpilot._types import Floats

_SHOWN = 6  # signals in a panel
_POINTS = 600


def fill_controller(law: ControlLaw, page: Page) -> None:
    plant = law.plant
    rows = [
        [name, title, *_in_words(margins)]
        for title, mode in (("regulating", law.regulating), ("tracking", law.tracking))
        for name, margins in zip(plant.input_names, Loop.of(law, mode).margins(), strict=True)
    ]
    page.heading("Margins")
    page.paragraph(
        "How much one input's path may change before the loop turns unstable, on the plant that the data imply. "
        "The controller regulates about the operating point until it is given a setpoint, and then tracks."
    )
    page.table(["Input", "Mode", "Gain", "Phase", "Delay"], rows)

    page.heading("Step response")
    if not law.N.any():
        page.paragraph("The log shows no lasting effect of the inputs, so no other setpoint can be held.")
        return
    caption = (
        "Left: a step in the setpoint. Right: a constant load on every input, which the integral action notices "
        f"in about {law.tracking.integral_time * plant.nominal.dt:.3g} s. Each signal is a deviation from the "
        "operating point, over its spread in the log. Limits are left out."
    )
    with page.figure(caption, 5) as figure:
        draw_steps(law, figure)


def draw_steps(law: ControlLaw, figure: Figure) -> None:
    plant, target = law.plant, law.reach
    reach = np.eye(len(target.miss)) - target.miss  # from a setpoint to the outputs that are held
    movable = np.diag(reach) >= np.diag(reach).max() / 2
    change = (reach * plant.y_spread)[
        :, movable.argmax()
    ]  # of the first output that the inputs can move well
    notice = law.tracking.integral_time if law.N.any() else 0
    cases = {
        "New setpoint": (change, 0 * plant.u_spread, 6 * law.response_time),
        "Constant load": (0 * change, plant.u_spread / 4, 5 * (law.response_time + notice)),
    }
    panels = figure.subplots(2, 2, sharex="col")
    for (top, bottom), (title, (setpoint, load, steps)) in zip(panels.T, cases.items(), strict=True):
        t, y, u = _response(law, setpoint, load, steps)
        for name, signal, goal in zip(
            plant.output_names[:_SHOWN], (y / plant.y_spread).T, setpoint / plant.y_spread, strict=False
        ):
            (line,) = top.plot(t, signal, label=label(name))
            top.axhline(goal, color=line.get_color(), linestyle=":", linewidth=0.8)
        for name, signal in zip(plant.input_names[:_SHOWN], (u / plant.u_spread).T, strict=False):
            bottom.plot(t, signal, label=label(name), drawstyle="steps-post")
        top.set_title(title, loc="left")
        bottom.set_xlabel("time (s)")
    for axes, signals in zip(panels[:, 0], ("outputs", "inputs"), strict=True):
        axes.set_ylabel(f"{signals}, in spreads")
        axes.legend()


def _response(law: ControlLaw, setpoint: Floats, load: Floats, steps: float) -> tuple[Any, ...]:
    """t, y − y_op and u − u_op on the implied plant, from rest."""
    plant, stride = law.plant.nominal.augmented(), int(steps // _POINTS) + 1
    joint, K = ObserverFeedback(
        plant.with_matrices(law.F, law.G, law.C), law.tracking.M, law.tracking.K
    ).around(plant)
    feedforward = law.N @ setpoint
    final = joint.steady_states(K, joint.G @ feedforward + np.pad(plant.G @ load, (0, joint.n - plant.n)))
    jump, states = np.linalg.matrix_power(joint.F - joint.G @ K, stride), [0 * final]
    for _ in range(max(int(steps / stride), 10)):
        states.append(final + jump @ (states[-1] - final))
    t = np.arange(len(states), dtype=np.float64) * stride * plant.dt
    return t, states @ joint.C.T, feedforward - states @ K.T


def _in_words(margins: Margins) -> list[str]:
    texts = [
        f"×{margins.gain_down:.2g} to ×{margins.gain_up:.3g}",
        f"{margins.phase:.0f}°",
        f"{margins.delay:.3g} s",
    ]
    return [text.replace("inf", "∞") for text in texts]
