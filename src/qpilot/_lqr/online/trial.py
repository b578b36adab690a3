"""Whether the plant has changed: a trial of the trusted account against two rivals that have forgotten."""

import numpy as np

from qpilot._lqr.online.compiled import helper, kernel
from qpilot._lqr.online.memory import NEW_INPUTS, NEW_PLANT, PRECISION, RECENT, TRUSTED, Memory

_WINNING_LEAD, _HANDICAP = 12.0, 0.08
_LENGTH = 64  # rows for each regressor


def begin(memory: Memory) -> None:
    """The first rows of a factor hold all that is known of the inputs and the offset."""
    status, accounts, inputs = memory.status[0], memory.accounts, len(memory.origin) - len(memory.before)
    for table in memory.by_account:
        table[NEW_INPUTS] = table[NEW_PLANT] = table[TRUSTED]
    for name in ("ready", "scored", "settled", "lead"):
        accounts[name][NEW_INPUTS:] = 0
    memory.factors[NEW_INPUTS, :, : inputs + 1] = memory.factors[NEW_PLANT] = memory.sums[...] = 0
    memory.before[...] = np.nan  # If the last sample was a glitch, it would spoil the next row too.
    accounts["rows"][NEW_PLANT] = accounts["tilt"][NEW_PLANT] = 0
    status["trial"], status["opened"] = _LENGTH * memory.terms, status["seen"]


def promote(memory: Memory, winner: int) -> None:
    """Let the winner change places with the trusted account, which can still win its place back."""
    status, accounts = memory.status[0], memory.accounts
    for table in memory.by_account:
        table[[TRUSTED, winner]] = table[[winner, TRUSTED]]
    accounts["strain"][TRUSTED], accounts["fatigue"][TRUSTED], accounts["lead"] = 1, 1, 0
    status["since"], status["due"] = status["opened"], 0


@kernel
def judge(memory: Memory) -> int:
    """Add each rival's evidence to its lead. Return a clear winner, or else TRUSTED."""
    status, accounts = memory.status[0], memory.accounts
    if status.trial > 1 or max(accounts[NEW_INPUTS].lead, accounts[NEW_PLANT].lead) < 1:
        status.trial -= 1  # It goes on for as long as a rival is ahead.
    if not status.trial:  # Nothing did better, so the noise itself has grown.
        accounts[TRUSTED].settled, accounts[TRUSTED].strain, accounts[TRUSTED].fatigue = 0, 1, 1
    for a in range(NEW_INPUTS, NEW_PLANT + 1):
        if accounts[a].scored:
            accounts[a].lead = max(accounts[a].lead + _evidence(memory, a), 0)
        if accounts[a].lead > _WINNING_LEAD:
            return a
    return TRUSTED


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
        exact &= misses[a, RECENT, i] < (10 * PRECISION * (memory.motion[i] + abs(memory.before[i]))) ** 2
    mature = a == NEW_PLANT and rival.rows > _LENGTH * (len(memory.origin) + 1) * 3 // 4
    mature = a == NEW_PLANT and rival.rows > _LENGTH * (len(memory.origin) + 1) * 3 // 4
    evidence = float(np.log(theirs / ours)) - _HANDICAP * (0.25 if mature else 1)
    if not (exact or gross or mature):
        return min(evidence, 0.0)  # A slow drift leaves time for a rival to gather rows.
    if strangeness > 10 and theirs < 1e4 * ours:
        return min(evidence, 0.5)  # In a fall, any local fit does somewhat better.
    return evidence
