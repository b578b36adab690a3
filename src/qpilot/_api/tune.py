"""Tuning from a log, with no weights to choose."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qpilot import _checks as checks
from qpilot._checks import MAX_OUTPUT_SIGNALS
from qpilot._data.arrays import prepare
from qpilot._errors import InputError
from qpilot._identify.choice import identify
from qpilot._identify.feedforward.estimator import identify_with_feedforward
from qpilot._result import trusted
from qpilot._results.tuned import TuneResult, checked_limits, checked_pid
from qpilot._wording import refusals_in_words


def tune(
    t: Any,
    y: Any,
    u: Any,
    d: Any = None,
    ms: float = 1.7,
    command_noise: float = 0.05,
    *,
    pi: bool = False,
    present: ArrayLike | None = None,
    output_names: Sequence[str] | None = None,
    input_names: Sequence[str] | None = None,
    disturbance_names: Sequence[str] | None = None,
    rng: int | np.random.Generator = 0,
) -> TuneResult:
    """Find the PID, and the controller of any order, that reject a load soonest. A bump test will do for a log.

    Args:
        t, y, u: The times or the sample period, the outputs and the inputs, as `learn_output_lqr` takes them.
        d: Measured disturbances, which the controllers then cancel.
        ms: The largest peak of the sensitivity: 1.4 is cautious, and 2 is bold.
        command_noise: The RMS that sensor noise may put on an input, as a share of its range in the log.
        pi: Whether to leave out the derivative.
        present: kp, ki and perhaps kd, tf and b of the PID that now runs, to compare with.
        output_names, input_names, disturbance_names: Names for messages and reports.
        rng: Seeds the posterior samples over which the limits are held.

    Raises:
        InputError: The arguments are malformed.
        NotLearned: The log does not support a controller. The message names the cause and the remedy.
    """
    limits = checked_limits(ms, command_noise)
    with refusals_in_words():
        data = prepare(t, y, u, output_names, input_names, "y", d, disturbance_names)
        if len(data.names) > MAX_OUTPUT_SIGNALS:
            raise InputError(f"y and u have {data.p + data.m} columns; the limit is {MAX_OUTPUT_SIGNALS}.")
        own = checked_pid(present, data.m - data.disturbances)
        plant = identify_with_feedforward(data, identify, checks.generator(rng), "tuning")
        return trusted(TuneResult.of(plant, *limits, bool(pi), own))
