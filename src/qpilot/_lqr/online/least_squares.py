"""The default learner: it keeps the memory, plans between ticks, and hands gains to the loop."""

from typing import Any

import numpy as np

from qpilot._lqr.online import memory, planner
from qpilot._lqr.online.journal import Journal, Weights
from qpilot._lqr.online.loop import Loop
from qpilot._lqr.online.memory import Memory
from qpilot._lqr.online.planner import Proposal, Slices
from qpilot._lqr.online.settings import Settings
from qpilot._types import Floats

PROBE_FLOOR = 0.1
_FIRM = 1e-4  # the bound at which the probe reaches its floor
_LONGEST_WAIT = 5_000  # rows between plans


class LeastSquares:
    def __init__(self, settings: Settings, loop: Loop, journal: Journal) -> None:
        self.settings, self.loop, self.journal = settings, loop, journal
        self.memory = Memory.of(settings)
        self.kernel, self.arrays = memory.absorb, self.memory
        self.busy = False
        self._plan: Slices[Proposal | None] | None = None
        self._laws: Floats | None = None  # what the plan under way began from
        self._slices_done, self._pace = 0, 1

        # The first plausible plant is the fit itself, and the others come in opposite pairs.
        shape = self.memory.laws.shape[1:]
        white = np.random.default_rng(settings.seed).standard_normal((planner.DRAWS // 2, *shape))
        self._white = np.concatenate([np.zeros((1, *shape)), white, -white])
        self._warm_up()

    def attend(self, news: int, time: float) -> None:
        """Act on what the memory reported, and run this tick's slices of the plan."""
        if news & memory.SUSPECTED:
            self.loop.status["wanted"] = 1
            self.memory.status["due"] = min(
                self.memory.status["due"][0], self._rows + self.memory.status["trial"][0] + 1
            )
        if news & memory.CHANGED:
            self.journal.note(time, "change")
        if news & memory.CHANGED or (news & memory.DUE and not self.busy):
            self._begin(memory.plausible_laws(self.memory, self._white))
        done = 0
        while self.busy and done < self._pace:
            self._advance(time)
            done += 1

    def pause(self, time: float) -> None:
        """Between episodes there is time to bring a doubtful gain up to date."""
        if self.memory.accounts[memory.TRUSTED]["ready"] and self.journal.weights[-1].bound > _FIRM:
            self._begin(memory.plausible_laws(self.memory, self._white))
            while self.busy:
                self._advance(time)

    def state(self) -> dict[str, Any]:
        return {"memory": self.memory._asdict(), "laws": self._laws, "slices_done": self._slices_done}

    def restore(self, state: dict[str, Any]) -> None:
        """A plan cannot be saved, so it is run again up to where it stood."""
        for name, array in self.memory._asdict().items():
            array[...] = state["memory"][name]
        if state["laws"] is not None:
            self._begin(state["laws"])
            for _ in range(state["slices_done"]):
                self._advance(0.0)

    @property
    def _rows(self) -> int:
        return int(self.memory.accounts["rows"][memory.TRUSTED])

    def _begin(self, laws: Floats) -> None:
        self._plan = planner.propose(laws, self.loop.K.copy(), self.settings.cost, self.settings.dt)
        self.busy, self._laws, self._slices_done, self._pace = True, laws, 0, 1

    def _advance(self, time: float) -> None:
        assert self._plan is not None
        try:
            with np.errstate(all="ignore"):
                self._pace = next(self._plan)
            self._slices_done += 1
        except StopIteration as end:
            self._conclude(end.value, time)
            self.busy, self._plan, self._laws = False, None, None

    def _conclude(self, proposal: Proposal | None, time: float) -> None:
        """Let a supported gain take over, size the probe by the bound, and set the time of the next plan."""
        loop, bound = self.loop, np.inf
        if proposal and proposal.supported and np.isfinite(proposal.shift).all():
            assert self._laws is not None
            bound, u0, m = proposal.bound, self.settings.u0, self.settings.m
            loop.K[...], loop.steps[...], loop.inputs["holding"] = (
                proposal.policy.K,
                self._laws[0],
                u0 + proposal.shift,
            )
            loop.steps[:, m] -= loop.steps[:, :m] @ u0
            if "gain" not in self.journal.counts:
                self.journal.note(time, "gain")
            self.journal.record(Weights(time, proposal.policy.W, proposal.policy.K, bound))
        status = self.memory.status[0]
        loop.status["wanted"] = min(PROBE_FLOOR * max(bound / _FIRM, 1) ** 0.5, 1)
        age = min(self._rows, status["seen"] - status["since"])
        wait = age * (3 if bound < 1e-10 else 0.5 if bound < 0.1 else 0.2)
        status["due"] = self._rows + min(max(int(wait), 1), _LONGEST_WAIT)

    def _warm_up(self) -> None:
        """Compile and load all that a plan uses, so that none of it happens in a tick."""
        memory.plausible_laws(self.memory, self._white)
        cost = type(self.settings.cost)(np.eye(1), np.eye(1), np.zeros((1, 1)))
        if not planner.sum_in_place.signatures:  # type: ignore[attr-defined]
            list(planner.propose(np.full((2, 1, 3), 0.1), np.zeros((1, 1)), cost, 1.0))
