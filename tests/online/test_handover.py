"""A gain that works stays until a better law is proved, and returns if that law does harm."""

import copy
import os
import signal
import time

import numpy as np
import pytest
import scipy.linalg

import qpilot
from benchmarks.bench_online_carts import agent_for, costs_of, frozen_costs, rival_costs
from benchmarks.carts import Cart, Running
from qpilot._control_law import knocks
from qpilot._online import review
from qpilot._runtime.simulated import SimulatedPlant

CART = Cart(friction=0.1, dt=0.02, delay=1)
FINE_CART = Cart(1.1, 0.2, 0.5, 0.6, 0.06, 0, 0.02, 2e-5, 8192, (9.0, 5.0))  # a knock is far outside its log
POLE, PUSH, DT = 0.9, 0.1, 0.1


class Lag:
    """x[k+1] = 0.9 x + 0.1 (gain · u[k − delay] + load) + w, read through noise."""

    def __init__(self, delay=0, **settings):
        self.agent = qpilot.OnlineLQR(10, 1, DT, **{"probe": 1, "discrete": True} | settings)
        self.x, self.gain, self.load, self.rng = 0.0, 1.0, 0.0, np.random.default_rng(0)
        self.waiting = [0.0] * delay

    def run(self, steps, until=None):
        """Rows of x and u. It stops early at the status `until`."""
        rows = []
        while len(rows) < steps and self.agent.status != until:
            v, w = 0.003 * self.rng.standard_normal(2)
            self.waiting.append(self.agent.step(self.x + v)[0])
            rows.append((self.x, self.waiting[-1]))
            self.x = POLE * self.x + PUSH * (self.gain * self.waiting.pop(0) + self.load) + w
        return np.array(rows)


def best_gain(delay=0, push=PUSH):
    """On x, by SciPy. A delay moves it on by so many steps of the plant."""
    P = scipy.linalg.solve_discrete_are([[POLE]], [[push]], 10, 1)[0, 0]
    return push * P * POLE / (1 + push**2 * P) * POLE**delay


def kinds(agent):
    return [event.kind for event in agent.events]


@pytest.fixture(scope="module", params=["states", "outputs"])
def balanced(request):
    agent, rig = agent_for(CART, request.param), Running(CART, 0, request.param)
    rig.run(agent.step, 1300)
    return agent, rig


def test_a_cart_is_handed_over_and_gets_most_of_the_true_saving(balanced):
    agent, rig = copy.deepcopy(balanced)
    assert not rig.fell
    assert agent.bound < 1
    own, ideal, _ = rival_costs(CART)
    at_rest, knocked = (own - frozen_costs(CART, agent)) / (own - ideal)
    assert at_rest > 0.8
    assert knocked > 0


def test_a_learned_law_bridges_lost_readings(balanced):
    (agent, rig), lost = copy.deepcopy(balanced), np.random.default_rng(0)
    agent.freeze()
    costs = rig.run(lambda y: agent.step(None if lost.random() < 0.2 else y), 1000)
    assert costs[300:].mean() < rival_costs(CART)[0][0] / 2


def test_the_result_is_a_controller_that_holds_the_cart(balanced, tmp_path):
    agent, _ = balanced
    agent.result().save(tmp_path / "result")
    result = qpilot.load(tmp_path / "result")
    assert isinstance(result, qpilot.OnlineOutputResult)
    assert result.delay == (1,)
    assert abs(result.y_op[0]) < 1e-3
    assert ("differenced-speeds" in [each.code for each in result.findings]) == (len(result.y_op) == 4)
    at_rest, knocked = costs_of(CART, lambda _: result.controller().step, agent.settings.observes)
    assert at_rest < rival_costs(CART)[0][0] / 2
    assert knocked < np.inf
    result.report(tmp_path / "page.html")
    assert "A first learned gain took over" in (tmp_path / "page.html").read_text()


