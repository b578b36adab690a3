"""The learning rules, written once and compiled into two entries.

`simulate` runs them against a task's arrays, and `serve` one step at a time for an environment or the
user's loop. All that they remember lives in arrays, the random state too, so a run may stop after any step.
Textbook Q-learning passes None for `aids`, and Numba then compiles every other rule away.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy import uint32, uint64

from qpilot._jit import inline, kernel
from qpilot._tabular.change import CHANCY_SHARE, count_outcome, is_chancy
from qpilot._tabular.layout import Aids, Table, World
from qpilot._types import Floats

Index: TypeAlias = Any  # a state or an action; unsigned, which spares Numba a test at every subscript

Q_LEARNING, DOUBLE_Q, SARSA, EXPECTED_SARSA, Q_LAMBDA = range(5)
CONSTANT, MINUS, TIMES, LINEAR, EXPONENTIAL, HARMONIC, TABULATED, ERROR_DRIVEN, CHANCE_DRIVEN = range(9)
STEPS, EPISODE_STEPS, EPISODES, VISITS = range(4)

# The slots of `serve`'s mailbox, what it can be asked to do, and its answer to a value out of range.
REQUEST, STATE, ACTION, REWARD, NEXT_STATE, TERMINATED, TRUNCATED = range(7)
ACT, UPDATE, UPDATE_AND_ACT, APPLY_MASK = range(4)
REFUSED = -1

EXPEDITION_EVERY, EXPEDITION_LENGTH = 250_000, 50_000  # steps
LONG_EPISODE_EVERY = 16
CERTAIN_AFTER = 24  # equal outcomes, in a world without chance; a chance of 1/8 would nearly always show

UNDECIDED = uint32(2**32 - 1)  # in place of a state or an action
_BARRIER = np.array([-np.inf, 0.0])  # added to the value of an action that is forbidden, or allowed


# Random numbers and schedules


@inline
def _rotated(bits: Any, places: int) -> Any:
    return (bits << uint64(places)) | (bits >> uint64(64 - places))


@inline
def _draw(table: Table) -> tuple[Any, Any]:
    """Two random 32-bit numbers, by Blackman and Vigna's xoroshiro128++."""
    run = table.run[0]
    x, y = run.random_x, run.random_y
    z = _rotated(x + y, 17) + x
    y ^= x
    run.random_x, run.random_y = _rotated(x, 49) ^ y ^ (y << uint64(21)), _rotated(y, 28)
    return uint32(z >> uint64(32)), uint32(z)


@inline
def _below(count: Any, bits: Any) -> Index:
    """Turn 32 random bits into one of 0, ..., count − 1."""
    return uint32((uint64(bits) * uint64(count)) >> uint64(32))


@inline
def _scheduled(table: Table, schedule: Any, age: Any, visits: Any) -> Any:
    """A schedule's value now. `age` and `visits` leave out the present step, and k counts it."""
    if schedule.form == CONSTANT:
        return schedule.end
    past = age
    if schedule.clock == STEPS:
        past = table.run[0].steps
    elif schedule.clock == EPISODES:
        past = table.run[0].episodes
    elif schedule.clock == VISITS:
        past = visits
    k = past + 1
    if schedule.form == MINUS:
        return max(0.0, schedule.end - 1 / k)
    if schedule.form == TIMES:
        return schedule.end / k
    if schedule.form == TABULATED:
        return table.tabulated[schedule.offset + k]
    t = past * schedule.pace
    if schedule.form == LINEAR:
        weight = max(0.0, 1 - t)
    elif schedule.form == HARMONIC:
        weight = 1 / (1 + t)
    else:
        weight = np.exp2(-t)
    return schedule.end + (schedule.start - schedule.end) * weight


# The table


@inline
def _rank(table: Table, s: Index) -> None:
    """Find the greedy actions of s, their value, and the next best value."""
    top = runner_up = -np.inf
    best = ties = 0
    for a in range(table.Q.shape[1]):  # with no branches, since none could be foreseen
        value = table.Q[s, a] + _BARRIER[np.uint8(table.allowed[s, a])]
        best += (a - best) * (value > top)
        ties = ties * (value <= top) + (value >= top)
        runner_up = max(runner_up, min(value, top))
        top = max(top, value)
    rank = table.ranks[s]
    rank.top, rank.runner_up, rank.best, rank.ties = top, runner_up, best, ties


