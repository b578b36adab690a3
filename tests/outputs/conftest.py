import numpy as np
import pytest

import qpilot
from benchmarks import lqg
from benchmarks.plants import random_plant


@pytest.fixture(scope="session")
def log():
    """y, u and the truth of a plant with four states, two of them logged, and two inputs."""
    rng = np.random.default_rng(0)
    return lqg.output_log(random_plant(rng, 4, 2), rng, outputs=2)


@pytest.fixture(scope="session")
def result(log):
    return qpilot.learn_output_lqr(0.1, *log[:2], 1, 1, output_names=["a", "b"], input_names=["p", "q"])
