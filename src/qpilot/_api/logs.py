"""Learning from a log (data, identification, design and verdict, in that order), and the probe for the next."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qpilot import _checks as checks
from qpilot._checks import MAX_OUTPUT_SIGNALS
from qpilot._data.arrays import prepare
from qpilot._data.dataset import Dataset
from qpilot._errors import InputError
from qpilot._identify import experiment
from qpilot._identify.feedforward.estimator import identify_with_feedforward
from qpilot._identify.states.estimator import identify
from qpilot._linear.cost import Cost
from qpilot._result import trusted
from qpilot._results.control_result import ControlResult
from qpilot._results.outputs import OutputResult
from qpilot._results.states import LQRResult
from qpilot._types import Floats
from qpilot._wording import refusals_in_words

Earlier = ControlResult | None

MIN_ROWS, MAX_ROWS = 16, 10_000_000
LEVELS, _MOST_LEVELS = 33, 4097  # the default finds the edge of a deadband to 3% of the range
_FEWEST_HOLDS = 4
_LONGEST_PATTERN = 20_000  # rows; a longer probe repeats it
_ROUNDING = 1e-6  # of a period, so that a row on the edge of one falls into it


def learn_lqr(
    t: Any,
    x: Any,
    u: Any,
    Q: ArrayLike,
    R: ArrayLike,
    N: ArrayLike | None = None,
    max_excess: float = 1.0,
    *,
    d: Any = None,
    state_names: Sequence[str] | None = None,
    input_names: Sequence[str] | None = None,
    disturbance_names: Sequence[str] | None = None,
    rng: int | np.random.Generator = 0,
) -> LQRResult:
    """Learn the law u = u_op − K (x − x_op) that minimises ∫ x'Qx + u'Ru + 2x'Nu dt, from a log.

    Args:
        t: The times in seconds, or the sample period.
        x: The measured states, (samples, n). NaN is an empty cell.
        u: The inputs, (samples, m). u[k] acts from t[k] on. Lists of arrays are several runs of one plant.
        Q, R, N: The weights. Q and R may each be a matrix, a diagonal or one number.
        max_excess: The largest bound on the excess cost to accept. Infinity accepts any risk.
        d: Measured disturbances, (samples, q), which the controller then cancels.
        state_names, input_names, disturbance_names: Names for messages and reports.
        rng: Seeds the posterior samples from which the bound is taken.

    Raises:
        InputError: The arguments are malformed.
        NotLearned: The log does not support a gain. The message names the cause and the remedy.
    """
    with refusals_in_words():
        data = prepare(t, x, u, state_names, input_names, "x", d, disturbance_names)
        cost, limit = _cost(Q, R, N, data), checks.excess_limit(max_excess)
        plant = identify_with_feedforward(data, identify, checks.generator(rng), "states")
        return trusted(LQRResult.of(plant, cost, limit))


def learn_output_lqr(
    t: Any,
    y: Any,
    u: Any,
    Q: ArrayLike,
    R: ArrayLike,
    N: ArrayLike | None = None,
    max_excess: float = 1.0,
    *,
    d: Any = None,
    output_names: Sequence[str] | None = None,
    input_names: Sequence[str] | None = None,
    disturbance_names: Sequence[str] | None = None,
    rng: int | np.random.Generator = 0,
) -> OutputResult:
    """Learn the controller that minimises the mean of y'Qy + u'Ru + 2y'Nu, from a log of outputs alone.

    `y` holds the measured outputs, (samples, p). The other arguments and the errors are those of `learn_lqr`.
    """
    from qpilot._identify.choice import identify  # it loads the compiler

    with refusals_in_words():
        data = prepare(t, y, u, output_names, input_names, "y", d, disturbance_names)
        if len(data.names) > MAX_OUTPUT_SIGNALS:
            raise InputError(f"y and u have {data.p + data.m} columns; the limit is {MAX_OUTPUT_SIGNALS}.")
        cost, limit = _cost(Q, R, N, data), checks.excess_limit(max_excess)
        plant = identify_with_feedforward(data, identify, checks.generator(rng), "outputs")
        return trusted(OutputResult.of(plant, cost, limit))


def _cost(Q: ArrayLike, R: ArrayLike, N: ArrayLike | None, data: Dataset) -> Cost:
    return Cost.named(Q, R, N, data.y_names, data.u_names[: data.m - data.disturbances])


def design_probe(
    low: ArrayLike,
    high: ArrayLike,
    dt: float,
    duration: float,
    earlier: Earlier = None,
    rng: int = 0,
    *,
    levels: int = LEVELS,
    hold: float | None = None,
    travel: float | None = None,
) -> tuple[Floats, Floats]:
    """Times t and inputs u, (samples, m), within `low` and `high`.

    Given an `earlier` result, the signal aims at what that gain is least sure of. If that plant is
    unstable, add the signal to the output of a controller like the one that was learned.

    Args:
        levels: How many evenly spaced values an input may take. Those between the ends show an actuator's curve.
        hold: The shortest time for which a value is held, in seconds.
        travel: For a plant that integrates: it strays no further than it would in so many seconds at `high`.
    """
    dt, duration = checks.seconds("dt", dt), checks.seconds("duration", duration)
    if not isinstance(earlier, Earlier):
        raise InputError("The earlier result holds no fitted plant. Design the probe without it.")
    m = max(np.size(low), np.size(high), earlier.model.m if earlier else 1)
    low, high = checks.vector("low", low, m), checks.vector("high", high, m)
    if (low >= high).any():
        raise InputError("Each input's low end must be below its high end.")
    if earlier and earlier.model.m != m:
        raise InputError(f"The earlier result has {earlier.model.m} inputs, but {m} ranges were given.")
    if not MIN_ROWS <= duration / dt <= MAX_ROWS:
        raise InputError(f"duration / dt is {duration / dt:.6g} rows; it must be {MIN_ROWS} to {MAX_ROWS:,}.")
    if not isinstance(levels, int | np.integer) or not 2 <= levels <= _MOST_LEVELS:
        raise InputError(f"levels must be a whole number from 2 to {_MOST_LEVELS}, not {levels!r}.")
    rows = round(duration / dt)
    held = 1 if hold is None else int(min(np.ceil(checks.seconds("hold", hold) / dt - _ROUNDING), rows)) or 1
    if rows // held < _FEWEST_HOLDS:
        raise InputError(
            f"hold leaves room for fewer than {_FEWEST_HOLDS} moves. Shorten it, or run for longer."
        )
    reach = np.inf if travel is None else checks.seconds("travel", travel) / dt
    if reach < held * (1 - _ROUNDING):
        raise InputError(f"travel must be at least the shortest hold, {held * dt:g} s.")

    t, generator = np.arange(round(duration / dt), dtype=np.float64) * dt, checks.generator(rng)
    if earlier and experiment.can_aim(earlier.identified):
        samples = int(np.clip(duration / earlier.dt, MIN_ROWS, _LONGEST_PATTERN))
        start, amplitude = experiment.broadband(samples, m, generator), (high - low) / 2
        with refusals_in_words():
            pattern = experiment.aimed(earlier.identified, earlier.cost, earlier.K_sampled, amplitude, start)
        repeated = pattern[(t / earlier.dt + _ROUNDING).astype(int) % samples][: rows // held * held]
        signal = repeated.reshape(-1, held, m).mean(axis=1)
        between = experiment.BETWEEN if earlier.identified.curves else experiment.BETWEEN_IF_AIMED
    else:
        signal, between = experiment.broadband(rows // held, m, generator), experiment.BETWEEN
    signal = experiment.graded(np.where(signal > 0, 1.0, -1.0), levels, between, generator)
    signal = experiment.confined(signal, np.append(np.full(len(signal) - 1, held), held + rows % held), reach)
    share = (signal[np.minimum(np.arange(rows) // held, len(signal) - 1)] + 1) / 2
    return t, (low * (1 - share) + high * share).clip(low, high)
