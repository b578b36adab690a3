"""The page of a scenario: how each problem went."""

import numpy as np
from matplotlib.figure import Figure

from qpilot._report.navigate import draw_map
from qpilot._report.page import BLUE, GREY, RED, Page
from qpilot._tabular.navigation.grid import spell
from qpilot._tabular.navigation.result import FLAWS, SOUND, ScenarioResult
from qpilot._types import Bools

TITLE = "A robot learns a scenario"
_ROWS_LISTED = 50


def draw(result: ScenarioResult, figure: Figure) -> None:
    on_map, effort = figure.subplots(1, 2)
    draw_map(result.grid, on_map)
    for chosen, colour, name in (
        (result.is_optimal, BLUE, "optimal"),
        (_is_missed(result), RED, "missed"),
        (result.flaws != SOUND, GREY, "set apart"),
    ):
        if chosen.any():
            on_map.plot(*result.ends[chosen, 1].T, ".", color=colour)
            effort.plot(result.best_lengths[chosen], result.moves[chosen], ".", color=colour, label=name)
    effort.set(xlabel="shortest length (cells)", ylabel="moves to learn")
    if len(result.lines):
        effort.legend()


def fill(result: ScenarioResult, page: Page) -> None:
    page.verdict(str(result), good=not result.cause)
    with page.figure("Each problem's goal, and the moves that it took to learn.", height=4.5) as figure:
        draw(result, figure)
    _list(result, page, _is_missed(result), "Missed")
    for flaw, (_, words) in FLAWS.items():
        _list(result, page, result.flaws == flaw, f"Set apart, with {words}")


def _is_missed(result: ScenarioResult) -> Bools:
    return np.asarray(~result.is_optimal & (result.flaws == SOUND))


def _list(result: ScenarioResult, page: Page, chosen: Bools, title: str) -> None:
    if len(rows := np.flatnonzero(chosen)):
        page.heading(title if len(rows) <= _ROWS_LISTED else f"{title}: the first {_ROWS_LISTED}")
        lengths = np.stack([result.lengths, result.best_lengths, result.published_lengths], axis=1)
        page.table(
            ["line", "start", "goal", "length", "best length", "published"],
            (
                (result.lines[k], *map(spell, result.ends[k]), *(f"{x:.6g}" for x in lengths[k]))
                for k in rows[:_ROWS_LISTED]
            ),
        )
