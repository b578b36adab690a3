"""The order and the delays that explain the runs best, at a price for each parameter."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from qpilot._lqr.outputs.history import HistoryFit, Reduction, longest_history
from qpilot._lqr.outputs.predictor import Segment, segments_of
from qpilot._lqr.outputs.refine import Trial
from qpilot._lqr.runs import Runs

MAX_ORDER = 30
_PRICE = 4.0  # of a parameter, in misfit: about Hannan and Quinn's 2 ln ln(rows)


@dataclass(frozen=True, eq=False)
class Found:
    trial: Trial
    delay: tuple[int, ...]
    history: int


def search(runs: Runs) -> Found:
    """A weak input looks silent for a while too, so a silence counts as a delay only if that fits better."""
    prompt = (0,) * runs.u.shape[1]
    history = _history(segments_of(runs, prompt))
    silent = history.silent_lags()
    segments = partial(segments_of, runs, skip=max(silent))  # the same rows for every delay
    trial = _best_order(history, segments(prompt))

    def misfit(delay: tuple[int, ...]) -> float:
        return replace(trial, segments=segments(delay)).solved(trial.predictor.linear_size).misfit

    delay = prompt
    for i in np.flatnonzero(silent):
        choices = [(*delay[:i], lag, *delay[i + 1 :]) for lag in range(silent[i] + 1)]
        misfits = np.array([misfit(choice) for choice in choices])
        delay = choices[np.flatnonzero(misfits <= misfits.min() + _PRICE)[-1]]
    if any(delay):
        late = _best_order(_history(segments(delay)), segments(delay))
        if _criterion(late) + _PRICE * np.count_nonzero(delay) < _criterion(trial):
            return Found(late, delay, history.length)
    return Found(trial, prompt, history.length)


def _history(segments: list[Segment]) -> HistoryFit:
    return HistoryFit.of(segments, max(longest_history(segments), 1))


def _best_order(history: HistoryFit, segments: list[Segment]) -> Trial:
    """Start where the unrefined predictors fit best; go up while that pays, and then down."""
    reduction = Reduction(history.states(MAX_ORDER), history.segments)

    @cache
    def rough(order: int) -> Trial:
        return Trial.started(reduction.predictor(order), segments)

    order = tried = 1
    while (tried := tried + 1) <= min(order + 3, reduction.most):
        order = min(order, tried, key=lambda order: _criterion(rough(order)))

    best = above = rough(order).refined()
    while (order := order + 1) <= min(best.predictor.n + 1, reduction.most):
        above = rough(order).refined()
        best = min(best, above, key=_criterion)

    while above.predictor.n > max(best.predictor.n - 1, 1) and above.misfit < np.inf:
        smaller = Reduction.of(above)
        above = Trial.started(smaller.predictor(min(above.predictor.n - 1, smaller.most)), segments).refined()
        best = min(best, above, key=_criterion)
    return best


def _criterion(trial: Trial) -> float:
    predictor = trial.predictor
    parameters = predictor.G.size + predictor.L.size + predictor.C.size
    return trial.misfit + _PRICE * parameters + 2 * trial.firsts.size
