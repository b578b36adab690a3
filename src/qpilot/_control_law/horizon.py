"""Limits on inputs, rates and outputs, as a small quadratic program over the inputs to come.

By the Q-function, an input that departs from the linear law's by c adds c'Wc to all the cost that follows. So the best
plan within the limits has the least Σ c'Wc over the horizon, after which the linear law takes over.

The plan runs straight between knots whose spacing grows. A few knots then reach far ahead, and limits on inputs and
rates hold at every sample if they hold at the knots. In coordinates w in which the cost is |w|², the program is

    minimise |w|² + Σ excess² / softness        where        low ≤ free + response w ≤ high

Each row is an input or its rate at a knot, or an output at some time. Only an output may pass its bounds, by an excess.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from qpilot._control_law.description import ControlLaw
from qpilot._control_law.forecast import Forecaster, step_responses
from qpilot._types import Floats, Ints

ITERATIONS_PER_ROW = 3  # the most that a solver may take; it seldom needs one
_MOST_KNOTS, _SPACING = 10, 1.6  # each knot is this many times as late as the last, or more if they run out
_FIRST_KNOT = 0.5  # of the loop's quickest time. A sooner one answers noise, and rings if a delay is missed
_DOUBLINGS, _SETTLED = 16, 0.05  # a response is followed for 2¹⁶ samples, until this share of it is left
_SLEWS, _COASTING = 2, 4  # the horizon has time to slew out and back, and to settle up to 4 times over
_WIDEST = 4  # of an input's range in the log: a wider limit is not slewed to
_MOST_GROWTH = 1e3  # of an unstable mode, over the horizon
_WORST_CONDITION, _SHORTER = 1e6, 0.8  # a horizon is cut by this factor until `float` can solve its program
_PLANNED_RATE = 0.7  # after the first knot, a plan keeps the rest in reserve for a plant that is 30% weaker
_SOFTNESS = 0.01  # an excess costs 100 times what moving the output does. More makes loops cycle at a limit

# In an output's room, which is its spread in the log, or half the width of its limits if that is less:
_FIRM_AT = 0.01  # a limit is twice as firm where the linear law would pass it by this much
_CLEARANCE = (
    0.005,
    0.02,
)  # the least and the most that a setpoint stays inside a limit, to be clear of noise
_UNMOVED = 1e-4  # the least that the inputs are taken to move it


@dataclass(frozen=True, eq=False)
class Horizon:
    """The rows for the next command come first. Those for outputs come last, with `checks` for each."""

    knots: Ints  # in samples from now
    free: Floats  # from [ẑ; r; the linear command] to each row, under the best plan with no limits
    response: Floats
    anticipation: Floats  # from the change in the law's v by each later knot, to the best w with no limits
    signal: Ints  # whose bounds each row has, of [the next command; the inputs; their steps; the outputs]
    checks: int
    softness: Floats  # (limited outputs, checks), while the linear law stays within the limit
    firm_at: Floats  # for each limited output
    clearance: Floats  # for each output

    @classmethod
    def of(cls, law: ControlLaw, v_limits: Floats, steps: Floats, y_limits: Floats) -> "Horizon":
        """`steps` are the largest changes in a sample. The bounds themselves are given at each solution."""
        assert law.weight is not None
        (n, m), p, K, model = law.G.shape, len(y_limits.T), law.tracking.K, law.plant.nominal
        length, dead_time = _length(law, v_limits, steps), min(model.delay)
        weight = law.weight / (law.plant.u_spread**2 @ np.diag(law.weight))
        forecaster = Forecaster(law, weight, length + dead_time + 1)
        knots = _solvable_knots(law, forecaster, length)
        carried, v, u = forecaster.columns(knots)
        everything = np.eye(len(u))
        cost = forecaster.cost(knots, everything)

        # The plan is best + root w. It is held to start with the linear command, which knots alone would only near.
        root = scipy.linalg.solve_triangular(
            np.linalg.cholesky(u.T @ cost @ u), np.eye(u.shape[1]), lower=True
        ).T
        first, others = np.linalg.pinv(root[:m]), np.eye(len(root)) - np.linalg.pinv(root[:m]) @ root[:m]
        steady_v = np.tile(np.hstack([K, np.zeros((m, p)), np.eye(m)]), (len(knots), 1))
        given = np.pad(carried, ((0, 0), (0, m))) + v @ steady_v
        best = -others @ root.T @ u.T @ cost
        w = best @ given + first @ np.eye(m, n + p + m, n + p)

        rows, signal = _input_rows(u.T.reshape(len(knots), m, -1), knots, v_limits, steps)
        times = np.union1d(knots, (knots[:-1] + knots[1:]) // 2)
        limited = np.flatnonzero(np.isfinite(y_limits).any(axis=0))
        states = [forecaster.states(knots, everything, dead_time + time)[:n] for time in times[1:]]
        outputs = np.swapaxes(law.C[limited] @ np.array(states), 0, 1)
        rows = np.vstack([rows, *outputs])
        response = rows @ u @ root

        durations = np.gradient(times)[1:]  # that each check stands for
        authority = np.sum((outputs @ u @ root) ** 2, axis=2) * durations
        room = np.minimum(law.plant.y_spread, (y_limits[1] - y_limits[0]) / 2)
        authority = np.maximum(authority, (_UNMOVED * room[limited, None]) ** 2)
        noise = np.sqrt(np.diag(model.noise + model.sensor_noise))
        return cls(
            knots=knots,
            free=rows @ given + response @ w,
            response=response,
            anticipation=best @ v[:, m:],
            signal=np.append(signal, np.repeat(3 * m + limited, len(durations))),
            checks=len(durations),
            softness=_SOFTNESS * authority.max(axis=1, keepdims=True) / durations,
            firm_at=_FIRM_AT * room[limited],
            clearance=np.clip(2 * noise, *np.outer(_CLEARANCE, room)),
        )

    @property
    def most_iterations(self) -> int:
        return ITERATIONS_PER_ROW * len(self.response)


def steady_responses(law: ControlLaw) -> tuple[Floats, Floats]:
    """Where y and the input come to rest under the linear law, for each unit of v."""
    K = law.tracking.K
    z = step_responses(law.F - law.G @ K, law.G, _DOUBLINGS)[-1]
    return law.C[: len(law.free)] @ z, np.eye(len(K)) - K @ z


def _input_rows(plan: Floats, knots: Ints, v_limits: Floats, steps: Floats) -> tuple[Floats, Ints]:
    """From `plan`, which picks the inputs at each knot: the rows that have a bound, and their signals."""
    m, usable = plan.shape[1], np.diff(knots) * np.where(knots[:-1], _PLANNED_RATE, 1)
    rows = np.vstack([*plan, *(np.diff(plan, axis=0) / usable[:, None, None])])
    kinds = np.repeat([0, 1, 2], [1, len(usable), len(usable)])
    signal = (m * kinds[:, None] + np.arange(m)).ravel()
    bounded = np.concatenate([np.ones(m, bool), np.isfinite(v_limits).any(axis=0), np.isfinite(steps)])[
        signal
    ]
    return rows[bounded], signal[bounded]


def _length(law: ControlLaw, v_limits: Floats, steps: Floats) -> int:
    """The samples that the inputs take to slew, and then the outputs to settle."""
    low, high = law.plant.u_range
    slew = np.max(np.minimum(v_limits[1] - v_limits[0], _WIDEST * (high - low)) / steps)
    controlled, coasting = (_settling(law, F) for F in (law.F - law.G @ law.tracking.K, law.F))
    length = min(_SLEWS * slew + np.clip(coasting, controlled, _COASTING * controlled), 2**_DOUBLINGS)
    growth = np.log(np.abs(np.linalg.eigvals(law.F)).max(initial=1))
    return max(2, int(length if growth * length < np.log(_MOST_GROWTH) else np.log(_MOST_GROWTH) / growth))


def _settling(law: ControlLaw, F: Floats) -> int:
    with np.errstate(invalid="ignore", over="ignore"):
        y = law.C @ step_responses(F, law.G, _DOUBLINGS)
        left = np.abs((y - y[-1]) * law.plant.u_spread).max(axis=2)
        unsettled = ~(left <= _SETTLED * np.abs(y * law.plant.u_spread).max(axis=(0, 2))).all(axis=1)
    return int(2 ** (np.flatnonzero(unsettled).max(initial=0) + 1))


def _solvable_knots(law: ControlLaw, forecaster: Forecaster, length: int) -> Ints:
    """As far towards this length as the cost stays well conditioned."""
    speed = np.abs(
        np.linalg.eigvals(law.tracking.K @ law.G)
    ).max()  # the loop's crossover, in radians a sample
    while True:
        first = max(2, round(_FIRST_KNOT / max(speed, _MOST_KNOTS / length)))
        count = min(_MOST_KNOTS - 1, int(np.ceil(np.log(length / first) / np.log(_SPACING))) + 1)
        knots: Ints = np.union1d([0], np.geomspace(first, length, count).round().astype(int))
        cost = forecaster.cost(knots, forecaster.columns(knots)[2])
        scale = np.sqrt(np.diag(cost))
        if length == 2 or np.linalg.cond(cost / np.outer(scale, scale)) <= _WORST_CONDITION:
            return knots
        length = max(2, int(_SHORTER * length))
