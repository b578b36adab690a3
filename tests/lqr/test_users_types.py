"""Typed times and labelled values give what plain arrays in the right order give."""

import datetime

import control
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import threadpoolctl
from numpy.testing import assert_allclose

import qpilot
from benchmarks.plants import clean_log, random_plant
from qpilot._identify import blas

PLANT = random_plant(np.random.default_rng(3), 2, 2)
X, U = clean_log(PLANT, np.random.default_rng(0), 200)
FRAME, INPUTS = pd.DataFrame(X, columns=["pos", "vel"]), pd.DataFrame(U, columns=["a", "b"])
STAMPS = pd.date_range("2026-01-01", periods=200, freq="20ms")


@pytest.fixture(scope="module")
def result():
    return qpilot.learn_lqr(PLANT.dt, FRAME, INPUTS, [5, 1], [1, 2])


@pytest.mark.parametrize(
    "times",
    [
        pl.Series(STAMPS.values),
        pl.Series((STAMPS - STAMPS[0]).values),
        pa.array(STAMPS.values),
        pd.DataFrame({"t": STAMPS}),
        list(STAMPS.values),
        pd.Series(STAMPS.tz_localize("UTC")),
        np.timedelta64(20, "ms"),
    ],
    ids=lambda times: type(times).__name__,
)
def test_typed_times_are_seconds(times):
    assert qpilot.learn_lqr(times, X, U, 1, 1).dt == pytest.approx(0.02)


@pytest.mark.parametrize("dt", [np.timedelta64(20, "ms"), datetime.timedelta(milliseconds=20)])
def test_a_typed_period_is_seconds_everywhere(dt, result):
    assert qpilot.OnlineLQR(1, 1, dt, probe=1).settings.dt == 0.02
    assert qpilot.design_probe(-1, 1, dt, 50 * dt)[0][-1] == pytest.approx(0.98)
    assert qpilot.run_online("engine", dt=dt, duration=50 * dt).run.duration == pytest.approx(1)
    assert_allclose(result.sampled_gain(dt), result.sampled_gain(0.02))


@pytest.mark.parametrize("labelled", [pd.Series, dict])
def test_a_controller_matches_labels(result, labelled):
    plain = result.controller([0.1, 0.2], ([-9, -3], [9, 500]))
    limits = labelled({"b": -3, "a": -9}), labelled({"b": 500, "a": 9})
    named = result.controller(labelled({"vel": 0.2, "pos": 0.1}), limits)
    assert_allclose(named.step(labelled({"time": 7.0, "vel": 0.0, "pos": 1.0})), plain.step([1, 0]))
    assert_allclose(named.u_limits, plain.u_limits)
    with pytest.raises(qpilot.InputError, match="Check vel"):
        named.step(labelled({"pos": 1.0, "speed": 0.0}))


@pytest.mark.parametrize("table", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_runs_are_matched_by_their_columns(result, table):
    swapped = table(FRAME[["vel", "pos"]]), table(INPUTS[["b", "a"]])
    assert_allclose(list(result.validate(PLANT.dt, *swapped).values()), 1)
    both = qpilot.learn_lqr(PLANT.dt, [table(FRAME), swapped[0]], [table(INPUTS), swapped[1]], [5, 1], [1, 2])
    assert_allclose(both.K, result.K, rtol=1e-8)


def test_weights_and_gains_are_matched_by_their_labels(result):
    Q = pd.DataFrame([[1, 0], [0, 5]], ["vel", "pos"], ["vel", "pos"])
    assert_allclose(result.retune(Q, pd.Series({"b": 2, "a": 1})).K, result.K)
    K = pd.DataFrame(result.K_sampled, ["a", "b"], ["pos", "vel"]).iloc[::-1, ::-1]
    assert result.evaluate(K).excess_cost < 1e-12


def test_an_agent_matches_readings_to_the_first(tmp_path):
    agent = qpilot.OnlineLQR(np.eye(2), 1, 0.1, probe=0, K0=[3, 1])
    assert agent.step(pd.Series({"pos": 1.0, "vel": 0.0})) == -3
    agent.save(tmp_path / "agent")
    assert qpilot.load(tmp_path / "agent").step({"vel": 0.0, "pos": 1.0}) == -3


def test_pandas_na_is_an_empty_cell(result):
    nullable = FRAME.convert_dtypes()
    nullable.loc[50, "pos"] = pd.NA
    assert_allclose(qpilot.learn_lqr(PLANT.dt, nullable, U, [5, 1], [1, 2]).K, result.K, rtol=1e-8)


def test_the_model_keeps_its_delay_and_joins_its_controller():
    late = qpilot.learn_lqr(PLANT.dt, X[:-3], U[3:], 1, 1)
    plant, z = late.model.to_control(), np.exp(0.3j)
    assert_allclose(plant(z), control.ss(*PLANT.sampled()[:2], np.eye(2), 0, PLANT.dt)(z) / z**3, rtol=1e-7)
    assert np.abs(control.feedback(plant, late.controller(late.x_op).to_control(), sign=+1).poles()).max() < 1


def test_overlapping_fits_leave_blas_as_it_was():
    def threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2):
        before, first, second = threads(), blas.single_threaded(), blas.single_threaded()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == before
