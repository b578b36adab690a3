"""The default method in the user's own loop, against SciPy's Riccati solvers."""

import numpy as np
import pytest
import scipy.linalg

import qpilot
from benchmarks.bench_online import Rig
from benchmarks.plants import Plant, load_plants, random_plant, sampled_excess, sampled_optimum
from qpilot._runtime.simulated import ENGINE

PENDULUM = Plant("pendulum", np.array([[0.0, 1], [9.8, 0]]), np.array([[0.0], [1]]))


def plant(seed=0, n=3, m=2, growth=-0.3):
    return random_plant(np.random.default_rng(seed), n, m, growth)


def kinds(agent):
    return [event.kind for event in agent.events]


def test_the_engine_is_exact_after_half_a_second():
    F, G, _ = Plant("", ENGINE.A, ENGINE.B).sampled(0.01)
    agent, x = qpilot.OnlineLQR(ENGINE.Q, ENGINE.R, 0.01, probe=1), ENGINE.x0
    for _ in range(50):
        x = F @ x + G @ agent.step(x)
    P = scipy.linalg.solve_continuous_are(ENGINE.A, ENGINE.B, ENGINE.Q, ENGINE.R)
    K, S, _ = agent.result()
    assert np.linalg.norm(K - ENGINE.B.T @ P) < 1e-8 * np.linalg.norm(K)
    np.testing.assert_allclose(S, P, rtol=1e-6)


def test_lemma_one_holds_for_the_learned_weights():
    rig = Rig(plant(growth=0.5))
    rig.run(100)
    result = rig.agent.result()
    z = np.vstack([np.eye(3), -result.K])
    np.testing.assert_allclose(z.T @ result.W @ z, rig.plant.P, rtol=1e-8)


def test_every_small_public_plant_is_learned_and_relearned(data):
    for each in load_plants(data, max_states=11):
        rig = Rig(each)
        peak = np.abs(rig.run(500)[0]).max()
        assert max(each.excess(rig.agent.result().K), rig.excess()) < 1e-6, each.name
        rig.reverse()
        assert np.abs(rig.run(500)[0]).max() < 100 * peak, each.name
        assert rig.excess() < 1e-6, each.name
        assert rig.alarms == 1, each.name