@inline
def _store(table: Table, s: Index, a: Index, value: float) -> None:
    """Set Q(s, a), and rank s again only if its greedy actions may have changed."""
    rank, old = table.ranks[s], table.Q[s, a]
    table.Q[s, a] = value
    if a == rank.best and value > rank.runner_up and rank.ties == 1:
        rank.top = value
    elif a != rank.best and max(value, old) < rank.top:
        rank.runner_up = max(rank.runner_up, value)  # an upper bound is enough
    elif value != old:
        _rank(table, s)


@inline
def _apply_mask(table: Table, s: Index) -> None:
    count = 0
    for a in range(table.Q.shape[1]):
        if table.allowed[s, a]:
            table.menu[s, count] = a
            count += 1
    table.ranks[s].choices = count
    _rank(table, s)


# Choosing an action


@inline
def _exploration(table: Table, aids: Aids | None, s: Index) -> Any:
    """ε, or the temperature, in state s. On the clock "visits" it counts the visits to s."""
    schedule, visits = table.rules[0].exploration, 0
    if aids is not None:
        if schedule.form == CHANCE_DRIVEN:
            varied, enough = table.run[0].varied, CHANCY_SHARE * table.run[0].seen * table.Q.shape[1]
            return schedule.start if varied >= enough else max(schedule.end, schedule.start * varied / enough)
        if schedule.form == ERROR_DRIVEN:
            note = aids.notes[s]
            share = note.error / note.peak_error if note.peak_error else 1.0
            return schedule.end + (schedule.start - schedule.end) * share
    if schedule.form != CONSTANT and schedule.clock == VISITS:
        for a in range(table.Q.shape[1]):
            visits += table.visits[s, a]
    return _scheduled(table, schedule, table.run[0].age, visits)


@inline
def _weight(table: Table, s: Index, a: Index, temperature: float) -> Any:
    """Boltzmann's exp(Q(s, a) / τ), scaled so that it cannot overflow."""
    gap = table.Q[s, a] - table.ranks[s].top
    return 0.0 if not table.allowed[s, a] else np.exp(gap / temperature) if gap < 0 else 1.0


@inline
def _choose(table: Table, aids: Aids | None, s: Index) -> Index:
    """An allowed action, by ε-greedy or Boltzmann exploration. Ties are broken at random."""
    rank, exploration = table.ranks[s], _exploration(table, aids, s)
    coin, bits = _draw(table)
    if aids is not None:  # noqa: SIM102 (Numba prunes only a bare test for None)
        if table.rules[0].boltzmann:
            return _choose_softly(table, s, exploration, bits)
    if coin < exploration * 2.0**32:
        return uint32(table.menu[s, _below(rank.choices, bits)])
    if rank.ties > 1:
        turn = np.int64(_below(rank.ties, bits))
        for a in range(table.Q.shape[1]):
            turn -= table.allowed[s, a] & (table.Q[s, a] == rank.top)
            if turn < 0:
                return uint32(a)
    return rank.best


@inline
def _choose_softly(table: Table, s: Index, temperature: float, bits: Any) -> Index:
    total = 0.0
    for a in range(table.Q.shape[1]):
        total += _weight(table, s, a, temperature)
    total *= bits / 2.0**32
    for a in range(table.Q.shape[1]):
        total -= _weight(table, s, a, temperature)
        if total < 0:
            return uint32(a)
    return table.ranks[s].best


# The rules beyond textbook Q-learning


@inline
def _expected_value(table: Table, aids: Aids, s: Index) -> Any:
    """Σ_a π(a | s) Q(s, a), under the policy that explores."""
    exploration, boltzmann = _exploration(table, aids, s), table.rules[0].boltzmann
    total = weights = 0.0
    for a in range(table.Q.shape[1]):
        weight = _weight(table, s, a, exploration) if boltzmann else 1.0 * table.allowed[s, a]
        total += weight * table.Q[s, a]
        weights += weight
    mean = total / weights
    return mean if boltzmann else exploration * mean + (1 - exploration) * table.ranks[s].top


