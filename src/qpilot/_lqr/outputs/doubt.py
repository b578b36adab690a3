"""The plants that a log cannot tell from its most likely one."""

from dataclasses import replace

import numpy as np

from qpilot._lqr.fit import DRAWS
from qpilot._lqr.outputs.predictor import Predictor
from qpilot._lqr.outputs.refine import Trial

_WIDENING = 1.4  # the Fisher information knows nothing of the choice of order


def plausible(trial: Trial, well_excited: bool, bent_share: float, rng: np.random.Generator) -> Predictor:
    """A stack of predictors that fit about as well. The state of each starts with the trial's own."""
    predictor, steps = trial.predictor, _WIDENING * trial.slope.draws(DRAWS, rng)

    # A faint mode can turn unstable in a draw. Only feedback could have hidden that, so such draws are dropped.
    tame = predictor.tangents(steps).growing_modes() <= predictor.growing_modes()
    tangents = predictor.tangents(steps[tame] if well_excited and tame.mean() > 0.25 else steps)

    # Where the plant is not quite linear, each input's strength is in doubt too.
    strengths = np.sqrt(bent_share) / 2 * rng.standard_normal((len(tangents.G), 1, predictor.G.shape[1]))
    return replace(tangents, G=tangents.G + strengths * np.pad(predictor.G, ((predictor.n, 0), (0, 0))))
