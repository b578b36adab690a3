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

    For a lift, `scale` and `phase` are 0, so that gravity is constant. The linear plant keeps `bias` + `stiffness` · p
    of the friction and gravity, and a controller cancels the rest.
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
    bias: float = 0.0
    stiffness: float = 0.0

    def load(self, output: Floats, change: Floats | float = 0.0) -> Floats:
        """What a controller cancels, at this value and change of the output."""
        friction = self.ks * np.sign(change if self.is_position else output)
        gravity = self.kg * np.cos(self.scale * output + self.phase)
        return np.asarray(friction + gravity - self.bias - self.stiffness * output)

    def figures(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("ks", "kv", "ka", "kg", "scale", "phase")}


def _along(x: Floats, xs: Floats, ys: Floats) -> Floats:
    i = np.clip(np.searchsorted(xs, x) - 1, 0, len(xs) - 2)
    values: Floats = ys[i] + (x - xs[i]) * (ys[i + 1] - ys[i]) / (xs[i + 1] - xs[i])
    return values