@inline
def _update_double(
    table: Table, aids: Aids, s: Index, a: Index, r: float, s_next: Index, alpha: float, gamma: float
) -> Any:
    """One table, picked at random, names the best next action, and the other values it."""
    both, one = aids.estimates, _below(2, _draw(table)[0])
    top, value, ties = -np.inf, 0.0, 0
    for b in range(both.shape[2]):
        if table.allowed[s_next, b] and both[one, s_next, b] >= top:
            if both[one, s_next, b] > top:
                top, value, ties = both[one, s_next, b], 0.0, 0
            value += both[1 - one, s_next, b]
            ties += 1
    error = r + gamma * value / ties - both[one, s, a]
    both[one, s, a] += alpha * error
    _store(table, s, a, (both[0, s, a] + both[1, s, a]) / 2)
    return error


@inline
def _update_traces(
    table: Table, aids: Aids, s: Index, a: Index, error: float, alpha: float, gamma: float
) -> None:
    """Watkins's Q(λ) with replacing traces: pass the error back to the pairs that led greedily to (s, a)."""
    run, kept = table.run[0], 0
    for i in range(run.traces if table.Q[s, a] >= table.ranks[s].top else 0):
        trace = aids.traces[i]
        if trace.weight > 1e-6 * alpha and (trace.state != s or trace.action != a):
            aids.traces[kept] = trace
            kept += 1
    newest = aids.traces[kept]
    newest.state, newest.action, newest.weight = s, a, alpha
    run.traces = kept + 1
    for i in range(run.traces):
        trace = aids.traces[i]
        _store(table, trace.state, trace.action, table.Q[trace.state, trace.action] + trace.weight * error)
        trace.weight *= gamma * table.rules[0].trace_decay


@inline
def _remember(
    table: Table, aids: Aids, s: Index, a: Index, r: float, s_next: Index, terminated: bool
) -> None:
    """Count the transition. One that terminates leads nowhere, and leaves only its reward."""
    run, pair = table.run[0], aids.pairs[s, a]
    if not aids.notes[s].met:
        aids.seen[run.seen] = s
        run.seen += 1
        aids.notes[s].met = run.seen
        if run.steps % EXPEDITION_EVERY >= EXPEDITION_EVERY // 2:
            run.skipped_expedition = run.steps // EXPEDITION_EVERY + 1
    count_outcome(table, aids, pair, r, UNDECIDED if terminated else s_next)
    pair.age = run.age


@inline
def _leak(table: Table) -> Any:
    """With no discount, a loop that earns nothing would keep any value, and tie with the way to the goal.

    So its step back to a state that was met earlier is discounted after all, by a little that fades.
    """
    return 1 / np.sqrt(table.run[0].steps + 100) if table.rules[0].discount.end == 1 else 0.0


@inline
def _boldness(table: Table) -> Any:
    """The hope may be too small to pay for a long way. Once new states run out, it is raised for a while."""
    number, elapsed = divmod(table.run[0].steps, EXPEDITION_EVERY)
    is_due = elapsed < EXPEDITION_LENGTH and number > table.run[0].skipped_expedition
    return 100.0 * number * number if is_due else 1.0


@inline
def _replay(table: Table, aids: Aids, s: Index, arrived: bool) -> None:
    """Set each value of s to the mean of its Q-learning targets, over all that is remembered.

    The estimate is that mean. Q, which chooses the actions, has one imagined target more, better than any
    so far. That draws the learner, from however far away, to the pairs that it has tried least.
    """
    run, note = table.run[0], aids.notes[s]
    hope = run.highest + max(run.highest - run.lowest, 1e-100)
    top = allowed_top = -np.inf
    leak, boldness = _leak(table), _boldness(table)
    is_certain = boldness == 1 and not is_chancy(table)
    stale = run.patrol if run.steps < run.patrol_end else 0
    for a in range(table.Q.shape[1]):
        pair = aids.pairs[s, a]
        count, place = pair.count, pair.latest
        ahead = hoped_ahead = commonest = 0.0
        while place:
            memory = aids.memory[place]
            place, commonest = memory.earlier, max(commonest, memory.count)
            if memory.state == UNDECIDED:
                continue
            known = aids.notes[memory.state]
            weight = memory.count
            if leak and pair.rewards == 0 and known.met <= note.met:
                weight *= 1 - leak
            ahead += weight * known.value
            hoped_ahead += weight * (table.ranks[memory.state].top if known.met else boldness * hope)
            run.credit -= 1
        gamma = _scheduled(table, table.rules[0].discount, np.int64(pair.age), max(table.visits[s, a] - 1, 0))
        imagined = hope * max(1.0, boldness / (1 << min(count, 62))) if boldness > 1 else hope
        doubts = 0 if is_certain and commonest == count >= CERTAIN_AFTER else 1
        table.Q[s, a] = (pair.rewards + gamma * hoped_ahead + doubts * imagined) / (count + doubts)
        if pair.checked < stale:
            table.Q[s, a] = max(table.Q[s, a], hope)
        if count:
            aids.estimates[0, s, a] = estimate = (pair.rewards + gamma * ahead) / count
            run.highest, run.lowest = max(run.highest, estimate), min(run.lowest, estimate)
            top = max(top, estimate)
            if estimate > allowed_top and table.allowed[s, a]:
                allowed_top, note.best = estimate, a
    if arrived and allowed_top > -np.inf:  # a mask that varies costs s some of its best value, on average
        note.arrivals += 1
        note.shortfall += (top - allowed_top - note.shortfall) * 2 / (note.arrivals + 1)
    note.value = top - note.shortfall
    run.credit -= table.Q.shape[1]
    _rank(table, s)


