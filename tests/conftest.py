import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the tests already run side by side
os.environ.setdefault("MPLBACKEND", "agg")

import pytest

from qpilot._cli import main


@pytest.fixture(scope="session")
def data():
    """The folder of public plants, logs and maps. Tests that need it skip where it is absent."""
    folder = Path(os.environ.get("QPILOT_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data is absent; set QPILOT_DATA to its folder")
    return folder


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys):
    """Run the command in this process: cli("train", "Taxi-v4", "--json").json["steps"]."""

    def run(*words):
        status = main([str(word) for word in words])
        return Finished(status, *capsys.readouterr())

    return run


@pytest.fixture
def device():
    """Start `qpilot device` with these words, and return its port. It is stopped as a user would stop it."""
    started = []

    def start(*words):
        command = [sys.executable, "-m", "qpilot", "device", *map(str, words)]
        started.append(process := subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return process.stderr.readline().split()[-1]

    yield start
    for process in started:
        process.terminate()
        process.communicate()
    assert not any(process.returncode for process in started)


def pytest_configure():
    """A shell starts a background job with Ctrl-C ignored, and the tests that send one would then never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
