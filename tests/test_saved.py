"""Saved files. Those in tests/fixtures were written by a release, and must open in every later one."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import qpilot
from benchmarks.plants import Plant, sampled_optimum
from qpilot._cli import _plain
from qpilot._io import saved
from qpilot._verdict.assessment import CALIBRATION

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
EXPECTED, AGENTS, CONTROLLERS = (
    json.loads((FIXTURES / f"{name}.json").read_text("utf-8"))
    for name in ("summaries", "agents", "controllers")
)


def agrees(found, expected):
    if isinstance(expected, dict):
        return all(agrees(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(agrees, found, expected))
    return found == (pytest.approx(expected) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_result_opens_whole(name, tmp_path):
    result = qpilot.load(FIXTURES / f"{name}.npz")
    result.save(tmp_path / "again.npz")
    for opened in (result, qpilot.load(tmp_path / "again.npz")):
        assert agrees(_plain(opened.summary()), EXPECTED[name])
    result.report(tmp_path / "page.html")
    assert "<h1>" in (tmp_path / "page.html").read_text("utf-8")


def test_a_released_gain_takes_new_weights():
    # The plant is dx/dt = −x + u, so K = √(1 + Q) − 1.
    assert qpilot.load(FIXTURES / "lqr.npz").retune(8, 1).K.item() == pytest.approx(2)


@pytest.mark.parametrize("name", CONTROLLERS)
def test_a_released_fit_gives_the_released_controller_and_verdict(name):
    result, expected = qpilot.load(FIXTURES / f"{name}.npz"), CONTROLLERS[name]
    controller, retuned = result.controller(result.y_op + 0.1), result.retune(3, 1, max_excess=np.inf)
    commands = [controller.step(result.y_op + deviation) for deviation in (0, 0.02, 0.05, 0.07)]
    np.testing.assert_allclose(commands, expected["commands"], rtol=1e-6)
    if not any(
        finding.code == "quiet-log" for finding in retuned.findings
    ):  # only the calibration has changed
        assert 0 < retuned.excess_cost <= 1.1 * CALIBRATION * expected["retuned_bound"]
    np.testing.assert_allclose(retuned.poles, np.array(expected["retuned_poles"]) @ [1, 1j], atol=1e-6)


@pytest.mark.parametrize("name", AGENTS)
def test_a_released_agent_opens_with_its_gain_and_its_data(name, tmp_path):
    qpilot.load(FIXTURES / f"{name}.npz").save(tmp_path / "again.npz")
    for agent in (qpilot.load(FIXTURES / f"{name}.npz"), qpilot.load(tmp_path / "again.npz")):
        found = {key: getattr(agent, key) for key in ("K", "u_op", "time", "bound", "events")}
        assert agrees(_plain(found), {key: AGENTS[name][key] for key in found})
        np.testing.assert_allclose(
            agent.conclude().K_sampled, AGENTS[name]["K_sampled"], rtol=0.01
        )  # fitted anew


@pytest.mark.parametrize(
    ("name", "steps", "period"),
    [
        ("online-agent", 200, 0.1),
        ("online-agent-planning", 3000, 0.1),
        ("online-agent-gradient", 20_000, 0.2),
    ],
)
def test_a_released_online_agent_carries_on(name, steps, period):
    """The plant is dx/dt = −x + u."""
    agent, x = qpilot.load(FIXTURES / f"{name}.npz"), np.ones(1)
    before = agent.conclude().run.history.at[-1]
    agent.reset()
    for _ in range(steps):
        x = np.exp(-0.1) * x + (1 - np.exp(-0.1)) * agent.step(x)
    best = sampled_optimum(*Plant("", -np.eye(1), np.eye(1)).sampled(period))[0]
    assert pytest.approx(best, rel=0.01) == agent.K
    assert agent.result().history.at[-1] > before


def test_a_released_frozen_agent_stays_frozen():
    agent = qpilot.load(FIXTURES / "online-agent-frozen.npz")
    assert [agent.step(2) for _ in range(300)][-1] == pytest.approx(-2 * agent.K[0])


@pytest.mark.parametrize("name", [*EXPECTED, *AGENTS])
def test_format_2_is_strict_json_that_the_manual_describes(name, tmp_path):
    qpilot.load(FIXTURES / f"{name}.npz").save(tmp_path / "new.npz")
    text = np.load(tmp_path / "new.npz")["header"].tobytes().decode()
    records = []
    json.loads(text, parse_constant=pytest.fail, object_hook=lambda node: records.append(node) or node)
    manual = (Path(__file__).parents[1] / "docs" / "saved-files.md").read_text("utf-8")
    for record in (node for node in records if "record" in node):
        row = next(line for line in manual.splitlines() if line.startswith(f"| `{record['record']}`"))
        assert [key for key in record if f"`{key}`" not in row] == ["record"]


def test_a_released_table_agent_carries_on():
    agent = qpilot.load(FIXTURES / "table-agent.npz")  # it has had one reward of 1, at α = 1/2
    agent.update(0, 1, 1.0, 1, True)
    assert agent.Q[0, 1] == 0.75


def test_a_released_run_resumes():
    assert qpilot.learn("FrozenLake-v1", 200_000, resume=FIXTURES / "train.npz").mean_return > 0.7


def test_a_newer_file_asks_for_an_upgrade(tmp_path, monkeypatch):
    result = qpilot.load(FIXTURES / "lqr.npz")
    with monkeypatch.context() as patch:
        patch.setattr(saved, "FORMAT_VERSION", saved.FORMAT_VERSION + 1)
        result.save(tmp_path / "newer.npz")
    with pytest.raises(qpilot.InputError, match="Upgrade"):
        qpilot.load(tmp_path / "newer.npz")


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:300] + bytes(200) + b[500:], lambda b: b""]
)
def test_a_damaged_file_says_so(tmp_path, damage):
    (tmp_path / "damaged.npz").write_bytes(damage((FIXTURES / "lqr.npz").read_bytes()))
    with pytest.raises(qpilot.InputError, match="damaged"):
        qpilot.load(tmp_path / "damaged.npz")


def test_a_file_can_name_only_our_classes(tmp_path):
    header, array = {"version": 1, "value": {"type": "Popen", "fields": {}}}, io.BytesIO()
    np.save(array, np.frombuffer(json.dumps(header).encode(), np.uint8))
    with zipfile.ZipFile(tmp_path / "other.npz", "w") as archive:
        archive.writestr("header.npy", array.getvalue())
    with pytest.raises(qpilot.InputError, match="not a file that qpilot saved"):
        qpilot.load(tmp_path / "other.npz")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "gain.npz").write_text("old")
    monkeypatch.setattr(np, "savez_compressed", disk_full)
    with pytest.raises(qpilot.InputError, match="No space"):
        qpilot.load(FIXTURES / "lqr.npz").save(tmp_path / "gain.npz")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_file_that_unpacks_to_gigabytes_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "large.npz", "w") as archive:
        archive.writestr("header.npy", b"")
        archive.getinfo("header.npy").file_size = 3 * 10**9
    with pytest.raises(qpilot.InputError, match="unpacks to 3 GB"):
        qpilot.load(tmp_path / "large.npz")
