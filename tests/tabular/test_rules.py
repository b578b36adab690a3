"""Each rule against a sum by hand, and on the textbook case that tells it apart."""

import gymnasium as gym
import numpy as np
import pytest

import qpilot
from qpilot import MDP, ErrorDriven, FunctionSchedule, QAgent, Schedule, VariableDiscount

TABLE = [[1.0, 2.0], [4.0, 8.0]]
ALGORITHMS = ["q-learning", "double-q", "sarsa", "expected-sarsa", "q-lambda"]


def agent_at_table(**choices):
    return QAgent(2, 2, **{"initial": TABLE, "learning_rate": 0.5, "discount": 0.5, "epsilon": 0.5} | choices)


def shares(agent, state, actions, draws=8000, **mask):
    return np.bincount([agent.act(state, **mask) for _ in range(draws)], minlength=actions) / draws


@pytest.mark.parametrize(
    ("choices", "step", "target"),
    [
        ({}, {"terminated": False}, 3 + 0.5 * 8),
        ({}, {"terminated": True}, 3),
        ({}, {"terminated": False, "truncated": True}, 3 + 0.5 * 8),
        ({}, {"terminated": True, "truncated": True}, 3),
        ({}, {"terminated": False, "mask": [1, 0]}, 3 + 0.5 * 4),
        ({"algorithm": "expected-sarsa"}, {"terminated": False}, 3 + 0.5 * (0.25 * 4 + 0.75 * 8)),
        (
            {"algorithm": "expected-sarsa", "epsilon": None, "temperature": 4 / np.log(4)},
            {"terminated": False},
            3 + 0.5 * (0.2 * 4 + 0.8 * 8),
        ),
    ],
)
def test_one_update_by_hand(choices, step, target):
    agent = agent_at_table(**choices)
    agent.update(0, 0, 3, 1, **step)
    assert agent.Q[0].tolist() == pytest.approx([1 + 0.5 * (target - 1), 2])


@pytest.mark.parametrize("seed", range(6))
def test_sarsa_takes_the_action_that_it_learned_from(seed):
    agent = agent_at_table(algorithm="sarsa", epsilon=1, rng=seed)
    agent.update(0, 0, 3, 1, False)
    assert agent.Q[0, 0] == 1 + 0.5 * (3 + 0.5 * TABLE[1][agent.act(1)] - 1)


def test_traces_carry_a_reward_back_until_an_exploring_action():
    agent = QAgent(
        5, 2, algorithm="q-lambda", trace_decay=0.5, learning_rate=1, discount=0.8, initial=[[0, -1]] * 5
    )
    for s, a in [(0, 0), (1, 1), (2, 0)]:
        agent.update(s, a, -a, s + 1, False)
    agent.update(3, 0, 10, 4, True)
    assert agent.Q[[0, 1, 2, 3], [0, 1, 0, 0]].tolist() == pytest.approx([0, -1 + 1.6, 4, 10])


def test_textbook_q_learning_equals_a_plain_loop_on_the_same_steps():
    rng, Q = np.random.default_rng(0), np.zeros((6, 4))
    agent = QAgent(6, 4, learning_rate=0.5, epsilon=0, discount=0.5)
    for _ in range(3000):
        s, a, s_next, r = *rng.integers([6, 4, 6]), rng.integers(-1, 2)
        done = rng.random() < 0.5
        Q[s, a] += 0.5 * (r + 0.5 * Q[s_next].max() * (not done) - Q[s, a])
        agent.update(s, a, r, s_next, done)
        assert Q[s, agent.act(s)] == Q[s].max()
    np.testing.assert_array_equal(agent.Q, Q)


@pytest.mark.parametrize(
    ("clock", "counts"),
    [
        ("steps", [1, 2, 3, 4, 5]),
        ("episode-steps", [1, 2, 1, 2, 3]),
        ("episodes", [1, 1, 2, 2, 2]),
        ("visits", [1, 1, 2, 3, 2]),
    ],
)
@pytest.mark.parametrize(
    ("schedule", "formula"),
    [
        (lambda clock: VariableDiscount(0.9, "minus", clock), lambda k: max(0, 0.9 - 1 / k)),
        (lambda clock: VariableDiscount(0.9, "times", clock), lambda k: 0.9 / k),
        (lambda clock: Schedule(0.1, 0.9, 2, "linear", clock), lambda k: min(0.9, 0.1 + 0.4 * (k - 1))),
        (lambda clock: Schedule(0.5, 1, 1, "exponential", clock), lambda k: 1 - 0.5**k),
        (lambda clock: Schedule(1, 0, 1, "harmonic", clock), lambda k: 1 / k),
        (lambda clock: FunctionSchedule(lambda k: k / 5, clock), lambda k: k / 5),
    ],
)
def test_discounts_on_each_clock(schedule, formula, clock, counts):
    # The third action is never taken and stays worth 1, so a step that earns nothing is worth γ_k.
    agent = QAgent(1, 3, discount=schedule(clock), learning_rate=1, initial=[[0, 0, 1]])
    for a, truncated, k in zip([0, 1, 0, 0, 1], [False, True, False, False, False], counts, strict=True):
        agent.update(0, a, 0, 0, False, truncated)
        assert agent.Q[0, a] == pytest.approx(formula(k))


