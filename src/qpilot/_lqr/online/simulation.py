"""Run an agent on a simulated linear plant, and measure it against the truth."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from qpilot._errors import NotLearned
from qpilot._lqr import critic
from qpilot._lqr.model import Model
from qpilot._lqr.online import gradient, probe
from qpilot._lqr.online.agent import OnlineLQR
from qpilot._lqr.online.gradient import HUGE, Gradient
from qpilot._lqr.online.result import Run, Truth
from qpilot._lqr.online.settings import OnlineSettings
from qpilot._lqr.result import History
from qpilot._types import Floats

_POINTS = 4000
_BLOCK = 8192


@dataclass(eq=False)
class Recorder:
    """The true states and inputs, thinned as they come, and figures over all of them."""

    settings: OnlineSettings
    samples: int = 0
    stride: int = 1
    peak: float = 0.0
    paid: float = 0.0
    kept: list[Floats] = field(default_factory=list)

    def add(self, x: Floats, u: Floats) -> None:
        settings, ticks = self.settings, self.samples + np.arange(len(x))
        z = np.hstack([x - settings.setpoint, u - settings.u0])
        self.peak = max(self.peak, float(np.abs(z[:, : settings.n]).max(initial=0)))
        self.paid += settings.dt * float(np.vdot(z @ settings.cost.matrix, z))
        rows = slice(-self.samples % self.stride, None, self.stride)
        self.kept.append(np.column_stack([ticks[rows], x[rows], u[rows]]))
        self.samples += len(x)
        while self.samples > _POINTS * self.stride:
            self.stride *= 2
            self.kept = [np.vstack(self.kept)[::2]]

    def told(self, run: Run, **figures: object) -> Run:
        """The run with these signals in place of those that the agent saw."""
        ticks, x, u = np.split(np.vstack(self.kept), [1, 1 + self.settings.n], axis=1)
        figures |= {"peak_state": self.peak, "cost_paid": self.paid}
        return replace(run, t=ticks[:, 0] * self.settings.dt, x=x, u=u, figures=figures)


def simulate(
    agent: OnlineLQR, model: Model, x0: Floats, samples: int, noise: Floats, disturbance: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Blocks of states and inputs. They end early if the state diverges."""
    settings, state, done = agent.settings, x0, 0
    rng, plant = np.random.default_rng([settings.seed, 1]), np.hstack([model.F, model.G])
    compiled = settings.laws and not settings.bounded
    while done < samples:
        count = min(1 + done // 32 if compiled else _BLOCK, _BLOCK, samples - done)
        x, u = np.empty((count + 1, model.n)), np.empty((count, model.m))
        seen, pushes = _normal(rng, noise, count), _normal(rng, disturbance, count)
        x[0] = state
        length = (_run_compiled if compiled else _run_stepwise)(agent, plant, x, seen, u, pushes)
        yield x[:length], u[:length]
        if length < count:
            return
        state, done = x[-1], done + count


def _normal(rng: np.random.Generator, size: Floats, count: int) -> Floats:
    return size * rng.standard_normal((count, len(size))) if size.any() else np.zeros((count, len(size)))


def _run_stepwise(agent: OnlineLQR, plant: Floats, x: Floats, seen: Floats, u: Floats, pushes: Floats) -> int:
    F, G = np.hsplit(plant, [len(plant)])
    for k, pushed in enumerate(pushes @ G.T):
        if not x[k].dot(x[k]) < HUGE**2:
            return k
        u[k] = agent.step(x[k] + seen[k])
        x[k + 1] = F.dot(x[k]) + G.dot(u[k]) + pushed
    return len(u)


def _run_compiled(agent: OnlineLQR, plant: Floats, x: Floats, seen: Floats, u: Floats, pushes: Floats) -> int:
    """The gradient laws need millions of samples, so they get a loop that stays out of Python."""
    learner, loop = agent._learner, agent._loop
    assert isinstance(learner, Gradient)
    probe.fill(u, int(loop.status["tick"][0]), agent.settings)
    stirred, diverged = bool(u.any()), learner.arrays.status["diverged"][0]
    length = gradient.close_loop(learner.arrays, loop, plant, x, seen, u, pushes)
    loop.extend(seen[:length], u[:length], stirred)
    learner.attend(gradient.DIVERGED * (learner.arrays.status["diverged"][0] - diverged), agent.time)
    return length


def truth(
    model: Model, settings: OnlineSettings, history: History, K_published: Floats | None
) -> Truth | None:
    """The optimum for the period over which the agent holds its commands, if the plant has one."""
    n = model.n
    step = np.linalg.matrix_power(
        np.eye(model.n + model.m) + np.pad(model.steps, ((0, model.m), (0, 0))), settings.hold
    )
    held = Model(step[:n, :n], step[:n, n:], model.offset, model.dt * settings.hold)
    try:
        problem = held.sampled_problem(settings.cost)
        best = critic.learn_policy(problem, 0.05 / held.dt)[-1]
        W = best.W
        if (
            settings.laws and settings.laws.reading == "greedy"
        ):  # its q is the cost of holding u, then acting best
            V = np.pad(best.P, (0, model.m))
            W = V + held.dt * (W - V)
        elif settings.laws and (continuous := model.continuous_problem(settings.cost)):
            W = critic.learn_policy(continuous, 0.05 / model.dt)[-1].W
    except (NotLearned, np.linalg.LinAlgError):
        return None
    with np.errstate(all="ignore"):
        costs = critic.cost_matrix(problem, history.K).trace(axis1=1, axis2=2)
        return Truth(W, best.K, np.abs(costs - best.P.trace()) / max(best.P.trace(), 1e-300), K_published)
