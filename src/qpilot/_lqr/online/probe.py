"""The probing signal. It is a function of the seed and the sample's number, so it has no state to save."""

from typing import get_args

import numpy as np

from qpilot._lqr.online.compiled import helper, kernel
from qpilot._lqr.online.settings import OnlineSettings, ProbeKind
from qpilot._types import Floats

STEPS, WHITE, SINES = range(3)  # in the order of ProbeKind
_SINES = 20


def fill(block: Floats, start: int, settings: OnlineSettings) -> None:
    """Write the probe from sample `start` on, a row for each sample, within ±`settings.probe`."""
    _fill(block, start, get_args(ProbeKind).index(settings.probe_kind), settings.seed, settings.probe)
    if (left := settings.probe_duration / settings.dt - start) < len(block):
        block[max(round(left), 0) :] = 0


@kernel
def _fill(block: Floats, start: int, kind: int, seed: int, size: Floats) -> None:
    for row in range(len(block)):
        for j in range(len(size)):
            k, stream, value = start + row, seed + 2 * _SINES * j, 0.0
            if kind == WHITE:
                value = _uniform(stream, k)
            elif kind == STEPS:  # levels held for 1, 4, 32 and 256 samples stir both fast and slow modes
                value = 0.4 * _uniform(stream, k) + 0.2 * np.sign(_uniform(stream + 1, k >> 2))
                value += 0.2 * (np.sign(_uniform(stream + 2, k >> 5)) + np.sign(_uniform(stream + 3, k >> 8)))
            else:  # sines of 0.002 to 1 radian a sample, whose rare peaks are cut off
                for i in range(_SINES):
                    speed = 0.002 ** ((i + 0.5 + _uniform(stream + i, 0) / 2) / _SINES)
                    value += np.sin(speed * k + np.pi * _uniform(stream + i, 1)) / 10
            block[row, j] = size[j] * min(max(value, -1.0), 1.0)


@helper
def _uniform(stream: int, k: int) -> float:
    """The k-th number in (−1, 1) of a stream, by the SplitMix64 hash."""
    z = np.uint64(stream) * np.uint64(0xD1342543DE82EF95) + np.uint64(k) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(z >> np.uint64(11)) * 2.0**-52 - 1
