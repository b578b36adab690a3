"""What the host asked for, beside what the device says it did."""

from collections import deque

import numpy as np

from qpilot._rig.faults import Faults
from qpilot._rig.protocol import decimal, last_digit
from qpilot._rig.samples import Sample
from qpilot._types import Floats

_RELATIVE = 1e-5  # of a number that was held in a float, or printed with six digits
_NOTABLE = 0.01  # of an input's range so far; a smaller difference is the actuator's resolution
_REMEMBERED = 4  # commands, among which a late one is recognised


class Actuators:
    def __init__(self, first: Floats, faults: Faults) -> None:
        self._faults = faults
        self._commands = deque([first], _REMEMBERED)
        self._printed = ""  # the last cell of the line before
        self._digit = np.ones(len(first))  # the finest that each input has been printed to
        self._low, self._high = first, first  # of the inputs that have acted
        self._is_new = False

    @property
    def command(self) -> Floats:
        """The last that was sent."""
        return self._commands[-1]

    def ask(self, command: Floats) -> None:
        self._commands.append(command)
        self._is_new = True

    def did(self, acted: Floats, command: Floats) -> bool:
        """Whether these agree, as far as the device prints them."""
        return bool((np.abs(acted - command) <= self._digit / 2 + _RELATIVE * np.abs(command)).all())

    def hear(self, sample: Sample) -> Floats | None:
        """The inputs that acted, or None if they were the command. Those in `sample` are mended where cut."""
        self._digit = np.minimum(self._digit, [last_digit(cell) for cell in sample.printed])
        sample.acted = acted = np.where(np.isnan(sample.acted), self.command, sample.acted)
        is_answer, self._is_new = self._is_new and sample.periods == 1, False
        before, self._printed = self._printed, sample.printed[-1]
        if sample.periods and not self.did(acted, self.command) and self._is_cut(before):
            self._faults.add("damaged", example=sample.text)
            acted[-1] = self.command[-1]
        self._low, self._high = np.minimum(self._low, acted), np.maximum(self._high, acted)
        if self.did(acted, self.command):
            return None
        if is_answer:
            self._explain(acted)
        return acted

    def _is_cut(self, before: str) -> bool:
        """Whether the line ends in the first digits of the command. A limit would be printed again and again."""
        whole = decimal(self.command[-1])
        return self._printed not in (before, whole) and whole.startswith(self._printed)

    def _explain(self, acted: Floats) -> None:
        """An earlier command in place of one that the device could have applied means that the answer was late."""
        could = self.did(np.clip(self.command, self._low, self._high), self.command)
        if could and any(self.did(acted, earlier) for earlier in self._commands):
            self._faults.add("late")
        elif (np.abs(acted - self.command) > _NOTABLE * (self._high - self._low)).any():
            self._faults.add("altered")
