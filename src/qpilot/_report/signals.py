"""The part of a report that shows a log, and how well it is predicted."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qpilot._identify.forecast import horizon, share_predicted
from qpilot._report.page import BLUE, GREY, RED, Page, label
from qpilot._results.control_result import ControlResult
from qpilot._types import Floats

_MAX_PANELS = 12


def fill_data(result: ControlResult, page: Page) -> None:
    plant, measured, validation = result.identified, result.identified.output_names, result.validation
    page.heading("The data")
    page.bullets(result.notes)
    if (excerpt := plant.excerpt) is not None:
        names = [*measured, *plant.input_names]
        with page.figure("What was measured, and then the inputs.", _panel_height(len(names))) as figure:
            _draw_signals(figure, excerpt.t, np.hstack([excerpt.y, excerpt.u]), names)
        if excerpt.forecast is not None:
            page.heading("Prediction on held-out rows")
            caption = (
                "The last rows, predicted by a fit that leaves them out. The prediction runs on the inputs "
                f"alone, and restarts from the measurements every {horizon(result.model)} rows."
            )
            with page.figure(caption, _panel_height(len(measured))) as figure:
                _draw_forecast(figure, excerpt.t, excerpt.y, excerpt.forecast, measured)
    if validation:
        page.heading("Prediction on another run")
        page.table(
            ["", "Variation predicted"], ((name, f"{share:.1%}") for name, share in validation.items())
        )


def _panel_height(signals: int) -> float:
    """The inches that this many panels need."""
    return 0.6 + 1.6 * ((min(signals, _MAX_PANELS) + 1) // 2)


def _draw_signals(figure: Figure, t: Floats, signals: Floats, names: Sequence[str]) -> None:
    for axes, signal, name in zip(_panels(figure, len(names)), signals.T, names, strict=False):
        known = ~np.isnan(signal)
        axes.plot(t[known], signal[known], color=BLUE, linewidth=0.8)
        axes.set_title(label(name), loc="left")


def _draw_forecast(
    figure: Figure, t: Floats, measured: Floats, predicted: Floats, names: Sequence[str]
) -> None:
    """The rows that have a prediction, beside it."""
    rows = ~np.isnan(predicted).all(axis=1)
    panels, shares = _panels(figure, len(names)), share_predicted(measured[rows], predicted[rows])
    for i, axes in enumerate(panels):
        axes.plot(t[rows], measured[rows, i], ".", color=GREY, markersize=2.5, label="measured")
        axes.plot(t[rows], predicted[rows, i], color=RED, linewidth=1, label="predicted")
        axes.set_title(f"{label(names[i])}: {shares[i]:.1%} of its variation", loc="left")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)


def _panels(figure: Figure, signals: int) -> list[Axes]:
    count = min(signals, _MAX_PANELS)
    panels = [figure.add_subplot((count + 1) // 2, min(count, 2), i + 1) for i in range(count)]
    for axes in panels[-2:]:
        axes.set_xlabel("time (s)")
    return panels
