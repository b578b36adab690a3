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
def test_the_tutorial_leads_from_a_bump_test_to_c_that_holds_the_heater(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text("utf-8"), re.DOTALL)
    for program, *words in map(shlex.split, "".join(blocks).replace("\\\n", "").splitlines()):
        if program == "qpilot":
            assert cli(*words).status == 0
        else:
            subprocess.run([sys.executable if program == "python" else program, *words], check=True)

    log = np.loadtxt("held.csv", delimiter=",", skiprows=1).reshape(3, 600, 5)
    setpoints = np.array([(50, 40), (50, 40), (45, 48)])
    assert np.abs(log[:, 450:, 1:3] - setpoints[:, None]).max() <= 0.5
    assert 0 <= log[..., 3:].min() <= log[..., 3:].max() <= 100
