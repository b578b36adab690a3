"""Learning from a log of outputs alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qpilot._errors import InputError, NotLearned
from qpilot._lqr import diagnosis
from qpilot._lqr.cost import Cost
from qpilot._lqr.fit import DRAWS, Excerpt
from qpilot._lqr.forecast import tail_start
from qpilot._lqr.outputs import adequacy, forecast, history
from qpilot._lqr.outputs.model import OutputFit, OutputModel
from qpilot._lqr.outputs.predictor import Predictor, segments_of
from qpilot._lqr.outputs.refine import Trial
from qpilot._lqr.outputs.result import OutputResult, design, trusted
from qpilot._lqr.outputs.search import Found, search
from qpilot._lqr.runs import Runs, prepare
from qpilot._lqr.verdict import checked_limit
from qpilot._types import Floats

MAX_SIGNALS = 24
_SEARCHED_ROWS = 8000  # the order is chosen on up to twice this many rows, and then all rows are fitted
_PLOTTED_ROWS = 2000
_OUTPUT_DITHER, _INPUT_DITHER = 1e-5, 1e-4  # shares of the spread
_NOTABLY_BENT, _TOO_BENT = 0.005, 0.05
_WIDENING = 1.3  # the Fisher information knows nothing of the choice of order


def learn_output_lqr(
    t: Any,
    y: Any,
    u: Any,
    Q: ArrayLike,
    R: ArrayLike,
    N: ArrayLike | None = None,
    max_excess: float = 1.0,
    *,
    output_names: Sequence[str] | None = None,
    input_names: Sequence[str] | None = None,
    rng: int | np.random.Generator = 0,
) -> OutputResult:
    """Learn the controller that minimises the mean of y'Qy + u'Ru + 2y'Nu, from a log of outputs alone.

    Args:
        t: The times in seconds, or the sample period.
        y: The measured outputs, (samples, p). NaN is an empty cell.
        u: The inputs, (samples, m). u[k] acts from t[k] on. Lists of arrays are several runs of one plant.
        Q, R, N: The weights. Q and R may each be a matrix, a diagonal or one number.
        max_excess: The largest bound on the excess cost to accept. Infinity accepts any risk.
        output_names, input_names: Names for messages and reports.
        rng: Seeds the plausible plants from which the bound is taken.

    Raises:
        InputError: The arguments are malformed.
        NotLearned: The log does not support a controller. The message names the cause and the remedy.
    """
    runs = prepare(t, y, u, output_names, input_names, "y")
    if len(runs.names) > MAX_SIGNALS:
        raise InputError(f"There are {len(runs.names)} outputs and inputs, and the limit is {MAX_SIGNALS}.")
    cost, limit = Cost.checked(Q, R, N, len(runs.x_names), len(runs.u_names)), checked_limit(max_excess)
    return trusted(design(fit_runs(runs, np.random.default_rng(rng)), cost, limit))


def fit_runs(runs: Runs, rng: np.random.Generator) -> OutputFit:
    """All that the runs say about the plant, in their own units."""
    diagnosis.require_movement(runs, 25 * len(runs.names))
    unit = runs.standardised()
    weakness = history.require_probe(unit.busiest(_SEARCHED_ROWS))
    unit = _dithered(unit, rng)
    found = search(unit.busiest(_SEARCHED_ROWS))
    if cleaned := adequacy.without_spikes(unit, found.trial.predictor, found.delay):
        unit, found = cleaned, search(cleaned.busiest(_SEARCHED_ROWS))
    trial = found.trial
    if len(unit) >= 2 * _SEARCHED_ROWS:
        trial = Trial.started(trial.predictor, segments_of(unit, found.delay, max(found.delay))).refined(1)
    if trial.misfit == np.inf:
        raise NotLearned(diagnosis.far_from_linear(", ".join(runs.x_names)))

    bend = adequacy.nonlinearity(found.trial)
    bent = diagnosis.far_from_linear(runs.x_names[bend.output]) if bend.share > _NOTABLY_BENT else None
    p, rest = len(runs.x_names), runs.centre + runs.spread * _rest(trial.predictor)
    noisiest = runs.x_names[np.diag(trial.noise).argmax()]
    return OutputFit(
        model=_in_own_units(trial.predictor, trial.noise, found.delay, runs),
        plausible=_in_own_units(_plausible(trial, bend.share, rng), trial.noise, found.delay, runs),
        history=found.history,
        usual_state=_usual_state(found.trial, trial.predictor) / runs.spread[:p],
        y_op=rest[:p],
        u_op=rest[p:],
        spread=runs.spread,
        u_range=(runs.u.min(axis=0), runs.u.max(axis=0)),
        output_names=runs.x_names,
        input_names=runs.u_names,
        weakness=bent or weakness or diagnosis.too_noisy(noisiest, len(runs), 20 * trial.predictor.size),
        flaw=bent if bend.share > _TOO_BENT else None,
        notes=unit.notes + _notes(found, trial, bend, runs),
        excerpt=_excerpt(runs, unit, found),
    )


def _dithered(runs: Runs, rng: np.random.Generator) -> Runs:
    """A trace of noise, lost in any real sensor's. It gives an exact log one best history, and a quick filter."""
    y = runs.x + _OUTPUT_DITHER * rng.standard_normal(runs.x.shape)
    return replace(runs, x=y, u=runs.u + _INPUT_DITHER * rng.standard_normal(runs.u.shape))


