"""Pages and plots.

A result's `kind` names the module here that shows it. Each such module has `TITLE`,
`draw(result, figure)` for the main picture, and `fill(result, page)` for the report's body.
"""

from importlib import import_module
from os import PathLike

from matplotlib.figure import Figure

from qpilot._report.page import Page, plot_style
from qpilot._result import Result


def plot(result: Result) -> Figure:
    """The result's main picture, on a figure that `matplotlib.pyplot.show` displays."""
    import matplotlib.pyplot as plt

    with plot_style():
        figure = plt.figure(figsize=(10, 6))
        import_module(f"qpilot._report.{result.kind}").draw(result, figure)
    return figure


def write_report(result: Result, path: str | PathLike[str]) -> None:
    """Write the result's page, with any doubt about it at the top."""
    module = import_module(f"qpilot._report.{result.kind}")
    page = Page(module.TITLE)
    if result.cause:
        page.verdict(f"Doubtful. {result.cause}", good=False)
    module.fill(result, page)
    page.write(path)
