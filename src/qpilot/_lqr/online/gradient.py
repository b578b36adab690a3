"""The paper's laws. The critic's weights w are W's upper triangle, doubled off the diagonal; φ(z) = {zᵢzⱼ}.

    e   = w·σ + ∫ r dτ over [t − T, t]        dw/dt = −α_c σ e / (1 + σ·σ)²
    e_a = (K − W_uu⁻¹ W_ux) x                 dK/dt = −α_a e_a x'

In the reading "probed", σ = φ(z(t)) − φ(z(t − T)), with the probe in z, and the laws step at every sample.
In the reading "greedy", u is held over T, σ = φ(x(t), −K x(t)) − φ(x(t − T), u), and they step every T.
Each step solves its law exactly for the σ and x of that moment, so no choice of rates makes the step itself
unstable.
"""

from typing import Any, NamedTuple

import numpy as np

from qpilot._lqr.online.compiled import helper, kernel
from qpilot._lqr.online.journal import Journal, Weights
from qpilot._lqr.online.loop import Loop
from qpilot._lqr.online.settings import OnlineSettings
from qpilot._types import Floats

DUE, DIVERGED = 1, 2  # what `descend` reports, as bits
HUGE = 1e50

_STATUS = np.dtype(
    [(name, float) for name in ("critic_rate", "actor_rate", "dt")]
    + [(name, int) for name in ("greedy", "age", "seen", "due", "diverged")]
)


class Descent(NamedTuple):
    W: Floats
    K: Floats
    C: Floats
    origin: Floats  # [setpoint, u0]
    past: Floats  # a ring over one interval of [x, the input that led to x, the cost of that step]
    work: Floats
    status: Any


class Gradient:
    busy = False

    def __init__(self, settings: OnlineSettings, loop: Loop, journal: Journal) -> None:
        assert settings.laws
        self.journal, laws, size = journal, settings.laws, settings.n + settings.m
        rates = (laws.critic_rate, laws.actor_rate, settings.dt, laws.reading == "greedy")
        self.kernel = descend
        self.arrays = Descent(
            W=journal.weights[0].W.copy(),
            K=loop.K,
            C=settings.cost.matrix,
            origin=np.concatenate([settings.setpoint, settings.u0]),
            past=np.zeros((laws.interval + 1, size + 1)),
            work=np.zeros((settings.m + 2, size)),
            status=np.array([(*rates, 0, 0, 0, 0)], _STATUS),
        )

    def attend(self, news: int, time: float) -> None:
        if news & DIVERGED:
            self.journal.note(time, "diverged")
        self.pause(time)
        status = self.arrays.status[0]
        status["due"] = status["seen"] + 1 + status["seen"] // 32

    def pause(self, time: float) -> None:
        self.journal.record(Weights(time, self.arrays.W.copy(), self.arrays.K.copy(), np.inf))

    def state(self) -> dict[str, Any]:
        return self.arrays._asdict()

    def restore(self, state: dict[str, Any]) -> None:
        for name, array in self.arrays._asdict().items():
            array[...] = state[name]


@kernel
def descend(descent: Descent, x: Floats, u: Floats, follows: bool) -> int:
    """Take in the step to x under u and, where it ends an interval, one step of each law."""
    status, past, n, size = descent.status[0], descent.past, len(x), len(descent.W)
    status.seen += 1
    status.age = status.age + 1 if follows else 0
    now, last, interval = status.age % len(past), (status.age - 1) % len(past), len(past) - 1
    for i in range(size):
        past[now, i] = (x[i] if i < n else u[i - n]) - descent.origin[i]
    past[now, size] = 0
    for i in range(size):  # the trapezoid rule, with u held
        for j in range(size):
            before = past[last if i < n else now, i] * past[last if j < n else now, j]
            past[now, size] += status.dt / 2 * descent.C[i, j] * (before + past[now, i] * past[now, j])

    ends = status.age % interval == 0 if status.greedy else status.age > interval
    if status.age and ends and not status.diverged:
        _step(descent, now, status.dt * (interval if status.greedy else 1))
        if status.diverged:
            return DIVERGED
    return DUE if status.seen >= status.due else 0


