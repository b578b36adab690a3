"""The page of a scenario: how each problem went."""

import numpy as np
from matplotlib.figure import Figure

from qpilot._report.navigate import draw_map
from qpilot._report.page import BLUE, RED, Page
from qpilot._tabular.navigation.grid import spell
from qpilot._tabular.navigation.result import ScenarioResult

TITLE = "A robot learns a scenario"
_MISSES_LISTED = 50


def draw(result: ScenarioResult, figure: Figure) -> None:
    on_map, effort = figure.subplots(1, 2)
    draw_map(result.grid, on_map)
    for chosen, colour, name in ((result.is_optimal, BLUE, "optimal"), (~result.is_optimal, RED, "missed")):
        if chosen.any():
            on_map.plot(*result.ends[chosen, 1].T, ".", color=colour)
            effort.plot(result.best_lengths[chosen], result.moves[chosen], ".", color=colour, label=name)
    effort.set(xlabel="shortest length (cells)", ylabel="moves to learn")
    effort.legend()


def fill(result: ScenarioResult, page: Page) -> None:
    page.verdict(str(result), good=not result.cause)
    with page.figure("Each problem's goal, and the moves that it took to learn.", height=4.5) as figure:
        draw(result, figure)
    if len(misses := np.flatnonzero(~result.is_optimal)[:_MISSES_LISTED]):
        page.heading(f"The first {len(misses)} missed")
        rows = (
            (
                result.lines[k],
                *map(spell, result.ends[k]),
                f"{result.lengths[k]:.6g}",
                f"{result.best_lengths[k]:.6g}",
            )
            for k in misses
        )
        page.table(["line", "start", "goal", "length", "best length"], rows)
