"""The exported C, called on observations of the test's own, and the table as CSV."""

import csv
import ctypes
import shutil
import subprocess
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import qpilot

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

STRICT = ["cc", "-std=c99", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"]
OK, UNSEEN, INVALID, NO_ACTION = range(4)
REAL = {"double": np.float64, "float": np.float32}
TEXTS = ['=1+1"\\', "*/ ??/ é\n", ""]


@pytest.fixture
def export(cli, tmp_path):
    """Export a result, pass its self-test, and return the compiled library and the rows of the CSV."""

    def run(result, precision="double"):
        result.save(tmp_path / "run.npz")
        assert cli("export", tmp_path / "run.npz", "--c", tmp_path, "--precision", precision).status == 0
        subprocess.run([*STRICT, "policy.c", "policy_test.c", "-o", "test"], cwd=tmp_path, check=True)
        assert subprocess.check_output([tmp_path / "test"]).startswith(b"PASS")
        subprocess.run(["cc", "-shared", "-fPIC", "policy.c", "-o", "policy.so"], cwd=tmp_path, check=True)
        with (tmp_path / "policy.csv").open(encoding="utf-8", newline="") as file:
            return ctypes.CDLL(str(tmp_path / "policy.so")), list(csv.DictReader(file))

    return run


def act(library, row, mask=None, size=1):
    action = (ctypes.c_long * size)()
    flags = None if mask is None else np.uint8(mask).tobytes()
    return library.policy_act(row.tobytes(), flags, action), list(action)


class Noise(gym.Env):
    """Random observations and rewards, which give a policy with no pattern."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.np_random.normal(), False, False, {}


class Sentences(spaces.Text):
    def sample(self, **masks):
        return TEXTS[self.np_random.integers(len(TEXTS))]


@pytest.mark.parametrize("precision", REAL)
@pytest.mark.parametrize("sparse", [False, True])
def test_c_acts_as_python_does_on_and_beside_every_edge(export, precision, sparse):
    space = spaces.Dict({"*/ n": spaces.MultiDiscrete([2, 3], start=[-1, 5]), "x": spaces.Box(-1, 1, (2,))})
    edges, real = [-0.7, 0.1, 0.3], REAL[precision]
    env = Noise(space, spaces.MultiDiscrete([2, 3], start=[-4, 0]))
    result = qpilot.learn(env, 300, bins=[edges], sparse=sparse, time_limit=5)
    library, rows = export(result, precision)

    rng, near = np.random.default_rng(0), real(edges)
    reals = [*near, *np.nextafter(near, -1), *np.nextafter(near, 1), -np.inf, np.inf]
    for _ in range(1500):
        n, x = rng.integers([-1, 5], [1, 8]), real(rng.choice(reals, 2))
        mask = None if rng.random() < 0.5 else np.eye(6)[rng.integers(6, size=2)].any(0)
        observation, row = {"*/ n": n, "x": x}, real([*n, *x])
        state = result.state(observation)
        status = UNSEEN if sparse and not state else OK
        assert act(library, row, mask, 2) == (status, result.act(observation, mask).tolist())
        if status == OK:
            line = rows[state - sparse]
            assert float(line["observation.x[1] low"]) <= float(x[1]) <= float(line["observation.x[1] high"])
            assert [int(line["action[0]"]), int(line["action[1]"])] == result.act(observation).tolist()
            assert float(line["Q(-3 1)"]) == pytest.approx(result.Q[state, 4])
    for row in [1, 5, 0, 0], [0, 5.5, 0, 0], [0, 5, np.nan, 0], [np.nan, 5, 0, 0]:
        assert act(library, real(row), size=2)[0] == INVALID
    assert act(library, real([0, 5, 0, 0]), np.zeros(6), 2)[0] == NO_ACTION


def test_the_users_text_stays_text(export):
    result = qpilot.learn(Noise(Sentences(20), spaces.Discrete(5)), 100, time_limit=5)
    library, rows = export(result)
    for text in TEXTS:
        assert act(library, np.float64([library.policy_text(text.encode())])) == (OK, [result.act(text)])
    assert act(library, np.float64([library.policy_text(b"new")])) == (UNSEEN, [result.act("new")])
    assert {row["observation"] for row in rows} == {"'" + TEXTS[0], *TEXTS[1:]}


@pytest.mark.parametrize(
    "make",
    [
        lambda: qpilot.learn("Taxi-v4", 20_000),
        lambda: qpilot.solve("Taxi-v4"),
        lambda: qpilot.load(Path(__file__).parents[1] / "fixtures" / "format-1" / "table-agent.npz"),
    ],
)
def test_every_kind_of_table_is_exported(export, make):
    library, _ = export(result := make())
    assert [act(library, np.float64([s]))[1][0] for s in range(len(result.Q))] == result.policy.tolist()


def test_the_self_test_fails_on_a_wrong_table(export, tmp_path):
    export(qpilot.solve("FrozenLake-v1"))
    source = tmp_path / "policy.c"
    source.write_text(source.read_text().replace("0, 1, 2, 3}", "0, 1, 3, 2}"))
    subprocess.run([*STRICT, "policy.c", "policy_test.c", "-o", "test"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "test"], capture_output=True, check=False).stdout.startswith(b"FAIL")


def test_a_robots_moves_on_a_turned_map(export, tmp_path):
    Image.new("L", (12, 9), 254).save(tmp_path / "hall.png")
    (tmp_path / "hall.yaml").write_text("image: hall.png\nresolution: 0.5\norigin: [1, -2, 0.6]\n")
    result = qpilot.navigate(tmp_path / "hall.yaml", (1.2, -1), (3.5, 3.5), radius=0, slip=0.1)
    library, _ = export(result)
    learned = 0
    for point in np.random.default_rng(0).uniform(-3, 7, (500, 2)):
        status = library.policy_act(point.tobytes(), ahead := (ctypes.c_double * 2)())
        if status == OK:
            assert list(ahead) == pytest.approx(result.act(point), abs=1e-8)
            learned += 1
        else:
            with pytest.raises(qpilot.InputError):
                result.act(point)
    assert learned > 30


def test_a_controllers_option_is_refused(cli, tmp_path):
    qpilot.solve("FrozenLake-v1").save(tmp_path / "run.npz")
    assert (
        "--limits is for controllers"
        in cli("export", tmp_path / "run.npz", "--c", tmp_path, "--limits", "0:1").err
    )
    assert [path.name for path in tmp_path.iterdir()] == ["run.npz"]
