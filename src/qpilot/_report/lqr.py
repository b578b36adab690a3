"""The report of a gain learned from a log of the full state."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qpilot._lqr import text
from qpilot._lqr.result import LQRResult
from qpilot._report.controller import fill_controller
from qpilot._report.page import BLUE, GREY, ORANGE, Page, label
from qpilot._report.signals import fill_data

TITLE = "A gain learned from a log"
_SHOWN = 6  # states in the response


def draw(result: LQRResult, figure: Figure) -> None:
    poles, response = figure.subplots(1, 2, width_ratios=(2, 3))
    _draw_poles(result, poles)
    _draw_response(result, response)


def fill(result: LQRResult, page: Page) -> None:
    fit = result.fit
    if not result.cause:
        page.verdict(text.verdict(result), good=True)
    _fill_gains(result, page)

    fill_data(page, fit, fit.state_names, result.validation)

    page.heading("The closed loop")
    caption = (
        "Left: the poles, without and with the gain. Right: the return to the operating point under "
        "K_sampled, from a start at which each state is off by its spread in the log."
    )
    with page.figure(caption, 4) as figure:
        draw(result, figure)
    fill_controller(result, page)


def _fill_gains(result: LQRResult, page: Page) -> None:
    fit = result.fit
    page.heading("The gain")
    page.paragraph(
        f"The law is u = u_op − K (x − x_op). K_sampled is the best gain to hold for {result.dt:.6g} s, and the "
        "one to run on a rig. Each entry is followed by its standard deviation."
    )
    rows = zip(fit.input_names, result.K_sampled, result.K_sampled_error, strict=True)
    page.table(
        ["K_sampled", *text.gain_columns(result)],
        ([name, *map("{:.4g} ± {:.2g}".format, gains, errors)] for name, gains, errors in rows),
    )
    if result.K is not None:
        page.table(
            ["K, in continuous time", *fit.state_names],
            ([name, *gains] for name, gains in zip(fit.input_names, result.K, strict=True)),
        )
    page.table(["", *fit.state_names, *fit.input_names], [["Operating point", *fit.x_op, *fit.u_op]])


def _draw_poles(result: LQRResult, axes: Axes) -> None:
    if result.K is None or result.model.A is None:
        before, circle = np.linalg.eigvals(result.model.F), np.exp(2j * np.pi * np.linspace(0, 1, 200))
        axes.plot(circle.real, circle.imag, color=GREY, linewidth=0.8)
        axes.set(xlabel="real part", ylabel="imaginary part", aspect="equal", title="Sampled poles")
    else:
        before = np.linalg.eigvals(result.model.A)
        speeds = np.abs(result.poles)
        if speeds.max() > 100 * speeds.min():
            axes.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(speeds.min() + 1e-12)))
        else:
            axes.locator_params(axis="x", nbins=4)
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.set(xlabel="real part (1/s)", ylabel="imaginary part (rad/s)", title="Poles")
    axes.plot(before.real, before.imag, "x", color=ORANGE, label="open loop")
    axes.plot(result.poles.real, result.poles.imag, "o", color=BLUE, fillstyle="none", label="closed loop")
    axes.legend()


def _draw_response(result: LQRResult, axes: Axes) -> None:
    fit, n = result.fit, result.model.n
    problem = fit.timing.extend(result.model.sampled_problem(result.cost))
    K = np.pad(result.K_sampled, ((0, 0), (0, problem.n - result.K_sampled.shape[1])))
    settling = 4 / max(abs(problem.growth(K)) * result.dt, 1e-7)  # periods
    stride = int(settling // 500) + 1
    jump = np.linalg.matrix_power(np.eye(problem.n) + result.dt * problem.closed_loop(K), stride)
    path = [np.pad(fit.spread[:n], (0, problem.n - n))]
    for _ in range(max(int(settling / stride), 10)):
        path.append(jump @ path[-1])
    shares = np.array(path)[:, :n] / fit.spread[:n]
    for name, share in zip(fit.state_names[:_SHOWN], shares.T, strict=False):
        axes.plot(np.arange(len(share)) * stride * result.dt, share, label=label(name))
    axes.set(xlabel="time (s)", ylabel="deviation, in spreads", title="Closed-loop response")
    axes.legend()
