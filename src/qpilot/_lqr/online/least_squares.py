"""The default learner: it keeps the memory, plans between ticks, and sizes the probe."""

from typing import Any, NamedTuple

import numpy as np

from qpilot._lqr.online import absorb, planner, polish, predictor, trial
from qpilot._lqr.online.compiled import entry_point
from qpilot._lqr.online.journal import Journal
from qpilot._lqr.online.loop import SOFT_START, Loop
from qpilot._lqr.online.memory import TRUSTED, Memory
from qpilot._lqr.online.planner import EXACT, Proposal, Slices
from qpilot._lqr.online.settings import OnlineSettings
from qpilot._lqr.online.switch import Switch
from qpilot._types import Floats

_FIRM, _LOOSE = 3e-4, 0.03  # bounds: the probe has its full size above the second
_FLOOR, _NOISY_FLOOR = 0.1, 0.2  # shares of that size
_LONGEST_WAIT = 50_000  # rows between plans


class Basis(NamedTuple):
    """What a plan starts from. It can be saved, which a plan under way cannot."""

    laws: Floats  # the fit, and then plausible ones
    K: Floats
    rows: int
    rough: Floats  # the law to polish ...
    limit: Floats
    first: int  # ... on these rows of the log, if there are any
    stop: int


class LeastSquares:
    def __init__(self, settings: OnlineSettings, loop: Loop, journal: Journal) -> None:
        self.settings, self.loop, self.journal = settings, loop, journal
        self.kernel, self.arrays = absorb.absorb, Memory.of(settings)
        self.busy = False
        self._plan: Slices[Proposal | None] | None = None
        self._basis: Basis | None = None
        self._done = 0  # slices of the plan
        self._status = self.arrays.status[0]
        self._switch = Switch(settings, loop, journal, self.arrays)
        self._white = self.white(planner.DRAWS)

        # Call each kernel once, so that none is compiled or loaded in a tick.
        self.plausible_laws(self._white)
        planner.sum_in_place(np.zeros((1, 1, 1)), np.zeros((1, 1, 1)), np.zeros((2, 1, 1)))
        predictor.compile_now()
        self._judge = entry_point(trial.judge, self.arrays)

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
            trial.begin(self.arrays)
            status["due"] = min(status["due"], self.arrays.rows + status["trial"] // 4)
            self.loop.status["wanted"] = max(self.loop.status["wanted"][0], SOFT_START)
        if winner := news & absorb.ON_TRIAL and self._judge(self.arrays):
            trial.promote(self.arrays, winner)
            status["upset"] = True
        urgent = winner or (news & absorb.ALARMED and not status["hurried"])
        if urgent or (news & absorb.DUE and not self.busy):
            status["hurried"] = bool(urgent or self.arrays.young or status["gambling"])
            self._begin(self._survey(leisurely=not status["hurried"]))
        elif self.busy:
            self._advance(time)
        if status["hurried"]:
            self._hurry(time)

    def pause(self, time: float) -> None:
        """Between episodes there is time to bring a doubtful gain up to date."""
        if self.arrays.accounts["scored"][TRUSTED] > 1 and self.journal.weights[-1].bound > _FIRM:
            self._begin(self._survey(leisurely=False))
            while self.busy:
                self._advance(time, paused=True)

    def state(self) -> dict[str, Any]:
        return {
            "memory": self.arrays._asdict(),
            "plan": self._basis and tuple(self._basis),
            "done": self._done,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """A plan cannot be saved, so it is run again up to where it stood."""
        for name, array in self.arrays._asdict().items():
            array[...] = state["memory"][name]
        if state["plan"] is not None:
            self._begin(Basis(*state["plan"]))
            for _ in range(state["done"]):
                self._advance(0.0)

    @property
    def _polishing(self) -> bool:
        return self._basis is not None and self._basis.first < self._basis.stop

    def _survey(self, leisurely: bool) -> Basis:
        """The fit as it stands, to be polished if the plant is small, noisy and linear."""
        laws, rough = self.plausible_laws(self._white), self.arrays.planned.copy()
        room, stop = len(self.loop.log) * 9 // 10, int(self.loop.status["logged"][0])
        count = int(min(self._status["seen"] - self._status["since"], stop, room))
        worthwhile = (
            leisurely
            and self._status["eager"]
            and self._status["missed"]
            and count >= max(min(self.arrays.rows // 2, room), polish.MIN_ROWS)
            and rough.size <= polish.MAX_UNKNOWNS
            and not self.arrays.curved
        )
        limit = predictor.GLITCH * np.sqrt(self.arrays.noise[TRUSTED])
        return Basis(
            laws, self.loop.K.copy(), self.arrays.rows, rough, limit, stop - count * worthwhile, stop
        )

    def _begin(self, basis: Basis) -> None:
        self._basis, self._plan, self.busy, self._done = basis, self._slices(basis), True, 0

    def _slices(self, basis: Basis) -> Slices[Proposal | None]:
        laws, K, rows, rough, limit, first, stop = basis
        if first < stop:
            samples = predictor.Samples(self.loop.log, self.arrays.origin, limit, first, stop)
            polished = yield from polish.polish(rough, samples, self._white)
            laws = laws if polished is None else polished
            yield
        return (yield from planner.propose(laws, K, rows, self.settings))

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
            if not self._switch.is_false_alarm(end.value):
                self._schedule(self._switch.decide(end.value, time, paused, self._polishing))
            self.busy, self._status["hurried"], self._plan, self._basis = False, False, None, None

    def _schedule(self, bound: float) -> None:
        """The firmer the verdict, the smaller the probe, and the longer the wait for the next plan."""
        status, exact, curved = self._status, bound < EXACT, self.arrays.curved
        testing = status["trial"] and not (exact or curved)
        least = SOFT_START if testing else _FLOOR if exact or curved else _NOISY_FLOOR
        most = SOFT_START if curved else 1  # there, a larger probe teaches less
        self.loop.status["wanted"] = min(max((bound / _LOOSE) ** 0.5, least), most)

        age = self.arrays.age
        wait = age * (3 if bound < EXACT / 100 else 0.5 if bound < planner.CONVINCING else 0.3)
        if self._polishing:  # It rereads the log, for which the ticks of a small plant leave more time.
            wait = age * (1 + age / 4000) * (0.5 if self.settings.n <= 4 else 1)
        wait = min(
            age / 10 if status["gambling"] else wait, status["trial"] + 1 if testing else _LONGEST_WAIT
        )
        status["due"], status["eager"] = self.arrays.rows + max(int(wait), 1), not exact
