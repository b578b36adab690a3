"""From plausible plants to a gain and its verdict, in slices that are short enough for one tick."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from qpilot._errors import NotLearned
from qpilot._jit import inline, kernel
from qpilot._lqr import critic
from qpilot._lqr.critic import MAX_DOUBLINGS, Policy, Problem
from qpilot._lqr.model import mean_cost
from qpilot._lqr.online.settings import Settings
from qpilot._types import Floats

DRAWS = 12
_DRAWS_A_SLICE = 4
_MAX_COMPILED = 16  # with more states, BLAS is faster than plain loops
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)

Outcome = TypeVar("Outcome")
Slices = Generator[int, None, Outcome]  # each yields the number of slices that a tick should run from now on


@dataclass(frozen=True, eq=False)
class Proposal:
    policy: Policy
    shift: Floats  # the holding input, less u0
    bound: float  # the worst excess cost over the plausible plants
    new_fails: float  # the share of those plants on which the new gain is unstable ...
    old_fails: float  # ... and the gain in use
    can_retreat: bool  # whether K0 is stable on the fitted plant


def propose(laws: Floats, K: Floats, settings: Settings) -> Slices[Proposal | None]:
    """The best gain for `laws[0]`, judged against K on the other laws. Each maps [u; 1; x] to Δx."""
    cost, dt, m = settings.cost, settings.dt, settings.m
    AB = np.concatenate([laws[..., m + 1 :], laws[..., :m]], axis=-1) / dt
    kind = _CompiledProblem if settings.n <= _MAX_COMPILED else Problem
    try:
        growth = dt * Problem(AB[0], cost.R, dt).growth(K)
        pace = 1 + int(200 * min(max(growth, 0), 1))  # be done before the state has grown by much
        yield pace
        logarithm = _logarithm(AB[0] * dt)
        yield pace
        C = cost.matrix if logarithm is None else mean_cost(logarithm, cost.matrix)
        problem, policy = kind(AB[0], C, dt), None
        yield pace
        for policy in _rounds(problem, K, stable=growth < -1e-9):  # noqa: B007 (the last one is wanted)
            yield pace
        if policy is None:
            return None

        excess, old_fails = [], 0
        for start in range(1, len(laws), _DRAWS_A_SLICE):
            plausible = kind(AB[start : start + _DRAWS_A_SLICE], C, dt)
            excess += yield from _excess(plausible, policy.K, pace)
            if growth > -1e-9:
                old_fails += np.isinf(critic.cost_matrix(plausible, K)[:, 0, 0]).sum()
                yield pace
        return Proposal(
            policy,
            _holding_shift(laws, problem, policy),
            bound=max(*excess, 1e-12),
            new_fails=excess.count(np.inf) / DRAWS,
            old_fails=old_fails / DRAWS,
            can_retreat=bool(old_fails) and problem.growth(settings.K0) < 0,
        )
    except (NotLearned, np.linalg.LinAlgError, ValueError, OverflowError):  # the laws are still nonsense
        return None


def _rounds(problem: Problem, K: Floats, stable: bool) -> Iterator[Policy]:
    """Policy iteration from K where that is stable, and otherwise by way of the variable discount."""
    if not stable:
        for policy in critic.stabilising_rounds(problem, 0.05 / problem.h):
            K = policy.K
            yield policy
    yield from critic.improving_rounds(problem, K, tolerance=1e-5)


def _excess(plausible: Problem, K: Floats, pace: int) -> Slices[list[float]]:
    """K's excess cost on each plant, over that of a gain improved for that plant."""
    P = critic.cost_matrix(plausible, K)
    stable = np.isfinite(P[:, 0, 0])
    better = critic.improve(plausible, np.where(stable[:, None, None], P, 0)).K
    yield pace
    least = critic.cost_matrix(plausible, better).trace(axis1=1, axis2=2)
    excess = np.full(len(P), np.inf)
    excess[stable] = P.trace(axis1=1, axis2=2)[stable] / np.maximum(least[stable], 1e-300) - 1
    yield pace
    return list(excess)


def _logarithm(steps: Floats) -> Floats | None:
    """[A B]·dt from [D G] = [F − I, G], as ∫ (I + sD)⁻¹ [D G] ds over [0, 1]; or None, with no real one."""
    D = steps[:, : len(steps)]
    if any(pole.real < -1 + 1e-9 and abs(pole.imag) < 1e-9 for pole in np.linalg.eigvals(D).tolist()):
        return None
    inverses = np.linalg.inv(np.eye(len(D)) + (_NODES[:, None, None] + 1) / 2 * D)
    logarithm: Floats = inverses.transpose(1, 2, 0) @ (_WEIGHTS / 2) @ steps
    return logarithm


def _holding_shift(laws: Floats, problem: Problem, policy: Policy) -> Floats:
    """The constant input under which the loop rests nearest to the setpoint, as Q measures it."""
    n, m = problem.n, len(policy.K)
    offsets = laws[:, :, m]
    if (offsets[0] ** 2 <= 9 * ((offsets[1:] - offsets[0]) ** 2).sum(axis=0) / DRAWS).all():
        return np.zeros(m)  # no evidence against u0
    x = np.linalg.solve(
        problem.closed_loop(policy.K) * -problem.h, laws[0, :, : m + 1]
    )  # at rest, from [v; 1]
    u = np.eye(m, m + 1) - policy.K @ x
    miss = x.T @ problem.C[:n, :n] @ x + 1e-6 * u.T @ problem.C[n:, n:] @ u
    return -np.linalg.solve(miss[:m, :m], miss[:m, m])


class _CompiledProblem(Problem):
    """On small matrices NumPy spends ten times as long on its calls as on the sums."""

    @staticmethod
    def sum_for_ever(D: Floats, P: Floats) -> Floats:
        total = np.empty_like(D)
        total[...] = P
        sum_in_place(
            D.reshape(-1, *D.shape[-2:]), total.reshape(-1, *D.shape[-2:]), np.empty((2, *D.shape[-2:]))
        )
        return total


@kernel
def sum_in_place(stack: Floats, totals: Floats, work: Floats) -> None:
    """`Problem.sum_for_ever` as loops. It overwrites its arguments."""
    n, F, product = stack.shape[1], work[0], work[1]
    for index in range(len(stack)):
        D, P, remaining = stack[index], totals[index], 1.0
        for _ in range(MAX_DOUBLINGS):
            remaining = 0.0
            for i in range(n):
                for j in range(n):
                    F[i, j], product[i, j] = D[i, j] + (i == j), 0
                    remaining += abs(F[i, j] * (D[j, i] + (i == j)))
            _add_product(product, P, F)
            _add_product(P, F.T, product)
            if not 1e-18 < remaining < 1e100:
                break
            for i in range(n):
                for j in range(n):
                    product[i, j] = D[i, j]
            _add_product(D, F, product)
        for i in range(n):
            for j in range(i + 1):
                P[i, j] = P[j, i] = (P[i, j] + P[j, i]) / 2 if remaining <= 1e-18 else np.inf


@inline
def _add_product(total: Floats, left: Floats, right: Floats) -> None:
    for i in range(len(total)):
        for j in range(len(total)):
            entry = total[i, j]
            for k in range(len(total)):
                entry += left[i, k] * right[k, j]
            total[i, j] = entry
