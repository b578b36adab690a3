"""The order and the delays that explain the runs best, at a price for each parameter."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from qpilot._lqr.outputs.history import HistoryFit, Reduction
from qpilot._lqr.outputs.predictor import Segment, segments_of
from qpilot._lqr.outputs.refine import Trial
from qpilot._lqr.runs import Runs

MAX_ORDER = 30
SEARCHED_ROWS = 8000  # a longer log is searched in its busiest parts
_PRICE = 5.0  # of a parameter, in misfit: a little above Hannan and Quinn's 2 ln ln(rows)
_SHORT_DELAY = 20  # samples


@dataclass(frozen=True, eq=False)
class Found:
    trial: Trial
    delay: tuple[int, ...]
    history: int


def search(runs: Runs) -> Found:
    """A weak input looks silent for a while too, so a silence counts as a delay only if that fits better."""
    prompt = (0,) * runs.u.shape[1]
    history = HistoryFit.of(segments_of(runs, prompt))
    silent = history.silent_lags()
    segments = partial(segments_of, runs, skip=max(silent))  # the same rows for every delay

    @cache
    def best(delay: tuple[int, ...]) -> Trial:
        return _best_order(HistoryFit.of(segments(delay)) if any(delay) else history, segments(delay))

    def misfit(delay: tuple[int, ...]) -> float:
        late = replace(best(silent), segments=segments(delay))
        return late.solved(late.predictor.linear_size).misfit

    shortened = silent
    for i in np.flatnonzero(silent):
        choices = [(*shortened[:i], lag, *shortened[i + 1 :]) for lag in range(silent[i] + 1)]
        misfits = np.array([misfit(choice) + _PRICE * bool(choice[i]) for choice in choices])
        shortened = choices[np.flatnonzero(misfits <= misfits.min() + 2)[-1]]

    # A long delay would take a state for each sample, so only a short one is tried as none at all.
    delays = [shortened, prompt] if sum(shortened) <= _SHORT_DELAY else [shortened]
    delay = min(delays, key=lambda lags: _criterion(best(lags)) + _PRICE * np.count_nonzero(lags))
    return Found(best(delay), delay, history.length)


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
