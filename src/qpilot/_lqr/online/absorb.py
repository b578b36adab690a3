"""The part of a tick that learns: predict each row, fold it into the memory, and notice a change of plant."""

from typing import Any

import numpy as np

from qpilot._lqr.online.compiled import helper, kernel
from qpilot._lqr.online.loop import HUGE
from qpilot._lqr.online.memory import (
    KEEP,
    NEAR,
    NEW_INPUTS,
    NEW_PLANT,
    RECENT,
    SINGLE,
    TRUSTED,
    VIEWS,
    Memory,
)
from qpilot._lqr.windows import RANK_TOLERANCE
from qpilot._types import Floats

DUE, SUSPECTED, CHANGED, ALARMED = 1, 2, 4, 8  # what `absorb` reports, as bits
FAR = 1.5  # an excursion: the state is exp(1.5) times its usual size

_PRECISION = 1e-9  # a miss below this share of the state is rounding
_WINNING_LEAD, _HANDICAP = 12.0, 0.4
_TRIAL = 64  # rows for each regressor


@kernel
def absorb(memory: Memory, x: Floats, u: Floats, follows: bool) -> int:
    """Learn from the step to x under u. If x does not follow from the last sample, only remember it."""
    status, accounts, trusted = memory.status[0], memory.accounts, memory.accounts[TRUSTED]
    status.seen += 1
    size = _slide(memory, x, u, follows)
    if not size:
        return 0
    news = _track_level(memory, np.log(size) / 2)
    for a in range(3 if status.trial else 1):
        if accounts[a].ready:
            _predict(memory, a, x, size)
    if _suspicious(memory):
        _open_trial(memory, len(u))
        return SUSPECTED

    news |= _judge_rivals(memory) if status.trial else 0
    for a in range(3 if status.trial else 1):
        _fold(memory, a, _weigh(memory, a), size)
        if accounts[a].rows < 256 or accounts[a].rows % 32 == 0 or status.trial or accounts[a].novelty > 1:
            _solve(memory, a)
    due = trusted.rows >= status.due or (status.eager and trusted.novelty > 1 + 32 * len(x) / trusted.rows)
    return news | (DUE if due and trusted.scored > 1 else 0)


@helper
def _slide(memory: Memory, x: Floats, u: Floats, follows: bool) -> float:
    """Add the new row to each view's sum, and return its size; or 0 if it is no row to learn from.

    A forecast bridges a short gap, since its error cancels in the sums as noise does. Others empty them.
    """
    status, n, m, sums, row = memory.status[0], len(x), len(u), memory.sums, memory.work
    row[m, 0], size, guessed = 1, 1e-100, False
    for j in range(m):
        row[j, 0] = u[j] - memory.origin[j]
    for i in range(n):
        row[m + 1 + i, 0] = memory.before[i] - memory.origin[m + i]
    can_guess = follows and memory.accounts[TRUSTED].scored > RECENT and status.bridged < RECENT
    for i in range(n):
        step, reading = x[i] - memory.before[i], x[i]
        if can_guess and not abs(reading) < HUGE:
            step, guessed = 0.0, True
            for j in range(m + 1 + n):
                step += memory.laws[TRUSTED, i, j] * row[j, 0]
            reading = memory.before[i] + step
        row[m + 1 + n + i, 0], memory.before[i] = step, reading
    status.bridged = status.bridged + 1 if guessed or status.guessed else 0
    status.guessed = guessed

    for j in range(len(sums)):
        size += memory.metric[j] * row[j, 0] ** 2
    follows = follows and size < 1e140
    for j in range(len(sums)):
        for w in range(VIEWS):
            sums[j, w] = KEEP[w] * sums[j, w] + row[j, 0] if follows else 0.0
    return size if follows and not status.bridged else 0.0


@helper
def _track_level(memory: Memory, level: float) -> int:
    """Raise an alarm each time that a state far from its usual size has doubled, if the gain is in doubt."""
    status, trusted = memory.status[0], memory.accounts[TRUSTED]
    if not trusted.rows:
        status.usual, status.alarm = level, level
    status.growth += (level - status.usual - status.excursion - status.growth) / 4
    status.usual += (level - status.usual) / min(trusted.rows + 1, 256)
    status.excursion = level - status.usual
    status.alarm = max(status.alarm - 0.01, status.usual + FAR)
    if level < status.alarm or trusted.scored < 2 or not (status.eager or status.trial):
        return 0
    status.alarm = level + 0.7
    return ALARMED


