"""What stands between a command and the input of a linear plant: an actuator's curve, and a motor's loads."""

from dataclasses import dataclass

import numpy as np

from qpilot._types import Floats


@dataclass(frozen=True, eq=False)
class Curve:
    """The effect of each command, along straight lines through these points and on past the ends. Both rise."""

    commands: Floats
    effects: Floats

    def effect(self, command: Floats) -> Floats:
        return _along(command, self.commands, self.effects)

    def command(self, effect: Floats) -> Floats:
        return _along(effect, self.effects, self.commands)


@dataclass(frozen=True)
class Motor:
    """u = ks sign(v) + kv v + ka a + kg cos(scale · p + phase), in the log's units and seconds.

    For a lift, `scale` and `phase` are 0, so that gravity is constant.
    """

    ks: float
    kv: float
    ka: float
    kg: float
    scale: float = 0.0  # radians in a unit of p
    phase: float = 0.0
    output: int = 0  # which output is p, or else v
    is_position: bool = True
    lead: int = 0  # the samples that a command takes to arrive

    def load(self, output: float) -> float:
        """The part of u that is not kv v, while the output stays at this value."""
        friction = 0.0 if self.is_position else self.ks * np.sign(output)
        return float(friction + self.kg * np.cos(self.scale * output + self.phase))


def _along(x: Floats, xs: Floats, ys: Floats) -> Floats:
    i = np.clip(np.searchsorted(xs, x) - 1, 0, len(xs) - 2)
    values: Floats = ys[i] + (x - xs[i]) * (ys[i + 1] - ys[i]) / (xs[i + 1] - xs[i])
    return values
