"""A run that stops, by plan or by Ctrl-C, carries on to the table of an unbroken one."""

import _thread
import signal

import gymnasium as gym
import numpy as np
import pytest

import qpilot

CHOICES = [
    {},
    {"learning_rate": 0.3, "discount": qpilot.VariableDiscount(0.9, "minus", "episodes")},
    {"algorithm": "sarsa", "temperature": 0.5},
    {"algorithm": "double-q", "epsilon": qpilot.ErrorDriven()},
    {"algorithm": "q-lambda"},
]


@pytest.mark.parametrize("choices", CHOICES)
@pytest.mark.parametrize(
    ("name", "options"), [("Taxi-v4", {}), ("Taxi-v4", {"fickle_passenger": True}), ("CartPole-v1", {})]
)
def test_a_saved_run_resumes_to_the_same_table(name, options, choices, tmp_path):
    whole = qpilot.learn(name, 1500, 2, 5, env_options=options, sparse=False, **choices)
    qpilot.learn(name, 777, 2, 5, env_options=options, sparse=False, **choices).save(tmp_path / "half")
    resumed = qpilot.learn(name, 1500, env_options=options, resume=tmp_path / "half")
    np.testing.assert_array_equal(resumed.tables, whole.tables)
    np.testing.assert_array_equal(resumed.curves.returns, whole.curves.returns)
    assert str(resumed) == str(whole)


@pytest.mark.parametrize("stop", range(20, 26))
def test_a_run_resumes_within_an_episode_or_between_two(stop):
    resumed = qpilot.learn("Blackjack-v1", 60, resume=qpilot.learn("Blackjack-v1", stop))
    np.testing.assert_array_equal(resumed.Q, qpilot.learn("Blackjack-v1", 60).Q)


def test_resuming_leaves_the_earlier_result_alone():
    half = qpilot.learn("Blackjack-v1", 300)
    first, second = (qpilot.learn("Blackjack-v1", 600, resume=half) for _ in range(2))
    assert half.steps == half.visits.sum() == 300
    np.testing.assert_array_equal(first.Q, second.Q)


def test_a_function_is_named_again_since_files_hold_no_code(tmp_path):
    def discount(k):
        return 1 - 1 / k

    qpilot.learn("Taxi-v4", 500, discount=discount).save(tmp_path / "half")
    with pytest.raises(qpilot.InputError, match="Name the function again"):
        qpilot.learn("Taxi-v4", 1000, resume=tmp_path / "half")
    resumed = qpilot.learn("Taxi-v4", 1000, discount=discount, resume=tmp_path / "half")
    np.testing.assert_array_equal(resumed.Q, qpilot.learn("Taxi-v4", 1000, discount=discount).Q)


@pytest.mark.parametrize("choices", CHOICES)
def test_a_saved_agent_carries_on_alike(choices, tmp_path):
    def play(agent):
        s, actions = 0, []
        for step in range(200):
            actions.append(a := agent.act(s))
            agent.update(s, a, a - s, s := (s + a) % 4, step % 7 == 0)
        return actions

    agent = qpilot.QAgent(4, 3, **choices)
    play(agent)
    agent.save(tmp_path / "agent")
    twin = qpilot.load(tmp_path / "agent")
    assert play(twin) == play(agent)
    np.testing.assert_array_equal(twin.Q, agent.Q)


def test_ctrl_c_in_the_simulator_keeps_every_seed(tmp_path):
    pressed = []

    def epsilon(k):
        if k == 50_000 and not pressed:
            pressed.append(_thread.interrupt_main())
        return 0.5

    stopped = qpilot.learn("FrozenLake-v1", 10**12, 2, epsilon=epsilon)
    assert stopped.interrupted
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    np.testing.assert_array_equal(
        stopped.tables, qpilot.learn("FrozenLake-v1", stopped.steps, 2, epsilon=0.5).tables
    )


def test_ctrl_c_inside_env_step_keeps_what_was_learned(tmp_path):
    class Stopping(gym.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 500:
                raise KeyboardInterrupt
            return super().step(action)

    env = Stopping(gym.make("CliffWalkingSlippery-v1"))
    stopped = qpilot.learn(env, 1000, 2)
    assert (stopped.steps, stopped.status) == (499, "doubtful")
    stopped.report(tmp_path / "page.html")
    assert "Interrupted after 499" in (tmp_path / "page.html").read_text()
    np.testing.assert_array_equal(
        qpilot.learn(env, 1000, resume=stopped).tables, qpilot.learn(env, 1000, 2).tables
    )
