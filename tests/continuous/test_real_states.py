"""`learn` on real numbers, judged on the true plant; and what a user does with the result."""

import shutil
import subprocess

import gymnasium as gym
import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

import qpilot
from benchmarks.classic_tasks import changed, disguised, score
from qpilot._continuous import learner

STRICT = ["cc", "-std=c99", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"]


class Linear(gym.Env):
    """x' = A x + B u + noise, at the cost x'x + u'u / 10."""

    def __init__(self, A, B, noise=0.0, bound=5.0):
        self.A, self.B, self.noise, self.steps = np.array(A), np.array(B), noise, 0
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(A),), float)
        self.action_space = gym.spaces.Box(-bound, bound, self.B.shape[1:])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.age = self.np_random.uniform(-1, 1, len(self.A)), 0
        return self.x, {}

    def step(self, u):
        assert u in self.action_space
        cost, self.age, self.steps = self.x @ self.x + u @ u / 10, self.age + 1, self.steps + 1
        self.x = self.A @ self.x + self.B @ u + self.noise * self.np_random.normal(size=len(self.A))
        return self.x, -cost, False, self.age == 50, {}

    def optimum(self):
        A, B, R = self.A, self.B, np.eye(self.B.shape[1]) / 10
        P = solve_discrete_are(A, B, np.eye(len(A)), R)
        K, bound = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A), self.action_space.high
        return score(lambda: Linear(A, B, self.noise), lambda x: np.float32(-x @ K.T).clip(-bound, bound))


def unstable(noise=0.0):
    return Linear([[1, 0.1], [0.2, 1]], [[0], [0.1]], noise)


def wide():
    return Linear(np.eye(5), np.eye(5) / 20)


def earned(make, result):
    return score(make, lambda rows: [result.act(row) for row in rows])


@pytest.fixture(scope="module")
def pendulum():
    return qpilot.learn("Pendulum-v1", 300)


@pytest.fixture(scope="module")
def car():
    return qpilot.learn(disguised(changed("MountainCar-v0"), 0), 1800)


@pytest.fixture(scope="module")
def network():
    return qpilot.learn(wide(), 7000)


def test_the_pendulum_is_swung_up_and_held(pendulum):
    env = gym.make("Pendulum-v1")
    env.reset(seed=0)
    env.unwrapped.state, x = np.array([np.pi, 0]), [-1, 0, 0]
    for _ in range(150):
        x = env.step(pendulum.act(x))[0]
    assert x == pytest.approx([1, 0, 0], abs=0.05)
    assert pendulum.value([1, 0, 0]) > -5 > pendulum.value([-1, 0, 0])


def test_a_goal_is_found_with_no_hint_from_the_reward(car):
    assert earned(lambda: disguised(changed("MountainCar-v0"), 0), car) > -115


@pytest.mark.parametrize("noise", [0, 0.05])
def test_an_unstable_plant_is_held_as_riccati_would(noise):
    env = unstable(noise)
    result = qpilot.learn(env, 400)
    assert env.steps == 400 + 10 * 50
    assert earned(lambda: unstable(noise), result) == pytest.approx(env.optimum(), rel=0.03)


def test_a_plant_that_would_overflow_is_cut_off():
    with pytest.raises(qpilot.NotLearned) as doubt:
        qpilot.learn(Linear([[1000]], [[1]]), 10)
    assert -1e25 < doubt.value.result.random_return < -1e18


def test_a_network_takes_over_where_no_grid_fits(network):
    assert network.summary()["method"] == "network"
    assert earned(wide, network) > 3 * wide().optimum() > score(wide, lambda x: np.float32(0 * x))


def test_a_policy_no_better_than_random_is_doubtful(cli):
    done = cli("train", "MountainCar-v0", "--steps", 30, "--json")
    assert (done.status, done.json["status"], done.json["random_return"]) == (3, "doubtful", -200)


@pytest.mark.parametrize("make", [unstable, wide])
def test_a_resumed_run_is_the_unbroken_one(make, tmp_path, monkeypatch):
    monkeypatch.setattr(learner, "FIRST_DESCENT", 60)
    monkeypatch.setattr(learner, "RANDOM_SPAN", 20)
    monkeypatch.setattr(qpilot.ContinuousResult, "doubt", lambda self: None)
    qpilot.learn(make(), 115, rng=3, checkpoint=tmp_path / "run.npz")
    resumed, whole = qpilot.learn(make(), 230, resume=tmp_path / "run.npz"), qpilot.learn(make(), 230, rng=3)
    assert np.array_equal(resumed.seen, whole.seen)
    assert resumed.mean_return == whole.mean_return


def test_a_run_that_fails_keeps_its_policy():
    def reward(value):
        if env.steps == 150:
            raise ConnectionError
        return value

    with pytest.raises(ConnectionError) as failure:
        qpilot.learn(gym.wrappers.TransformReward(env := unstable(), reward), 500)
    assert failure.value.unfinished.steps == 149
    assert failure.value.unfinished.act([0.5, 0]) < 0


def test_the_command_writes_its_files_and_plays_them(cli, tmp_path):
    files = [
        "--out",
        tmp_path / "run.npz",
        "--report",
        tmp_path / "run.html",
        "--curves",
        tmp_path / "run.csv",
    ]
    done = cli("train", "Pendulum-v1", "--steps", 200, "--seeds", 2, *files, "--json")
    assert len(set(done.json["returns"])) == 2
    assert (tmp_path / "run.html").read_text("utf-8").count("<img") == 2
    assert (tmp_path / "run.csv").read_text().splitlines()[-1].startswith("1,")
    assert cli("play", tmp_path / "run.npz", "--episodes", 5, "--json").json["mean_return"] > -400
    assert "other observations" in cli("play", tmp_path / "run.npz", "--env", "CartPole-v1").err


@pytest.mark.parametrize("setting", [{"bins": 3}, {"epsilon": 0.1}, {"replay": 4}, {"sparse": False}])
def test_a_setting_of_a_table_gives_a_table(setting):
    assert qpilot.learn("MountainCar-v0", 5, **setting).Q.shape[1] == 3


def test_bad_input_is_named(pendulum):
    for call, cause in [
        (lambda: qpilot.learn(Linear([[1]], [[1]], bound=np.inf), 9), "finite bounds"),
        (lambda: qpilot.learn(Linear([[np.nan]], [[1]]), 9), "finite number"),
        (lambda: qpilot.learn("Pendulum-v1", 400, resume=pendulum, bins=3), "no bins"),
        (lambda: qpilot.learn("Pendulum-v1", 400, resume=pendulum, discount=0.5), "keeps its settings"),
        (lambda: qpilot.learn("CartPole-v1", 400, resume=pendulum), "another task"),
        (lambda: pendulum.act([1, 0]), "3 finite numbers"),
    ]:
        with pytest.raises(qpilot.InputError, match=cause):
            call()


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize(
    ("name", "precision"), [("pendulum", "double"), ("car", "float"), ("network", "float")]
)
def test_the_exported_policy_acts_as_python_does(name, precision, request, cli, tmp_path):
    request.getfixturevalue(name).save(tmp_path / "run.npz")
    done = cli("export", tmp_path / "run.npz", "--c", tmp_path, "--precision", precision, "--json")
    assert done.json["tested_states"] > 200
    subprocess.run([*STRICT, "policy.c", "policy_test.c", "-o", "test"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "test"]).startswith(b"PASS")
