import numpy as np
import pytest
from scipy import signal


class Rig:
    """A linear process with a period of 1 s, and its exact answers."""

    def __init__(self, numerator, denominator, delay=0):
        b, self.a, _ = signal.cont2discrete((numerator, denominator), 1.0)
        self.b, self.delay = np.append(np.zeros(delay), b[0]), delay

    def respond(self, u, noise=0.0, seed=0):
        return signal.lfilter(self.b, self.a, u) + noise * np.random.default_rng(seed).standard_normal(len(u))

    def at(self, omega):
        return signal.freqz(self.b, self.a, omega)[1]

    def run(self, controller, steps, load=0.0, rest=(0.0, 0.0), **given):
        """y and u under a controller, from rest, with a load at the input."""
        state, y, u = np.zeros(max(len(self.a), len(self.b)) - 1), np.zeros(steps), np.zeros(steps)
        for k in range(steps):
            y[k] = rest[0] + state[0]
            u[k] = controller.step(y[k], **given)[0]
            state = signal.lfilter(self.b, self.a, [u[k] - rest[1] + load], zi=state)[1]
        return y, u


@pytest.fixture(scope="session")
def rig():
    return Rig
