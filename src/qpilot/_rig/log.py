"""The rows of a run: on the disk as they come, and thinned in memory for a plot."""

import itertools
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from qpilot._io.atomic import atomic_write, is_stream
from qpilot._io.csv_out import csv_bytes
from qpilot._io.inputs import claim_output
from qpilot._rig.port import Stop
from qpilot._types import Floats

_PLOTTED_ROWS = 8000


class Log:
    """A file that is there already is moved aside at the first row, and deleted only if this run ends well."""

    def __init__(self, path: Path | None, names: tuple[str, ...]) -> None:
        self.path, self._names, self.rows = path, ("time", *names), 0
        self.earlier: Path | None = None
        self._kept: list[list[float]] = []
        self._stride, self._open = 1, ExitStack()
        self._file: BinaryIO | None = None

    @property
    def table(self) -> Floats:
        return np.array(self._kept).reshape(-1, len(self._names))

    def add(self, time: float, y: Floats, u: Floats) -> None:
        row = [time, *y.tolist(), *u.tolist()]
        if self.path:
            try:
                self._file = self._file or self._start(self.path)
                self._file.write(",".join(f"{value:.12g}" for value in row).encode() + b"\n")
                self._file.flush()
            except OSError as error:
                path, self.path = self.path, None
                raise Stop(f"Cannot write {path}: {error.strerror}.") from None
        if self.rows % self._stride == 0:
            self._kept.append(row)
            if len(self._kept) == _PLOTTED_ROWS:
                self._kept, self._stride = self._kept[::2], 2 * self._stride
        self.rows += 1

    def sync(self) -> None:
        """Put the rows beyond the reach of a power cut. That can take long, so it is done beside the loop."""
        with suppress(OSError, ValueError):  # a pipe, or a file that is closed by now
            if self._file:
                os.fsync(self._file.fileno())

    def close(self, is_complete: bool) -> None:
        self.sync()
        with suppress(Exception):  # a failed write, which has been reported, fails again
            self._open.close()
        if is_complete and self.earlier:
            self.earlier.unlink(missing_ok=True)
            self.earlier = None

    def _start(self, path: Path) -> BinaryIO:
        if is_stream(path):
            file = self._open.enter_context(atomic_write(path))
        else:
            claim_output(path)
            path = Path(os.path.realpath(path))
            path.parent.mkdir(parents=True, exist_ok=True)
            mode = path.stat().st_mode if path.exists() else 0o666  # a private file stays private
            if path.exists() and path.stat().st_size:
                names = (path.with_stem(f"{path.stem}.earlier{n or ''}") for n in itertools.count())
                self.earlier = path.rename(next(name for name in names if not os.path.lexists(name)))
            path.touch(mode)
            file = self._open.enter_context(path.open("wb"))
        file.write(csv_bytes(self._names, []))
        return file