@inline
def _sweep(table: Table, aids: Aids, s: Index) -> None:
    """Replay s, and then other states in turn, the latest met first, while this step's credit lasts."""
    run = table.run[0]
    credit = run.credit + table.rules[0].replay
    _replay(table, aids, s, arrived=True)
    run.credit = credit
    while run.credit > 0:
        run.cursor = (run.cursor or run.seen) - 1
        _replay(table, aids, aids.seen[run.cursor], arrived=False)


@inline
def _update_aided(
    table: Table,
    aids: Aids,
    s: Index,
    a: Index,
    r: float,
    s_next: Index,
    terminated: bool,
    alpha: float,
    gamma: float,
) -> Index:
    """Every rule but textbook Q-learning. Returns the next action, if the rule had to choose it."""
    rules, note, a_next = table.rules[0], aids.notes[s], UNDECIDED
    ahead = table.ranks[s_next].top
    if rules.algorithm == SARSA and not terminated:
        a_next = _choose(table, aids, s_next)
        ahead = table.Q[s_next, a_next]
    elif rules.algorithm == EXPECTED_SARSA:
        ahead = _expected_value(table, aids, s_next)
    error = r + gamma * ahead - table.Q[s, a]

    if rules.replay:
        error = r + gamma * aids.notes[s_next].value - aids.estimates[0, s, a]
        _remember(table, aids, s, a, r, s_next, terminated)
        _sweep(table, aids, s)
    elif rules.algorithm == DOUBLE_Q:
        error = _update_double(table, aids, s, a, r, s_next, alpha, gamma)
    elif rules.algorithm == Q_LAMBDA:
        _update_traces(table, aids, s, a, error, alpha, gamma)
    else:
        _store(table, s, a, table.Q[s, a] + alpha * error)

    if rules.exploration.form == ERROR_DRIVEN:
        note.error += rules.exploration.pace * (abs(error) - note.error)
        note.peak_error = max(note.peak_error, note.error)
    return a_next


# One step


@inline
def _update(
    table: Table, aids: Aids | None, s: Index, a: Index, r: float, s_next: Index, terminated: bool
) -> Index:
    """Q(s, a) += α · (r + γ_k · max_a' Q(s', a') − Q(s, a)). Nothing follows a terminal state."""
    rules, run, visits = table.rules[0], table.run[0], table.visits[s, a]
    alpha = _scheduled(table, rules.learning_rate, run.age, visits)
    gamma = 0.0 if terminated else _scheduled(table, rules.discount, run.age, visits)
    table.visits[s, a] = visits + 1
    a_next = UNDECIDED
    if aids is None:
        _store(table, s, a, table.Q[s, a] + alpha * (r + gamma * table.ranks[s_next].top - table.Q[s, a]))
    else:
        a_next = _update_aided(table, aids, s, a, r, s_next, terminated, alpha, gamma)
    run.steps += 1
    run.age += 1
    run.earned += r
    return a_next


@inline
def _end_episode(table: Table) -> None:
    run = table.run[0]
    run.episodes += 1
    run.total += run.earned
    run.age, run.earned, run.traces = 0, 0.0, 0


