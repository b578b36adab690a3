"""The flash, RAM and arithmetic that an exported step needs.

The constants and the state are counted. Code, stack and time are estimates, from builds with `-Os` for an Arduino Uno
and for a Cortex-M4, which `make firmware` checks.
"""

import re
from dataclasses import dataclass

import numpy as np

from qpilot._export.c_text import REALS, Precision
from qpilot._export.constants import constants, size
from qpilot._runtime.controller import Controller

# Bytes of code on a Cortex-M4 with every function in use: for any law, and more for each further part.
_CODE = {"law": 2800, "plan": 2500, "curves": 300, "motor": 400, "wraps": 200}
_FRAMES = 200  # bytes of stack for return addresses and saved registers
_UNO_FLASH, _UNO_RAM = 32_256, 2048
_UNO_CODE, _UNO_CORE = 2.0, (3500, 200)  # its code over the M4's; the flash and RAM of a sketch that prints
_UNO_SECONDS = (1e-3, 27e-6)  # at 16 MHz: for the gates and limits, and for a multiplication with its sum
_IN_EACH_STEP = re.compile(r"[CEFGHN]|[CF]_of_base|minus_S|.*_tracking|rows_of_.*|pulled")  # of the matrices


@dataclass(frozen=True)
class Footprint:
    """Sizes are in bytes. The multiplications are those of a step with no moving reference."""

    flash: int
    constants: int
    ram: int
    state: int
    multiplications: int  # while no limit binds
    most_iterations: int  # of the solver
    most_multiplications: int

    @classmethod
    def of(cls, controller: Controller, precision: Precision) -> "Footprint":
        law, numbers, real = controller.law, constants(controller), np.dtype(REALS[precision]).itemsize
        (n, m), p, w = law.G.shape, len(law.free), len(law.C)
        parts = {"law": True, "plan": controller.limiter, "curves": law.curves, "motor": law.motor}
        code = sum(_CODE[part] for part, used in (parts | {"wraps": law.turn.any()}).items() if used)
        state = real * (n + 3 * w + 4 * m + 1)
        stack = _FRAMES + real * (n + 6 * w + 3 * (p + m))
        work = (
            2 * w + m + sum(len(numbers[name].entries) for name in filter(_IN_EACH_STEP.fullmatch, numbers))
        )
        iterations = each = 0
        if controller.limiter:
            horizon = controller.limiter.horizon
            (rows, planned), iterations = horizon.response.shape, horizon.most_iterations
            active = planned + horizon.softness.softest.size
            stack += (
                _FRAMES
                + real * (active * (active + 7) // 2 + rows + 4 * planned + 6 * m + 3 * p)
                + 2 * active
                + rows
            )
            work += rows
            each = (rows + 2 * active + 2) * planned + active * (2 * active + 10)
        fixed = size(numbers, precision)
        return cls(fixed + code, fixed, state + stack, state, work, iterations, work + iterations * each)

    def __str__(self) -> str:
        text = (
            f"It needs about {self.flash:,} bytes of flash ({self.constants:,} are constants) and {self.ram:,} of RAM "
            f"({self.state:,} are its state, and the rest is stack).\n"
            f"A step takes {self.multiplications:,} multiplications"
        )
        if not self.most_iterations:
            return f"{text}."
        return (
            f"{text} while no limit binds, and at most {self.most_multiplications:,} in the {self.most_iterations} "
            "iterations that its solver may take."
        )

    def on_an_uno(self, dt: float) -> str:
        flash = self.constants + _UNO_CODE * (self.flash - self.constants) + _UNO_CORE[0]
        if flash > _UNO_FLASH or self.ram + _UNO_CORE[1] > _UNO_RAM:
            return "That does not fit an Uno, which has 32 kB of flash and 2 kB of RAM. Use a larger board."
        seconds = _UNO_SECONDS[0] + _UNO_SECONDS[1] * self.multiplications
        binding = ", and far longer while a limit binds" * bool(self.most_iterations)
        advice = " That is too slow for this period: use a faster board." * (seconds > dt)
        return f"On an Uno a step takes about {1e3 * seconds:.2g} ms{binding}.{advice}"
