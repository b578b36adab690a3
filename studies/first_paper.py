"""Does the paper's variable discount bring the robot to its goal sooner?"""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.markdown import table
from qpilot._report.page import BLUE, GREY, ORANGE, plot_style
from studies.runs import IMAGES, best, converged, grouped, ratio, run_study, spelled, steps, write_winners

HEAD = """
# Written by first_paper.py: each case has the γ and α that won in tune-{kind}.toml, on other seeds.
command = "{command}"
seeds = 100

[fixed]
{fixed}
"""
KINDS = {
    "maps": {"command": "navigate", "fixed": "directions = 4\nsteps = 100_000"},
    "toy": {"command": "train", "fixed": "judge_gamma = 0.99"},
}


def measure(out):
    """Tune, then run the winners. The runs come back by task, kind of ε and form of the discount."""
    cases = {}
    for kind, parts in KINDS.items():
        tuning = grouped(run_study(f"tune-{kind}", out), "task", "exploration", "form")
        winners = {"; ".join(case): best(rows, "gamma", "rate")[0] for case, rows in tuning.items()}
        write_winners(f"paper-{kind}", HEAD.format(kind=kind, **parts), winners, ("task", "form", "rate"))
        for (case,), rows in grouped(run_study(f"paper-{kind}", out), "case").items():
            cases[tuple(case.split("; "))] = rows
    return cases


def tables(out):
    cases = measure(out)
    tasks, kinds, forms = (list(dict.fromkeys(part)) for part in zip(*cases, strict=True))
    # Steps by kind of ε, form, task and seed; the first form is the constant.
    counts = np.array([[[steps(cases[t, k, f]) for t in tasks] for f in forms] for k in kinds])
    _plot(counts, tasks, kinds, forms)

    def arrivals(kind, form):
        maps = [cases[task, kind, form] for task in tasks if "reward" in task]
        return [steps(rows, lambda row: row["moves_to_goal"]) for rows in maps]

    def misses(kind, form):
        return sum(not converged(row) for task in tasks for row in cases[task, kind, form])

    header = ["discount", *(f"{kind} ε" for kind in kinds)]
    optimal = [
        [
            form,
            *(
                f"{spelled(ratio(each[at], each[0])) if at else 1}; {misses(kind, form)}"
                for kind, each in zip(kinds, counts, strict=True)
            ),
        ]
        for at, form in enumerate(forms)
    ]
    arriving = [
        [form, *(spelled(ratio(arrivals(kind, form), arrivals(kind, forms[0]))) for kind in kinds)]
        for form in forms[1:]
    ]
    by_task = [_best_of_task(task, counts[:, :, at], kinds, forms) for at, task in enumerate(tasks)]
    return {
        "optimal": table(header, optimal),
        "arriving": table(header, arriving),
        "tasks": table(["task", "best constant", "steps", "best variable", "ratio", "of medians"], by_task),
    }


def _best_of_task(task, counts, kinds, forms):
    means = counts.mean(2)
    steady = means[:, 0].argmin()
    kind, form = np.unravel_index(means[:, 1:].argmin(), means[:, 1:].shape)
    ours, theirs = counts[kind, form + 1], counts[steady, 0]
    against = spelled(ratio(ours, theirs)), f"{np.median(ours) / np.median(theirs):.2f}"
    return [
        task,
        f"{kinds[steady]} ε",
        means[steady, 0].item(),
        f"{forms[form + 1]}; {kinds[kind]} ε",
        *against,
    ]


def _plot(counts, tasks, kinds, forms):
    ratios = counts.mean(3)[:, 1:] / counts.mean(3)[:, :1]
    at_goal = np.array(["goal" in task or "Lake" in task for task in tasks])
    with plot_style():
        figure = Figure(figsize=(10, 3.8))
        for axes, kind, values in zip(
            figure.subplots(1, 3, sharex=True, sharey=True), kinds, ratios, strict=True
        ):
            for chosen, colour, shift, name in (
                (~at_goal, BLUE, -0.13, "a cost for each step"),
                (at_goal, ORANGE, 0.13, "a reward at the goal"),
            ):
                rows = np.repeat(np.arange(len(values)), chosen.sum()) + shift
                axes.plot(
                    values[:, chosen].ravel(), rows, "o", color=colour, alpha=0.7, markersize=4, label=name
                )
            axes.axvline(1, color=GREY)
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set(
                title=f"{kind} ε",
                yticks=range(len(values)),
                yticklabels=forms[1:],
                ylim=(len(values) - 0.5, -0.5),
            )
        figure.supxlabel(
            "steps to the optimum ÷ those of the best constant discount; a dot for each task", size="medium"
        )
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
        figure.savefig(IMAGES / "variable-discount.png", dpi=90)