@pytest.mark.parametrize("choices", [{}, *({"algorithm": name, "epsilon": 0.2} for name in ALGORITHMS)])
@pytest.mark.parametrize("clock", ["steps", "episode-steps", "episodes", "visits"])
def test_a_function_of_k_acts_as_the_schedule_that_it_spells(choices, clock):
    own = FunctionSchedule(lambda k: max(0, 0.9 - 1 / k), clock)
    tables = [
        qpilot.learn("FrozenLake-v1", 70_000, discount=discount, **choices).Q
        for discount in (own, VariableDiscount(0.9, "minus", clock))
    ]
    assert tables[0].max() > 0
    np.testing.assert_array_equal(*tables)


@pytest.mark.parametrize(
    ("choices", "mask", "expected"),
    [
        ({"epsilon": 0.4}, None, [0.1, 0.4, 0.4, 0.1]),
        ({"epsilon": 0.3}, [1, 0, 1, 1], [0.1, 0, 0.8, 0.1]),
        ({"temperature": 1 / np.log(2)}, None, np.array([1, 4, 4, 2]) / 11),
        ({"temperature": 1 / np.log(2)}, [1, 0, 0, 1], [1 / 3, 0, 0, 2 / 3]),
        ({"temperature": 0}, None, [0, 0.5, 0.5, 0]),
    ],
)
def test_chances_of_each_action(choices, mask, expected):
    agent = QAgent(1, 4, initial=[[1000, 1002, 1002, 1001]], **choices)
    assert shares(agent, 0, 4, mask=mask) == pytest.approx(expected, abs=0.02)


def test_a_falling_epsilon_falls():
    agent = QAgent(1, 2, initial=[[0, 1]], learning_rate=0, epsilon=Schedule(0.9, 0.1, 10))
    assert shares(agent, 0, 2)[0] == pytest.approx(0.45, abs=0.02)
    for _ in range(10):
        agent.update(0, 0, 0, 0, True)
    assert shares(agent, 0, 2)[0] == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_an_error_driven_epsilon_falls_as_values_settle_and_rises_at_a_surprise(scale):
    agent = QAgent(1, 2, learning_rate=0.5, epsilon=ErrorDriven(0.8, 0))
    for _ in range(100):
        agent.update(0, 1, scale, 0, True)
    assert shares(agent, 0, 2)[0] < 0.01
    agent.update(0, 1, 9 * scale, 0, True)
    assert shares(agent, 0, 2)[0] == pytest.approx(0.4, abs=0.02)


def rows_walked(result):
    env = gym.make("CliffWalking-v1")
    state, rows = env.reset()[0], []
    while state != 47 and len(rows) < 50:
        state = env.step(result.act(state))[0]
        rows.append(state // 12)
    assert state == 47
    return rows


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_on_the_cliff_only_the_sarsas_keep_away_from_the_edge(algorithm):
    result = qpilot.learn(
        "CliffWalking-v1", 2_000_000, algorithm=algorithm, epsilon=0.2, discount=1, learning_rate=0.02
    )
    rows = rows_walked(result)
    if "sarsa" in algorithm:
        assert min(rows) < 2
    else:
        assert len(rows) == 13


def test_double_q_has_no_maximisation_bias():
    """Sutton and Barto's example 6.7: going left leads to many gambles, each of which loses 0.1 on average."""
    P, R = np.zeros((4, 10, 4)), np.zeros((4, 10, 4))
    P[0, 0, 1] = P[0, 1, 2] = 1
    P[1, :, 2:], R[1, :, 2:] = 0.5, [0.9, -1.1]
    allowed = np.ones((4, 10))
    allowed[0, 2:] = 0
    task = MDP(P, R, start=0, terminal=[2, 3], allowed=allowed)
    left = {
        algorithm: qpilot.learn(
            task, 150, 300, algorithm=algorithm, learning_rate=0.1, epsilon=0.1, discount=1
        )
        .tables[:, 0, 0]
        .mean()
        for algorithm in ("q-learning", "double-q")
    }
    assert left["q-learning"] > 0.02
    assert left["double-q"] < 0


def test_traces_cross_a_corridor_in_one_episode():
    task = MDP(np.eye(21, k=1)[:, None], np.eye(21)[19], start=0, terminal=[20])
    plain, traced = (
        qpilot.learn(task, 20, learning_rate=1, discount=0.9, **extra) for extra in ({}, {"trace_decay": 1})
    )
    assert plain.Q[0, 0] == 0
    assert traced.Q[0, 0] == pytest.approx(0.9**19)


def test_replay_makes_each_value_the_mean_of_its_targets():
    agent = QAgent(3, 1, discount=0.5)
    for s, r, s_next, done in [(0, 1, 1, False), (0, 2, 1, False), (0, 6, 2, True), (1, 12, 2, True)]:
        agent.update(s, 0, r, s_next, done)
    assert agent.Q[:2, 0].tolist() == [(1 + 6 + 2 + 6 + 6) / 3, 12]


def test_naming_a_rate_or_epsilon_turns_replay_off():
    assert QAgent(2, 2, discount=0.5).settings.replay > 0
    assert QAgent(2, 2, learning_rate=0.1).settings.replay == QAgent(2, 2, epsilon=0.1).settings.replay == 0