@helper
def _step(descent: Descent, now: int, h: float) -> None:
    status, past, W, K, z = descent.status[0], descent.past, descent.W, descent.K, descent.work
    (m, n), first, new, old = K.shape, (now + 1) % len(past), len(K), len(K) + 1
    for i in range(n + m):
        z[new, i], z[old, i] = past[now, i], past[first, i]
    if status.greedy:
        for j in range(m):
            z[old, n + j], z[new, n + j] = past[now, n + j], 0
            for i in range(n):
                z[new, n + j] -= K[j, i] * z[new, i]

    error = norm = 0.0
    for k in range(len(past)):
        error += past[k, n + m] if k != first else 0.0
    for i in range(n + m):
        for j in range(i, n + m):
            sigma = z[new, i] * z[new, j] - z[old, i] * z[old, j]
            error += (1 if i == j else 2) * W[i, j] * sigma
            norm += sigma**2
    if not abs(error) + norm < np.inf:  # a reading is missing
        return

    size = 0.0
    for i in range(n):
        size += z[new, i] ** 2
    actor_step = _exact_step(h * status.actor_rate, size)
    critic_step = _exact_step(h * status.critic_rate / (1 + norm) ** 2, norm)
    _greedy_gain(W, z, n, m)
    for j in range(m):
        actor_error = 0.0
        for i in range(n):
            actor_error += (K[j, i] - z[j, i]) * z[new, i]
        for i in range(n):
            z[j, i] = K[j, i] - actor_step * actor_error * z[new, i]
            status.diverged |= not abs(z[j, i]) < HUGE
    if status.diverged:
        return
    for j in range(m):
        for i in range(n):
            K[j, i] = z[j, i]
    for i in range(n + m):
        for j in range(i, n + m):
            sigma = z[new, i] * z[new, j] - z[old, i] * z[old, j]
            change = -critic_step * sigma * error
            W[i, j] = W[j, i] = W[i, j] + change / (1 if i == j else 2)


@helper
def _exact_step(rate: float, size: float) -> float:
    """Under dv/dt = −rate · s (s·v − c), v moves in unit time by this times −s (s·v − c). `size` is s·s."""
    return float(-np.expm1(-rate * size) / size) if size else rate


@helper
def _greedy_gain(W: Floats, rows: Floats, n: int, m: int) -> None:
    """Reduce [W_ux W_uu] to [W_uu⁻¹ W_ux, I] in the first m of `rows`, by Gauss and Jordan's method."""
    for j in range(m):
        for i in range(n + m):
            rows[j, i] = W[n + j, i]
    for j in range(m):
        pivot = rows[j, n + j]
        for i in range(n + m):
            rows[j, i] /= pivot
        for other in range(m):
            share = rows[other, n + j] if other != j else 0.0
            for i in range(n + m):
                rows[other, i] -= share * rows[j, i]


@kernel
def close_loop(
    descent: Descent, loop: Loop, plant: Floats, x: Floats, seen: Floats, u: Floats, pushes: Floats
) -> int:
    """Run the laws on the simulated plant x⁺ = plant·[x; u], with no call to Python, and count the samples.

    `x` has a row more than the others, and its first is the start. `seen` comes in as sensor noise and
    leaves as the readings; `u` comes in as the probe and leaves as the inputs. The laws never see `plant`.
    """
    n, m, age = len(loop.x), len(loop.u), loop.status[0].age
    for k in range(len(u)):
        for i in range(n):
            seen[k, i] = loop.x[i] = x[k, i] + seen[k, i]
            if not abs(x[k, i]) < HUGE:
                return k
        descend(descent, loop.x, loop.u, age + k > 0)
        for j in range(m):
            for i in range(n):
                u[k, j] -= descent.K[j, i] * (loop.x[i] - descent.origin[i])
            if (age + k) % loop.status[0].hold == 0:
                loop.u[j] = min(max(descent.origin[n + j] + u[k, j], loop.inputs[j].low), loop.inputs[j].high)
            u[k, j] = loop.u[j]
        for i in range(n):
            x[k + 1, i] = 0
            for j in range(n + m):
                x[k + 1, i] += plant[i, j] * (x[k, j] if j < n else u[k, j - n] + pushes[k, j - n])
    return len(u)
