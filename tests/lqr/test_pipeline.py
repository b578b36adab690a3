"""One assessment serves every law, from a log and online, and causes reach callers as codes."""

import ast
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import qpilot
from benchmarks.awkward import delayed, lagged
from benchmarks.bench_online import Rig
from benchmarks.plants import random_plant, reference_log, reference_probe, simulate
from qpilot._control_law.law import Gain
from qpilot._control_law.regulator import Regulator
from qpilot._identify.recursive import estimator
from qpilot._linear import sampling
from qpilot._online import conclusion, planner
from qpilot._slices import finish
from qpilot._verdict.assessment import CALIBRATION, assess
from qpilot._wording import SENTENCES

PLANT = random_plant(np.random.default_rng(7), 3, 2)
SOURCE = Path(qpilot.__file__).parent


def learned(F, G, rows=1500):
    rng = np.random.default_rng(0)
    probe = reference_probe(rng, rows, 2)
    pushes = 0.1 * rng.standard_normal(probe.shape)
    x, u = simulate(F, G, np.zeros(G.T.shape), probe, pushes, np.zeros((rows, len(F))))
    x = x[:, :3] + 0.02 * x[:, :3].std(axis=0) * rng.standard_normal((rows, 3))
    return qpilot.learn_lqr(PLANT.dt, x, u, 1, 1)


@pytest.fixture(scope="module")
def result():
    return learned(*PLANT.sampled()[:2])


@pytest.mark.parametrize("plant", [PLANT.sampled(), delayed(PLANT, 2), lagged(PLANT, 2 * PLANT.dt)])
def test_evaluate_gives_the_learned_gain_the_results_own_bound(plant):
    result = learned(*plant[:2])
    assert result.evaluate(result.K_sampled).excess_cost_bound == result.excess_cost


@pytest.mark.parametrize("settings", [{}, {"method": "gradient", "reading": "greedy", "actor_rate": 0.01}])
def test_evaluate_gives_an_online_gain_the_results_own_bound(settings):
    rig = Rig(PLANT, noise=0.01, **settings)
    rig.run(600)
    result = rig.agent.conclude()
    assert result.evaluate(result.K_sampled).excess_cost_bound == result.excess_cost < np.inf


def test_a_plan_in_the_loop_gives_its_gain_the_bound_that_a_log_would(monkeypatch):
    rig = Rig(PLANT, noise=0.01)
    rig.run(600)
    settings, learner = rig.agent.settings, rig.agent._learner
    monkeypatch.setattr(conclusion, "SAMPLES", planner.SAMPLES)
    plant = conclusion._from_memory(settings, learner, rig.agent._loop.recent()[1])
    stack = estimator.parameter_stack(estimator.snapshot(learner.memory), learner._white)
    in_loop = estimator.posterior(stack, settings.dt, settings.setpoint, settings.u0)
    proposal = finish(planner.propose(in_loop, rig.agent.K, learner.memory.rows, settings))
    assert CALIBRATION * proposal.bound == pytest.approx(
        assess(Gain(proposal.policy.K, 3), plant, settings.cost).bound
    )
    assert proposal.bound > 1e-6


def test_the_same_law_with_an_observer_gets_the_same_bound(result):
    plant, cost, K = result.identified, result.cost, result.K_sampled
    as_observer = assess(Regulator(plant, cost, K).feedback, plant, cost)
    assert as_observer.bound == pytest.approx(assess(Gain(K, 3), plant, cost).bound, rel=1e-6)


def test_a_new_kind_of_law_needs_only_to_close_the_loop():
    @dataclass
    class Late:
        """u[k] = −K x[k−1]."""

        K: np.ndarray

        def around(self, plant):
            F = np.zeros((*plant.F.shape[:-2], 6, 6))
            F[..., :3, :3], F[..., 3:, :3] = plant.F, np.eye(3)
            G = np.concatenate([plant.G, 0 * plant.G], axis=-2)
            return plant.with_matrices(F, G, np.eye(3, 6)), np.hstack([0 * self.K, self.K])

    x, u = reference_log(PLANT, np.random.default_rng(0), 200, noise=0, disturbance=0)
    exact = qpilot.learn_lqr(PLANT.dt, x, u, 1, 1)
    (F, G, C), K = PLANT.sampled(), exact.K_sampled
    closed, signals = np.block([[F, -G @ K], [np.eye(3, 6)]]), scipy.linalg.block_diag(np.eye(3), -K)
    cost = scipy.linalg.solve_discrete_lyapunov(closed.T, signals.T @ C @ signals)[:3, :3].trace()
    least = scipy.linalg.solve_discrete_are(F, G, C[:3, :3], C[3:, 3:], s=C[:3, 3:]).trace()
    assert assess(Late(K), exact.identified, exact.cost).bound == pytest.approx(cost / least - 1, rel=1e-4)


def test_findings_are_codes_with_data():
    findings = learned(*delayed(PLANT, 2)[:2]).findings
    assert qpilot.Finding("delay", input="u2", samples=2, seconds=pytest.approx(2 * PLANT.dt)) in findings


def test_a_refusal_gives_its_causes_as_codes(result, cli, tmp_path):
    with pytest.raises(qpilot.NotLearned) as refusal:
        result.retune(1, 1, max_excess=1e-9)
    assert [cause.code for cause in refusal.value.causes] == ["bound-above-limit", "too-noisy"]
    assert refusal.value.result.findings[-2:] == refusal.value.causes

    rows = np.column_stack([np.arange(50), np.full(50, 3)])
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="level,pump", comments="")
    done = cli("lqr", tmp_path / "log.csv", "--states", "level", "--inputs", "pump", "--dt", 1, "--json")
    assert done.json["findings"] == [{"code": "still-input", "data": {"input": "pump", "value": 3}}]


def test_every_code_has_a_sentence_and_is_in_the_manual():
    trees = (ast.parse(path.read_text("utf-8")) for path in SOURCE.rglob("*.py"))
    calls = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)]
    made = [call.args[0] for call in calls if getattr(call.func, "id", "") == "Finding"]
    assert {code.value for code in made if isinstance(code, ast.Constant)} <= set(SENTENCES)
    manual = (Path(__file__).parents[2] / "docs" / "findings.md").read_text("utf-8")
    assert [code for code in SENTENCES if f"`{code}`" not in manual] == []


@pytest.mark.parametrize("speed", [1e-6, 0.1, 2.5])
@pytest.mark.parametrize("seed", range(4))
def test_the_logarithm_undoes_the_exponential_in_any_units(seed, speed):
    rng = np.random.default_rng(seed)
    AB = rng.standard_normal((4, 6))
    AB *= speed / np.abs(np.linalg.eigvals(AB[:, :4])).max()
    steps = scipy.linalg.expm(np.vstack([AB, np.zeros((2, 6))]))[:4] - np.eye(4, 6)
    units = 10 ** rng.uniform(-8, 8, 6)
    scale = units[:4, None] / units
    assert_allclose(sampling.logarithm(steps * scale) / scale, AB, atol=1e-9 * speed)


def test_the_logarithm_takes_a_repeated_pole_beside_a_very_fast_one():
    AB = np.array([[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, -12, 12.0]])
    steps = scipy.linalg.expm(np.vstack([AB, np.zeros(4)]))[:3] - np.eye(3, 4)
    assert_allclose(sampling.logarithm(steps), AB, atol=1e-8)