@helper
def _predict(memory: Memory, a: int, x: Floats, size: float) -> None:
    """Note by how much an account misses the new row, and how much of that its own doubt does not excuse."""
    account, regressors = memory.accounts[a], memory.laws.shape[2]
    account.scored += 1
    view, leverage = -1, 0.0
    for i in range(len(x)):
        w = memory.chosen[a, i]
        miss, moved = memory.sums[regressors + i, w], 0.0
        for j in range(regressors):
            term = memory.laws[a, i, j] * memory.sums[j, w]
            miss -= term
            moved += abs(term)
        square, rounding = miss**2, (_PRECISION * (moved + abs(x[i])) + 1e-140) ** 2
        memory.misses[a, RECENT, i] = square + rounding
        if a == TRUSTED:
            memory.motion[i] = moved
        if account.rows < 16 * regressors or square > 9 * memory.noise[a, i]:
            if w != view:
                view, leverage = w, _leverage(memory, a, w) * (1 / size if w == NEAR else account.weight) ** 2
            square /= 1 + leverage
        memory.misses[a, account.scored % RECENT, i] = square + rounding


@helper
def _leverage(memory: Memory, a: int, w: int) -> float:
    """z'(R'R)⁻¹z: how far the new row's regressors z lie outside those that the factor R has seen."""
    solved, total = memory.work, 0.0
    for j in range(memory.laws.shape[2]):
        rest = memory.sums[j, w]
        for k in range(j):
            rest -= memory.factors[a, k, j, w] * solved[k, 0]
        solved[j, 0] = rest / memory.factors[a, j, j, w]
        total += solved[j, 0] ** 2
    return total if total < 1e200 else 1e200


@helper
def _surprise(memory: Memory, a: int) -> tuple[float, float, float]:
    """An account's miss² over its noise: now, over recent rows, and over those but the last."""
    n, latest = len(memory.before), memory.accounts[a].scored % RECENT
    now = earlier = 0.0
    for i in range(n):
        share, total = 1 / (n * memory.noise[a, i]), 0.0
        for k in range(RECENT):
            total += memory.misses[a, k, i] if k != latest else 0.0
        now += share * memory.misses[a, latest, i]
        earlier += share * total
    return now, (now + earlier) / RECENT, earlier / (RECENT - 1)


@helper
def _suspicious(memory: Memory) -> bool:
    """Whether the misses have leapt or, with no trial under way, have grown."""
    status, trusted = memory.status[0], memory.accounts[TRUSTED]
    if trusted.scored <= RECENT or status.seen - status.opened < RECENT:
        return False
    now, lately, earlier = _surprise(memory, TRUSTED)
    chance = 4 * np.sqrt((1 / 512 + 2 / (trusted.settled + 1)) / len(memory.before))
    grown = lately > 12 or trusted.strain > 2 or trusted.fatigue > 1 + max(chance, 0.1)
    return bool(now > 100 * max(earlier, 1) or (grown and not status.trial))


@helper
def _weigh(memory: Memory, a: int) -> float:
    """A row's weight is one over the noise about it. In a trial, the trusted account's noise cannot rise."""
    account = memory.accounts[a]
    if not account.scored:
        return float(account.weight)
    now, lately, _ = _surprise(memory, a)
    account.strain += (min(now, 20) - account.strain) / 64
    account.fatigue += (min(now, 20) - account.fatigue) / 512
    if account.scored % RECENT == 0:
        if lately < 0.1:
            account.settled = 0
        if a != TRUSTED or not memory.status[0].trial or not account.settled or lately < 1:
            _update_noise(memory, a)
    return float(account.weight / np.sqrt(max(1, lately / 3, now / 10)))


@helper
def _update_noise(memory: Memory, a: int) -> None:
    account = memory.accounts[a]
    account.settled = min(account.settled + RECENT, 32_768)
    share = RECENT / account.settled
    for i in range(len(memory.before)):
        memory.noise[a, i] *= 1 - share
        for k in range(RECENT):
            memory.noise[a, i] += share * memory.misses[a, k, i] / RECENT
    if account.settled < 256 or account.scored % 64 == 0:
        account.weight = np.exp(min((account.unit - _log_noise(memory, a)) / 2, 8))


