"""Learning from a log of outputs alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qpilot._errors import InputError, NotLearned
from qpilot._lqr import checks, diagnosis
from qpilot._lqr.cost import Cost
from qpilot._lqr.outputs import adequacy, doubt, forecast
from qpilot._lqr.outputs.excitation import input_weakness
from qpilot._lqr.outputs.model import OutputFit, OutputModel
from qpilot._lqr.outputs.predictor import Predictor, segments_of
from qpilot._lqr.outputs.refine import Trial
from qpilot._lqr.outputs.result import OutputResult, design
from qpilot._lqr.outputs.search import SEARCHED_ROWS, Found, search
from qpilot._lqr.runs import Runs, prepare
from qpilot._lqr.verdict import checked_limit
from qpilot._result import trusted
from qpilot._types import Floats

MAX_SIGNALS = 24
_OUTPUT_DITHER, _INPUT_DITHER = 1e-5, 1e-4  # shares of the spread
_NOTABLY_BENT, _TOO_BENT = 0.005, 0.03
_NO_EFFECT = (
    "The inputs have no effect on the outputs that stands out from the noise. Check that these are the right "
    "columns, and drive the plant harder or for longer."
)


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
    return trusted(design(fit_runs(runs, checks.generator(rng)), cost, limit))


def fit_runs(runs: Runs, rng: np.random.Generator) -> OutputFit:
    """All that the runs say about the plant, in their own units."""
    diagnosis.require_movement(runs, 25 * len(runs.names))
    runs = _without_holes(runs)
    unit = runs.standardised()
    poor_input = input_weakness(unit.busiest(SEARCHED_ROWS))
    unit, found, trial = _most_likely(_dithered(unit, rng))

    bend = adequacy.nonlinearity(found.trial)
    bent = diagnosis.far_from_linear(runs.x_names[bend.output])
    noisy = diagnosis.too_noisy(
        runs.x_names[np.diag(trial.noise).argmax()], len(runs), 20 * trial.predictor.size
    )
    plausible = doubt.plausible(trial, poor_input is None, bend.share, rng)
    p, rest = len(runs.x_names), runs.centre + runs.spread * trial.predictor.rest()
    return OutputFit(
        model=_in_own_units(trial.predictor, trial.noise, found.delay, runs),
        plausible=_in_own_units(plausible, trial.noise, found.delay, runs),
        history=found.history,
        usual_state=_usual_state(found.trial) / runs.spread[:p],
        y_op=rest[:p],
        u_op=rest[p:],
        spread=runs.spread,
        u_range=(runs.u.min(axis=0), runs.u.max(axis=0)),
        output_names=runs.x_names,
        input_names=runs.u_names,
        weakness=bent if bend.share > _NOTABLY_BENT else poor_input or noisy,
        flaw=bent if bend.share > _TOO_BENT else None if adequacy.feels_inputs(found.trial) else _NO_EFFECT,
        notes=unit.notes + _notes(found, trial, bend, runs),
        excerpt=forecast.excerpt(runs, unit, found),
    )


def _most_likely(runs: Runs) -> tuple[Runs, Found, Trial]:
    """The runs without their spikes, what the search found in part of them, and its fit to all of them."""
    found = search(runs.busiest(SEARCHED_ROWS))
    if cleaned := adequacy.without_spikes(runs, found.trial.predictor, found.delay):
        runs, found = cleaned, search(cleaned.busiest(SEARCHED_ROWS))
    trial = found.trial
    if len(runs) >= 2 * SEARCHED_ROWS:
        trial = Trial.started(trial.predictor, segments_of(runs, found.delay, max(found.delay))).refined(1)
    if trial.misfit == np.inf:
        raise NotLearned(diagnosis.far_from_linear(" or ".join(runs.x_names)))
    return runs, found, trial


def _without_holes(runs: Runs) -> Runs:
    """Break the runs wherever nothing was measured for long, since a prediction may diverge there."""
    measured = np.flatnonzero(~np.isnan(runs.x).all(axis=1))
    gaps = np.diff(measured, prepend=-1, append=len(runs))
    in_hole = np.repeat(gaps > 10 * np.median(gaps), gaps)[:-1]
    in_hole[measured] = False
    return runs.take(np.flatnonzero(~in_hole)) if in_hole.any() else runs


def _dithered(runs: Runs, rng: np.random.Generator) -> Runs:
    """A trace of noise, lost in any real sensor's. It gives an exact log one best history, and a quick filter."""
    y = runs.x + _OUTPUT_DITHER * rng.standard_normal(runs.x.shape)
    return replace(runs, x=y, u=runs.u + _INPUT_DITHER * rng.standard_normal(runs.u.shape))


def _in_own_units(predictor: Predictor, noise: Floats, delay: tuple[int, ...], runs: Runs) -> OutputModel:
    y, u = np.split(runs.spread, [len(noise)])
    G, C, L = predictor.G / u, predictor.C * y[:, None], predictor.L / y
    return OutputModel(predictor.F, G, C, L, noise * np.outer(y, y), delay, runs.dt)


def _usual_state(trial: Trial) -> Floats:
    """The regression of x on y."""
    covariance, C = np.atleast_2d(np.cov(trial.signals()[0].T)), trial.predictor.C
    return np.linalg.solve(C @ covariance @ C.T + trial.noise, C @ covariance).T.astype(float)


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
        notes.append(f"Nonlinearity foretells {bend.share:.1%} as much as the inputs do.")
    return tuple(notes)
