"""Exported C at work: in this process, on a simulated Arduino Uno, and on a simulated Cortex-M4."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wdouble-promotion"]
M4 = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
HAS_UNO = all(map(shutil.which, ["arduino-builder", "avr-gcc", "simavr"]))
HAS_WIRED_UNO = HAS_UNO and bool(shutil.which("cc")) and Path("/usr/include/simavr").is_dir()
HAS_M4 = all(map(shutil.which, [M4[0], "qemu-system-arm"]))
PATIENCE = 120  # seconds

# The stack's top and the reset handler, which turns on the floating-point unit.
M4_START = """
extern void _start(void);
static void reset(void) { *(volatile unsigned *)0xE000ED88 |= 0xF << 20; _start(); }
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x20400000, reset};
"""


def call(*words, cwd=None):
    """What a program prints, or an error that holds it."""
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, errors="replace", timeout=PATIENCE)
    if done.returncode:
        raise RuntimeError(f"{words[0]} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


class Compiled:
    """An exported controller behind the interface of the Python one. `status` is that of the last call."""

    def __init__(self, folder: Path, name="controller"):
        call("cc", *STRICT, "-O2", "-shared", "-fPIC", f"{name}.c", "-o", f"{name}.so", cwd=folder)
        self._library, self._name = ctypes.CDLL(folder / f"{name}.so"), name
        header = (folder / f"{name}.h").read_text()
        self._real = np.float32 if "typedef float" in header else np.float64
        self._state = np.zeros(10_000, self._real)
        self._u = np.zeros(int(re.search(r"_INPUTS (\d+)", header)[1]), self._real)
        self.reset()

    def reset(self, u=None):
        self.call("init", self._state, None if u is None else np.broadcast_to(u, len(self._u)))

    def step(self, y, applied=None, d=None, reference=None):
        if applied is None and d is None and reference is None:
            self.status = self.call("step", self._state, y, self._u)
        else:
            rows = 0 if reference is None else len(reference)
            self.status = self.call("step_with", self._state, y, applied, d, reference, rows, self._u)
        return self._u.astype(float)

    def _set_setpoint(self, setpoint):
        self.status = self.call("set_setpoint", self._state, setpoint)

    setpoint = property(fset=_set_setpoint)

    def call(self, function, *values):
        kept = [v if v is None or type(v) is int else np.ascontiguousarray(v, self._real) for v in values]
        pointers = (v.ctypes if isinstance(v, np.ndarray) else v for v in kept)
        return getattr(self._library, f"{self._name}_{function}")(*pointers)


def built_for_an_uno(sketch: Path, libraries: Path, build: Path):
    """Build a sketch as the Arduino IDE does. Return the program, its flash and its static RAM."""
    build.mkdir(exist_ok=True)
    folders = ["-hardware", "/usr/share/arduino/hardware", "-hardware", "/usr/share/arduino-builder"]
    folders += ["-tools", "/usr/bin", "-libraries", libraries, "-build-path", build]
    # Debian's Arduino core uses a macro that its own compiler's C++ does not define.
    flags = "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__"
    text = call("arduino-builder", *folders, "-prefs", flags, "-fqbn", "arduino:avr:uno", sketch)
    flash, ram = map(int, re.findall(r"uses? (\d+) bytes", text))
    return build / f"{sketch.name}.elf", flash, ram


def first_line_from_an_uno(program: Path):
    """What the program first prints on its serial port. A sketch never ends, so it is then stopped."""
    words = ["timeout", str(PATIENCE), "simavr", "--mcu", "atmega328p", "--freq", "16000000", program]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as simulator:
        line = simulator.stderr.readline()
        simulator.terminate()
    return re.sub(r"\x1b\[\d+m", "", line).rstrip(".\n")


class WiredUno:
    """A program on a simulated Uno, whose time passes only within `line`. See uno.c."""

    def __init__(self, program: Path, build: Path):
        source, library = Path(__file__).with_name("uno.c"), build / "uno.so"
        call("cc", "-O2", "-shared", "-fPIC", source, "-lsimavr", "-o", library)
        board = ctypes.CDLL(library)
        board.uno_line.restype, board.uno_seconds.restype = ctypes.c_char_p, ctypes.c_double
        if board.uno_start(bytes(program)):
            raise RuntimeError(f"simavr cannot load {program}")
        self.send, self.line = board.uno_send, board.uno_line
        self.duty, self.seconds = board.uno_duty, board.uno_seconds


def run_on_a_cortex_m4(folder: Path, *sources, flags=("-Os",)):
    """Build these files, and return what they print."""
    (folder / "start.c").write_text(M4_START)
    linking = ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", "-lm"]
    call(*M4, *flags, "start.c", *sources, *linking, "-o", "m4.elf", cwd=folder)
    board = [
        "-machine",
        "mps2-an386",
        "-nic",
        "none",
        "-display",
        "none",
        "-serial",
        "none",
        "-monitor",
        "none",
    ]
    return call("qemu-system-arm", *board, "-semihosting", "-icount", "0", "-kernel", "m4.elf", cwd=folder)


def sizes_on_a_cortex_m4(folder: Path, *sources, flags=("-Os",)):
    """The flash and the static RAM of these files alone, and the stack frame of each function."""
    call(*M4, *flags, "-fstack-usage", "-c", *sources, cwd=folder)
    stems = [Path(source).stem for source in sources]
    total = call("arm-none-eabi-size", "-t", *(f"{stem}.o" for stem in stems), cwd=folder).splitlines()[-1]
    text, data, zeroed = map(int, total.split()[:3])
    lines = [line.split("\t") for stem in stems for line in (folder / f"{stem}.su").read_text().splitlines()]
    return text + data, data + zeroed, {where.split(":")[-1]: int(size) for where, size, _ in lines}


def linked_size_on_a_cortex_m4(folder: Path, entry, *sources):
    """The flash and the static RAM of all that this function needs."""
    sections = [
        "-ffunction-sections",
        "-fdata-sections",
        f"-Wl,--gc-sections,--entry={entry}",
        "-nostartfiles",
    ]
    call(*M4, "-Os", *sections, *sources, "-lm", "-o", "linked.elf", cwd=folder)
    text, data, zeroed = map(
        int, call("arm-none-eabi-size", "linked.elf", cwd=folder).splitlines()[-1].split()[:3]
    )
    return text + data, data + zeroed
