"""The command, its pages, and the messages for bad input."""

import gymnasium as gym
import numpy as np
import pytest

import qpilot
from qpilot import MDP, ErrorDriven, Schedule, VariableDiscount

P = np.full((2, 3, 2), 0.5)


def test_train_prints_json_and_writes_its_files(cli, tmp_path):
    saved, page, curves = (tmp_path / name for name in ("run.npz", "run.html", "run.csv"))
    done = cli(
        "train",
        "FrozenLake-v1",
        "--steps",
        "1e5",
        "--seeds",
        2,
        "--json",
        "--out",
        saved,
        "--report",
        page,
        "--curves",
        curves,
    )
    assert (done.status, done.json["status"], done.json["steps"]) == (0, "ok", 100_000)
    assert done.json["mean_return"] == pytest.approx(0.74, abs=0.01)  # the optimum that Gymnasium states
    assert done.json["policy"] == qpilot.load(saved).policy.tolist()
    assert f"from step {done.json['steps_to_optimal']:,}" in page.read_text()
    assert curves.read_text().startswith("seed,step,")
    assert cli("train", "FrozenLake-v1", "--steps", "2e5", "--resume", saved, "--json").json["seeds"] == 2


@pytest.mark.parametrize(
    ("flags", "choices"),
    [
        (
            "--gamma 0.9 --discount times --clock visits",
            {"discount": VariableDiscount(0.9, "times", "visits")},
        ),
        ("--discount rising --gamma-span 300", {"discount": Schedule(0.5, 0.99, 300)}),
        (
            "--learning-rate 0.2 --exploration falling",
            {"learning_rate": 0.2, "epsilon": Schedule(0.9, 0.05, 1000)},
        ),
        ("--learning-rate 0.8 --learning-rate-end 0.1", {"learning_rate": Schedule(0.8, 0.1, 1000)}),
        ("--exploration error-driven --algorithm sarsa", {"epsilon": ErrorDriven(), "algorithm": "sarsa"}),
        ("--temperature 2 --initial -3", {"temperature": 2, "initial": -3}),
        (
            '--env-options {"is_rainy":true} --time-limit 9',
            {"env_options": {"is_rainy": True}, "time_limit": 9},
        ),
    ],
)
def test_flags_spell_the_python_settings(cli, tmp_path, flags, choices):
    assert (
        cli(
            "train", "Taxi-v4", "--steps", 2000, "--seed", 4, "--out", tmp_path / "run", *flags.split()
        ).status
        == 0
    )
    saved, direct = qpilot.load(tmp_path / "run"), qpilot.learn("Taxi-v4", 2000, rng=4, **choices)
    assert saved.settings == direct.settings
    np.testing.assert_array_equal(saved.Q, direct.Q)


def test_train_reads_arrays_from_a_file(cli, tmp_path):
    np.savez(tmp_path / "task.npz", transitions=P, rewards=[[0, 0, 1], [0, 2, 0]])
    assert cli("train", tmp_path / "task.npz", "--steps", 1000, "--json").json["policy"] == [2, 1]


def test_every_result_has_a_plot_and_a_page(tmp_path):
    qpilot.solve("Taxi-v4").save(tmp_path / "solution")
    for result, panels in [
        (qpilot.load(tmp_path / "solution"), 1),
        (qpilot.learn("CliffWalking-v1", 5), 2),
        (qpilot.learn("Blackjack-v1", 500, 2), 1),
    ]:
        assert len(result.plot().axes) == panels
        result.report(tmp_path / "page.html")
        assert "<table>" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("FrozenLak-v1", "Did you mean"),
        ("Pendulum-v1 --bins 5", "finite set of actions"),
        ("absent.npz", "Cannot read"),
        ("Taxi-v4 --gamma 1.5", "from 0 to 1"),
        ("Taxi-v4 --steps 0", "steps must be"),
        ("Taxi-v4 --seed -1", "seed must be"),
        ("Taxi-v4 --env-options rainy", "JSON object"),
        ('Taxi-v4 --env-options {"rain":1}', "rain"),
        ("Taxi-v4 --curves a.csv --out a.csv", "named twice"),
        ("Taxi-v4 --curves .", "it is a folder"),
        ("CartPole-v1 --bins 3,3", "4 real numbers"),
        ("CartPole-v1 --bins 5000", "memory"),
    ],
)
def test_bad_commands_exit_with_their_cause(cli, words, cause):
    done = cli("train", *words.split())
    assert done.status == 2
    assert cause in done.err


