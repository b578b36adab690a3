import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_tutorial_leads_from_a_probe_to_a_controller_and_c_that_hold_the_heater(
    cli, device, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text("utf-8"), re.DOTALL)
    for program, *words in map(shlex.split, "".join(blocks).splitlines()):
        if program != "qpilot":
            subprocess.run([program, *words], check=True)
        elif words[0] == "device":
            device(*words[1:])
        else:
            assert cli(*words, *("--timeout", "120") * (words[0] in ("record", "run"))).status == 0

    held = np.loadtxt("held.csv", delimiter=",", skiprows=1)
    assert len(held) == 600
    assert np.abs(held[450:, 1:3] - (50, 40)).max() <= 0.5
    assert 0 <= held[:, 3:].min() <= held[:, 3:].max() <= 100

    # The same C on a simulator that is not ours, through a warmer room and a new setpoint.
    subprocess.run(["cc", "-std=c99", "-shared", "-fPIC", "firmware/controller.c", "-o", "c.so"], check=True)
    subprocess.run([sys.executable, ROOT / "examples" / "heater.py", "control", "c.so", "c.csv"], check=True)
    log = np.loadtxt("c.csv", delimiter=",", skiprows=1).reshape(3, 600, 5)
    setpoints = np.array([(50, 40), (50, 40), (45, 48)])
    assert np.abs(log[:, 450:, 1:3] - setpoints[:, None]).max() <= 0.5
    assert 0 <= log[..., 3:].min() <= log[..., 3:].max() <= 100
