"""The three ways to learn from a log: a table of its states, a grid, or a network."""

from typing import NamedTuple

import numpy as np

from qpilot._continuous.actions import Actions, Choice
from qpilot._continuous.contest import is_better
from qpilot._continuous.holding import with_hold
from qpilot._continuous.memory import Transitions
from qpilot._continuous.model import Model
from qpilot._continuous.network import LEVELS, Descent
from qpilot._continuous.planner import Plan
from qpilot._continuous.policy import Greedy
from qpilot._continuous.rehearsal import STEPS, rehearse
from qpilot._offline.result import Estimate
from qpilot._offline.state_table import Counts
from qpilot._tabular.schedules import Scheduled

UPDATES = 5_000, 30_000  # the fewest and the most of a network, which otherwise gets one for each transition
CAUTION = 0.5  # the weight of its penalty on actions that the log did not take


class Learned(NamedTuple):
    q: Greedy
    estimate: Estimate
    gaps: list[str]


def on_states(data: Transitions, actions: Choice, discount: Scheduled, gamma: float) -> Learned:
    counts = Counts(data, len(actions.values), discount, gamma)
    table = counts.table()
    earned, at_random, leaves = counts.start_values(table)
    is_ahead = earned - at_random > 1e-6 * max(abs(earned), abs(at_random))
    untried, gaps = np.count_nonzero(table.visits == 0), [f"any state but these {len(table.states):,}"]
    gaps += [f"{counts.dead_ends:,} that the log led to, but took no action in"] * bool(counts.dead_ends)
    gaps += [f"{untried:,} of the {table.visits.size:,} pairs of a state and an action"] * bool(untried)
    return Learned(
        table, Estimate(earned, at_random, is_ahead, leaves, "discounted, in the log's own model"), gaps
    )


def on_grid(model: Model, gamma: float, rng: np.random.Generator) -> Learned:
    plan = Plan.fine(model)
    unsupported = plan.keep_to_data()
    table = with_hold(plan, plan.cautious(gamma), gamma)
    played = rehearse(
        plan, [table.at_coordinates, lambda z: np.array([model.actions.draw(rng) for _ in z])], rng
    )
    earned, at_random = played.returns.tolist()
    estimate = Estimate(
        float(np.mean(earned)),
        float(np.mean(at_random)),
        plan.has_aim and is_better(earned, at_random),
        float(played.unsupported[0]),
        f"over {STEPS} steps of the log's own model",
    )
    far, partly = (
        (unsupported.min(0) > 0).mean(),
        ((unsupported.min(0) == 0) & (unsupported.max(0) > 0)).mean(),
    )
    return Learned(
        table, estimate, [f"{far:.0%} of the grid, and some of the actions in another {partly:.0%}"]
    )


def on_network(data: Transitions, actions: Actions, gamma: float, rng: np.random.Generator) -> Learned:
    """Conservative Q-learning. With no model, its own values are all that can judge it."""
    descent = Descent.start(data, actions, rng)
    descent.train(data, actions, gamma, int(np.clip(len(data.x), *UPDATES)), rng, CAUTION)
    network, sample = descent.policy, data.rows(rng.integers(len(data.x), size=5_000))
    output = network.forward(sample.x)[-1]
    best = network.advantages(output).argmax(-1)
    earned = float(network.q(output, best).mean()) * network.reward_scale
    at_random = float(output[:, 0].mean()) * network.reward_scale
    taken = actions.nearest(data.action, LEVELS)
    unsupported = np.any(
        [~np.isin(own, logged) for own, logged in zip(best.T, taken.T, strict=True)], 0
    ).mean()
    has_aim = bool(np.ptp(data.reward) or data.terminated.any())
    measure = "discounted, by the network's own values, which nothing has checked"
    return Learned(network, Estimate(earned, at_random, has_aim, float(unsupported), measure), [])
