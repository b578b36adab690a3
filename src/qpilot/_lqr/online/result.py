"""What a run of an online learner gives: the gain, and the story of how it was learned."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from qpilot._lqr import text
from qpilot._lqr.online.journal import Event
from qpilot._lqr.result import History, LQRResult
from qpilot._result import Result
from qpilot._types import Floats

NEAR_OPTIMAL = 0.01  # the excess cost below which a gain counts as converged


@dataclass(frozen=True, eq=False)
class Truth:
    """What only a simulator knows: the optimum, and how far each entry of the history is from it."""

    W: Floats  # the Q-function that the critic is after
    K: Floats  # the best gain to hold
    excess: Floats
    K_published: Floats | None = None


@dataclass(frozen=True, eq=False)
class Run:
    """The course of a run. Long runs are thinned."""

    method: str
    duration: float
    t: Floats
    x: Floats
    u: Floats
    history: History
    bounds: Floats  # the running bound on the excess cost, at each entry of the history
    events: tuple[Event, ...]
    counts: dict[str, int]  # of each kind of event
    figures: dict[str, Any]  # what the simulator or the environment measured
    truth: Truth | None = None

    def weight_errors(self) -> tuple[Floats, Floats]:
        """‖W − W*‖ / ‖W*‖ and ‖K − K*‖ / ‖K*‖ along the history. They need the truth."""
        assert self.truth
        critic, actor = (
            np.linalg.norm(path - best, axis=(1, 2)) / (np.linalg.norm(best) or 1.0)
            for path, best in ((self.history.W, self.truth.W), (self.history.K, self.truth.K))
        )
        return critic, actor

    def summary(self) -> dict[str, Any]:
        events = [{"time": event.time, "kind": event.kind} for event in self.events]
        figures = {"method": self.method, "duration": self.duration, "events": events} | self.figures
        if self.truth:
            converged = ~np.logical_or.accumulate(self.truth.excess[::-1] > NEAR_OPTIMAL)[::-1]
            figures |= {
                "true_excess_cost": float(self.truth.excess[-1]),
                "true_gain_error": float(self.weight_errors()[1][-1]),
                "time_to_optimal": float(self.history.at[converged][0]) if converged[-1] else None,
            }
        return figures

    def __str__(self) -> str:
        figures = self.summary()
        lines = [f"The {self.method} method ran for {self.duration:.6g} s of plant time."]
        if "falls" in figures:
            ending = "ran to its end" if figures["balanced"] else "did not run to its end"
            lines.append(f"Falls: {figures['falls']}. The last episode {ending}.")
        if self.truth:
            lines.append(
                f"Against the true plant, the gain in use is off by {figures['true_gain_error']:.2g} of its "
                f"size, and its excess cost is {figures['true_excess_cost']:.2g}."
            )
        return "\n".join(lines)


class _Told:
    """The part of a result that a run adds."""

    run: Run

    def curve(self) -> tuple[str, str, Floats, Floats]:
        """The learning curve: two labels, the times, and the excess cost at each."""
        run = self.run
        label, values = ("true excess cost", run.truth.excess) if run.truth else ("bound", run.bounds)
        return "plant time (s)", label, run.history.at, values


@dataclass(frozen=True, eq=False, repr=False)
class OnlineResult(_Told, LQRResult):
    """An `LQRResult` that also holds its `run`. Its `history` counts seconds."""

    kind: ClassVar[str] = "online"

    run: Run

    def summary(self) -> dict[str, Any]:
        return super().summary() | self.run.summary()

    def __str__(self) -> str:
        if self.run.method != "gradient":
            return f"{self.run}\n{text.describe(self)}"
        gain = text.columns(self.K_sampled, self.fit.input_names, self.fit.state_names)
        law = f"The actor's gain, in the law u = u_op - K (x - x_op):\n{gain}"
        return f"{self.run}\n{text.verdict(self)}\n\n{law}"


@dataclass(frozen=True, eq=False, repr=False)
class FailedRun(_Told, Result):
    """A run whose data imply no plant, and so no verdict on any gain."""

    kind: ClassVar[str] = "online"

    run: Run

    def summary(self) -> dict[str, Any]:
        unknown = ("K", "P", "poles", "K_sampled", "dt", "x_op", "u_op", "excess_cost")
        return dict.fromkeys(unknown) | self.run.summary()

    def __str__(self) -> str:
        return f"{self.run}\nNo gain was learned."


def thinned(count: int, limit: int = 4000) -> slice:
    """Evenly spaced rows out of `count`, for plots."""
    return slice(0, count, 1 + count // limit)