@helper
def _log_noise(memory: Memory, a: int) -> float:
    total = 0.0
    for i in range(len(memory.before)):
        total += np.log(memory.noise[a, i])
    return total / len(memory.before)


@helper
def _fold(memory: Memory, a: int, weight: float, size: float) -> None:
    """Rotate each view's row into its factor, by Givens's method."""
    account, factors, row, width = memory.accounts[a], memory.factors, memory.work, len(memory.sums)
    cos, sin, left = width, width + 1, 1.0
    for j in range(width):
        for w in range(VIEWS):
            row[j, w] = memory.sums[j, w] * (1 / size if w == NEAR else weight)
    for i in range(width):
        for w in range(VIEWS):
            pivot, entry = factors[a, i, i, w], row[i, w]
            length = factors[a, i, i, w] = np.sqrt(pivot**2 + entry**2)
            inverse = 1 / length if length else 0.0
            row[cos, w], row[sin, w] = pivot * inverse if length else 1.0, entry * inverse
        left *= row[cos, SINGLE] if i < memory.laws.shape[2] else 1.0
        for j in range(i + 1, width):
            for w in range(VIEWS):
                kept, new = factors[a, i, j, w], row[j, w]
                factors[a, i, j, w] = row[cos, w] * kept + row[sin, w] * new
                row[j, w] = row[cos, w] * new - row[sin, w] * kept
    account.rows += 1
    account.tilt -= np.log(size * weight)
    account.novelty += 1 - left**2 - account.novelty / 16


@helper
def _solve(memory: Memory, a: int) -> None:
    """Once the rows have full rank, fit each state's law on the view under which it is likeliest."""
    account, factors = memory.accounts[a], memory.factors
    _, n, regressors = memory.laws.shape
    if not (account.ready or _become_ready(memory, a)):
        return
    handicap = np.exp(-2 * account.tilt / account.rows)
    for i in range(n):
        best, least, column = NEAR, np.inf, regressors + i
        for w in range(VIEWS if account.rows > 3 * regressors else SINGLE + 1):
            left = _squares(factors, a, regressors, column, w) * (handicap if w == NEAR else 1)
            if left < least:
                best, least = w, left
        memory.chosen[a, i] = best
        for j in range(regressors):
            memory.laws[a, i, j] = factors[a, j, column, best]
        _substitute(factors, a, best, memory.laws[a, i])


@helper
def _become_ready(memory: Memory, a: int) -> bool:
    account, factors = memory.accounts[a], memory.factors
    _, n, regressors = memory.laws.shape
    for j in range(regressors):
        if factors[a, j, j, SINGLE] ** 2 <= RANK_TOLERANCE**2 * _squares(factors, a, 0, j, SINGLE):
            return False
    if a == TRUSTED:  # Until it has predicted, all of Δx counts as noise.
        for i in range(n):
            memory.noise[a, i] = _squares(factors, a, 0, regressors + i, SINGLE) / account.rows + 1e-280
            for k in range(RECENT):
                memory.misses[a, k, i] = memory.noise[a, i]
        account.unit = _log_noise(memory, a)
    account.ready = True
    return True


@helper
def _squares(factors: Floats, a: int, first: int, column: int, w: int) -> float:
    total = 0.0
    for i in range(first, column + 1):
        total += factors[a, i, column, w] ** 2
    return total


@helper
def _substitute(factors: Floats, a: int, w: int, law: Floats) -> None:
    """Divide `law` by the regressors' triangle."""
    for j in range(len(law) - 1, -1, -1):
        for k in range(j + 1, len(law)):
            law[j] -= factors[a, j, k, w] * law[k]
        law[j] /= factors[a, j, j, w]


@helper
def _open_trial(memory: Memory, inputs: int) -> None:
    """The first rows of a factor hold all that is known of the inputs and the offset."""
    status, accounts = memory.status[0], memory.accounts
    for a in range(NEW_INPUTS, NEW_PLANT + 1):
        _swap(memory, a, a > 0)
        accounts[a].ready, accounts[a].scored, accounts[a].settled, accounts[a].lead = False, 0, 0, 0
    memory.factors[NEW_INPUTS, : inputs + 1].fill(0)
    memory.factors[NEW_PLANT].fill(0)
    memory.sums.fill(0)
    accounts[NEW_PLANT].rows, accounts[NEW_PLANT].tilt = 0, 0
    status.trial, status.opened = _TRIAL * memory.laws.shape[2], status.seen


