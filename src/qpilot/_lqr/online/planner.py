"""From plausible plants to a gain and its verdict, in slices that are short enough for one tick."""

from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np

from qpilot._errors import NotLearned
from qpilot._lqr import critic
from qpilot._lqr.critic import MAX_DOUBLINGS, Policy, Problem
from qpilot._lqr.model import mean_cost
from qpilot._lqr.online.compiled import helper, kernel
from qpilot._lqr.online.settings import OnlineSettings
from qpilot._types import Floats

DRAWS = 12
_DRAWS_A_SLICE = 4
CONVINCING, EXACT = 0.1, 1e-9  # bounds; under the second, the data hold no noise
_MAX_COMPILED = 16  # with more states, BLAS is faster than plain loops
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)

Outcome = TypeVar("Outcome")
Slices = Generator[None, None, Outcome]  # it yields between slices


class Contest(NamedTuple):
    """The new gain against the one in use, as shares of the plausible plants."""

    new_wins: float
    new_fails: float
    old_fails: float
    can_retreat: bool  # whether the user's own gain is stable on the fitted plant


class Proposal(NamedTuple):
    law: Floats
    policy: Policy
    shift: Floats  # the holding input, less u0
    bound: float  # the worst excess cost over the plausible plants
    regret: float  # the excess cost of the gain in use, on the fitted plant
    contest: Contest | None  # None where the bound alone is convincing


def propose(laws: Floats, K: Floats, rows: int, settings: OnlineSettings) -> Slices[Proposal | None]:
    """The best gain for `laws[0]`, judged against K on the other laws. Each maps [u; 1; x] to Δx."""
    cost, dt, m = settings.cost, settings.dt, settings.m
    AB = np.concatenate([laws[..., m + 1 :], laws[..., :m]], axis=-1) / dt
    kind = CompiledProblem if settings.n <= _MAX_COMPILED else Problem
    try:
        stable = Problem(AB[0], cost.R, dt).growth(K) < -1e-9 / dt
        yield
        twin = logarithm(AB[0] * dt)
        yield
        problem = kind(AB[0], cost.matrix if twin is None else mean_cost(twin, cost.matrix), dt)
        yield
        policy = yield from _optimum(problem, K, stable)
        plausible = [
            kind(AB[i : i + _DRAWS_A_SLICE], problem.C, dt) for i in range(1, len(AB), _DRAWS_A_SLICE)
        ]
        bound, contest = (yield from _bound(plausible, policy.K)), None
        if bound > CONVINCING:  # Over a horizon longer than the data, every gain may drift.
            rate = 1 / (rows * dt)
            shares = yield from _compare([each.discounted(rate) for each in plausible], policy.K, K)
            contest = Contest(*shares, can_retreat=problem.growth(settings.refuge) < rate)
            yield
        shift = _holding_shift(laws, problem, policy.K, bound, settings.probe)
        regret = float(_costs(problem, K) / policy.P.trace() - 1)
        return Proposal(laws[0], policy, shift, bound, regret, contest)
    except (NotLearned, np.linalg.LinAlgError, ValueError, OverflowError):  # the laws are still nonsense
        return None


def _optimum(problem: Problem, K: Floats, stable: bool) -> Slices[Policy]:
    """Policy iteration from K where that is stable, and otherwise by way of the variable discount."""
    policy = None
    for policy in () if stable else critic.stabilising_rounds(problem, 0.05 / problem.h):
        K = policy.K
        yield
    for policy in critic.improving_rounds(problem, K, tolerance=1e-5):  # noqa: B007 (the last is wanted)
        yield
    if policy is None:
        raise NotLearned("The gain is too close to unstable to be evaluated.")
    return policy


def _bound(plausible: list[Problem], K: Floats) -> Slices[float]:
    """K's worst excess cost over that of a gain improved for each plant."""
    worst = 1e-12
    for problem in plausible:
        P = critic.cost_matrix(problem, K)
        if not np.isfinite(P).all():
            return np.inf
        yield
        least = _costs(problem, critic.improve(problem, P).K)
        worst = max(worst, (P.trace(axis1=1, axis2=2) / np.maximum(least, 1e-300)).max() - 1)
        yield
    return float(worst)


def _compare(plausible: list[Problem], new: Floats, old: Floats) -> Slices[tuple[float, float, float]]:
    costs: tuple[list[float], list[float]] = ([], [])
    for problem in plausible:
        for K, found in zip((new, old), costs, strict=True):
            yield
            found += _costs(problem, K).tolist()
    wins = sum(ours < theirs for ours, theirs in zip(*costs, strict=True))
    hopeless = sum(ours == theirs == np.inf for ours, theirs in zip(*costs, strict=True))
    return (
        wins / max(DRAWS - hopeless, DRAWS / 2),
        costs[0].count(np.inf) / DRAWS,
        costs[1].count(np.inf) / DRAWS,
    )


def _costs(problem: Problem, K: Floats) -> Floats:
    costs: Floats = critic.cost_matrix(problem, K).trace(axis1=-2, axis2=-1)
    return costs


def logarithm(steps: Floats) -> Floats | None:
    """[A B]·dt from [D G] = [F − I, G], as ∫ (I + sD)⁻¹ [D G] ds over [0, 1]; or None, with no real one."""
    D = steps[:, : len(steps)]
    if any(pole.real < -1 + 1e-9 and abs(pole.imag) < 1e-9 for pole in np.linalg.eigvals(D).tolist()):
        return None
    inverses = np.linalg.inv(np.eye(len(D)) + (_NODES[:, None, None] + 1) / 2 * D)
    integral: Floats = inverses.transpose(1, 2, 0) @ (_WEIGHTS / 2) @ steps
    return integral


def _holding_shift(laws: Floats, problem: Problem, K: Floats, bound: float, probe: Floats) -> Floats:
    """The constant input under which the loop rests nearest to the setpoint, as Q measures it."""
    n, m = problem.n, len(K)
    offsets = laws[:, :, m]
    doubt = np.sqrt(((offsets[1:] - offsets[0]) ** 2).sum(axis=0) / DRAWS)
    if (np.abs(offsets[0]) <= 3 * doubt + 1e-8 * np.abs(laws[0, :, :m]) @ probe).all():
        return np.zeros(m)  # no evidence against u0
    x = np.linalg.solve(problem.closed_loop(K) * -problem.h, laws[0, :, : m + 1])  # at rest, from [v; 1]
    u = np.eye(m, m + 1) - K @ x
    miss = x.T @ problem.C[:n, :n] @ x + min(bound, 1e-6) * u.T @ problem.C[n:, n:] @ u
    return -np.linalg.solve(miss[:m, :m], miss[:m, m])


class CompiledProblem(Problem):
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


@helper
def _add_product(total: Floats, left: Floats, right: Floats) -> None:
    for i in range(len(total)):
        for j in range(len(total)):
            entry = total[i, j]
            for k in range(len(total)):
                entry += left[i, k] * right[k, j]
            total[i, j] = entry
