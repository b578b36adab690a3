"""The page of a run that gave no answer."""

import textwrap

from matplotlib.figure import Figure

from qpilot._report.page import Page
from qpilot._result import Result

TITLE = "Nothing was learned"


def draw(result: Result, figure: Figure) -> None:
    figure.text(0.5, 0.5, textwrap.fill(result.cause or TITLE, 80), ha="center", va="center")


def fill(result: Result, page: Page) -> None:
    page.paragraph("The input was read, but it does not support an answer.")
