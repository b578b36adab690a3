"""The default learner: it keeps the memory, plans between ticks, and hands gains to the loop."""

from typing import Any

import numpy as np

from qpilot._lqr.online import absorb, planner
from qpilot._lqr.online.journal import Journal, Weights
from qpilot._lqr.online.loop import SOFT_START, Loop
from qpilot._lqr.online.memory import NEAR, TRUSTED, Memory
from qpilot._lqr.online.planner import Contest, Proposal, Slices
from qpilot._lqr.online.settings import OnlineSettings
from qpilot._types import Floats

EXACT = 1e-9  # under this bound, the data hold no noise
_FIRM, _LOOSE = 3e-4, 0.03  # bounds: the probe has its full size above the second
_FLOOR, _NOISY_FLOOR = 0.1, 0.2  # shares of that size
_LONGEST_WAIT = 5_000  # rows between plans


class LeastSquares:
    def __init__(self, settings: OnlineSettings, loop: Loop, journal: Journal) -> None:
        self.settings, self.loop, self.journal = settings, loop, journal
        self.kernel, self.arrays = absorb.absorb, Memory.of(settings)
        self.busy = False
        self._plan: Slices[Proposal | None] | None = None
        self._basis: tuple[Floats, Floats, int] | None = None  # the laws, K and rows that the plan began from
        self._done = 0  # slices of the plan
        self._status = self.arrays.status[0]
        self._white = self.white(planner.DRAWS)

        # Call each kernel once, so that none is compiled or loaded in a tick.
        self.plausible_laws(self._white)
        planner.sum_in_place(np.zeros((1, 1, 1)), np.zeros((1, 1, 1)), np.zeros((2, 1, 1)))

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
        return laws[..., : -self.settings.n].copy()  # without the terms in e

    def attend(self, news: int, time: float) -> None:
        """Act on what the memory reported, and run this tick's slices of the plan."""
        status = self._status
        if news & absorb.SUSPECTED:
            status["due"] = min(status["due"], self._rows + status["trial"] // 4)
            self.loop.status["wanted"] = max(self.loop.status["wanted"][0], SOFT_START)
        if news & absorb.CHANGED:
            status["upset"] = True
        urgent = news & absorb.CHANGED or (news & absorb.ALARMED and not status["hurried"])
        if urgent or (news & absorb.DUE and not self.busy):
            self._begin()
            status["hurried"] = bool(urgent) or self._young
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
    def curved(self) -> bool:
        """Whether the misses grow with the state, as those of a nonlinear plant do."""
        return bool((self.arrays.chosen[TRUSTED] == NEAR).sum() > self.settings.n / 2)

    @property
    def _rows(self) -> int:
        return int(self.arrays.accounts["rows"][TRUSTED])

    @property
    def _young(self) -> bool:
        return bool(self._rows <= 2 * (self.settings.m + 1 + self.settings.n))

    def _begin(self, basis: tuple[Floats, Floats, int] | None = None) -> None:
        self._basis = basis or (self.plausible_laws(self._white), self.loop.K.copy(), self._rows)
        self._plan = planner.propose(*self._basis, self.settings)
        self.busy, self._done = True, 0

    def _hurry(self, time: float) -> None:
        """Run more slices the faster the state grows, but no more than fit well inside a period."""
        growth, dt = min(max(self._status["growth"], 0), 1), min(self.settings.dt, 1)
        for _ in range(int(min(2 + 500 * dt + 10_000 * growth**2, max(16, 2000 * dt)))):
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
        """Take the proposed gain if the evidence supports it. Return the bound on the gain then in use."""
        if proposal is None:
            return np.inf
        if self._status["upset"] and self._overturns(proposal):
            self.journal.note(time, "change")
        self._status["upset"] = False
        if self._supports(proposal):
            self.loop.inputs["holding"] = self.settings.u0 + proposal.shift
            self._adopt(proposal, time)
            return proposal.bound
        if proposal.contest:
            self._rescue(proposal, proposal.contest, time, paused)
        return np.inf

    def _supports(self, proposal: Proposal) -> bool:
        """A few rows can mislead, so they must give a firm bound; and an exact one, if a fallback stands by."""
        if self._young:
            return proposal.bound < (EXACT if self.settings.guarded else planner.CONVINCING)
        return proposal.contest is None or proposal.contest.new_wins > 0.9

    def _rescue(self, proposal: Proposal, contest: Contest, time: float, paused: bool) -> None:
        """A gain that is seen to fail gives way to a doubtful one, or to the user's own."""
        excursion = self._status["excursion"]
        if not (paused or excursion > absorb.FAR):
            return
        last_chance = excursion > 2 * absorb.FAR and not (paused or contest.can_retreat)
        if (
            contest.old_fails > 0.9
            and (contest.new_fails <= 0.5 or last_chance)
            and not self.settings.guarded
        ):
            self._adopt(proposal, time)
        elif contest.old_fails >= 0.5 and (paused or contest.can_retreat):
            self.loop.K[...], self.loop.inputs["holding"] = self.settings.refuge, self.settings.u0
            self.journal.record(self.journal.weights[0]._replace(time=time, K=self.settings.refuge))

    def _overturns(self, proposal: Proposal) -> bool:
        """Whether a trusted law is now clearly wrong. On a nonlinear plant, rivals also win by a hair."""
        K, holding = proposal.policy.K, self.settings.u0 + proposal.shift
        bound = self.journal.weights[-1].bound
        moved = ((K - self.loop.K) ** 2).sum(axis=1) > max(0.05**2, 5 * bound) * (K**2).sum(axis=1)
        shifted = np.abs(holding - self.loop.inputs["holding"]) > 0.1 * self.settings.probe
        return bound < planner.CONVINCING and bool((moved | shifted).any())

    def _adopt(self, proposal: Proposal, time: float) -> None:
        assert self._basis is not None
        self.loop.K[...], self.loop.status["untried"] = proposal.policy.K, False
        with np.errstate(all="ignore"):
            self.loop.expect(self._basis[0][0], self.settings.u0)
        if "gain" not in self.journal.counts:
            self.journal.note(time, "gain")
        self.journal.record(Weights(time, proposal.policy.W, proposal.policy.K, proposal.bound))

    def _schedule(self, bound: float) -> None:
        """The firmer the verdict, the smaller the probe, and the longer the wait for the next plan."""
        status, exact, curved = self._status, bound < EXACT, self.curved
        testing = status["trial"] and not (exact or curved)
        least = SOFT_START if testing else _FLOOR if exact or curved else _NOISY_FLOOR
        most = SOFT_START if curved else 1  # there, a larger probe teaches less
        self.loop.status["wanted"] = min(max((bound / _LOOSE) ** 0.5, least), most)

        age = min(self._rows, status["seen"] - status["since"])
        wait = age * (3 if bound < EXACT / 100 else 0.5 if bound < planner.CONVINCING else 0.3)
        wait = min(wait, status["trial"] + 1 if testing else _LONGEST_WAIT)
        status["due"], status["eager"] = self._rows + max(int(wait), 1), not exact
