"""The user's own environment: naming it, resuming on it, and keeping the run when it fails."""

import _thread
import sys

import gymnasium as gym
import numpy as np
import pytest

import qpilot


@pytest.mark.parametrize(
    "words",
    [
        "shop.py:Shop --time-limit 10",
        "shop.py --time-limit 10",
        "shop:Shop-v0",
        "shop.py:Shop-v0",
        "shop:Shop",
    ],
)
def test_an_environment_is_found_in_the_working_folder(cli, shop, words):
    path = list(sys.path)
    assert cli("train", *words.split(), "--steps", 300, "--json").json["mean_return"] == 20
    assert sys.path == path


def test_an_edit_to_a_module_beside_it_is_seen(shop):
    assert qpilot.learn("shop:Shop-v0", 300).mean_return == 20
    (shop / "demand.py").write_text("MOST = 3\n")
    assert qpilot.learn("shop:Shop-v0", 300).mean_return == 30


def test_a_class_may_lie_in_a_package_or_take_a_librarys_name(shop):
    (shop / "pack").mkdir()
    (shop / "pack" / "__init__.py").write_text("")
    (shop / "pack" / "few.py").write_text("MOST = 1")
    source = (shop / "shop.py").read_text()
    (shop / "pack" / "stall.py").write_text(source.replace("from demand", "from .few"))
    (shop / "random.py").write_text(source)
    for name, best in ("pack/stall.py:Shop", 5), ("pack.stall:Shop", 10), ("random.py:Shop", 10):
        assert qpilot.learn(name, 300, time_limit=10 if "pack." in name else 5).mean_return == best
    assert hasattr(sys.modules["random"], "shuffle")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("absent.py:Shop", "no file absent.py"),
        ("shop.py:Store", "are: Shop"),
        ("shop.py:print", "are: Shop"),
        ("broken.py:Shop", "ZeroDivisionError: division by zero (broken.py, line 2)"),
        ("nowhere:Shop-v0", "No module named 'nowhere'"),
        ("shop:Shop-v0 --wrappers shop:Shop", "subclass of gymnasium.Wrapper"),
        ('shop.py:Shop --env-options {"cost":1}', "cost"),
        ('shop.py:Shop --env-options {"fails_at":1}', "the till is down"),
        ("Taxi-v4 --env-options " + "[" * 5000, "nested"),
    ],
    ids=lambda text: text[:30],
)
def test_a_name_that_leads_nowhere_says_why(cli, shop, words, cause):
    (shop / "broken.py").write_text("\n1 / 0")
    done = cli("train", *words.split(), "--steps", 10)
    assert done.status == 2
    assert cause in done.err


def test_a_resumed_run_gets_what_was_left_out(shop):
    task = {"env_options": {"price": 1.5}, "time_limit": 7, "wrappers": ["shop.py:Doubled"]}
    qpilot.learn("shop.py:Shop", 100, rng=3, **task).save("half.npz")
    resumed = qpilot.learn("shop.py:Shop", 300, resume="half.npz")
    assert resumed.mean_return == 7 * 2 * 2 * 0.5
    np.testing.assert_array_equal(resumed.Q, qpilot.learn("shop.py:Shop", 300, rng=3, **task).Q)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"env_options": {"sutton_barto_reward": False}}, "sutton_barto_reward was True, not False"),
        ({"env": gym.make("CartPole-v1")}, "sutton_barto_reward was True, not left out"),
        ({"time_limit": 20}, "time limit was 500, not 20"),
        ({"bins": 3}, "bins"),
        ({"sparse": True}, "not sparse"),
        ({"rng": 7}, "its seed is 1"),
        ({"wrappers": ["gymnasium.wrappers:NormalizeReward"]}, "wrappers were none"),
    ],
)
def test_a_resumed_run_refuses_another_task(change, cause):
    half = qpilot.learn("CartPole-v1", 10, rng=1, bins=4, env_options={"sutton_barto_reward": True})
    assert qpilot.learn("CartPole-v1", 20, rng=1, bins=4, resume=half).steps == 20
    with pytest.raises(qpilot.InputError, match=cause):
        qpilot.learn(**{"env": "CartPole-v1"} | change, steps=20, resume=half)


