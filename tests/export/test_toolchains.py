"""`make firmware` installs the compilers and simulators that these need."""

import re

import pytest

from benchmarks import toolchains
from benchmarks.limited_rigs import TASKS

needs_uno = pytest.mark.skipif(
    not toolchains.HAS_UNO, reason="there is no simulated Uno; see `make firmware`"
)
needs_m4 = pytest.mark.skipif(not toolchains.HAS_M4, reason="there is no simulated M4; see `make firmware`")


def on_an_uno(sketch, tmp_path):
    program, *_ = toolchains.built_for_an_uno(sketch, tmp_path / "libraries", tmp_path / "build")
    return toolchains.first_line_from_an_uno(program)


@needs_uno
@pytest.mark.parametrize("precision", [(), ("--precision", "double")])
def test_a_two_input_lqg_passes_on_an_uno(learned, precision, cli, tmp_path):
    library = tmp_path / "libraries" / "tanks"
    done = cli("export", learned("four tanks"), "--c", library, "--arduino", "--name", "tanks", *precision)
    line = on_an_uno(library / "examples" / "SelfTest" / "SelfTest.ino", tmp_path)
    assert line.startswith("PASS")
    milliseconds = float(re.search(r"a step takes about (\S+) ms", done.out)[1])
    assert int(line.split()[-1]) / 1000 == pytest.approx(milliseconds, rel=0.3)  # of the simulated clock


@needs_uno
def test_a_pid_passes_on_an_uno(tuned, cli, tmp_path):
    library = tmp_path / "libraries" / "pid"
    flags = ("--pid", "--arduino", "--name", "pid", "--setpoint", "2", "--rate-limits", "1")
    assert cli("export", tuned, "--c", library, *flags).status == 0
    assert on_an_uno(library / "examples" / "SelfTest" / "SelfTest.ino", tmp_path).startswith("PASS")


@needs_uno
def test_a_sketch_keeps_its_own_main(learned, cli, tmp_path):
    """With the library, and with the plain files put beside it."""
    library, sketch = tmp_path / "libraries" / "controller", tmp_path / "Mine"
    assert cli("export", learned("heater"), "--c", library, "--arduino", "--limits", "1:2").status == 0
    assert float(on_an_uno(library / "examples" / "Control" / "Control.ino", tmp_path)) == 1  # its limit

    assert cli("export", learned("heater"), "--c", sketch, "--name", "heater").status == 0
    (sketch / "Mine.ino").write_text("""
        #include "heater.h"
        heater_mismatch failure;
        void setup() { Serial.begin(115200); Serial.println(heater_passes_self_test(&failure)); }
        void loop() {}
    """)
    assert on_an_uno(sketch / "Mine.ino", tmp_path) == "1"


@needs_m4
@pytest.mark.parametrize("limited", [True, False])
def test_a_controller_passes_on_a_cortex_m4_in_the_memory_that_was_stated(learned, limited, cli, tmp_path):
    flags = ("--precision", "float", "--setpoint", "19,19", *TASKS["four tanks"].flags * limited)
    stated = cli("export", learned("four tanks"), "--c", tmp_path, *flags, "--json").json["footprint"]
    assert toolchains.run_on_a_cortex_m4(tmp_path, "controller.c", "controller_test.c").startswith("PASS")

    flash, static, frames = toolchains.sizes_on_a_cortex_m4(tmp_path, "controller.c")
    stack = sum(size for name, size in frames.items() if not name.endswith(("init", "setpoint", "familiar")))
    assert static == 0
    assert flash == pytest.approx(stated["flash"], rel=0.15)
    assert stack + stated["state"] == pytest.approx(stated["ram"], rel=0.15)