def spoiled(**changes):
    class Spoiled(gym.Wrapper):
        def step(self, action):
            names = ("observation", "reward", "terminated", "truncated", "info")
            return tuple((dict(zip(names, super().step(action), strict=True)) | changes).values())

    return Spoiled(gym.make("CliffWalking-v1"))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: qpilot.learn(42), "Gymnasium id"),
        (lambda: qpilot.learn("Taxi-v4", alpha=0.1), "learning_rate"),
        (lambda: qpilot.learn("Taxi-v4", learning_rate=np.nan), "learning_rate must be"),
        (lambda: qpilot.learn("Taxi-v4", algorithm="dqn"), "expected-sarsa"),
        (lambda: qpilot.learn("Taxi-v4", epsilon=0.1, temperature=1), "not both"),
        (lambda: qpilot.learn("Taxi-v4", learning_rate=0.1, replay=5), "no learning_rate"),
        (lambda: qpilot.learn("Taxi-v4", epsilon=lambda k: k / 100), "epsilon at k = 101"),
        (lambda: qpilot.learn("Taxi-v4", initial=np.zeros((6, 500))), r"shape \(500, 6\)"),
        (lambda: qpilot.learn("Taxi-v4", resume=qpilot.learn("FrozenLake-v1", 9)), "another task"),
        (lambda: qpilot.learn("Taxi-v4", 5, resume=qpilot.learn("Taxi-v4", 9)), "made 9 already"),
        (
            lambda: qpilot.learn("Taxi-v4", discount=0.5, resume=qpilot.learn("Taxi-v4", 9)),
            "keeps its settings",
        ),
        (lambda: qpilot.learn((P.swapaxes(0, 1), [0, 0])), "swapaxes"),
        (lambda: qpilot.learn((P * 0.9, [0, 0])), r"transitions\[0, 0\] sums to 0.9"),
        (lambda: qpilot.learn((P, [0, np.nan])), "rewards holds NaN"),
        (lambda: qpilot.learn((P, [0, 0, 0])), "rewards must have shape"),
        (lambda: qpilot.learn(MDP(P, [0, 0], start=2)), "start must be"),
        (lambda: qpilot.learn(spoiled(observation=48)), "from 0 to 47"),
        (lambda: qpilot.learn(spoiled(reward=np.nan)), "reward must be"),
        (lambda: qpilot.learn(spoiled(info=None)), "info is a dict"),
        (lambda: qpilot.learn(spoiled(extra=0)), "must return"),
        (lambda: qpilot.learn(spoiled(reward=None)), "reward must be"),
        (lambda: qpilot.learn(spoiled(info={"action_mask": [0, 0, 0, 0]})), "allows no action"),
        (lambda: qpilot.learn(spoiled(info={"action_mask": [1, 1]})), "each of the 4 actions"),
        (lambda: qpilot.learn("Taxi-v4", 9).act(-1), "not in the observation space"),
        (
            lambda: qpilot.learn("CartPole-v1", 9, bins=3).act([0, 0, np.nan, 0]),
            "not in the observation space",
        ),
        (lambda: qpilot.solve("Blackjack-v1"), "does not publish"),
        (lambda: VariableDiscount(0.9, clock="hours"), "episode-steps"),
        (lambda: qpilot.QAgent(10**12, 100), "memory"),
        (lambda: qpilot.QAgent(2, 2).act(2), "state must be"),
        (lambda: qpilot.QAgent(2, 2).act((0, 1)), "state must be"),
        (lambda: qpilot.QAgent(2, 2).update(0, -1, 0, 0, False), "action must be"),
        (lambda: qpilot.QAgent(2, 2).update(0, 0, 0, 0.5, False), "next state must be"),
    ],
)
def test_bad_calls_name_their_cause(call, cause):
    with pytest.raises(qpilot.InputError, match=cause):
        call()


def test_a_table_that_overflows_is_not_presented_as_learned():
    for choices in {}, {"epsilon": 0.1}, {"temperature": 1}, {"algorithm": "double-q"}:
        with pytest.raises(qpilot.NotLearned, match="overflowed"):
            qpilot.learn((P, [[1e308, -1e308, 1e308]] * 2), 1000, **choices)
