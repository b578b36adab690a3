"""Learning from a log."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qpilot._lqr import actuation, checks, diagnosis, exact, forecast
from qpilot._lqr.cost import Cost
from qpilot._lqr.fit import Fit, Learned
from qpilot._lqr.model import Model
from qpilot._lqr.result import LQRResult, design
from qpilot._lqr.runs import Runs, prepare
from qpilot._lqr.verdict import checked_limit
from qpilot._result import trusted


def learn_lqr(
    t: Any,
    x: Any,
    u: Any,
    Q: ArrayLike,
    R: ArrayLike,
    N: ArrayLike | None = None,
    max_excess: float = 1.0,
    *,
    state_names: Sequence[str] | None = None,
    input_names: Sequence[str] | None = None,
    rng: int | np.random.Generator = 0,
) -> LQRResult:
    """Learn the law u = u_op − K (x − x_op) that minimises ∫ x'Qx + u'Ru + 2x'Nu dt, from a log.

    Args:
        t: The times in seconds, or the sample period.
        x: The measured states, (samples, n). NaN is an empty cell.
        u: The inputs, (samples, m). u[k] acts from t[k] on. Lists of arrays are several runs of one plant.
        Q, R, N: The weights. Q and R may each be a matrix, a diagonal or one number.
        max_excess: The largest bound on the excess cost to accept. Infinity accepts any risk.
        state_names, input_names: Names for messages and reports.
        rng: Seeds the plausible plants from which the bound is taken.

    Raises:
        InputError: The arguments are malformed.
        NotLearned: The log does not support a gain. The message names the cause and the remedy.
    """
    runs = prepare(t, x, u, state_names, input_names)
    cost, limit = Cost.checked(Q, R, N, runs.x.shape[1], runs.u.shape[1]), checked_limit(max_excess)
    return trusted(design(fit_runs(runs, checks.generator(rng)), cost, limit))


def fit_runs(runs: Runs, rng: np.random.Generator) -> Fit:
    """All that the runs say about the plant, in their own units."""
    n, size = runs.x.shape[1], len(runs.names)
    diagnosis.require_movement(runs, size + 2 + exact.SPARE_ROWS)
    unit = runs.standardised()
    excitation = diagnosis.Excitation.of(unit)
    excitation.require_independence()

    origin = -runs.centre / runs.spread if _spans_origin(runs) else None
    regression, timing = exact.best_regression(unit)
    if exact.is_exact(regression):
        learned = exact.learn(unit, regression, timing, origin, rng)
    else:
        from qpilot._lqr.noisy.learn import learn  # it loads the compiler, which exact logs do not need

        learned = learn(unit, timing, origin, rng)

    spread, model = runs.spread, _in_own_units(learned, runs)
    errors = learned.errors[..., :size]
    rest = np.zeros(size) if learned.rests_at_origin else model.equilibrium_near(runs.centre, spread)
    fit = Fit(
        model=model,
        errors=errors * spread[:n, None] / spread,
        timing=learned.timing,
        x_op=rest[:n],
        u_op=rest[n:],
        spread=spread,
        u_range=(runs.u.min(axis=0), runs.u.max(axis=0)),
        state_names=runs.x_names,
        input_names=runs.u_names,
        weakness=learned.omission
        or excitation.input_weakness()
        or excitation.unreachable_mode(learned.steps[:, :size], errors)
        or learned.weakness,
        flaw=(learned.noise and excitation.no_probe(learned.noise[0])) or learned.flaw,
        caution=learned.caution,
        notes=learned.notes + actuation.describe(learned.timing, runs),
        excerpt=forecast.excerpt(runs, learned.timing, learned.steps_before_tail),
    )
    if learned.noise is None:
        return fit
    sensor, disturbance = learned.noise
    return replace(
        fit,
        sensor_noise=np.sqrt(sensor) * spread[:n],
        disturbance=disturbance * np.outer(spread[:n], spread[:n]),
    )


def _spans_origin(runs: Runs) -> bool:
    """Whether zero is in or near the range of every column, so that it could be the operating point."""
    low = np.append(np.nanmin(runs.x, axis=0), runs.u.min(axis=0))
    high = np.append(np.nanmax(runs.x, axis=0), runs.u.max(axis=0))
    return bool(((low < runs.spread) & (high > -runs.spread)).all())


def _in_own_units(learned: Learned, runs: Runs) -> Model:
    scale = runs.spread[: runs.x.shape[1]]
    steps = learned.steps[:, : len(runs.names)] * scale[:, None] / runs.spread
    offset = 0 * scale if learned.rests_at_origin else learned.steps[:, -1] * scale - steps @ runs.centre
    return Model.from_steps(np.column_stack([steps, offset]), runs.dt)