@inline
def _pass_mark(table: Table, aids: Aids | None) -> None:
    """Add a point to the learning curve, if one is due."""
    run = table.run[0]
    mark = table.marks[run.marks_passed]
    if run.steps == mark.steps:
        mark.episodes, mark.total = run.episodes, run.total
        for s in range(table.policies.shape[1]):
            table.policies[run.marks_passed, s] = table.ranks[s].best
            if aids is not None:  # noqa: SIM102
                if table.rules[0].replay and aids.notes[s].met:
                    table.policies[run.marks_passed, s] = aids.notes[s].best
        run.marks_passed += 1


# The entries


# The rules allocate nothing, and counting references would cost far more than they do.
_entry = partial(kernel, _nrt=False)


@_entry
def apply_masks(table: Table) -> None:
    """Fill in `ranks` and `menu`, which follow from Q and the masks."""
    for s in range(len(table.Q)):
        _apply_mask(table, uint32(s))


@inline
def _start(table: Table, world: World) -> Index:
    coin, bits = _draw(table)
    outcome = world.starts[_below(len(world.starts), bits)]
    return outcome.state if coin < outcome.keep else world.starts[outcome.alias].state


@inline
def _is_out_of_time(table: Table, world: World) -> Any:
    """Past the time limit, one episode in every few may still go on, up to the long one."""
    run = table.run[0]
    return (run.episodes + 1) % LONG_EPISODE_EVERY != 0 or run.age >= world.long_time_limit


@_entry
def simulate(table: Table, aids: Aids | None, world: World, until: int) -> None:
    """Learn on a known task until `until` steps have been made in all."""
    run, moves = table.run[0], world.moves
    s, a = _start(table, world) if run.state == UNDECIDED else run.state, run.action
    while run.steps < until:
        for _ in range(min(until, table.marks[run.marks_passed].steps) - run.steps):
            if aids is None or a == UNDECIDED:
                a = _choose(table, aids, s)
            outcome = moves[s, a, 0]
            if moves.shape[2] > 1:
                coin, bits = _draw(table)
                outcome = moves[s, a, _below(moves.shape[2], bits)]
                if coin > outcome.keep:
                    outcome = moves[s, a, outcome.alias]
            a = _update(table, aids, s, a, outcome.reward, outcome.state, outcome.terminated)
            s = outcome.state
            if outcome.terminated or (run.age >= world.time_limit and _is_out_of_time(table, world)):
                _end_episode(table)
                s, a = _start(table, world), UNDECIDED
        _pass_mark(table, aids)
    run.state, run.action = s, a


@inline
def _is_index(value: float, count: int) -> bool:
    return 0 <= value < count and value == int(value)


@inline
def _answer(table: Table, aids: Aids | None, mail: Floats) -> int:
    run, (states, actions), request = table.run[0], table.Q.shape, mail[REQUEST]
    if not _is_index(mail[STATE], states):
        return REFUSED
    s = uint32(mail[STATE])
    if request == APPLY_MASK:
        _apply_mask(table, s)
        return 0
    if request != ACT:
        r, terminated = mail[REWARD], mail[TERMINATED] != 0
        if not (_is_index(mail[ACTION], actions) and _is_index(mail[NEXT_STATE], states) and np.isfinite(r)):
            return REFUSED
        if run.age and s != run.state:  # the last episode was cut short without a word
            _end_episode(table)
        run.state = uint32(mail[NEXT_STATE])
        run.action = _update(table, aids, s, uint32(mail[ACTION]), r, run.state, terminated)
        ended = terminated or mail[TRUNCATED] != 0
        if ended:
            _end_episode(table)
            run.action = UNDECIDED
        _pass_mark(table, aids)
        if ended or request == UPDATE:
            return 0
        s = run.state
    a, run.action = run.action, UNDECIDED
    if a == UNDECIDED or s != run.state or not table.allowed[s, a]:
        a = _choose(table, aids, s)
    mail[STATE], mail[ACTION] = s, a
    return int(a)


@partial(_entry, nogil=False)  # one step is too short to let go of the GIL
def serve(table: Table, aids: Aids | None, mail: Floats) -> Iterator[int]:
    """Answer the request in `mail`, each time that it is resumed, which spares passing the arrays."""
    while True:
        yield _answer(table, aids, mail)
