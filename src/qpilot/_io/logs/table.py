"""Turn rows of text cells into a log, block by block."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from qpilot._errors import InputError
from qpilot._io.logs.layout import Layout, Row
from qpilot._io.logs.log import Log, Request, counted, finished_log
from qpilot._io.logs.numbers import BadCell, decimal_mark, read_numbers
from qpilot._io.logs.times import TimeColumn
from qpilot._types import Floats


class Table:
    """The asked columns, as far as they are read."""

    def __init__(self, layout: Layout, request: Request) -> None:
        self.layout = layout
        self.mark: str | None = None  # the decimal mark, once a number has shown it
        self.columns = layout.positions[: len(request.columns)]
        self.time_position = at = None if request.time is None else layout.positions[-1]
        self._time = None if at is None else TimeColumn(layout.names[at], layout.units[at], request.time_unit)
        self._values = array("d")
        self._events: dict[str, tuple[int, int]] = {}  # for each note, its count and its first line

    def add_rows(self, rows: Sequence[Row], last: bool) -> None:
        """Take any rows. The `last` ones of the file may end in a cut row or a footer."""
        rows = [row for row in rows if row.line >= self.layout.first_line]
        while last and rows and (rows[-1].is_blank or self._is_footer(rows[-1])):
            if not (row := rows.pop()).is_blank:
                self.note("Skipped {} at the end, cut short or not data", row.line)
        rows = [self._whole(row) for row in rows if self._is_data(row)]
        if not rows:
            return
        lines = [row.line for row in rows]
        cells = {position: [row.cells[position] for row in rows] for position in self.layout.positions}
        if not self.mark:
            asked = [cell for column in cells.values() for cell in column]
            self.mark = decimal_mark(asked, (cell for row in rows for cell in row.cells))
        numbers = []
        for position in self.columns:
            with self._locating(position, cells[position], lines):
                numbers.append(read_numbers(cells[position], self.mark))
        self.add_numbers(np.column_stack(numbers), cells[self.layout.positions[-1]], lines)

    def add_numbers(self, values: Floats, times: Sequence[str], lines: Sequence[int]) -> None:
        """Take rows whose values are already read."""
        self._values.frombytes(values.tobytes())
        if self._time:
            with self._locating(self.layout.positions[-1], times, lines):
                self._time.add(times, self.mark)

    def note(self, event: str, line: int) -> None:
        count, first = self._events.get(event, (0, line))
        self._events[event] = count + 1, min(first, line)

    def finish(self, notes: Sequence[str] = ()) -> Log:
        notes = [*notes, *self.layout.notes, *["Numbers have decimal commas."] * (self.mark == ",")]
        for event, (count, line) in self._events.items():
            notes.append(f"{event.format(counted(count, 'line'))} ({'from ' * (count > 1)}line {line:,}).")
        values, times = np.frombuffer(self._values).reshape(-1, len(self.columns)), None
        if self._time and len(values):
            times, how = self._time.seconds()
            notes.append(how)
        return finished_log([self.layout.names[position] for position in self.columns], values, times, notes)

    def _is_footer(self, row: Row) -> bool:
        return self._is_short(row) or self.layout.is_label(row)

    def _is_short(self, row: Row) -> bool:
        return len(row.cells) < min(self.layout.width, len(self.layout.names))

    def _is_data(self, row: Row) -> bool:
        names = self.layout.names
        if row.is_blank:
            self.note("Skipped {} left blank", row.line)
        elif row.is_comment:
            self.note("Skipped {} of comments", row.line)
        elif row.cells[0].strip("\ufeff ") == names[0] and self.layout.is_label(row):
            if any(
                cell.strip() != name for cell, name in zip(row.cells[1:], names[1:], strict=False) if cell
            ):
                raise InputError(
                    f"Line {row.line:,} starts a table with other columns. Split the file there."
                )
            self.note("Skipped {} where the header is repeated", row.line)
        else:
            return True
        return False

    def _whole(self, row: Row) -> Row:
        """The row with a cell for each name. Where some are lost, nothing shows which the others are."""
        expected = len(self.layout.names)
        if len(row.cells) == expected:
            return row
        if "".join(row.cells[expected:]).strip():
            raise InputError(
                f"Line {row.line:,} has {len(row.cells)} cells, and the header only {expected}. "
                "Name every column, and put quotes around any cell that holds the separator."
            )
        if self._is_short(row):
            self.note("Left {} empty for having too few cells", row.line)
            return Row(row.line, [""] * expected)
        return Row(row.line, row.cells + [""] * (expected - len(row.cells)))

    @contextmanager
    def _locating(self, position: int, cells: Sequence[str], lines: Sequence[int]) -> Iterator[None]:
        try:
            yield
        except BadCell as bad:
            line = lines[[cell.strip() for cell in cells].index(bad.cell.strip())]
            raise InputError(f"Line {line:,}, column {self.layout.names[position]!r}: {bad}") from None
