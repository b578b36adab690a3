"""A learned law in an agent's loop: the log's own `Controller`, with a watch on what it does."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qpilot._control_law.description import ControlLaw
from qpilot._online.settings import OnlineSettings
from qpilot._runtime.controller import Controller
from qpilot._types import HUGE, TINY, Floats

MEMORIES = np.array([4.0, 128.0])  # samples, of the two running means of the cost
# Harm is so many times the most that the old law showed: of those two means, and of an output's squared error.
COST_LIMITS, OUTPUT_LIMIT = np.array([4.0, 2.0]), 9.0
_SURPRISE_ROWS, _LARGEST_SURPRISE = 512, 9.0  # the cap keeps a knock from passing for a change


@dataclass(frozen=True, eq=False)
class Offer:
    """A law that a review has proved better than the one in the loop."""

    law: ControlLaw
    K: Floats  # what `agent.K` shows
    W: Floats | None  # the Q-function on [x; u], if the law's state is x alone
    bound: float
    holding: Floats  # the input at the setpoint
    limits: Floats  # the least that is harm: for the two means of the cost, and then for each output


class Pilot(Controller):
    """It holds the agent's setpoint, or the nearest that it can, and bridges a missing reading with its forecast."""

    def __init__(self, offer: Offer, settings: OnlineSettings) -> None:
        super().__init__(offer.law, None, tuple(settings.u_limits))
        self._aim(offer.law, settings.setpoint[None], tracks=True)
        self._machine.aims["setpoint"] = settings.setpoint
        self.offer, self._weights = offer, settings.cost.matrix
        self._rest = np.append(settings.setpoint, offer.holding)
        self._levels, self._surprises = np.zeros(len(offer.limits)), np.zeros((2, len(self.y_op)))

    def hear(self, y: Floats, applied: Floats) -> Floats:
        """The command for this reading, whether or not it is the one that will act."""
        if not y.dot(y) < HUGE:
            forecast = self.y_op + self.law.C @ self._registers.states["z"]
            y = np.where(np.abs(y) < HUGE, y, forecast)
        return self.step(y, applied)

    @property
    def last_command(self) -> Floats:
        return np.asarray(self._commands)

    def harm(self, y: Floats, applied: Floats) -> float:
        """The highest of the watched levels, over its limit."""
        z, levels = np.concatenate([y, applied]) - self._rest, self._levels
        if (cost := z @ self._weights @ z) < HUGE:
            levels[: len(MEMORIES)] += (cost - levels[: len(MEMORIES)]) / MEMORIES
            levels[len(MEMORIES) :] = z[: len(y)] ** 2
        return float((levels / self.offer.limits).max())

    def learn_surprises(self, count: int) -> None:
        """Add the latest, which is the `count`th, to the mean square that is usual."""
        usual, lately = self._surprises
        usual += (self._machine.readings["surprise"] ** 2 - usual) / count
        lately[:] = 1

    def strangeness(self) -> float:
        """The recent mean square of the surprises over the usual one, at most over the outputs."""
        usual, lately = self._surprises
        latest = np.minimum(self._machine.readings["surprise"] ** 2 / (usual + TINY), _LARGEST_SURPRISE)
        lately += (latest - lately) / _SURPRISE_ROWS
        return float(lately.max())

    def arrays(self) -> dict[str, Any]:
        """All that changes as it runs."""
        machine = {name: getattr(self._machine, name) for name in ("readings", "actuators", "status")}
        registers = {name: getattr(self._registers, name) for name in ("outputs", "states", "inputs")}
        return machine | registers | {"levels": self._levels, "surprises": self._surprises}
