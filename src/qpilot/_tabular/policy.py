"""A greedy policy on its own, as `play` and `export` take it from a run, an agent or an exact solution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qpilot._tabular.coding import Coding, Integers, Product, numbered, state_of
from qpilot._tabular.masks import checked_mask, joint_mask
from qpilot._tabular.seen import Seen
from qpilot._types import Floats, Ints


@dataclass(frozen=True, eq=False)
class TablePolicy:
    observations: Coding | Seen
    actions: Integers | Product
    Q: Floats
    greedy: Ints  # each state's action where no mask is given
    visits: Ints | None = None

    @staticmethod
    def of_numbers(Q: Floats, greedy: Ints, visits: Ints | None = None) -> "TablePolicy":
        """The policy of states and actions that are numbered from 0."""
        return TablePolicy(numbered(Q.shape[0]), numbered(Q.shape[1]), Q, greedy, visits)

    def act(self, observation: Any, mask: ArrayLike | None = None) -> Any:
        state = state_of(self.observations.index, observation)
        if mask is None:
            return self.actions.value(int(self.greedy[state]))
        allowed = checked_mask(joint_mask(mask, self.actions), self.actions.size)
        return self.actions.value(int(np.where(allowed, self.Q[state], -np.inf).argmax()))
