"""Logs with no noise: the answer must be the Riccati solver's."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import qpilot
from benchmarks.awkward import delayed
from benchmarks.plants import clean_log, load_plants, random_plant, sampled_excess, sampled_optimum, simulate

PLANT = random_plant(np.random.default_rng(0), 4, 2, growth=0.4)
X, U = clean_log(PLANT, np.random.default_rng(1), rows=400)


@pytest.fixture(scope="module")
def result():
    return qpilot.learn_lqr(PLANT.dt, X, U, np.eye(4), np.eye(2))


def test_it_unpacks_as_control_lqr_does(result):
    control = pytest.importorskip("control")
    K, S, E = result
    expected = control.lqr(PLANT.A, PLANT.B, np.eye(4), np.eye(2))
    assert_allclose(K, expected[0], rtol=1e-8)
    assert_allclose(S, expected[1], rtol=1e-8)
    assert_allclose(E, np.sort_complex(expected[2]), rtol=1e-5)
    assert_allclose(result.model.A, PLANT.A, atol=1e-9)
    assert not result.x_op.any()
    assert result.excess_cost < 1e-9


def test_lemma_1_holds_for_the_learned_q_function(result):
    greedy = np.vstack([np.eye(4), -result.K])
    assert_allclose(greedy.T @ result.W @ greedy, PLANT.P, rtol=1e-8)
    assert_allclose(result.history.W[-1], result.W)


def test_public_plants_get_the_optimum_or_a_refusal(data):
    refused = []
    for plant in load_plants(data):
        try:
            K = qpilot.learn_lqr(plant.dt, *clean_log(plant, np.random.default_rng(0)), 1, 1).K
        except qpilot.NotLearned as refusal:
            refused.append((plant.name, "never moves" in str(refusal)))
        else:
            assert plant.excess(K) < 1e-6, plant.name
    assert refused == [("b767_flutter", True), ("heat_rod_100", True)]


def test_a_handful_of_rows_is_enough():
    assert PLANT.excess(qpilot.learn_lqr(PLANT.dt, X[:10], U[:10], 1, 1).K) < 1e-10


def test_sampled_gains(result):
    for dt in (PLANT.dt, 0.4):
        assert_allclose(result.sampled_gain(dt), sampled_optimum(*PLANT.sampled(dt))[0], rtol=1e-7)


def test_retune_with_brysons_rule_and_a_cross_weight(result):
    Q, R, N = qpilot.bryson([0.5, np.inf, 1, 2]), np.diag([2.0, 3.0]), 0.2 * np.eye(4, 2) * [1, 0]
    assert_allclose(np.diag(Q), [4, 0, 1, 0.25])
    P = scipy.linalg.solve_continuous_are(PLANT.A, PLANT.B, Q, R, s=N)
    assert_allclose(result.retune(Q, R, N).P, P, rtol=1e-7)


def test_evaluate_scores_another_gain(result):
    K = 1.3 * result.K_sampled
    assert result.evaluate(K).excess_cost == pytest.approx(sampled_excess(*PLANT.sampled(), K), rel=1e-6)
    assert result.evaluate(K).margins[0].phase > 30
    assert not result.evaluate(0 * K).stable


@pytest.mark.parametrize("seed", range(5))
def test_a_change_of_basis_changes_the_gain_by_that_basis(result, seed):
    rng = np.random.default_rng(seed)
    T = rng.standard_normal((4, 4)) * 10.0 ** rng.integers(-3, 4, (4, 1))
    back = np.linalg.inv(T)
    other = qpilot.learn_lqr(PLANT.dt, X @ T.T, U, back.T @ back, 1)
    assert_allclose(other.K @ T, result.K, rtol=1e-6)


def test_an_operating_point_is_found():
    x_op, u_op = np.array([300.0, -20, 5, 1e4]), np.array([50.0, 12])
    found = qpilot.learn_lqr(PLANT.dt, X + x_op, U + u_op, 1, 1)
    assert PLANT.excess(found.K) < 1e-12
    assert_allclose(PLANT.A @ (found.x_op - x_op) + PLANT.B @ (found.u_op - u_op), 0, atol=1e-7)


def test_smooth_inputs_as_python_control_simulates_them():
    control = pytest.importorskip("control")
    plant = random_plant(np.random.default_rng(2), 3, 2)
    t, u = np.arange(500) * plant.dt, np.random.default_rng(0).standard_normal((500, 2))
    x = control.forced_response(control.ss(plant.A, plant.B, np.eye(3), 0), t, u.T).outputs.T
    found = qpilot.learn_lqr(t, x, u, 1, 1)
    assert plant.excess(found.K) < 1e-12
    assert any("smooth" in note for note in found.notes)


def test_a_delay_has_no_twin_but_has_its_optimal_sampled_gain():
    plant = random_plant(np.random.default_rng(4), 3, 1)
    F, G, C = delayed(plant, 3)
    probe = np.random.default_rng(0).standard_normal((300, 1))
    x, u = simulate(F, G, np.zeros((1, 6)), probe, 0 * probe, np.zeros((300, 6)))
    found = qpilot.learn_lqr(plant.dt, x[20:, :3], u[20:], 1, 1)
    assert (found.K, found.delay) == (None, (3,))
    assert_allclose(found.K_sampled, sampled_optimum(F, G, C)[0], rtol=1e-7)
    with pytest.raises(qpilot.InputError, match=r"controller\(\)"):
        _, _, _ = found


def test_a_sampled_plant_with_a_negative_pole_gets_the_discrete_optimum():
    F, G = np.array([[-0.6, 0.3], [0.0, 0.9]]), np.array([[0.7], [1.0]])
    probe = np.random.default_rng(0).standard_normal((100, 1))
    found = qpilot.learn_lqr(
        1.0, *simulate(F, G, np.zeros((1, 2)), probe, 0 * probe, np.zeros((100, 2))), 1, 1
    )
    assert found.K is None
    assert_allclose(found.K_sampled, sampled_optimum(F, G, np.eye(3))[0], rtol=1e-8)


@pytest.mark.parametrize("kind", ["jitter", "periods", "dropped", "spikes"])
def test_uneven_clean_logs_stay_exact(kind):
    plant, rng = random_plant(np.random.default_rng(5), 3, 1), np.random.default_rng(0)

    def run(intervals):
        x, u = [np.ones(3)], rng.standard_normal((len(intervals) + 1, 1))
        for interval, held in zip(intervals, u, strict=False):
            F, G, _ = plant.sampled(interval)
            x.append(F @ x[-1] + G @ held)
        return np.append(0, np.cumsum(intervals)), np.array(x), u

    t, x, u = run(plant.dt * (1 + (kind == "jitter") * rng.uniform(-0.2, 0.2, 400)))
    if kind == "periods":
        t, x, u = zip(
            (t, x, u), run(np.full(200, 1.3 * plant.dt)), run(np.full(99, 2.5 * plant.dt)), strict=True
        )
    if kind == "dropped":
        kept = rng.random(len(t)) > 0.2
        t, x, u = t[kept], x[kept], u[kept]
    if kind == "spikes":
        x[[50, 170, 300], [0, 1, 2]] += [1e4, 0.5, -0.05]
    found = qpilot.learn_lqr(t, x, u, 1, 1)
    assert plant.excess(found.K) < 1e-7
