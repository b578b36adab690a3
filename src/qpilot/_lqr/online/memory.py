"""The part of a tick that learns: fold each row into triangular factors, and notice when the plant changes.

A row is [u, 1, x, Δx], about u0 and the setpoint. Sums of rows obey the same linear law, so each row is
summed over windows of several lengths, and each state's equation uses the one that leaves the least noise.

Three accounts of the plant are kept. One is trusted. When it starts to predict badly, a trial opens
against two rivals: one has forgotten what the inputs do, and the other everything. A rival takes over
only by predicting new samples better.
"""

from typing import Any, NamedTuple

import numpy as np

from qpilot._jit import inline, kernel
from qpilot._lqr.online.settings import Settings
from qpilot._lqr.windows import RANK_TOLERANCE
from qpilot._types import Floats, Ints

TRUSTED, NEW_INPUTS, NEW_PLANT = range(3)
DUE, SUSPECTED, CHANGED = 1, 2, 4  # what `absorb` reports, as bits

_KEEP = (0.0, 3 / 4, 15 / 16, 63 / 64, 255 / 256)  # windows of 1, 4, 16, 64 and 256 samples
_WINDOWS = len(_KEEP)
_RECENT = 8  # rows over which misses are averaged
_PRECISION = 1e-9  # a miss below this share of the state is rounding
_WINNING_LEAD, _HANDICAP = 12.0, 0.4

_ACCOUNT = np.dtype(
    [
        ("rows", int),
        ("ready", int),  # its rows have full rank, so it can predict
        ("scored", int),  # rows that it has predicted
        ("settled", int),  # rows over which `noise` has been averaged
        ("unit", float),  # the logarithm of the noise at which a row has weight 1
        ("weight", float),
        ("strain", float),  # the mean of miss² / noise over about 64 rows
        ("lead", float),  # its log-odds against the trusted account
    ]
)
_STATUS = np.dtype([("trial", int), ("due", int), ("since", int), ("opened", int), ("seen", int)])


class Memory(NamedTuple):
    origin: Floats  # [u0, setpoint]
    before: Floats  # the last sample
    windows: Floats  # (column, window): the sums of recent rows
    work: Floats
    factors: Floats  # (account, row, column, window)
    laws: Floats  # (account, state, regressor): Δx from [u, 1, x]
    chosen: Ints  # (account, state): the window that each law was fitted on
    noise: Floats  # (account, state): the usual miss²
    misses: Floats  # (account, _RECENT, state): the latest miss²
    accounts: Any
    status: Any  # rows left in the trial; the trusted account's rows at which to report DUE; sample counts

    @classmethod
    def of(cls, settings: Settings) -> "Memory":
        n, regressors = settings.n, settings.n + settings.m + 1
        accounts = np.zeros(3, _ACCOUNT)
        accounts["weight"] = 1
        return cls(
            origin=np.concatenate([settings.u0, settings.setpoint]),
            before=np.zeros(n),
            windows=np.zeros((regressors + n, _WINDOWS)),
            work=np.zeros((regressors + n + 2, _WINDOWS)),
            factors=np.zeros((3, regressors + n, regressors + n, _WINDOWS)),
            laws=np.zeros((3, n, regressors)),
            chosen=np.zeros((3, n), np.int64),
            noise=np.ones((3, n)),
            misses=np.ones((3, _RECENT, n)),
            accounts=accounts,
            status=np.zeros(1, _STATUS),
        )


@kernel
def absorb(memory: Memory, x: Floats, u: Floats, follows: bool) -> int:
    """Learn from the step to x under u. If x does not follow from the last sample, only remember it."""
    status, accounts = memory.status[0], memory.accounts
    status.seen += 1
    if not _slide(memory, x, u, follows):
        return 0
    for a in range(3 if status.trial else 1):
        if accounts[a].ready:
            _predict(memory, a, x)
    now, lately, earlier = _surprise(memory, TRUSTED)
    mature = accounts[TRUSTED].scored > _RECENT
    if mature and (
        now > 100 * max(earlier, 1) or (not status.trial and (lately > 12 or accounts[TRUSTED].strain > 2))
    ):
        _open_trial(memory, len(u))
        return SUSPECTED

    news = _judge_rivals(memory) if status.trial else 0
    for a in range(3 if status.trial else 1):
        _fold(memory, a, _weigh(memory, a))
        accounts[a].rows += 1
        if accounts[a].rows < 256 or status.trial or accounts[a].rows % 32 == 0:
            _solve(memory, a)
    return news | (DUE if accounts[TRUSTED].ready and accounts[TRUSTED].rows >= status.due else 0)


