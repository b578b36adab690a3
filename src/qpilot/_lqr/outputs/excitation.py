"""Whether the inputs moved of their own accord, or only followed the outputs."""

import numpy as np

from qpilot._errors import NotLearned
from qpilot._lqr import diagnosis
from qpilot._lqr.outputs.history import histories, interpolated, longest_history
from qpilot._lqr.outputs.predictor import Segment, count_rows, segments_of
from qpilot._lqr.runs import Runs
from qpilot._lqr.windows import Regression
from qpilot._types import Bools, Floats

_SHORTEST = 30  # rows
_CONTROLLER_LAGS, _PLANT_LAGS = 4, 20  # the first is enough for a PID controller with a filter
_NONE, _LITTLE = 1e-5, 0.25  # of an input's movement


def input_weakness(runs: Runs) -> str | None:
    """Names an input of standardised runs that has little movement of its own. With none, it refuses them."""
    at_once = diagnosis.Excitation.of(runs)
    if cause := at_once.input_weakness(_NONE):
        raise NotLearned(cause)
    p, m = len(runs.x_names), len(runs.u_names)
    segments = [Segment(interpolated(y), u) for y, u in segments_of(runs, (0,) * m) if len(y) >= _SHORTEST]
    if count_rows(segments) < len(runs) / 2:
        raise NotLearned(
            f"Too few rows follow one another: most lie in stretches of under {_SHORTEST}. Log longer runs, "
            "with fewer gaps."
        )

    y, u, past = _table(segments, _CONTROLLER_LAGS)
    is_input = np.arange(past.shape[1]) % (p + m) >= p
    own_share = _left_after(np.hstack([past, y]), np.append(~is_input, np.ones(p, bool)), u)
    weakest = int(own_share.argmin())
    if own_share[weakest] >= _LITTLE:
        return at_once.input_weakness()

    cause = (
        f"The input {runs.u_names[weakest]} follows from the outputs and their past, as under feedback with "
        "little or no probe, so its effect cannot be told from the plant's own motion. Add a signal that "
        "excites it: `qpilot probe` writes one."
    )
    lags = int(np.clip(longest_history(segments), 1, _PLANT_LAGS))
    y, _, past = _table(segments, lags)
    left = _left_after(past, np.arange(past.shape[1]) % (p + m) == p + weakest, y)
    evidence = -2 * len(y) * np.log(left).sum()  # χ², if that input's past adds nothing to the outputs' own
    if own_share[weakest] < _NONE or evidence < 2 * lags * p + 30:
        raise NotLearned(cause)
    return cause


def _table(segments: list[Segment], lags: int) -> tuple[Floats, Floats, Floats]:
    """y, u and their history, at each row that has one."""
    y, u = (np.concatenate([signal[lags:] for signal in signals]) for signals in zip(*segments, strict=True))
    return y, u, np.concatenate([histories(segment, lags) for segment in segments])


def _left_after(regressors: Floats, further: Bools, targets: Floats) -> Floats:
    """Of what the other regressors leave of each target, the share that the further ones leave too."""
    ordered = np.column_stack([np.ones(len(targets)), regressors[:, ~further], regressors[:, further]])
    columns = Regression.of(ordered, targets).factor[1 + np.count_nonzero(~further) :, -targets.shape[1] :]
    before, after = (np.linalg.norm(part, axis=0) + 1e-9 for part in (columns, columns[further.sum() :]))
    share: Floats = after / before
    return share
