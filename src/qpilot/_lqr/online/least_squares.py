"""The default learner: it keeps the memory, plans between ticks, and hands gains to the loop."""

from functools import cache
from typing import Any

import numpy as np

from qpilot._lqr.online import absorb, planner
from qpilot._lqr.online.journal import Journal, Weights
from qpilot._lqr.online.loop import SOFT_START, Loop
from qpilot._lqr.online.memory import NEAR, TRUSTED, Memory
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
        self._basis: tuple[Floats, Floats, int] | None = None  # the laws, K and rows that the plan began from
        self._done = 0  # slices of the plan
        self._status = self.arrays.status[0]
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
        status = self._status
        if news & absorb.SUSPECTED:
            status["due"] = min(status["due"], self._rows + status["trial"] // 4)
            self.loop.status["wanted"] = max(self.loop.status["wanted"][0], SOFT_START)
        if news & absorb.CHANGED:
            status["upset"] = True
        urgent = news & (absorb.CHANGED | absorb.ALARMED)
        if urgent or (news & absorb.DUE and not self.busy):
            self._begin()
            status["hurried"] = urgent or self._young
        elif self.busy:
            self._advance(time)
        if status["hurried"]:
            self._hurry(time)

    def pause(self, time: float) -> None:
        """Between episodes there is time to bring a doubtful gain up to date."""
        if self.arrays.accounts["scored"][TRUSTED] > 1 and self.journal.weights[-1].bound > _FIRM:
            self._begin()
            while self.busy:
                self._advance(time, paused=True)

    def state(self) -> dict[str, Any]:
        return {"memory": self.arrays._asdict(), "plan": self._basis, "done": self._done}

    def restore(self, state: dict[str, Any]) -> None:
        """A plan cannot be saved, so it is run again up to where it stood."""
        for name, array in self.arrays._asdict().items():
            array[...] = state["memory"][name]
        if state["plan"] is not None:
            self._begin(state["plan"])
            for _ in range(state["done"]):
                self._advance(0.0)

    @property
    def _rows(self) -> int:
        return int(self.arrays.accounts["rows"][TRUSTED])

    @property
    def _young(self) -> bool:
        return bool(self._rows <= 2 * self.arrays.laws.shape[2])

    def _begin(self, basis: tuple[Floats, Floats, int] | None = None) -> None:
        self._basis = basis or (self.plausible_laws(self._white), self.loop.K.copy(), self._rows)
        self._plan = planner.propose(*self._basis, self.settings)
        self.busy, self._done = True, 0

    def _hurry(self, time: float) -> None:
        """Run more slices the longer the period, and the faster the state grows: all at 10% a sample."""
        growth = min(max(self._status["growth"], 0), 0.2)
        for _ in range(2 + int(10_000 * growth**2 + 500 * min(self.settings.dt, 1))):
            if self.busy:
                self._advance(time)

    def _advance(self, time: float, paused: bool = False) -> None:
        assert self._plan is not None
        try:
            with np.errstate(all="ignore"):
                next(self._plan)
            self._done += 1
        except StopIteration as end:
            self._schedule(self._decide(end.value, time, paused))
            self.busy, self._status["hurried"], self._plan, self._basis = False, False, None, None

    def _decide(self, proposal: Proposal | None, time: float, paused: bool) -> float:
        """Take the proposed gain, keep the one in use, or go back to the user's. Return the bound that results."""
        if proposal is None:
            return np.inf
        if self._status["upset"] and self._overturns(proposal):
            self.journal.note(time, "change")
        self._status["upset"] = False
        contest, excursion = proposal.contest, self._status["excursion"]
        if contest is None or (contest.new_wins > 0.9 and not self._young):
            self._adopt(proposal, time)
            return proposal.bound
        # A gain that is seen to fail gives way to a doubtful one.
        failing = contest.old_fails > 0.9 and (paused or excursion > absorb.FAR)
        hopeless = excursion > 2 * absorb.FAR and not (paused or contest.can_retreat)
        if failing and not self.settings.guarded and (contest.new_fails <= 0.5 or hopeless):
            self._adopt(proposal._replace(shift=self.loop.inputs["holding"] - self.settings.u0), time)
        elif contest.old_fails >= 0.5 and (paused or (contest.can_retreat and excursion > absorb.FAR)):
            self.loop.K[...], self.loop.inputs["holding"] = self.settings.refuge, self.settings.u0
            self.journal.record(self.journal.weights[0]._replace(time=time, K=self.settings.refuge))
        return np.inf

    def _overturns(self, proposal: Proposal) -> bool:
        """Whether a trusted law is now clearly wrong. On a nonlinear plant, rivals also win by a hair."""
        R, K = self.settings.cost.R, proposal.policy.K
        moved, shifted = K - self.loop.K, self.settings.u0 + proposal.shift - self.loop.inputs["holding"]
        differs = np.vdot(moved, R @ moved) > 0.05**2 * np.vdot(K, R @ K)
        was_trusted = self.journal.weights[-1].bound < planner.CONVINCING
        return was_trusted and bool(differs or (np.abs(shifted) > PROBE_FLOOR * self.settings.probe).any())

    def _adopt(self, proposal: Proposal, time: float) -> None:
        assert self._basis is not None
        loop, policy, u0, m = self.loop, proposal.policy, self.settings.u0, self.settings.m
        loop.K[...], loop.steps[...], loop.inputs["holding"] = (
            policy.K,
            self._basis[0][0],
            u0 + proposal.shift,
        )
        loop.steps[:, m] -= loop.steps[:, :m] @ u0
        loop.status["untried"] = False
        if "gain" not in self.journal.counts:
            self.journal.note(time, "gain")
        self.journal.record(Weights(time, policy.W, policy.K, proposal.bound))

    def _schedule(self, bound: float) -> None:
        """The firmer the verdict, the smaller the probe, and the longer the wait for the next plan."""
        status = self._status
        curved = (self.arrays.chosen[TRUSTED] == NEAR).sum() > self.settings.n / 2
        largest = SOFT_START if curved else 1  # where misses grow with the state, a larger probe teaches less
        least = SOFT_START if status["trial"] and bound > EXACT and not curved else PROBE_FLOOR
        self.loop.status["wanted"] = min(max(PROBE_FLOOR * (bound / _FIRM) ** 0.5, least), largest)
        age = min(self._rows, status["seen"] - status["since"])
        wait = age * (3 if bound < EXACT / 100 else 0.5 if bound < 0.1 else 0.3)
        longest = status["trial"] + 1 if least > PROBE_FLOOR else _LONGEST_WAIT
        status["due"], status["eager"] = self._rows + min(max(int(wait), 1), longest), bound > EXACT


@cache
def _rehearse_a_plan() -> None:
    planner.sum_in_place(np.zeros((1, 1, 1)), np.zeros((1, 1, 1)), np.zeros((2, 1, 1)))
    np.linalg.eigvals(np.linalg.inv(np.eye(2)))