@inline
def _slide(memory: Memory, x: Floats, u: Floats, follows: bool) -> bool:
    """Add the new row to each window. A gap empties them."""
    n, m, windows, row = len(x), len(u), memory.windows, memory.work
    row[m, 0] = 1
    for j in range(m):
        row[j, 0] = u[j] - memory.origin[j]
    for i in range(n):
        row[m + 1 + i, 0] = memory.before[i] - memory.origin[m + i]
        row[m + 1 + n + i, 0] = x[i] - memory.before[i]
        memory.before[i] = x[i]
    for j in range(len(windows)):
        follows = follows and abs(row[j, 0]) < 1e100
    for j in range(len(windows)):
        for w in range(_WINDOWS):
            windows[j, w] = _KEEP[w] * windows[j, w] + row[j, 0] if follows else 0.0
    return follows


@inline
def _predict(memory: Memory, a: int, x: Floats) -> None:
    """Note by how much an account misses the new row, which it has not seen."""
    account, regressors = memory.accounts[a], memory.laws.shape[2]
    account.scored += 1
    for i in range(len(x)):
        w = memory.chosen[a, i]
        miss = memory.windows[regressors + i, w]
        rounding = _PRECISION * (abs(x[i]) + abs(miss)) + 1e-140
        for j in range(regressors):
            term = memory.laws[a, i, j] * memory.windows[j, w]
            miss -= term
            rounding += _PRECISION * abs(term)
        memory.misses[a, account.scored % _RECENT, i] = miss**2 + rounding**2


@inline
def _surprise(memory: Memory, a: int) -> tuple[float, float, float]:
    """An account's miss² over its noise: now, over recent rows, and over those but the last."""
    n, latest = len(memory.before), memory.accounts[a].scored % _RECENT
    now = earlier = 0.0
    for i in range(n):
        share, total = 1 / (n * memory.noise[a, i]), 0.0
        for k in range(_RECENT):
            total += memory.misses[a, k, i] if k != latest else 0.0
        now += share * memory.misses[a, latest, i]
        earlier += share * total
    return now, (now + earlier) / _RECENT, earlier / (_RECENT - 1)


@inline
def _weigh(memory: Memory, a: int) -> float:
    """A row's weight is one over the noise about it, so that rows far from linear count less."""
    account = memory.accounts[a]
    if not account.scored:
        return float(account.weight)
    now, lately, _ = _surprise(memory, a)
    account.strain += (min(now, 20) - account.strain) / 64
    if account.scored % _RECENT == 0:
        if lately < 0.1 or (a == TRUSTED and memory.status[0].trial == 1):
            account.settled = 0
        if not (a == TRUSTED and memory.status[0].trial > 1 and account.settled):
            _update_noise(memory, a)
    return float(account.weight / np.sqrt(max(1, lately / 3, now / 10)))


@inline
def _update_noise(memory: Memory, a: int) -> None:
    account = memory.accounts[a]
    account.settled = min(account.settled + _RECENT, 32_768)
    for i in range(len(memory.before)):
        total = 0.0
        for k in range(_RECENT):
            total += memory.misses[a, k, i]
        memory.noise[a, i] += (
            (total - _RECENT * memory.noise[a, i]) / account.settled if account.settled > _RECENT else 0.0
        )
        if account.settled == _RECENT:
            memory.noise[a, i] = total / _RECENT
    if account.settled < 256 or account.scored % 64 == 0:
        account.weight = np.exp(min((account.unit - _log_noise(memory, a)) / 2, 8))


@inline
def _log_noise(memory: Memory, a: int) -> float:
    total = 0.0
    for i in range(len(memory.before)):
        total += np.log(memory.noise[a, i])
    return total / len(memory.before)


@inline
def _fold(memory: Memory, a: int, weight: float) -> None:
    """Rotate each window's row into its factor, by Givens's method."""
    factors, row, size = memory.factors, memory.work, len(memory.windows)
    cos, sin = size, size + 1
    for j in range(size):
        for w in range(_WINDOWS):
            row[j, w] = weight * memory.windows[j, w]
    for i in range(size):
        for w in range(_WINDOWS):
            pivot, entry = factors[a, i, i, w], row[i, w]
            length = np.sqrt(pivot**2 + entry**2)
            inverse = 1 / length if length else 0.0
            factors[a, i, i, w] = length
            row[cos, w], row[sin, w] = pivot * inverse if length else 1.0, entry * inverse
        for j in range(i + 1, size):
            for w in range(_WINDOWS):
                kept, new = factors[a, i, j, w], row[j, w]
                factors[a, i, j, w] = row[cos, w] * kept + row[sin, w] * new
                row[j, w] = row[cos, w] * new - row[sin, w] * kept


