"""What every learner hands back, again and again, as it learns."""

from typing import NamedTuple

import numpy as np

from qpilot._types import Floats, Ints

NO_MOVE = -1


class Lesson(NamedTuple):
    """What the robot knows after this many moves."""

    moves: int
    states: Ints  # those in which it has made a move, in rising order
    Q: Floats  # a row for each of them
    policy: Ints  # its move in each of them, or NO_MOVE where it knows of none that leads to the goal

    def full_policy(self, n_states: int) -> Ints:
        policy = np.full(n_states, NO_MOVE)
        policy[self.states] = self.policy
        return policy