def test_a_knock_does_not_set_a_position_and_its_differenced_speed_at_odds():
    agent = agent_for(FINE_CART, "states")
    Running(FINE_CART).run(agent.step, 1000)
    assert "gain" in kinds(agent)
    assert frozen_costs(FINE_CART, agent)[1] < 2 * rival_costs(FINE_CART)[0][1]


@pytest.mark.parametrize("seed", range(12))
def test_no_gain_from_a_few_rows_replaces_one_that_works(seed):
    cart = Cart.drawn(seed)
    agent, rig = agent_for(cart, "states", rng=seed), Running(cart, seed)
    for _ in range(280):
        rig.step(agent.step(rig.read())[0])
        np.testing.assert_array_equal(agent.K, cart.K0)
    assert agent.status == "probing"


@pytest.mark.parametrize("K0", [-3, -20])
def test_a_gain_that_does_not_work_is_replaced(K0):
    lag = Lag(K0=K0)
    assert np.abs(lag.run(400)[:, 0]).max() < 100
    assert lag.agent.K[0, 0] == pytest.approx(best_gain(), rel=0.05)


def test_a_gain_under_which_the_pole_keeps_falling_is_replaced():
    cart = Cart(delay=0)
    agent = agent_for(cart, "states", K0=0.15 * cart.K0)
    for falls in range(8):
        if Running(cart, falls).run(agent.step, 300)[-1] < np.inf:
            break
        agent.reset()
    assert 2 <= falls < 7


def test_a_gain_that_is_already_the_best_stays():
    lag = Lag(K0=best_gain())
    lag.run(600)
    assert kinds(lag.agent) == []


@pytest.mark.parametrize("K0", [None, 0.3])
def test_the_law_allows_for_a_delay_and_shakes_off_a_load(K0):
    lag = Lag(delay=3, K0=K0, setpoint=2)
    lag.run(1000)
    assert lag.agent.K[0, 0] == pytest.approx(best_gain(delay=3), rel=0.05)
    assert lag.agent.u_op == pytest.approx(2, rel=0.02)
    assert ("late" in kinds(lag.agent)) == (K0 is None)
    lag.agent.freeze()
    lag.load = 1.0
    assert lag.run(1500)[-300:, 0].mean() == pytest.approx(2, abs=0.01)


def test_the_handover_is_bumpless():
    lag = Lag(K0=0.3, setpoint=2, probe=0.2)
    before, after = lag.run(1000, until="trying"), lag.run(300)
    steps = np.abs(np.diff(np.append(before[-100:, 1], after[:, 1])))
    assert before[-1, 0] < 1  # so the new law would ask for at least 4 more at once
    assert steps.max() < 1
    assert after[-50:, 0].mean() == pytest.approx(2, abs=0.05)


def test_the_old_law_returns_at_the_first_sign_of_harm():
    lag = Lag(K0=0.3)
    usual = np.abs(lag.run(1000, until="trying")[:, 0]).max()
    lag.gain = -1  # K0 still holds this plant, and the new law does not
    assert np.abs(lag.run(100)[:, 0]).max() < 4 * usual
    assert kinds(lag.agent) == ["gain", "withdrawn"]
    assert (lag.agent.status, lag.agent.K[0, 0], lag.agent.bound) == ("probing", 0.3, np.inf)


@pytest.mark.parametrize("gain", [-1, 3])
def test_a_change_under_a_trusted_law_is_learned(gain):
    lag = Lag(K0=0.3)
    lag.run(1000, until="learned")
    lag.gain = gain
    lag.run(1500)
    assert "change" in kinds(lag.agent)
    assert lag.agent.K[0, 0] == pytest.approx(best_gain(push=gain * PUSH), rel=0.05)


