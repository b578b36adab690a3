"""A task whose transitions are known, as plain arrays. The simulator and the exact solver read it."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qpilot._jit import kernel
from qpilot._tabular.layout import OUTCOME, World
from qpilot._types import Bools, Floats, Ints


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """The first four arrays are (states, actions, outcomes), padded with outcomes of probability 0."""

    probability: Floats
    next_state: Ints
    reward: Floats
    terminated: Bools
    start: Floats  # (states,): the chance that an episode starts in each
    allowed: Bools | None = None  # (states, actions): the action mask
    time_limit: int | None = None  # an episode is truncated after this many steps
    stretch: int = 1  # while learning, one episode in every few may be this many times as long

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of states and of actions."""
        return self.next_state.shape[0], self.next_state.shape[1]

    def equals(self, other: "Task") -> bool:
        return all(np.array_equal(getattr(self, one.name), getattr(other, one.name)) for one in fields(self))

    @cached_property
    def world(self) -> World:
        """The task as the simulator reads it."""
        moves = _outcomes(self.probability, self.next_state)
        moves["reward"], moves["terminated"] = self.reward, self.terminated
        starts = np.flatnonzero(self.start)
        limit = self.time_limit or 2**62
        return World(moves, _outcomes(self.start[starts], starts), limit, limit * self.stretch)


def _outcomes(probability: Floats, states: Ints) -> NDArray[np.void]:
    outcomes = np.zeros(states.shape, OUTCOME)
    outcomes["state"], outcomes["keep"] = states, 2**32 - 1
    width = states.shape[-1]
    if width > 1:
        _fill_aliases(np.array(probability, float, order="C").reshape(-1, width), outcomes.reshape(-1, width))
    return outcomes


@kernel
def _fill_aliases(probability: Floats, outcomes: NDArray[np.void]) -> None:
    """Walker's alias method: top up each outcome that is short of an equal share from one that has more."""
    width = probability.shape[1]
    for row in range(len(probability)):
        share, donor = probability[row], 0
        for i in range(width):
            share[i] *= width
            outcomes[row, i]["alias"] = i
        for i in range(width):
            short = i if share[i] < 1 and outcomes[row, i]["alias"] == i else -1
            while short >= 0:
                while donor < width and share[donor] < 1:
                    donor += 1
                if donor == width:  # only rounding is left
                    break
                outcomes[row, short]["keep"] = share[short] * 2**32
                outcomes[row, short]["alias"] = donor
                share[donor] -= 1 - share[short]
                short = donor if share[donor] < 1 else -1
