"""Whether a proposed gain takes over from the one in use."""

import numpy as np

from qpilot._lqr.online.absorb import FAR
from qpilot._lqr.online.journal import Journal, Weights
from qpilot._lqr.online.loop import Loop
from qpilot._lqr.online.memory import Memory
from qpilot._lqr.online.planner import CONVINCING, EXACT, Contest, Proposal
from qpilot._lqr.online.settings import OnlineSettings


class Switch:
    def __init__(self, settings: OnlineSettings, loop: Loop, journal: Journal, memory: Memory) -> None:
        self.settings, self.loop, self.journal, self.memory = settings, loop, journal, memory
        self._status = memory.status[0]

    def is_false_alarm(self, proposal: Proposal | None) -> bool:
        """A hurried plan is rough, so it leaves a polished gain alone unless that is clearly wrong."""
        status = self._status
        protected = status["hurried"] and status["polished"] and not status["upset"]
        return bool(protected and proposal and proposal.regret < 0.01)

    def decide(self, proposal: Proposal | None, time: float, paused: bool, polished: bool) -> float:
        """Take the proposed gain if the evidence supports it. Return the bound on the gain then in use."""
        if proposal is None:
            return np.inf
        status, waits = self._status, self._knows_less(proposal)
        self.memory.planned[...] = proposal.law
        if changed := status["upset"] and self._overturns(proposal):
            self.journal.note(time, "change")
        status["upset"] = status["upset"] and waits and not changed
        status["gambling"] = not paused and self._must_gamble(proposal.contest)
        if self._supports(proposal, polished):
            self.loop.inputs["holding"] = self.settings.u0 + proposal.shift
            if not waits:
                self._adopt(proposal, time, polished)
            return proposal.bound
        if proposal.contest:
            self._rescue(proposal, proposal.contest, time, paused)
        return np.inf

    def _supports(self, proposal: Proposal, polished: bool) -> bool:
        """A few rows can mislead, so they must give a firm bound; and an exact one, if a fallback stands by."""
        if self.memory.young:
            return proposal.bound < (EXACT if self.settings.guarded else CONVINCING)
        needed = 0.7 if polished and "gain" in self.journal.counts else 0.9
        return not proposal.contest or proposal.contest.new_wins > needed or proposal.regret > proposal.bound

    def _knows_less(self, proposal: Proposal) -> bool:
        """After a small change, the old gain is the better one until the new rows can show its fault."""
        old, new = self.journal.weights[-1].bound, proposal.bound
        return 2 * old < new and proposal.regret < min(new, 1)

    def _must_gamble(self, contest: Contest | None) -> bool:
        """When the state runs away, and the user's own gain would fail too, a guess is better than none."""
        if contest is None or contest.can_retreat or self.settings.guarded:
            return False
        excursion = self._status["excursion"] if contest.old_fails > 0.9 else 0
        if "reset" in self.journal.counts:  # A fall ends a runaway, and guesses made in one mislead.
            return bool(excursion > 2 * FAR)
        goes_on = self._status["gambling"] and self.memory.age < 16 * self.memory.terms
        return bool(excursion > FAR or goes_on)

    def _rescue(self, proposal: Proposal, contest: Contest, time: float, paused: bool) -> None:
        """A gain that is seen to fail gives way to a doubtful one, or to the user's own."""
        fails, runaway = contest.old_fails > 0.9, paused or self._status["excursion"] > FAR
        if self._status["gambling"]:
            if fails or contest.new_wins >= 0.5:
                self._adopt(proposal, time)
        elif runaway and fails and contest.new_fails <= 0.5 and not self.settings.guarded:
            self._adopt(proposal, time)
        elif runaway and contest.old_fails >= 0.5 and (paused or contest.can_retreat):
            self.loop.K[...], self.loop.inputs["holding"] = self.settings.refuge, self.settings.u0
            self.journal.record(self.journal.weights[0]._replace(time=time, K=self.settings.refuge))

    def _overturns(self, proposal: Proposal) -> bool:
        """Whether a trusted law is now clearly wrong. On a nonlinear plant, rivals also win by a hair."""
        K, holding = proposal.policy.K, self.settings.u0 + proposal.shift
        bound = self.journal.weights[-1].bound
        moved = ((K - self.loop.K) ** 2).sum(axis=1) > max(0.05**2, 5 * bound) * (K**2).sum(axis=1)
        shifted = np.abs(holding - self.loop.inputs["holding"]) > 0.1 * self.settings.probe
        return bound < CONVINCING and bool((moved | shifted).any())

    def _adopt(self, proposal: Proposal, time: float, polished: bool = False) -> None:
        self.loop.K[...], self.loop.status["untried"] = proposal.policy.K, False
        self._status["polished"] = polished
        with np.errstate(all="ignore"):
            self.loop.expect(proposal.law, self.settings.u0)
        if "gain" not in self.journal.counts:
            self.journal.note(time, "gain")
        self.journal.record(Weights(time, proposal.policy.W, proposal.policy.K, proposal.bound))
