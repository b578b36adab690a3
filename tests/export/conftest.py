from functools import cache

import numpy as np
import pytest

import qpilot
from benchmarks.limited_rigs import TASKS, heater, logged


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    """The file of the result for one of the limited rigs, by its name."""
    folder = tmp_path_factory.mktemp("limited")

    @cache
    def saved(name):
        TASKS[name].learn().save(folder / f"{name}.npz")
        return folder / f"{name}.npz"

    return saved


@pytest.fixture(scope="session")
def tuned(tmp_path_factory):
    """The file of `tune`'s result for the heater."""
    path, rig = tmp_path_factory.mktemp("tuned") / "heater.npz", heater(np.random.default_rng(0))
    qpilot.tune(rig.dt, *logged(rig, -5, 5, 1000)).save(path)
    return path