@kernel
def _solve(memory: Memory, a: int) -> None:
    """Fit each state's law on its best window, once the rows have full rank."""
    account, factors = memory.accounts[a], memory.factors
    _, n, regressors = memory.laws.shape
    if not account.ready:
        for j in range(regressors):
            if factors[a, j, j, 0] ** 2 <= RANK_TOLERANCE**2 * _squares(factors, a, 0, j, 0):
                return
        if a == TRUSTED:  # Until it has predicted, all of Δx counts as noise.
            for i in range(n):
                memory.noise[a, i] = _squares(factors, a, 0, regressors + i, 0) / account.rows + 1e-280
                for k in range(_RECENT):
                    memory.misses[a, k, i] = memory.noise[a, i]
            account.unit = _log_noise(memory, a)
        account.ready = True
    for i in range(n):
        best, column = 0, regressors + i
        least = 0.95 * _squares(factors, a, regressors, column, 0)
        for w in range(1, _WINDOWS):
            left = _squares(factors, a, regressors, column, w)
            if left < least and account.rows > 2 * regressors:
                best, least = w, left
        memory.chosen[a, i] = best
        for j in range(regressors):
            memory.laws[a, i, j] = factors[a, j, column, best]
        _substitute(factors, a, best, memory.laws[a, i])


@inline
def _squares(factors: Floats, a: int, first: int, column: int, w: int) -> float:
    total = 0.0
    for i in range(first, column + 1):
        total += factors[a, i, column, w] ** 2
    return total


@inline
def _substitute(factors: Floats, a: int, w: int, law: Floats) -> None:
    """Divide `law` by the regressors' triangle."""
    for j in range(len(law) - 1, -1, -1):
        for k in range(j + 1, len(law)):
            law[j] -= factors[a, j, k, w] * law[k]
        law[j] /= factors[a, j, j, w]


@kernel
def _open_trial(memory: Memory, inputs: int) -> None:
    """The first rows of a factor hold all that is known of the inputs and the offset."""
    status, accounts = memory.status[0], memory.accounts
    for a in (NEW_INPUTS, NEW_PLANT):
        _swap(memory, a, True)
        accounts[a].ready, accounts[a].scored, accounts[a].settled, accounts[a].lead = False, 0, 0, 0
    memory.factors[NEW_INPUTS, : inputs + 1] = 0
    memory.factors[NEW_PLANT] = 0
    memory.windows[:] = 0
    accounts[NEW_PLANT].rows = 0
    status.trial, status.opened = 64 * memory.laws.shape[2], status.seen


@kernel
def _judge_rivals(memory: Memory) -> int:
    """Add each rival's evidence to its lead, and let a clear winner change places with the trusted one."""
    status, accounts, n = memory.status[0], memory.accounts, len(memory.before)
    status.trial -= 1
    if not status.trial:
        accounts[TRUSTED].settled, accounts[TRUSTED].strain = 0, 1
    for a in (NEW_INPUTS, NEW_PLANT):
        if not accounts[a].scored:
            continue
        theirs = ours = float(n)
        for i in range(n):
            noise = min(memory.noise[TRUSTED, i], memory.noise[a, i])
            theirs += memory.misses[TRUSTED, accounts[TRUSTED].scored % _RECENT, i] / noise
            ours += memory.misses[a, accounts[a].scored % _RECENT, i] / noise
        accounts[a].lead = max(accounts[a].lead + np.log(theirs / ours) - _HANDICAP, 0)
        if accounts[a].lead > _WINNING_LEAD:
            _swap(memory, a, False)
            accounts[TRUSTED].strain, status.since, status.due = 1, status.opened, 0
            for b in range(3):
                accounts[b].lead = 0
            return CHANGED
    return 0


@kernel
def _swap(memory: Memory, a: int, copy: bool) -> None:
    """Put the trusted account in the place of rival `a`, and that in its place unless this is a copy."""
    _exchange(memory.factors.reshape(3, -1), a, copy)
    _exchange(memory.laws.reshape(3, -1), a, copy)
    _exchange(memory.misses.reshape(3, -1), a, copy)
    _exchange(memory.noise, a, copy)
    _exchange(memory.chosen, a, copy)
    _exchange(memory.accounts.view(np.uint8).reshape(3, -1), a, copy)


@inline
def _exchange(table: Any, a: int, copy: bool) -> None:
    for k in range(table.shape[1]):
        table[TRUSTED, k], table[a, k] = table[TRUSTED if copy else a, k], table[TRUSTED, k]


@kernel
def plausible_laws(memory: Memory, white: Floats) -> Floats:
    """The trusted laws, each time with an error made from standard normal numbers of their shape."""
    factors, (count, n, regressors) = memory.factors, white.shape
    spare = max(memory.accounts[TRUSTED].rows - regressors, 1)
    scale = np.sqrt((1 + 4 / spare) / spare)  # wider where few rows are left to show the noise
    laws = np.zeros(white.shape)
    for draw in range(count):
        for i in range(n):
            w, law = memory.chosen[TRUSTED, i], laws[draw, i]
            for k in range(i + 1):
                for j in range(regressors):
                    law[j] += scale * white[draw, k, j] * factors[TRUSTED, regressors + k, regressors + i, w]
            _substitute(factors, TRUSTED, w, law)
            for j in range(regressors):
                law[j] += memory.laws[TRUSTED, i, j]
    return laws