@pytest.mark.parametrize("stop", [130, 158, 175, 250, 430])
def test_a_restored_agent_goes_on_exactly_at_each_stage_of_a_handover(stop, tmp_path):
    first, second = (Lag(K0=[[0.4, -0.1]], observes="outputs") for _ in range(2))
    first.run(stop)
    second.run(stop)
    second.agent.save(tmp_path / "agent")
    second.agent = qpilot.load(tmp_path / "agent")
    np.testing.assert_array_equal(first.run(150), second.run(150))
    assert "gain" in kinds(second.agent)


def test_a_gain_on_several_readings():
    agent = qpilot.OnlineLQR(1, 1, 1, probe=0, K0=[[3, -2]], fallback=1, setpoint=10, observes="outputs")
    # The first reading has no slope, and a missing one goes on at nine tenths of the last.
    assert [agent.step(y)[0] for y in (11, 13, None)] == pytest.approx([-1, -7, -3 * 4.8 + 2 * 3])


def test_the_filter_for_knocks_is_kalmans():
    rig, agent = Running(CART, 0, "outputs"), agent_for(CART, "outputs")
    rig.run(agent.step, 170)
    plant = agent.conclude().identified
    model, W = plant.nominal, np.eye(plant.nominal.n)
    W *= 5 / np.trace(np.linalg.solve(model.noise, model.C @ model.C.T))
    S = model.L @ model.noise
    P = scipy.linalg.solve_discrete_are(
        model.F.T, model.C.T, (S @ model.L.T + model.L @ S.T) / 2 + W, model.noise, s=S
    )
    L = (model.F @ P @ model.C.T + S) @ np.linalg.inv(model.C @ P @ model.C.T + model.noise)
    np.testing.assert_allclose(knocks.expecting_knocks(plant, W, 5).nominal.L, L, atol=1e-5 * np.abs(L).max())


def test_the_rehearsal_reaches_a_law():
    assert review.rehearse("states")


def test_a_refusal_does_not_ask_for_the_probe_that_is_running():
    lag = Lag(K0=3, probe=1e-9)
    lag.run(100)
    assert "probe on u1 is too small" in lag.agent.conclude().cause


def test_in_the_background_it_learns_and_survives_its_processes(tmp_path):
    def run_until(status):
        for _ in range(3000):
            lag.run(5, until=status)
            time.sleep(0.01 * (lag.agent.status != status))
        assert lag.agent.status == status

    lag = Lag(K0=0.3, background=True)
    with lag.agent as agent:
        planner = agent._learner._worker._lane[1]._process
        reviewer = agent._handover._worker._lane[1]._process
        os.kill(planner.pid, signal.SIGTERM)
        with pytest.warns(UserWarning, match="background work failed"):
            run_until("learned")
    assert reviewer.poll() is not None
    assert "stalled" in kinds(agent)
    assert agent.K[0, 0] == pytest.approx(best_gain(), rel=0.1)
    agent.save(tmp_path / "agent")
    assert agent.result().K_sampled[0, 0] == pytest.approx(best_gain(), rel=0.05)


def test_a_simulated_plant_can_be_learned_from_outputs():
    result = qpilot.run_online(
        SimulatedPlant(-np.eye(1), np.eye(1)),
        10,
        1,
        dt=0.1,
        duration=40,
        noise=0.003,
        disturbance=0.03,
        observes="outputs",
    )
    assert result.excess_cost < 0.5
    assert result.run.counts["gain"] == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"observes": "all"}, "states, outputs"),
        ({"observes": "outputs", "method": "gradient"}, "needs the whole state"),
        ({"observes": "outputs", "K0": [1, 2, 3]}, "K0 must have shape"),
        ({"observes": "outputs", "K0": np.ones(1000)}, "limit is 200"),
        ({"observes": "outputs", "Q": np.eye(24)}, "limit is 24"),
        ({"background": True, "method": "actor-critic"}, "no background"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(qpilot.InputError, match=cause):
        qpilot.OnlineLQR(**{"Q": np.eye(2), "R": 1, "dt": 0.1, "probe": 1} | settings)
