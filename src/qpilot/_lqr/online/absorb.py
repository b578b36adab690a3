"""The part of a tick that learns: predict each row, fold it into the memory, and note when misses grow."""

import numpy as np

from qpilot._lqr.online.compiled import helper, kernel
from qpilot._lqr.online.loop import HUGE
from qpilot._lqr.online.memory import KEEP, NEAR, PRECISION, RECENT, SINGLE, TRUSTED, VIEWS, Memory
from qpilot._lqr.windows import RANK_TOLERANCE
from qpilot._types import Floats

DUE, SUSPECTED, ON_TRIAL, ALARMED = 1, 2, 4, 8  # what `absorb` reports, as bits
FAR = 1.5  # an excursion: the state is exp(1.5) times its usual size


@kernel
def absorb(memory: Memory, x: Floats, u: Floats, follows: bool) -> int:
    """Learn from the step to x under u. If x does not follow from the last sample, only remember it."""
    status, accounts, trusted = memory.status[0], memory.accounts, memory.accounts[TRUSTED]
    status.seen, status.missed = status.seen + 1, False
    size = _slide(memory, x, u, follows)
    if not size:
        return 0
    if not trusted.rows:  # With few rows far from linear, it helps to believe that u0 holds the setpoint.
        memory.factors[TRUSTED, NEAR, len(u), len(u)] = 3 / size
    news = _track_level(memory, np.log(size) / 2)
    for a in range(3 if status.trial else 1):
        if accounts[a].ready:
            _predict(memory, a, size)
    if _suspicious(memory):
        return SUSPECTED

    for a in range(3 if status.trial else 1):
        _fold(memory, a, _weigh(memory, a), size)
        if accounts[a].rows < 256 or accounts[a].rows % 32 == 0 or status.trial or accounts[a].novelty > 1:
            _solve(memory, a)
    due = trusted.rows >= status.due or (status.eager and trusted.novelty > 1 + 32 * len(x) / trusted.rows)
    return news | (DUE if due and trusted.scored > 1 else 0) | (ON_TRIAL if status.trial else 0)


@helper
def _slide(memory: Memory, x: Floats, u: Floats, follows: bool) -> float:
    """Add the new row to each view's sum, and return its size; or 0 if it is no row to learn from.

    A forecast bridges a short gap, since its error cancels in the sums as noise does. Others empty them.
    """
    status, n, m, sums, row = memory.status[0], len(x), len(u), memory.sums, memory.row
    size, guessed, regressors = 1e-100, False, len(row) - n
    for j in range(m):
        row[j] = u[j] - memory.origin[j]
    for i in range(n):
        row[m + 1 + i] = memory.before[i] - memory.origin[m + i]
    can_guess = follows and memory.accounts[TRUSTED].scored > RECENT and status.bridged < RECENT
    for i in range(n):
        step, reading = x[i] - memory.before[i], x[i]
        if can_guess and not abs(reading) < HUGE:
            step, guessed = 0.0, True
            for j in range(m + 1 + n):
                step += memory.laws[TRUSTED, i, j] * row[j]
            reading = memory.before[i] + step
        row[regressors + i], memory.before[i] = step, reading
    status.bridged = status.bridged + 1 if guessed or status.guessed else 0
    status.guessed = guessed

    for j in range(len(row)):
        size += memory.metric[j] * row[j] ** 2
    follows = follows and size < 1e140
    for w in range(VIEWS):
        for j in range(len(row)):
            sums[w, j] = KEEP[w] * sums[w, j] + row[j] if follows else 0.0
    for i in range(n):
        row[m + 1 + n + i] = sums[NEAR, m + 1 + n + i] = 0
    return size if follows and not status.bridged else 0.0


@helper
def _plant_terms(memory: Memory) -> int:
    """The length of [u, 1, x]."""
    return len(memory.origin) + 1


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
def _predict(memory: Memory, a: int, size: float) -> None:
    """Note by how much an account misses the new row, and how much of that its own doubt does not excuse."""
    account, terms, regressors = memory.accounts[a], _plant_terms(memory), memory.laws.shape[2]
    account.scored += 1
    view, leverage = -1, 0.0
    for i in range(len(memory.before)):
        w, noise = memory.chosen[a, i], memory.noise[a, i]
        miss, motion = memory.sums[w, regressors + i], 0.0
        for j in range(regressors):
            term = memory.laws[a, i, j] * memory.sums[w, j]
            miss -= term
            motion += abs(term)
        square, rounding = miss**2, (PRECISION * (motion + abs(memory.before[i])) + 1e-140) ** 2
        memory.misses[a, RECENT, i] = square + rounding
        if account.rows < 16 * terms or square > 9 * noise:
            if w != view:
                view, leverage = w, _leverage(memory, a, w) * (1 / size if w == NEAR else account.weight) ** 2
            square /= 1 + leverage
        memory.misses[a, account.scored % RECENT, i] = square + rounding
        if a == TRUSTED:
            memory.motion[i] = motion
            memory.status[0].missed |= square > rounding
            if account.rows > 4 * terms and square > rounding:
                memory.row[terms + i] = np.copysign(np.sqrt(min(miss**2, 16 * noise)), miss)


