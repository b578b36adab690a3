"""What `learn_offline` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from qpilot._continuous.planner import SUPPORT
from qpilot._continuous.policy import Policy, as_row
from qpilot._continuous.table import GridTable
from qpilot._offline.state_table import StateTable
from qpilot._result import Result
from qpilot._types import Floats

MOST_UNSUPPORTED = 0.25  # of a policy's steps
NEIGHBOUR = 5  # the distance to this nearest logged state shows how thinly the log is spread


class Estimate(NamedTuple):
    """What the log's own model says of the policy. Each is NaN where there is no model."""

    earned: float
    at_random: float
    is_better: bool
    unsupported: float  # the share of its steps that the log does not support
    measure: str  # what `earned` adds up


@dataclass(frozen=True, eq=False, repr=False)
class OfflineResult(Result):
    """A policy that keeps to what a log supports, and what the log leaves out."""

    kind: ClassVar[str] = "offline"

    name: str
    policy: Policy
    estimate: Estimate
    gamma: float
    steps: int  # transitions that were used
    seen: Floats  # a sample of their observations
    ranges: Floats  # (numbers in an observation, 2): the least and the most that were logged
    names: tuple[str, ...]  # of those numbers
    gaps: tuple[str, ...]  # what the log does not cover
    notes: tuple[str, ...] = ()  # on reading it

    def act(self, observation: Any) -> Any:
        """The greedy action. Where `covers` is false, it is a guess."""
        return self.policy.act(observation)

    def value(self, observation: Any) -> float:
        """A cautious estimate of the discounted return from here."""
        return self.policy.value(observation)

    def covers(self, observation: Any) -> bool:
        """Whether the log holds this state or, for real numbers, one near it."""
        x = as_row(observation, self.policy.observed)
        if isinstance(self.policy.q, StateTable):
            return self.policy.q.row(x) is not None
        tree, radius = self._neighbourhood
        return bool(tree.query(x / self._widths)[0] <= radius)

    @cached_property
    def _widths(self) -> Floats:
        return np.asarray(np.ptp(self.ranges, axis=1)).clip(1e-12)

    @cached_property
    def _neighbourhood(self) -> tuple[KDTree, float]:
        tree = KDTree(self.seen / self._widths)
        return tree, max(SUPPORT / 2, np.quantile(tree.query(tree.data[::10], [NEIGHBOUR])[0], 0.9))

    def doubt(self) -> str | None:
        estimate = self.estimate
        if estimate.unsupported > MOST_UNSUPPORTED:
            return (
                f"The log does not support the policy in {estimate.unsupported:.0%} of its steps. "
                "Log more, with more varied actions."
            )
        if not estimate.is_better:
            return "By the log, the policy is not clearly better than random actions. Does the log reach the goal?"
        return None

    def summary(self) -> dict[str, Any]:
        q, estimate = self.policy.q, self.estimate
        return {
            "steps": self.steps,
            "method": "table"
            if isinstance(q, StateTable)
            else "grid"
            if isinstance(q, GridTable)
            else "network",
            "estimated_return": estimate.earned,
            "random_return": estimate.at_random,
            "unsupported": estimate.unsupported,
            "ranges": dict(zip(self.names, self.ranges.tolist(), strict=True)),
            "not_covered": list(self.gaps),
            "notes": list(self.notes),
            "settings": {"discount": self.gamma},
        }

    def __str__(self) -> str:
        estimate = self.estimate
        lines = [
            ("policy", f"{self.policy.q}, at γ = {self.gamma:g}"),
            (
                "estimate",
                f"{estimate.earned:.4g} {estimate.measure}; random actions earn {estimate.at_random:.4g}",
            ),
            ("unsupported", f"{estimate.unsupported:.1%} of the policy's steps"),
            *(("not covered" * (not i), gap) for i, gap in enumerate(self.gaps)),
            *(("note", note) for note in self.notes),
        ]
        title = f"{self.name}: {self.steps:,} logged transitions, {self.policy.actions}"
        return "\n".join([title, *(f"  {name:<13}{text}" for name, text in lines)])
