"""The critic and the actor: the only place where data become a gain.

One set of equations covers continuous time (h = 0) and a period h:

    (x[k+1] − x[k]) / h = A x + B u        r = z'Cz        z = [x; u]        u = −K x

With V = x'Px and a discount rate ρ, the Q-function is q = V + z'Hz, where

    H = C + [I 0]'P[A B] + [A B]'P[I 0] + h [A B]'P[A B] − diag(2ρP, 0)

The critic finds the P for which [I; −K]'H[I; −K] = 0, and the actor takes K = H_uu⁻¹ H_ux.
Functions that take a `Problem` also take a stack of them, along leading axes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from qpilot._errors import NotLearned
from qpilot._types import Floats

_MAX_ROUNDS = 150
MAX_DOUBLINGS = 64


@dataclass(frozen=True, eq=False)
class Problem:
    """The plant that the data imply, as [A B], with the cost matrix C and the period h."""

    AB: Floats
    C: Floats
    h: float

    @property
    def n(self) -> int:
        return int(self.AB.shape[-2])

    def closed_loop(self, K: Floats) -> Floats:
        """A − BK."""
        return self.AB[..., : self.n] - self.AB[..., self.n :] @ K

    def growth(self, K: Floats) -> float:
        """The growth rate of the fastest-growing closed-loop mode: (|1 + hλ| − 1) / h, or Re λ at h = 0."""
        poles = np.linalg.eigvals(self.closed_loop(K))
        return float(np.max((2 * poles.real + self.h * abs(poles) ** 2) / (1 + abs(1 + self.h * poles))))

    def discounted(self, rate: float) -> "Problem":
        """The same problem with its cost weighted by exp(−2·rate·t), which slows every mode by `rate`."""
        shift = rate * np.eye(*self.AB.shape[-2:])
        return replace(self, AB=(self.AB - shift) / (1 + self.h * rate))

    @staticmethod
    def sum_for_ever(D: Floats, P: Floats) -> Floats:
        """Σ F'ᵏ P Fᵏ, doubling the horizon each time. D = F − I keeps the digits of slow modes."""
        identity = np.eye(D.shape[-1])
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(MAX_DOUBLINGS):
                F = identity + D
                remaining = np.abs(F * F.mT).sum(axis=(-2, -1), keepdims=True)  # a size of F, free of units
                P = P + F.mT @ P @ F
                if not ((remaining > 1e-18) & (remaining < 1e100)).any():
                    break
                D = D + F @ D
            return np.where(remaining <= 1e-18, (P + P.mT) / 2, np.inf)


@dataclass(frozen=True, eq=False)
class Policy:
    """A gain K, its cost matrix P, and the matrix W of its Q-function q = z'Wz."""

    K: Floats
    P: Floats
    W: Floats


def cost_matrix(problem: Problem, K: Floats) -> Floats:
    """The critic: the P for which x'Px is the cost of K from x. It is infinite where K is unstable."""
    A, h, n = problem.closed_loop(K), problem.h, problem.n
    Cz = problem.C[..., :n] - problem.C[..., n:] @ K
    rate = Cz[..., :n, :] - K.mT @ Cz[..., n:, :]  # [I; −K]'C[I; −K]
    if h == 0:  # The midpoint rule, with any step, has exactly the same P.
        h = 1 / max(np.sqrt(np.abs(A * A.mT).sum(axis=(-2, -1)).mean()), 1e-100)
        midpoint = np.linalg.inv(np.eye(n) - h / 2 * A)
        A, rate = A @ midpoint, midpoint.mT @ rate @ midpoint

    return problem.sum_for_ever(h * A, h * rate)


def improve(problem: Problem, P: Floats) -> Policy:
    """The actor: the gain that is greedy for the Q-function which P implies."""
    n, PAB = problem.n, P @ problem.AB
    W = problem.C + problem.h * problem.AB.mT @ PAB
    W[..., :n, :] += PAB
    W[..., :, :n] += PAB.mT
    W[..., :n, :n] += P
    return Policy(np.asarray(np.linalg.solve(W[..., n:, n:], W[..., n:, :n])), P, W)


def learn_policy(problem: Problem, rate: float) -> list[Policy]:
    """Each round of policy iteration from K = 0. The last is the optimum.

    `rate` is a typical speed of the plant, in 1/s, and only sets the first discount.
    """
    try:
        rounds = list(stabilising_rounds(problem, rate))
        return rounds + converge(problem, rounds[-1].K)
    except np.linalg.LinAlgError:
        raise _cannot_be_stabilised() from None


def converge(problem: Problem, K: Floats, tolerance: float = 1e-13) -> list[Policy]:
    """Each round of policy iteration from a stabilising K, until the cost stops falling."""
    if rounds := list(improving_rounds(problem, K, tolerance)):
        return rounds
    raise _cannot_be_stabilised()


def improving_rounds(problem: Problem, K: Floats, tolerance: float) -> Iterator[Policy]:
    """The rounds of `converge`, one at a time. There are none if K is unstable."""
    before: Floats | None = None
    for _ in range(_MAX_ROUNDS):
        P = cost_matrix(problem, K)
        if not np.isfinite(P).all():
            return
        yield (policy := improve(problem, P))
        K, values = policy.K, np.diagonal(P, axis1=-2, axis2=-1)
        if before is not None:
            fall = (before - values) / np.maximum(np.abs(before), 1e-300)
            if (fall.mean(axis=-1) <= tolerance).all():
                return
        before = values


def stabilising_rounds(problem: Problem, rate: float) -> Iterator[Policy]:
    """The variable discount: it starts high enough to make K = 0 admissible, and falls as K improves."""
    n, size = problem.AB.shape
    K = np.zeros((size - n, n))
    growth = problem.growth(K)
    discount = max(2 * growth, 0) + rate
    urge = 0.0  # extra weight on the states, for when Q does not see an unstable mode
    for _ in range(_MAX_ROUNDS):
        C = problem.C + urge * np.diag(np.arange(size) < n)
        relaxed = replace(problem, C=C).discounted(discount)
        P = cost_matrix(relaxed, K)
        if not np.isfinite(P).all():
            break
        yield (policy := improve(relaxed, P))
        K = policy.K
        before, growth = growth, problem.growth(K)
        if discount + growth < 0:
            return
        if (
            growth > -1e-12 * rate
            and discount < rate + 1.1 * growth
            and before - growth < (discount - growth) / 100
        ):
            urge = 10 * urge or 1e-6 * np.trace(problem.C)
        discount = (discount + growth) / 2
    raise _cannot_be_stabilised()


def _cannot_be_stabilised() -> NotLearned:
    return NotLearned(
        "The plant cannot be stabilised: the data show a mode that does not decay, and no input reaches it. "
        "Add an actuator that does, or leave out the state that drifts."
    )