@pytest.mark.parametrize("seed", range(8))
def test_units_offsets_and_a_setpoint_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    rig = plant(seed, n=1 + seed % 5, m=1 + seed % 5 // 3, growth=0.5 * (-1) ** seed)
    F, G, C = rig.sampled()
    x_unit, u_unit = 10 ** rng.uniform(-4, 4, rig.n), 10 ** rng.uniform(-3, 3, rig.m)
    x = setpoint = 50 * rng.standard_normal(rig.n)
    holding = rng.standard_normal(rig.m)
    agent = qpilot.OnlineLQR(x_unit**-2, u_unit**-2, rig.dt, probe=u_unit, setpoint=setpoint * x_unit)
    for k in range(1000):
        if k == 300:
            agent.freeze()
        x = setpoint + F @ (x - setpoint) + G @ (agent.step(x * x_unit) / u_unit - holding)
    assert sampled_excess(F, G, C, agent.K * x_unit / u_unit[:, None]) < 1e-9
    np.testing.assert_allclose(agent.result().u_op / u_unit, holding, rtol=1e-6)
    np.testing.assert_allclose(x, setpoint, rtol=1e-6)


def test_a_cross_weight_and_a_semidefinite_q():
    Q, N = np.diag([2.0, 0]), np.array([[0.5], [0]])
    F, G, _ = PENDULUM.sampled(0.02)
    agent, x = qpilot.OnlineLQR(Q, 1, 0.02, probe=1, N=N), np.zeros(2)
    for _ in range(100):
        x = F @ x + G @ agent.step(x)
    P = scipy.linalg.solve_continuous_are(PENDULUM.A, PENDULUM.B, Q, 1, s=N)
    np.testing.assert_allclose(agent.result().K, PENDULUM.B.T @ P + N.T, rtol=1e-7)


def test_commands_stay_within_limits_and_the_probe_fades():
    rig = Rig(plant(), probe=None, u_limits=([-0.5, -2], [0.5, 2]))
    rig.x = np.full(3, 20.0)
    x, u = rig.run(2000)
    assert np.abs(u).max(axis=0).tolist() == [0.5, 2]
    assert rig.excess() < 1e-9
    probe = np.abs(u + x @ rig.agent.K.T)[-500:].max(axis=0)
    np.testing.assert_allclose(probe, [0.01, 0.04], rtol=0.3)


def test_an_overridden_command_is_learned_from():
    F, G, C = plant().sampled()
    agent, x, applied = qpilot.OnlineLQR(np.eye(3), np.eye(2), plant().dt, probe=1), np.zeros(3), None
    for _ in range(200):
        applied = np.round(agent.step(x, applied), 1)
        x = F @ x + G @ applied
    assert sampled_excess(F, G, C, agent.K) < 1e-9


def test_missing_samples_and_a_glitch_spoil_nothing():
    F, G, C = PENDULUM.sampled()
    agent, x = qpilot.OnlineLQR(np.eye(2), 1, PENDULUM.dt, u_limits=(-5, 5)), np.zeros(2)
    for k in range(600):
        faults = {0: None, 100: [np.nan, x[1]], 150: [np.inf, None], 200: x + 0.01, 300: None, 301: None}
        u = agent.step(faults.get(k, x))
        assert abs(u[0]) <= 5
        x = F @ x + G @ u
    assert sampled_excess(F, G, C, agent.K) < 1e-9
    assert PENDULUM.excess(agent.result().K) < 1e-9
    assert kinds(agent).count("missing") == 4
    assert "change" not in kinds(agent)


def test_with_no_readings_the_command_settles_at_the_holding_input():
    agent = qpilot.OnlineLQR(1, 1, 0.1, u_limits=(0, 100), K0=3)
    agent.step(5)
    assert [agent.step(None) for _ in range(100)][-1] == 50


def test_under_noise_the_gain_keeps_improving_with_no_false_alarm():
    early, late = [], []
    for seed in range(3):
        rig = Rig(plant(seed, n=4), seed, noise=0.01)
        rig.run(300)
        early.append(rig.excess())
        rig.run(30_000)
        late.append(rig.excess())
        assert rig.alarms == 0
        rig.reverse()
        rig.run(2000)
        assert rig.alarms >= 1
        assert rig.excess() < 0.01
    assert np.log10(np.divide(late, early)).mean() < -1
    assert max(late) < 1e-3


def test_under_noise_the_result_matches_a_fit_to_the_log():
    rig = Rig(plant(n=2, m=1), noise=0.01)
    batch = qpilot.learn_lqr(rig.dt, *rig.run(1500), 1, 1)
    assert rig.plant.excess(rig.agent.result().K) < 3 * rig.plant.excess(batch.K)


@pytest.mark.parametrize("fault", [0, np.nan, 1.0])
def test_under_noise_the_gain_in_use_nears_a_fit_to_the_log(fault):
    ratios = []
    for seed in range(6):
        rig = Rig(plant(1, n=3, m=1, growth=0.3), seed, noise=0.01)
        before, noise = rig.run(700), rig.noise
        rig.noise = noise + fault  # one reading is lost, or is a glitch
        rig.run(1)
        rig.noise = noise
        x, u = zip(before, rig.run(2300), strict=True)
        ratios.append(rig.excess() / rig.excess(qpilot.learn_lqr(rig.dt, list(x), list(u), 1, 1).K_sampled))
    assert np.exp(np.log(ratios).mean()) < 3


def test_a_noisy_runaway_is_caught_early(data):
    [pendula] = (each for each in load_plants(data) if each.name == "inverted_pendula_3")
    for seed in range(8):
        rig = Rig(pendula, seed, noise=0.01)
        assert (np.abs(rig.run(300)[0]) < 150 * rig.noise / 0.01).all()


def test_under_noise_spikes_are_not_taken_for_a_change():
    rig = Rig(plant(), noise=0.01)
    noise = rig.noise
    for _ in range(12):
        rig.noise = noise
        rig.run(400)
        rig.noise = noise * [500, 1, 1]
        rig.run(1)
    assert rig.alarms == 0
    assert rig.excess() < 1e-3


def test_under_noise_a_new_load_is_held():
    F, G, _ = PENDULUM.sampled()
    agent, x = qpilot.OnlineLQR(np.eye(2), 1, PENDULUM.dt, probe=1), np.zeros(2)
    for k, error in enumerate(1e-3 * np.random.default_rng(0).standard_normal((3000, 2))):
        x = F @ x + G @ (agent.step(x + error) - 2 * (k > 2000))
    assert agent.u_op == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize("seed", range(10))
def test_noise_does_not_make_it_upset_a_stable_plant(seed):
    rig = Rig(plant(seed, n=4), seed, noise=0.02)
    assert (np.abs(rig.run(500)[0]) < 10 * rig.noise / 0.02).all()


def test_a_quiet_spell_loses_nothing():
    rig = Rig(plant(), noise=0.01)
    rig.run(2000)
    before = rig.excess()
    F, _, _ = rig.plant.sampled()
    for k, error in enumerate(rig.noise * rig.rng.standard_normal((20_000, 3))):
        rig.agent.step(rig.x + error, applied=np.zeros(2) if k else None)
        rig.x = F @ rig.x
    assert rig.excess() < 2 * before
    assert rig.alarms == 0


def test_a_drifting_plant_is_followed():
    rig = Rig(start := plant())
    for share in np.linspace(0, 1, 100):
        rig.plant = Plant("", start.A + share * np.diag([0.5, -0.5, 0.5]), start.B)
        rig.run(50)
    assert rig.excess() < 0.01 * rig.excess(sampled_optimum(*start.sampled())[0])


@pytest.mark.parametrize("method", ["least-squares", "actor-critic", "gradient"])
def test_it_falls_back_before_the_state_leaves_its_limits(method):
    fallback = sampled_optimum(*PENDULUM.sampled(0.02))[0]
    rig = Rig(
        PENDULUM, probe=20, x_limits=([-0.1, -0.5], [0.1, 0.5]), fallback=fallback, method=method, dt=0.02
    )
    assert (np.abs(rig.run(3000)[0]) < [0.1, 0.5]).all()
    assert {"fallback", "resumed"} <= set(kinds(rig.agent))
    assert any("fallback gain took over" in note for note in rig.agent.conclude().notes)


@pytest.mark.parametrize("settings", [{}, {"method": "gradient", "reading": "greedy", "actor_rate": 0.01}])
@pytest.mark.parametrize("stop", [0, 9, 14, 37, 160, 300])
def test_a_restored_agent_goes_on_exactly(settings, stop, tmp_path):
    first, second = (Rig(plant(), noise=0.01, **settings) for _ in range(2))
    first.run(stop)
    second.run(stop)
    second.agent.save(tmp_path / "agent")
    second.agent = qpilot.load(tmp_path / "agent")
    np.testing.assert_array_equal(first.run(400)[1], second.run(400)[1])
    assert first.agent.events == second.agent.events


def test_the_journal_stays_bounded_and_keeps_rare_events():
    rig = Rig(plant())
    rig.run(100)
    for _ in range(3000):
        rig.agent.reset()
        rig.agent.step(np.zeros(3))
    assert len(rig.agent.events) <= 512
    assert kinds(rig.agent)[0] == "gain"


def test_nothing_compiles_in_the_loop():
    from numba.core import event

    rig = Rig(plant(growth=0.3), noise=0.01)
    with event.install_recorder("numba:compiler_lock") as recorder:
        rig.run(300)
        rig.reverse()
        rig.run(600)
    assert not recorder.buffer


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"Q": [[1, 0], [0, -1]]}, "indefinite"),
        ({"Q": [[1, 0], [0, np.nan]]}, "NaN"),
        ({"Q": np.ones((2, 3))}, "shape"),
        ({"R": 0}, "singular"),
        ({"dt": 0}, "dt must"),
        ({"probe": None}, "Give probe"),
        ({"probe": -1}, "negative"),
        ({"u_limits": (1, -1)}, "low below"),
        ({"u_limits": 5}, "pair"),
        ({"K0": np.ones((2, 2))}, "K0 must have shape"),
        ({"setpoint": [2, 0], "x_limits": (-1, 1)}, "inside x_limits"),
        ({"method": "newton"}, "least-squares, actor-critic, gradient"),
        ({"method": "gradient", "interval": 0.15}, "whole number of periods"),
        ({"rng": -1}, "seed"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(qpilot.InputError, match=cause):
        qpilot.OnlineLQR(**{"Q": np.eye(2), "R": 1, "dt": 0.1, "probe": 1} | settings)


@pytest.mark.parametrize("sample", [[1.0], 1.0, [1, 2, 3], "ab", [[1, 2], [3, 4]]])
def test_a_sample_of_the_wrong_shape_is_refused(sample):
    with pytest.raises(qpilot.InputError, match=r"^x "):
        qpilot.OnlineLQR(np.eye(2), 1, 0.1, probe=1).step(sample)


@pytest.mark.parametrize(
    ("steps", "probe", "cause"), [(0, 1, "Too few"), (4, 1, "Too few"), (200, [1, 0], "u2")]
)
def test_poor_data_give_no_result(steps, probe, cause):
    rig = Rig(plant(), probe=probe)
    rig.run(steps)
    with pytest.raises(qpilot.NotLearned, match=cause):
        rig.agent.result()


def test_the_supervisor_goes_through_its_states(monkeypatch):
    rig, states = Rig(PENDULUM, noise=0.01), ["starting"]
    supervisor, fire = rig.agent._learner.supervisor, rig.agent._learner.supervisor.fire
    monkeypatch.setattr(supervisor, "fire", lambda trigger: (fire(trigger), states.append(supervisor.state)))
    rig.run(2000)
    assert states[-1] == "refined"
    del states[:]
    rig.reverse()
    rig.run(600)
    assert states[0] == "suspect"
    assert states[-1] in ("learned", "refined")
