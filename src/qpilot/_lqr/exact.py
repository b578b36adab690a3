"""Logs with no noise to speak of: least squares on the windows is then exact."""

import numpy as np

from qpilot._lqr import actuation, diagnosis, forecast
from qpilot._lqr.fit import DRAWS, Learned
from qpilot._lqr.runs import Runs
from qpilot._lqr.timing import Timing
from qpilot._lqr.windows import Regression
from qpilot._types import Floats

SPARE_ROWS = 2  # beyond the unknowns, to show that nothing is left over
_NEGLIGIBLE = 1e-4  # the noise, over the movement in the weakest direction; the bias is its square
_SEARCHED_ROWS = 2000


def regress(runs: Runs) -> Regression:
    """Δx on [x, u, 1], over the steps that are wholly known."""
    whole = runs.whole_steps()
    rows = slice(None) if whole.all() else whole
    regressors = np.column_stack([runs.x[:-1], runs.u[:-1], np.ones(len(whole))])
    return Regression.of(regressors[rows], np.diff(runs.x, axis=0)[rows])


def is_exact(regression: Regression) -> bool:
    if regression.rows < regression.regressors + SPARE_ROWS or not regression.has_full_rank:
        return False
    return bool(np.linalg.norm(regression.noise_factor) < _NEGLIGIBLE * regression.weakest_direction()[0])


def best_regression(runs: Runs) -> tuple[Regression, Timing]:
    """The regression of standardised runs, under the timing that leaves least over."""
    timing = Timing.prompt(runs.u.shape[1])
    regression = regress(runs)
    if is_exact(regression):
        return regression, timing
    sample = runs.busiest(max(_SEARCHED_ROWS, 20 * regression.regressors))

    def residual(timing: Timing) -> float:
        regression = regress(actuation.felt(sample, timing, slopes=True))
        enough = regression.rows >= regression.regressors + SPARE_ROWS
        return float(np.linalg.norm(regression.noise_factor)) if enough else np.inf

    least = residual(timing)
    while least > 1e-12:
        others = actuation.alternatives(timing, range(runs.u.shape[1]), actuation.any_delay)
        residuals = [residual(other) for other in others]
        if not min(residuals) < 0.95 * least:
            break
        timing, least = others[np.argmin(residuals)], min(residuals)
    return regress(actuation.felt(runs, timing, slopes=True)) if least < _NEGLIGIBLE else regression, timing


def learn(
    runs: Runs, regression: Regression, timing: Timing, origin: Floats | None, rng: np.random.Generator
) -> Learned:
    """What an exact regression says. `origin` is where the log's zero lies, if the plant might rest there."""
    columns = runs.plant_columns
    steps, errors = regression.coefficients()[:, columns], regression.errors(DRAWS, rng)[..., columns]
    rests = False
    if origin is not None:
        point = np.append(origin, 1)
        rests = bool((np.abs(steps @ point) < 5 * np.std(errors @ point, axis=0) + 1e-12).all())
    before_tail = runs.take(slice(forecast.tail_start(runs))).busiest(_SEARCHED_ROWS)
    head = regress(actuation.felt(before_tail, timing, slopes=True))
    weakest = diagnosis.main_names(runs, regression.weakest_direction()[1][: len(runs.names)])
    return Learned(
        steps=steps,
        errors=errors,
        steps_before_tail=head.coefficients()[:, columns] if is_exact(head) else None,
        timing=timing,
        rests_at_origin=rests,
        notes=(*runs.notes, "The log is free of noise."),
        weakness=f"A mix of {weakest} hardly moves. Log for longer, or from other starting points.",
    )
