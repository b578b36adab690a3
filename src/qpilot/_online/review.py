"""A review: the pipeline for logs is run on the agent's log, and its law is set against the one in the loop."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from qpilot._checks import MAX_OUTPUT_SIGNALS
from qpilot._control_law import assembly, knocks
from qpilot._control_law.description import ControlLaw
from qpilot._control_law.law import Compensator, Law, design
from qpilot._control_law.regulator import Regulator
from qpilot._control_law.servo import Servo
from qpilot._control_law.youla import DEFAULT_MS
from qpilot._data.dataset import Dataset
from qpilot._errors import InputError, NotLearned
from qpilot._findings import Refusal
from qpilot._identify.identified import Identified
from qpilot._linear.cost import Cost
from qpilot._online import fitting
from qpilot._online.pilot import COST_LIMITS, MEMORIES, OUTPUT_LIMIT, Offer, Pilot
from qpilot._online.settings import Observes, OnlineSettings
from qpilot._results.control_result import ControlResult
from qpilot._results.outputs import OutputResult
from qpilot._results.states import LQRResult
from qpilot._types import TINY, Floats, Ints
from qpilot._verdict.assessment import ClosedLoop, integral_share, is_better

_MAX_EXCESS = 1.0  # as for a log
_KNOCKS_SHARE = 0.07  # of the saving over the user's gain, that readiness for knocks may cost
_SAVING_IF_UNSTABLE = 10  # a gain that fails is taken to cost this many optima more
_NO_ANSWER = (Refusal, NotLearned, InputError, np.linalg.LinAlgError, FloatingPointError)


def review(
    settings: OnlineSettings, stamps: Ints, log: Floats, gain: Floats, rival: ControlLaw | None
) -> tuple[Pilot | None, float]:
    """A law that is proved better than the `rival`, or with none than the static `gain`; and the bound of the fit."""
    with np.errstate(all="ignore"), suppress(*_NO_ANSWER):
        for result in _results(fitting.dataset(settings, stamps, log), settings):
            if not result.cause:
                return _pilot(result, settings, log, gain, rival), result.excess_cost
    return None, np.inf


def _results(data: Dataset, settings: OnlineSettings) -> Iterator[ControlResult]:
    """On the named states if they are the plant's, and on states of its own if those will not do."""
    can_be_outputs, richer = len(data.names) <= MAX_OUTPUT_SIGNALS, None
    if settings.observes == "states" and not (can_be_outputs and fitting.differenced(data)):
        with suppress(Refusal):
            plant = fitting.as_states(data, settings)
            if not (richer := plant.richer):
                yield LQRResult.of(plant, settings.cost, _MAX_EXCESS)
    if can_be_outputs:
        yield OutputResult.of(richer or fitting.as_outputs(data, settings), settings.cost, _MAX_EXCESS)


def _pilot(
    result: ControlResult, settings: OnlineSettings, log: Floats, gain: Floats, rival: ControlLaw | None
) -> Pilot | None:
    plant, static = result.identified, Compensator.on_readings(gain, result.model.p)
    law = result.law()
    if plant.nominal.L is not None and assembly.runs_away(plant.nominal, law.response_time):
        law = _ready_for_knocks(result, law, static, settings.observes == "states")
    if not is_better(_linear(law), _linear(rival) if rival else static, plant, settings.cost):
        return None
    lean = replace(
        law.plant, samples=law.plant.nominal, excerpt=None, without_tail=None
    )  # to send and to save
    law, holding = replace(law, plant=lean), law.holding(settings.setpoint).clip(*settings.u_limits)
    limits = _limits(log[len(log) // 2 :] - np.append(settings.setpoint, holding), settings.cost)
    return Pilot(
        Offer(law, *_gain_and_weights(result, settings), result.excess_cost, holding, limits), settings
    )


def _linear(law: ControlLaw) -> Compensator:
    return Compensator(*law.state_space(law.tracking, with_setpoint=False))


def _ready_for_knocks(result: ControlResult, plain: ControlLaw, static: Law, are_states: bool) -> ControlLaw:
    """The law for the largest knocks that it can afford. A knock that it was slow to see would end in a fall."""
    plant, cost = result.identified, result.cost

    def price(law: Law) -> float:
        return float(ClosedLoop.of(law, plant.nominal, cost.over_period(plant.nominal)).cost())

    least, most = price(_linear(plain)), price(static)
    allowed = least + _KNOCKS_SHARE * (most - least if most < np.inf else _SAVING_IF_UNSTABLE * least)
    X = knocks.directions(plant, result.K_sampled, are_states)
    share = integral_share(plant.nominal, result.excess_cost)
    for size in knocks.SIZES:
        with suppress(*_NO_ANSWER):
            ready = knocks.expecting_knocks(plant, X, size)
            regulator = Regulator(ready, cost, design(ready.nominal, cost).gain.K)
            if price(regulator.feedback) <= allowed:  # margins and integral action only add to that
                law = Servo.of(regulator, share, DEFAULT_MS, plain.free).law()
                if price(_linear(law)) <= allowed:
                    return law
    return plain


def _gain_and_weights(result: ControlResult, settings: OnlineSettings) -> tuple[Floats, Floats | None]:
    """With measured states, the gain on them. The law's other states are then taken to be as they usually are."""
    model, K = result.model, result.K_sampled
    if settings.observes == "outputs":
        return K, None
    if model.L is None:
        W = None if any(model.delay) else design(model, result.cost, continuous=False).rounds[-1].W
        return K[:, : model.n], W
    return _nearest_static(result.identified, K), None


def _nearest_static(plant: Identified, K: Floats) -> Floats:
    """The regression of K s on y, over the loop's response to its inputs."""
    X, C = knocks.movements(plant, K), plant.nominal.augmented().C / plant.y_spread[:, None]
    return np.asarray(K @ X @ C.T @ np.linalg.pinv(C @ X @ C.T) / plant.y_spread)


def _limits(rows: Floats, cost: Cost) -> Floats:
    """What counts as harm, from the most that these deviations of [y; u] show."""
    rows = rows[np.isfinite(rows).all(axis=1)]
    costs, peaks = np.sum(rows @ cost.matrix * rows, axis=1), []
    for memory in MEMORIES:
        fading = (1 - 1 / memory) ** np.arange(len(costs[: int(8 * memory)]))
        peaks.append(np.convolve(costs, fading / fading.sum()).max())
    outputs = np.max(rows[:, : len(cost.Q)] ** 2, axis=0)
    return np.append(COST_LIMITS * peaks + TINY, OUTPUT_LIMIT * outputs + TINY)


@cache
def _rehearsed(observes: Observes) -> Pilot | None:
    rng, rows = np.random.default_rng(0), 200
    u = rng.standard_normal(rows)
    x = np.convolve(u, 0.9 ** np.arange(rows))[: rows - 1]
    log = np.column_stack([np.append(0, x) + 0.1 * rng.standard_normal(rows), u])
    settings = OnlineSettings.example(observes)
    return review(settings, np.outer(np.arange(rows), [1, 1]), log, settings.K0, None)[0]


def rehearse(observes: Observes) -> Pilot | None:
    """Review a small log, so that the compiled code is loaded before the loop starts."""
    return _rehearsed(observes) and _rehearsed("outputs")
