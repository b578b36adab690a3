"""The part of a tick that acts: from a sample to a command that is finite, probed and within limits."""

from typing import Any, NamedTuple

import numpy as np

from qpilot._lqr.online.compiled import helper, kernel
from qpilot._lqr.online.settings import OnlineSettings
from qpilot._types import Floats

# What `command` reports, as bits.
FOLLOWS = 1  # the next sample will follow from this one, under an input that stirs the plant
PROBE_SPENT, WENT_BLIND, FELL_BACK, RESUMED = 2, 4, 8, 16

PROBE_BLOCK = 256
SOFT_START = 0.4
ESCAPE_TIMES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)  # samples
HUGE = 1e100  # a reading beyond this counts as missing
_LOG_ROWS, _LOG_CELLS = 100_000, 2_000_000
_PATIENCE = 50  # samples
_LOOKAHEAD = 4  # samples

_INPUT = np.dtype([(name, float) for name in ("low", "high", "probe", "holding", "before", "law", "extra")])
_STATE = np.dtype([(name, float) for name in ("low", "high", "setpoint", "deviation", "speed", "forecast")])
_STATUS = np.dtype(
    [
        ("tick", int),
        ("age", int),  # samples since the last reset
        ("hold", int),  # samples for which a command is held
        ("logged", int),
        ("blind", int),  # samples in a row with a reading missing
        ("still", int),  # samples in a row in which no input stirred the plant
        ("fallen_back", int),  # samples since falling back, or 0
        ("untried", int),  # whether K is still K0, with a fallback standing by
        ("rest", float),  # how far toward its limits the state lies when all is well
        ("level", float),  # the probe's share of its full size ...
        ("wanted", float),  # ... the share that it moves toward ...
        ("ceiling", float),  # ... and the most that the state limits allow
    ]
)