@helper
def _judge_rivals(memory: Memory) -> int:
    """Add each rival's evidence to its lead, and let a clear winner change places with the trusted one."""
    status, accounts = memory.status[0], memory.accounts
    status.trial -= 1
    if not status.trial:  # Nothing did better, so the noise itself has grown.
        accounts[TRUSTED].settled, accounts[TRUSTED].strain, accounts[TRUSTED].fatigue = 0, 1, 1
    for a in range(NEW_INPUTS, NEW_PLANT + 1):
        if accounts[a].scored:
            accounts[a].lead = max(accounts[a].lead + _evidence(memory, a), 0)
        if accounts[a].lead > _WINNING_LEAD:
            _swap(memory, a, a < 0)
            accounts[TRUSTED].strain, accounts[TRUSTED].fatigue = 1, 1
            status.since, status.due = status.opened, 0
            for b in range(3):
                accounts[b].lead = 0
            return CHANGED
    return 0


@helper
def _evidence(memory: Memory, a: int) -> float:
    """The logarithm of how much better a rival predicted the latest row, less a handicap."""
    n, misses, rival = len(memory.before), memory.misses, memory.accounts[a]
    theirs, ours, strangeness, gross, exact = float(n), float(n), 0.0, False, True
    for i in range(n):
        noise = min(memory.noise[TRUSTED, i], memory.noise[a, i])
        theirs += misses[TRUSTED, RECENT, i] / noise
        ours += misses[a, RECENT, i] / noise
        strangeness += misses[a, rival.scored % RECENT, i] / (n * memory.noise[TRUSTED, i])
        gross |= misses[TRUSTED, RECENT, i] > (0.03 * memory.motion[i]) ** 2
        exact &= misses[a, RECENT, i] < (10 * _PRECISION * (memory.motion[i] + abs(memory.before[i]))) ** 2
    evidence = float(np.log(theirs / ours)) - _HANDICAP
    if not (exact or gross or (a == NEW_PLANT and rival.rows > _TRIAL * memory.laws.shape[2] * 3 // 4)):
        return min(evidence, 0.0)  # A slow drift leaves time for a rival to gather rows.
    if strangeness > 10 and theirs < 1e4 * ours:
        return min(evidence, 0.5)  # In a fall, any local fit does somewhat better.
    return evidence


@helper
def _swap(memory: Memory, a: int, copy: bool) -> None:
    """Put the trusted account in the place of rival `a`, and that in its place unless this is a copy."""
    _exchange(memory.factors.reshape(3, -1), a, copy)
    _exchange(memory.laws.reshape(3, -1), a, copy)
    _exchange(memory.misses.reshape(3, -1), a, copy)
    _exchange(memory.noise, a, copy)
    _exchange(memory.chosen, a, copy)
    _exchange(memory.accounts.view(np.int64).reshape(3, -1), a, copy)


@helper
def _exchange(table: Any, a: int, copy: bool) -> None:
    for k in range(table.shape[1]):
        table[TRUSTED, k], table[a, k] = table[TRUSTED if copy else a, k], table[TRUSTED, k]


@kernel
def plausible_laws(memory: Memory, white: Floats, laws: Floats) -> None:
    """Fill `laws` with the trusted ones, each time with an error made from standard normal numbers.

    Sensor noise also biases a fit, and less so on longer windows: every other draw is centred on the next.
    """
    factors, rows = memory.factors, memory.accounts[TRUSTED].rows
    count, n, regressors = white.shape
    spare = max(rows - regressors, 1)
    scale = np.sqrt((1 + 4 / spare) / spare)  # wider where few rows are left to show the noise
    for draw in range(count):
        for i in range(n):
            w, law, centre = memory.chosen[TRUSTED, i], laws[draw, i], memory.work.reshape(-1)[:regressors]
            other = w if draw % 2 == 0 or w == NEAR else w + 1 if w + 1 < VIEWS else w - 1
            for j in range(regressors):
                law[j], centre[j] = 0, factors[TRUSTED, j, regressors + i, other]
                for k in range(i + 1):
                    law[j] += scale * white[draw, k, j] * factors[TRUSTED, regressors + k, regressors + i, w]
            _substitute(factors, TRUSTED, w, law)
            _substitute(factors, TRUSTED, other, centre)
            for j in range(regressors):
                law[j] += centre[j]