@helper
def _leverage(memory: Memory, a: int, w: int) -> float:
    """z'(R'R)⁻¹z: how far the new row's z = [u, 1, x] lies outside those that the factor R has seen."""
    factor, solved, total = memory.factors[a, w], memory.work[0], 0.0
    for j in range(_plant_terms(memory)):
        rest = memory.sums[w, j]
        for k in range(j):
            rest -= factor[k, j] * solved[k]
        solved[j] = rest / factor[j, j]
        total += solved[j] ** 2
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
    if trusted.scored <= RECENT or not status.missed or status.seen - status.opened < RECENT:
        return False
    now, lately, earlier = _surprise(memory, TRUSTED)
    chance = 4 * np.sqrt((1 / 512 + 2 / (trusted.settled + 1)) / len(memory.before))
    grown = lately > 12 or trusted.strain > 2 or trusted.fatigue > 1 + max(chance, 0.1)
    return bool(now > 100 * max(earlier, 1) or (grown and trusted.settled >= 4 * RECENT and not status.trial))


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
        beyond_chance = 0.1 * min(len(memory.before) / 4, 1) ** 2.5
        if lately < beyond_chance or (account.strain < 0.2 and account.settled > 128):
            account.settled, account.strain = 0, 1  # The noise has fallen.
        if a != TRUSTED or not memory.status[0].trial or account.settled < 4 * RECENT or lately < 1:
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
    account, rows, width, left = memory.accounts[a], memory.work, len(memory.row), 1.0
    for w in range(VIEWS):
        scale = 1 / size if w == NEAR else weight
        for j in range(width):
            rows[w, j] = scale * memory.sums[w, j]
    for i in range(width):
        for w in range(VIEWS):
            kept, new = memory.factors[a, w, i], rows[w]
            if abs(new[i]) < 1e-150:
                continue
            length = np.sqrt(kept[i] ** 2 + new[i] ** 2)
            cos, sin = kept[i] / length, new[i] / length
            for j in range(np.uint64(i), np.uint64(width)):  # unsigned, so that the loop is vectorised
                kept[j], new[j] = cos * kept[j] + sin * new[j], cos * new[j] - sin * kept[j]
            if w == SINGLE and i < _plant_terms(memory):
                left *= cos
    account.rows += 1
    account.tilt -= np.log(size * weight)
    account.novelty += 1 - left**2 - account.novelty / 16


@helper
def _solve(memory: Memory, a: int) -> None:
    """Once the rows have full rank, fit each state's law on the view under which it is likeliest."""
    account, factors, terms = memory.accounts[a], memory.factors[a], _plant_terms(memory)
    _, n, regressors = memory.laws.shape
    if not (account.ready or _become_ready(memory, a)):
        return
    handicap = np.exp(-2 * account.tilt / account.rows)
    for i in range(n):
        best, least = NEAR, np.inf
        for w in range(VIEWS if account.rows > 3 * terms else SINGLE + 1):
            left = _squares(factors[w], terms, regressors + i) * (handicap if w == NEAR else 1)
            if left < least:
                best, least = w, left
        memory.chosen[a, i] = best
        for j in range(regressors):
            memory.laws[a, i, j] = factors[best, j, regressors + i]
        _substitute(factors[best], memory.laws[a, i])


@helper
def _become_ready(memory: Memory, a: int) -> bool:
    account, factor, terms = memory.accounts[a], memory.factors[a, SINGLE], _plant_terms(memory)
    _, n, regressors = memory.laws.shape
    for j in range(terms):
        if factor[j, j] ** 2 <= RANK_TOLERANCE**2 * _squares(factor, 0, j):
            return False
    if a == TRUSTED:  # Until it has predicted, all of Δx counts as noise.
        for i in range(n):
            memory.noise[a, i] = _squares(factor, 0, regressors + i) / account.rows + 1e-280
            for k in range(RECENT):
                memory.misses[a, k, i] = memory.noise[a, i]
        account.unit = _log_noise(memory, a)
    for w in range(VIEWS):  # A few rows' worth of belief that e has no effect.
        for i in range(n):
            factor, j = memory.factors[a, w], terms + i
            factor[j, j] = max(factor[j, j], 2 * account.weight * np.sqrt(memory.noise[a, i]))
    account.ready = True
    return True


@helper
def _squares(factor: Floats, first: int, column: int) -> float:
    total = 0.0
    for i in range(first, column + 1):
        total += factor[i, column] ** 2
    return total


@helper
def _substitute(factor: Floats, law: Floats) -> None:
    """Divide `law` by the regressors' triangle."""
    for j in range(len(law) - 1, -1, -1):
        for k in range(j + 1, len(law)):
            law[j] -= factor[j, k] * law[k]
        law[j] /= factor[j, j]


@kernel
def plausible_laws(memory: Memory, white: Floats, laws: Floats) -> None:
    """Fill `laws` with the trusted ones, each time with an error made from standard normal numbers."""
    factors = memory.factors[TRUSTED]
    count, n, regressors = white.shape
    spare = max(memory.accounts[TRUSTED].rows - _plant_terms(memory), 1)
    scale = np.sqrt((1 + 4 / spare) / spare)  # wider where few rows are left to show the noise
    for i in range(n):
        w = memory.chosen[TRUSTED, i]
        for draw in range(count):
            law = laws[draw, i]
            for j in range(regressors):
                law[j] = 0
                for k in range(i + 1):
                    law[j] += scale * white[draw, k, j] * factors[w, regressors + k, regressors + i]
            _substitute(factors[w], law)
            for j in range(regressors):
                law[j] += memory.laws[TRUSTED, i, j]
