"""All that a learner takes from its data, before any weights are chosen."""

from dataclasses import dataclass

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
    notes: tuple[str, ...] = ()
    sensor_noise: Floats | None = None  # standard deviation of each measured state
    disturbance: Floats | None = None  # covariance of what is added to the state each period
    excerpt: Excerpt | None = None
