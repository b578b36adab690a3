"""Devices for a host to attach to. Each waits for its answers, so no test depends on how fast anything runs."""

import os
import select
import threading
import tty
from contextlib import ExitStack

import numpy as np
import pytest

import qpilot

PATIENCE = 120  # seconds, after which a device gives up, and its test fails


class Wire:
    """The device's end of a pseudo-terminal, written without the product's own code."""

    def __init__(self):
        self._own, self._far = os.openpty()
        tty.setraw(self._far)
        os.set_blocking(self._own, False)
        self.port, self._received, self.answers, self.is_over = os.ttyname(self._far), b"", {}, False

    def say(self, text):
        os.write(self._own, text if isinstance(text, bytes) else text.encode())

    def ask(self, text, k, again=False):
        """Send this, and return the inputs in the answer to k. A host that has yet to open hears it `again`."""
        self.say(text)
        for _ in range(PATIENCE * 50):
            while b"\n" in self._received:
                self.last, _, self._received = self._received.partition(b"\n")
                number, *cells = self.last.split(b",")
                self.answers[int(number)] = inputs = [float(cell) for cell in cells]
                if int(number) == k:
                    return inputs
            if select.select([self._own], [], [], 0.02)[0]:
                self._received += os.read(self._own, 4096)
            elif self.is_over:
                raise EOFError
            elif again and not select.select([self._far], [], [], 0)[0]:  # opening a port empties it
                self.say(text)
        raise TimeoutError(f"no answer to {text!r}")

    def unplug(self):
        if self._own is not None:
            os.close(self._own)
            os.close(self._far)
        self._own = None

    def end(self):
        """Wait until the device has heard all that the host sent."""
        self.is_over = True
        self.thread.join()


class Lag:
    """y[k+1] = 0.9 y[k] + 0.1 u[k], on a wire. Its `history` holds y[k] and u[k] by k."""

    def __init__(self, wire, k=0, safe=0.0, high=np.inf, pole=0.9):
        self.wire, self.k, self.high, self.pole = wire, k, high, pole
        self.y, self.u, self.history = 0.0, safe, {}

    @property
    def line(self):
        return f"{self.k},{self.y:.6f},{self.u:.4f}\r\n"

    def pass_time(self):
        self.history[self.k] = self.y, self.u
        self.k, self.y = self.k + 1, self.pole * self.y + 0.1 * self.u

    def run(self, periods=10**9, before=""):
        for _ in range(periods):
            self.u = min(self.wire.ask(before + self.line, self.k, again=not self.history)[0], self.high)
            self.pass_time()
            before = ""

    def unheard(self):
        """The line of a period in which no answer comes."""
        line = self.line
        self.pass_time()
        return line


@pytest.fixture
def attach():
    """attach(script) runs script(wire) in a thread, until the host has gone, and returns the wire."""
    failures = []

    def start(script):
        def serve():
            try:
                script(wire)
            except EOFError:
                pass
            except BaseException as failure:
                failures.append(failure)
                wire.unplug()

        wire = Wire()
        wire.thread = threading.Thread(target=serve, daemon=True)
        wire.thread.start()
        stack.callback(wire.unplug)
        stack.callback(wire.end)
        return wire

    with ExitStack() as stack:
        yield start
    assert not failures


@pytest.fixture
def lag(attach):
    """lag(script, ...) gives a `Lag` that script(lag) runs, and that then runs on until the host has gone."""

    def start(script=lambda plant: None, **settings):
        def serve(wire):
            plant.wire = wire
            script(plant)
            plant.run()

        plant = Lag(None, **settings)
        plant.wire = attach(serve)
        return plant

    return start


@pytest.fixture(scope="session")
def result_for(tmp_path_factory):
    """The file of a result for a `Lag` with this pole."""

    def saved(pole=0.9):
        rng, y, u = np.random.default_rng(0), np.zeros(301), np.zeros(300)
        for k in range(300):
            u[k] = rng.normal() - 2 * y[k]
            y[k + 1] = pole * y[k] + 0.1 * u[k]
        path = tmp_path_factory.mktemp("lag") / "lag.npz"
        qpilot.learn_lqr(0.1, y[:-1], u, Q=10, R=1, state_names=["y"], input_names=["u"]).save(path)
        return path

    return saved
