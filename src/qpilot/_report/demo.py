"""The demo's page."""

from pathlib import Path

from qpilot._continuous.result import ContinuousResult
from qpilot._online.result import OnlineResult
from qpilot._report.navigate import draw_path
from qpilot._report.online import paper_figures
from qpilot._report.page import Page
from qpilot._report.slices import draw_slices
from qpilot._tabular.navigation.result import NavigationResult
from qpilot._tabular.result import TrainResult

_METHODS = {
    "least-squares": "Least squares, the default: an exact critic and a variable discount",
    "gradient": "Gradient: the paper's own laws, as rebuilt from its text",
    "actor-critic": "Actor-critic: those laws, with remembered transitions and a whitened gradient",
}


def write_demo(
    path: Path,
    engine: dict[str, OnlineResult],
    robot: NavigationResult,
    lake: dict[str, TrainResult],
    pendulum: ContinuousResult,
) -> None:
    page = Page("qpilot: Q-learning with no model")
    page.paragraph("Everything on this page was learned in the run that wrote it.")
    _fill_engine(page, engine)
    _fill_robot(page, robot, lake)
    _fill_pendulum(page, pendulum)
    page.write(path)


def _fill_pendulum(page: Page, result: ContinuousResult) -> None:
    page.heading("A pendulum learns to swing up")
    text = (
        f"Its motor is too weak to lift it. After {result.steps} steps, the policy earns {result.mean_return:.0f} on "
        f"fresh episodes, and random torques earn {result.random_return:.0f}. {result.cause or ''}"
    )
    page.verdict(text, good=not result.cause)
    caption = "The learner found the angle, which is 0 when upright, in its cosine and sine. The dots are its steps."
    with page.figure(caption, height=4) as figure:
        draw_slices(result.policy, result.seen, ("cosine", "sine", "speed"), figure)


def _fill_engine(page: Page, runs: dict[str, OnlineResult]) -> None:
    page.heading("An engine learns its optimal gain while it runs")
    page.paragraph(
        "A turbocharged diesel engine with 6 states and 2 inputs. Each learner starts from K = 0 and sees only "
        "the states. A probe is added to the inputs for the first third of the run."
    )
    learned = runs["least-squares"]
    assert learned.K is not None
    assert learned.run.truth is not None
    assert learned.run.truth.K_published is not None
    rows = []
    for name, gains, published in zip(
        learned.identified.input_names, learned.K, learned.run.truth.K_published, strict=True
    ):
        rows += [
            [f"{name}, learned", *map("{:.4f}".format, gains)],
            [f"{name}, published", *map("{:.4f}".format, published)],
        ]
    page.table(["u = −K x", *learned.identified.output_names], rows)

    for method, result in runs.items():
        page.heading(_METHODS[method], level=3)
        error = result.summary()["true_gain_error"]
        page.verdict(f"The gain's relative error is {error:.2g}. {result.cause or ''}", good=not result.cause)
        with page.figure("The paper's three figures. The learner never sees these errors.") as figure:
            paper_figures(result, *figure.subplots(1, 3))


def _fill_robot(page: Page, robot: NavigationResult, lake: dict[str, TrainResult]) -> None:
    page.heading("A robot learns a shortest path")
    caption = (
        f"The robot knows where it starts and where the goal is, but not the map. Its path is {robot.length:.2f} "
        f"cells long, and took {robot.moves:,} moves to learn."
    )
    with page.figure(caption, height=5.5) as figure:
        draw_path(robot, figure.subplots())

    page.heading("A constant and a variable discount", level=3)
    first = next(iter(lake.values()))
    caption = (
        f"Textbook Q-learning on {first.name}, as the mean of {len(first.returns)} seeds; k counts steps. "
        "Our copy of the paper allows both forms of the variable discount."
    )
    with page.figure(caption) as figure:
        axes = figure.subplots()
        for (name, result), style in zip(lake.items(), ("-", "--", "-."), strict=True):
            x_label, y_label, steps, values = result.curve()
            axes.plot(steps, values, style, label=name)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.legend()
