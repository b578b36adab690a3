"""All that a learner takes from its data, before any weights are chosen."""

from dataclasses import dataclass

import numpy as np

from qpilot._lqr.model import Model
from qpilot._lqr.timing import Timing
from qpilot._types import Floats

DRAWS = 300


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Rows of the data, thinned for plots, and a forecast of the last of them from a fit to the others."""

    t: Floats
    x: Floats
    u: Floats
    forecast: Floats | None = None  # NaN in the rows that were fitted


@dataclass(frozen=True, eq=False)
class Fit:
    """A model, how wrong it may be, and where it holds."""

    model: Model
    errors: Floats  # (DRAWS, n, n + m): plausible errors of [F G]
    timing: Timing
    x_op: Floats
    u_op: Floats
    spread: Floats  # of each of [x; u] in the data
    u_range: tuple[Floats, Floats]  # the lowest and highest inputs in the data
    state_names: tuple[str, ...]
    input_names: tuple[str, ...]
    weakness: str  # what limits the accuracy most, and its remedy
    flaw: str | None = None  # why no gain should be trusted, whatever the weights
    caution: float = 1.0  # a factor on the bound, for what `errors` cannot show
    notes: tuple[str, ...] = ()
    sensor_noise: Floats | None = None  # standard deviation of each measured state
    disturbance: Floats | None = None  # covariance of what is added to the state each period
    excerpt: Excerpt | None = None

    def plausible_twins(self) -> Floats:
        """[A B] for each of `errors`. Small ones go by the tangent, which keeps their digits."""
        model, n = self.model, self.model.n
        assert model.twin is not None
        changes = model.twin_changes(self.errors)
        if np.abs(changes * self.spread / self.spread[:n, None]).max() * model.dt < 0.1:
            return model.twin + changes
        steps = model.steps + self.errors
        shifts, modes = np.linalg.eig(steps[..., :n])
        shifts = (
            np.where(shifts.imag == 0, np.abs(1 + shifts) - 1, shifts) + 1e-12
        )  # a negative pole is just fast
        twins: Floats = (modes * (np.log(1 + shifts) / shifts)[:, None] @ np.linalg.solve(modes, steps)).real
        return twins / model.dt


@dataclass(frozen=True, eq=False)
class Learned:
    """What either estimator makes of standardised runs, before it goes back into the log's own units."""

    steps: Floats  # [F − I, G, offset]
    errors: Floats  # DRAWS plausible errors of `steps`
    steps_before_tail: Floats | None  # as fitted without the rows that are held out for the forecast
    timing: Timing
    rests_at_origin: bool
    notes: tuple[str, ...]
    weakness: str  # what limits the accuracy, if nothing else is to blame
    omission: str | None = None  # what the linear plant leaves out
    flaw: str | None = None  # the same, where it is too much for any gain
    caution: float = 1.0
    noise: tuple[Floats, Floats] | None = None  # the sensors' variances and the disturbance's covariance