def _plausible(trial: Trial, bent_share: float, rng: np.random.Generator) -> Predictor:
    """Predictors that fit as well. Where the plant is not quite linear, each input's strength is in doubt too.

    A mode that hardly shows can turn unstable in a draw. It would have shown then, so such draws are dropped.
    """
    predictor, steps = trial.predictor, _WIDENING * trial.slope.draws(DRAWS, rng)
    tame = predictor.tangents(steps).growing_modes() <= predictor.growing_modes()
    tangents = predictor.tangents(steps[tame] if tame.mean() > 0.25 else steps)
    strengths = np.sqrt(bent_share) / 2 * rng.standard_normal((len(tangents.G), 1, predictor.G.shape[1]))
    return replace(tangents, G=tangents.G + strengths * np.pad(predictor.G, ((predictor.n, 0), (0, 0))))


def _rest(predictor: Predictor) -> Floats:
    """The [y; u] nearest to zero at which the plant rests: where the predictor foretells no change."""
    p = len(predictor.C)
    gains = predictor.C @ np.linalg.solve(
        np.eye(predictor.n) - predictor.A, np.hstack([predictor.L, predictor.G])
    )
    rest: Floats = np.linalg.lstsq(np.eye(p, gains.shape[1]) - gains, predictor.bias)[0]
    return rest


def _in_own_units(predictor: Predictor, noise: Floats, delay: tuple[int, ...], runs: Runs) -> OutputModel:
    y, u = np.split(runs.spread, [len(noise)])
    return OutputModel(
        predictor.F,
        predictor.G / u,
        predictor.C * y[:, None],
        predictor.L / y,
        noise * np.outer(y, y),
        delay,
        runs.dt,
    )


def _usual_state(trial: Trial, predictor: Predictor) -> Floats:
    """The regression of x on y."""
    covariance, C = np.atleast_2d(np.cov(trial.signals()[0].T)), predictor.C
    usual: Floats = np.linalg.solve(C @ covariance @ C.T + trial.noise, C @ covariance).T
    return usual


def _notes(found: Found, trial: Trial, bend: adequacy.Nonlinearity, runs: Runs) -> tuple[str, ...]:
    shares = zip(runs.x_names, np.sqrt(np.diag(trial.noise)), strict=True)
    notes = [
        f"The last {found.history} samples serve as the state, reduced to order {trial.predictor.n}.",
        "What they cannot foretell, as a share of each output's spread: "
        + ", ".join(f"{name} {100 * share:.2g}%" for name, share in shares)
        + ".",
    ]
    for name, delay in zip(runs.u_names, found.delay, strict=True):
        if delay:
            notes.append(
                f"{name} acts after a delay of {delay * runs.dt:.3g} s, which the controller allows for."
            )
    if bend.share > 1e-3:
        notes.append(
            f"Nonlinearity foretells {bend.share:.1%} as much as the inputs do, and the bound allows for it."
        )
    return tuple(notes)


def _excerpt(runs: Runs, unit: Runs, found: Found) -> Excerpt:
    """The log, thinned but for its tail, and the tail's forecast from a fit to earlier rows."""
    start = max(tail_start(runs), int(np.flatnonzero(runs.first)[-1]))
    rows = np.append(np.arange(0, start, start // _PLOTTED_ROWS + 1), np.arange(start, len(runs)))
    shown = Excerpt(np.append(0, np.cumsum(runs.stretch))[rows] * runs.dt, runs.x[rows], runs.u[rows])
    head = segments_of(unit.take(slice(start)).busiest(_SEARCHED_ROWS), found.delay, max(found.delay))
    trial = Trial.started(found.trial.predictor, head).refined(2)
    if trial.misfit == np.inf:
        return shown
    recent = segments_of(unit.take(slice(max(start - 2000, 0), None)), found.delay)[-1]
    tail = forecast.predict_unseen(trial.predictor, recent, trial.whitener)[start - len(runs) :]
    p = tail.shape[1]
    predicted = np.pad(
        tail * runs.spread[:p] + runs.centre[:p], ((len(rows) - len(tail), 0), (0, 0)), constant_values=np.nan
    )
    return replace(shown, forecast=predicted)