def test_an_option_that_no_file_can_hold_must_be_given_again(shop):
    half = qpilot.learn("shop:Shop-v0", 10, env_options={"fails_at": object()})
    with pytest.raises(qpilot.InputError, match="fails_at was an object of your own, not left out"):
        qpilot.learn("shop:Shop-v0", 20, resume=half)


def test_an_error_in_the_environment_loses_nothing(cli, shop):
    words = "train", "shop:Shop-v0", "--steps", 300, "--out", "run.npz"
    failed = cli(*words, "--env-options", '{"fails_at": 251}')
    assert failed.status == 3
    assert "the till is down (shop.py, line 23). Stopped by an error after 250 of 300" in failed.err
    assert cli(*words, "--resume", "run.npz").status == 0
    np.testing.assert_array_equal(qpilot.load("run.npz").Q, qpilot.learn("shop:Shop-v0", 300).Q)

    with pytest.raises(ConnectionError) as raised:
        qpilot.learn("shop:Shop-v0", 300, env_options={"fails_at": 100}, checkpoint="own.npz")
    assert raised.value.unfinished.steps == qpilot.load("own.npz").steps == 99


@pytest.mark.parametrize(("name", "sparse"), [("FrozenLake-v1", None), ("Blackjack-v1", True)])
def test_each_checkpoint_resumes_to_the_same_table(name, sparse, tmp_path):
    steps, paths = 2_000 if sparse else 100_000, []

    def save(run):
        paths.append(tmp_path / str(len(paths)))
        run.save(paths[-1])

    whole = qpilot.learn(name, steps, sparse=sparse, checkpoint=save, checkpoint_seconds=0)
    assert qpilot.load(paths[0]).steps < steps
    for path in paths[0], paths[-1]:
        np.testing.assert_array_equal(qpilot.learn(name, steps, resume=path).Q, whole.Q)


def test_a_checkpoint_that_cannot_be_written_does_not_stop_the_run(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="not saved"):
        assert qpilot.learn("FrozenLake-v1", 100, checkpoint=tmp_path / "file" / "run.npz").steps == 100


def test_ctrl_c_reaches_the_checkpoint(tmp_path):
    def epsilon(k):
        return _thread.interrupt_main() or 0.5 if k == 100 else 0.5

    stopped = qpilot.learn("FrozenLake-v1", 10**12, epsilon=epsilon, checkpoint=tmp_path / "run")
    assert qpilot.load(tmp_path / "run").steps == stopped.steps > 0


def test_time_limit_replaces_an_environments_own_for_the_call():
    env = gym.make("FrozenLake-v1")
    assert qpilot.solve(env, time_limit=1000).mean_return == pytest.approx(14 / 17)
    assert qpilot.solve(env).mean_return == pytest.approx(0.74, abs=0.01)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: qpilot.learn("Taxi-v4", 10**5000), "steps must be"),
        (lambda: qpilot.learn("Taxi-v4", discount=10**400), "discount must be"),
        (lambda: qpilot.learn("Taxi-v4", rng=-(10**5000)), "seed must be"),
        (lambda: qpilot.learn(([[[1]]], [10**400])), "too large"),
        (lambda: qpilot.QAgent(2, 2).update(0, 0, 10**400, 0, True), "reward must be"),
        (lambda: qpilot.learn(gym.make_vec("CartPole-v1", 2)), "vector environment"),
        (lambda: qpilot.learn("Taxi-v4", env_options=[1]), "dictionary"),
    ],
)
def test_odd_input_gets_a_message(call, cause):
    with pytest.raises(qpilot.InputError, match=cause):
        call()