class Loop(NamedTuple):
    x: Floats  # the sample as it came
    u: Floats  # the input that acts until the next sample
    K: Floats
    fallback: Floats
    steps: Floats  # the change of x in a period, from [u; 1; x − setpoint]; it bridges missing samples
    escape: Floats  # the fallback's path: matrices that give x at each of ESCAPE_TIMES from x now
    probe: Floats
    log: Floats  # a ring of recent rows [tick, age, x, u]
    states: Any
    inputs: Any
    status: Any

    @classmethod
    def of(cls, settings: OnlineSettings) -> "Loop":
        n, m, K = settings.n, settings.m, settings.K0.copy()
        states, inputs, status = np.zeros(n, _STATE), np.zeros(m, _INPUT), np.zeros(1, _STATUS)
        states["low"], states["high"] = settings.x_limits
        inputs["low"], inputs["high"] = settings.u_limits
        states["setpoint"], inputs["probe"], inputs["holding"] = (
            settings.setpoint,
            settings.probe,
            settings.u0,
        )
        status["hold"], status["rest"], status["wanted"], status["ceiling"] = settings.hold, 1, 1, 1
        status["level"] = 0.02 if settings.bounded else 1 if settings.laws else SOFT_START
        status["untried"] = settings.guarded and not settings.laws
        return cls(
            x=np.zeros(n),
            u=settings.u0.copy(),
            K=K,
            fallback=K if settings.fallback is None else settings.fallback.copy(),
            steps=np.hstack([np.zeros((n, m + 1)), -0.1 * np.eye(n)]),
            escape=np.zeros((len(ESCAPE_TIMES) * settings.guarded, n, n)),
            probe=np.zeros((PROBE_BLOCK, m)),
            log=np.zeros((min(_LOG_ROWS, _LOG_CELLS // (2 + n + m)), 2 + n + m)),
            states=states,
            inputs=inputs,
            status=status,
        )

    def recent(self) -> Floats:
        """The rows of the log, oldest first."""
        logged = int(self.status["logged"][0])
        return self.log[np.arange(max(logged - len(self.log), 0), logged) % len(self.log)]

    def expect(self, laws: Floats, u0: Floats) -> None:
        """Forecast by these laws, which give Δx from [u − u0; 1; x − setpoint]."""
        m = len(u0)
        self.steps[...] = laws
        self.steps[:, m] -= laws[:, :m] @ u0
        if len(self.escape):
            path = self.escape
            path[0] = np.eye(len(laws)) + laws[:, m + 1 :] - laws[:, :m] @ self.fallback
            path[1] = path[0] @ path[0]
            path[2] = path[1] @ path[0]
            for k in range(3, len(path)):
                path[k] = path[k - 2] @ path[k - 2]
            if not abs(path[-1].trace()) < len(laws):  # laws on which a trusted gain fails are not believed
                path[...] = 0

    def extend(self, x: Floats, u: Floats, stirred: bool) -> None:
        """Count in samples whose commands were computed elsewhere."""
        status, rows = self.status[0], np.arange(len(x))
        if stirred:
            counts = rows[:, None] + [status["tick"], status["age"]]
            self.log[(status["logged"] + rows) % len(self.log)] = np.hstack([counts, x, u])
            status["logged"] += len(x)
        status["still"] = 0 if stirred else _PATIENCE + status["hold"]
        status["tick"] += len(x)
        status["age"] += len(x)


@kernel
def command(loop: Loop) -> int:
    """Read `loop.x`, and write the input to `loop.u`."""
    status = loop.status[0]
    _note_input(loop)
    news = _read_state(loop) | _guard(loop)
    status.level = min(max(status.wanted, 0.996 * status.level), 1.03 * status.level, status.ceiling)
    level = 0.0 if status.blind > _PATIENCE or status.fallen_back else status.level
    K = loop.fallback if status.fallen_back else loop.K
    for j in range(len(loop.u)):
        channel = loop.inputs[j]
        channel.before, channel.law = loop.u[j], channel.holding
        for i in range(len(loop.x)):
            channel.law -= K[j, i] * loop.states[i].deviation
        u = channel.law + level * loop.probe[status.tick % PROBE_BLOCK, j]
        if status.age % status.hold and not status.fallen_back:
            u = loop.u[j]
        loop.u[j] = min(max(u if np.isfinite(u) else channel.holding, channel.low), channel.high)

    if status.still < _PATIENCE + status.hold:
        _log(loop)
        news |= FOLLOWS
    status.tick += 1
    status.age += 1
    return news | (PROBE_SPENT if status.tick % PROBE_BLOCK == 0 else 0)


@helper
def _note_input(loop: Loop) -> None:
    """Log the input that really acted. It stirred the plant unless it stood still or was feedback alone."""
    status = loop.status[0]
    row = (status.logged - 1) % len(loop.log)
    status.still += 1
    for j in range(len(loop.u)):
        channel, u = loop.inputs[j], loop.u[j]
        if status.age and loop.log[row, 0] == status.tick - 1:
            loop.log[row, 2 + len(loop.x) + j] = u if abs(u) < HUGE else np.nan
        extra = u - channel.law
        if min(abs(u - channel.before), abs(extra - channel.extra)) > 0.003 * status.ceiling * channel.probe:
            status.still = 0
        channel.extra = extra


@helper
def _read_state(loop: Loop) -> int:
    """Take each reading or, where it is missing, its forecast. After a long gap, assume the setpoint."""
    status, states, m = loop.status[0], loop.states, len(loop.u)
    missing = False
    for i in range(len(states)):
        states[i].forecast = loop.x[i] - states[i].setpoint
        if not abs(loop.x[i]) < HUGE:
            missing, forecast = True, states[i].deviation + loop.steps[i, m]
            for j in range(m):
                forecast += loop.steps[i, j] * loop.u[j]
            for j in range(len(states)):
                forecast += loop.steps[i, m + 1 + j] * states[j].deviation
            usable = status.age and status.blind < _PATIENCE and abs(forecast) < HUGE
            states[i].forecast = forecast if usable else 0.0
    for i in range(len(states)):
        state = states[i]
        state.speed = (state.speed + state.forecast - state.deviation) / 2 if status.age else 0.0
        state.deviation = state.forecast
    status.blind = status.blind + 1 if missing else 0
    return WENT_BLIND if status.blind == 1 else 0


@helper
def _guard(loop: Loop) -> int:
    """Fall back when the state is headed over halfway from its rest to a limit; resume once it is back."""
    status, depth = loop.status[0], _depth(loop)
    if status.fallen_back and status.fallen_back % (4 * _PATIENCE) == 0:
        status.rest = depth  # the fallback itself may hold the state off the setpoint
    status.rest = min(status.rest, depth, 0.7)
    share = (depth - status.rest) / (1 - status.rest)
    if status.fallen_back:
        status.fallen_back = 0 if share < 0.2 else status.fallen_back + 1
        return 0 if status.fallen_back else RESUMED
    if share > (0.2 if status.untried else 0.5):
        for j in range(len(loop.u) if status.untried else 0):  # K0 has failed, so learning goes on without it
            for i in range(len(loop.x)):
                loop.K[j, i] = loop.fallback[j, i]
        status.fallen_back, status.untried, status.ceiling = 1, False, max(status.level / 2, 1e-3)
        return FELL_BACK
    status.ceiling = min(status.ceiling * (1.001 if share < 0.2 else 1), 1)
    return 0


@helper
def _depth(loop: Loop) -> float:
    """How far toward its limits the state is, is headed, or would swing if the fallback took over now."""
    depth, states = 0.0, loop.states
    for i in range(len(states)):
        state = states[i]
        least = min(state.deviation, state.deviation + _LOOKAHEAD * state.speed)
        most = max(state.deviation, state.deviation + _LOOKAHEAD * state.speed)
        for k in range(len(loop.escape)):
            ahead = 0.0
            for j in range(len(states)):
                ahead += loop.escape[k, i, j] * states[j].deviation
            least, most = min(least, ahead), max(most, ahead)
        depth = max(depth, least / (state.low - state.setpoint), most / (state.high - state.setpoint))
    return depth


@helper
def _log(loop: Loop) -> None:
    status, n = loop.status[0], len(loop.x)
    row = status.logged % len(loop.log)
    loop.log[row, 0], loop.log[row, 1] = status.tick, status.age
    for i in range(n):
        loop.log[row, 2 + i] = loop.x[i] if abs(loop.x[i]) < HUGE else np.nan
    for j in range(len(loop.u)):
        loop.log[row, 2 + n + j] = loop.u[j]
    status.logged += 1
