"""The default learner: it keeps the memory, plans between ticks, and hands gains to the loop."""

from functools import cache
from typing import Any

import numpy as np

from qpilot._lqr.online import absorb, planner
from qpilot._lqr.online.journal import Journal, Weights
from qpilot._lqr.online.loop import Loop
from qpilot._lqr.online.memory import TRUSTED, Memory
from qpilot._lqr.online.planner import Proposal, Slices
from qpilot._lqr.online.settings import Settings
from qpilot._types import Floats

PROBE_FLOOR = 0.1
EXACT = 1e-9  # under this bound, the data hold no noise
_FIRM = 1e-4  # the bound at which the probe reaches its floor
_LONGEST_WAIT = 5_000  # rows between plans


class LeastSquares:
    def __init__(self, settings: Settings, loop: Loop, journal: Journal) -> None:
        self.settings, self.loop, self.journal = settings, loop, journal
        self.kernel, self.arrays = absorb.absorb, Memory.of(settings)
        self.busy = False
        self._plan: Slices[Proposal | None] | None = None
        self._laws: Floats | None = None  # what the plan under way began from
        self._slices_done, self._pace = 0, 1
        self._white = self.white(planner.DRAWS)
        self.plausible_laws(self._white)  # so that nothing is compiled or loaded in a tick
        _rehearse_a_plan()

    def white(self, draws: int) -> Floats:
        """Standard normal numbers for `plausible_laws`, after zeros that stand for the fit itself."""
        white = np.random.default_rng(self.settings.seed).standard_normal(
            (1 + draws, *self.arrays.laws[0].shape)
        )
        white[0] = 0
        return white

    def plausible_laws(self, white: Floats) -> Floats:
        laws = np.empty_like(white)
        absorb.plausible_laws(self.arrays, white, laws)
        return laws

    def attend(self, news: int, time: float) -> None:
        """Act on what the memory reported, and run this tick's slices of the plan."""
        if news & absorb.SUSPECTED:
            status = self.arrays.status[0]
            status["due"] = min(status["due"], self._rows + status["trial"] // 4)
            self.loop.status["wanted"] = max(self.loop.status["wanted"][0], 3 * PROBE_FLOOR)
        if news & absorb.CHANGED:
            self.journal.note(time, "change")
        if news & absorb.CHANGED or (news & absorb.DUE and not self.busy):
            self._begin(self.plausible_laws(self._white))
        done = 0
        while self.busy and done < self._pace:
            self._advance(time)
            done += 1

    def pause(self, time: float) -> None:
        """Between episodes there is time to bring a doubtful gain up to date."""
        if self.arrays.accounts["ready"][TRUSTED] and self.journal.weights[-1].bound > _FIRM:
            self._begin(self.plausible_laws(self._white))
            while self.busy:
                self._advance(time, paused=True)

    def state(self) -> dict[str, Any]:
        return {"memory": self.arrays._asdict(), "laws": self._laws, "slices_done": self._slices_done}

    def restore(self, state: dict[str, Any]) -> None:
        """A plan cannot be saved, so it is run again up to where it stood."""
        for name, array in self.arrays._asdict().items():
            array[...] = state["memory"][name]
        if state["laws"] is not None:
            self._begin(state["laws"])
            for _ in range(state["slices_done"]):
                self._advance(0.0)

    @property
    def _rows(self) -> int:
        return int(self.arrays.accounts["rows"][TRUSTED])

    def _begin(self, laws: Floats) -> None:
        self._plan = planner.propose(laws, self.loop.K.copy(), self.settings)
        self.busy, self._laws, self._slices_done, self._pace = True, laws, 0, 1

    def _advance(self, time: float, paused: bool = False) -> None:
        assert self._plan is not None
        try:
            with np.errstate(all="ignore"):
                self._pace = next(self._plan)
            self._slices_done += 1
        except StopIteration as end:
            self._schedule(self._decide(end.value, time, paused))
            self.busy, self._plan, self._laws = False, None, None

    def _decide(self, proposal: Proposal | None, time: float, paused: bool) -> float:
        """Take the proposed gain, keep the one in use, or go back to K0. Return the bound that results."""
        if proposal is None or self.arrays.accounts["scored"][TRUSTED] == 0:
            return np.inf
        forced = proposal.old_fails > 0.9 and (
            proposal.new_fails <= 0.5 or not (paused or proposal.can_retreat)
        )
        if proposal.bound < 1 or forced:
            self._adopt(proposal, time)
            return proposal.bound
        if proposal.old_fails >= 0.5 and (paused or proposal.can_retreat):
            self.loop.K[...], self.loop.inputs["holding"] = self.settings.K0, self.settings.u0
            self.journal.record(self.journal.weights[0]._replace(time=time))
        return np.inf

    def _adopt(self, proposal: Proposal, time: float) -> None:
        assert self._laws is not None
        loop, policy, u0, m = self.loop, proposal.policy, self.settings.u0, self.settings.m
        loop.K[...], loop.steps[...], loop.inputs["holding"] = policy.K, self._laws[0], u0 + proposal.shift
        loop.steps[:, m] -= loop.steps[:, :m] @ u0
        if "gain" not in self.journal.counts:
            self.journal.note(time, "gain")
        self.journal.record(Weights(time, policy.W, policy.K, proposal.bound))

    def _schedule(self, bound: float) -> None:
        """The firmer the verdict, the smaller the probe, and the longer the wait for the next plan."""
        status = self.arrays.status[0]
        self.loop.status["wanted"] = min(PROBE_FLOOR * max(bound / _FIRM, 1) ** 0.5, 1)
        age = min(self._rows, status["seen"] - status["since"])
        wait = age * (3 if bound < EXACT else 0.5 if bound < 0.1 else 0.2)
        status["due"], status["eager"] = self._rows + min(max(int(wait), 1), _LONGEST_WAIT), bound > EXACT


@cache
def _rehearse_a_plan() -> None:
    planner.sum_in_place(np.zeros((1, 1, 1)), np.zeros((1, 1, 1)), np.zeros((2, 1, 1)))
    np.linalg.eigvals(np.linalg.inv(np.eye(2)))
