"""Does any other discount schedule beat the best constant, on tasks that it was not chosen on?"""

import numpy as np

from benchmarks.markdown import table
from studies.runs import best, converged, grouped, ratio, run_study, spelled, steps


def tables(out):
    textbook = run_study("search-maps", out) + run_study("search-toy", out)
    falling = [row | {"task": row["map"]} for row in run_study("search-falling", out)]
    default = run_study("search-default", out)
    searches = {
        "textbook, ten tasks": _ranked(textbook, ["exploration"], "ends", "span"),
        "textbook, a falling γ and a step cost": _ranked(falling, [], "gamma", "gamma_span", "clock"),
        "default learner, four tasks": _ranked(default, [], "ends", "span"),
    }
    leaders = [[name, len(ranked), *map(", ".join, ranked[:2])] for name, ranked in searches.items()]
    return {
        "search": table(["search", "schedules tried", "best", "second"], leaders),
        "held-out": _held_out(
            run_study("held-out-maps", out) + run_study("held-out-toy", out), ["exploration"]
        ),
        "held-out-default": _held_out(run_study("held-out-default", out), []),
    }


def _ranked(rows, tuned, *columns):
    """The schedules by their geometric mean of steps over the tasks, each task at its best of `tuned`."""
    scores = {
        schedule: np.log(
            [steps(best(runs, *tuned)).mean() for runs in grouped(all_runs, "task").values()]
        ).mean()
        for schedule, all_runs in grouped(rows, *columns).items()
    }
    return sorted(scores, key=scores.get)


def _held_out(rows, tuned):
    names = list(dict.fromkeys(row["schedule"] for row in rows if row["discount"]))
    lines, constants, schedules = [], [], []
    for (task,), runs in grouped(rows, "task").items():
        constant = best([row for row in runs if not row["discount"]], "schedule", *tuned)
        rivals = [best([row for row in runs if row["schedule"] == name], *tuned) for name in names]
        constants.append(steps(constant))
        schedules.append([steps(rival) for rival in rivals])
        against = [f"{spelled(ratio(steps(rival), constants[-1]))}; {_misses(rival)}" for rival in rivals]
        lines.append(
            [task, constant[0]["gamma"], f"{constants[-1].mean():,.0f}; {_misses(constant)}", *against]
        )
    overall = [spelled(ratio(each, constants)) for each in np.swapaxes(schedules, 0, 1)]
    return table(["task", "best γ", "its steps", *names], [*lines, ["geometric mean", "", "", *overall]])


def _misses(runs):
    return sum(not converged(row) for row in runs)
