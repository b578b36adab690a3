"""Delimited text. NumPy reads each regular block of lines; the rest go through `csv`, cell by cell."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from qpilot._errors import InputError
from qpilot._io.logs.layout import HEAD_ROWS, Row, find_layout, fit
from qpilot._io.logs.log import MAX_ROWS, Log, Request, check_rows
from qpilot._io.logs.numbers import is_number
from qpilot._io.logs.table import Table

SEPARATORS = "\t;|, "  # the last stands for any run of spaces and tabs
BLOCK = 2**17  # characters
MAX_LINE = 10**6


class Block(NamedTuple):
    line: int
    text: str
    last: bool

    @property
    def lines(self) -> list[str]:
        return self.text.removesuffix("\n").split("\n")


def read_text(path: Path, request: Request) -> Log:
    _check_length(path)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        blocks = _blocks(file)
        first = next(blocks)
        if "\0" in first.text[:200].rstrip("\0"):
            raise InputError("It is not UTF-8 text. Save it as CSV in UTF-8, .xlsx, .mat, .npz or Parquet.")
        head = first.lines[:HEAD_ROWS]
        heads = {each: _rows(head, 1, each) for each in SEPARATORS if each in first.text or each == ","}
        separator = max(heads, key=lambda each: fit(heads[each], request))
        table = Table(find_layout(heads[separator], request), request)
        for block in chain([first], blocks):
            if block is first or block.last or not _add_regular(table, block, separator):
                _add_irregular(table, block, separator)
    return table.finish()


def _check_length(path: Path) -> None:
    """Count lines first, which is far quicker than reading them."""
    if path.stat().st_size > MAX_ROWS:
        with path.open("rb") as file:
            lines = 0
            for chunk in iter(partial(file.read, 2**20), b""):
                lines += chunk.count(b"\n") or chunk.count(b"\r")
                check_rows(lines - HEAD_ROWS)


def _blocks(file: TextIO) -> Iterator[Block]:
    """Whole lines. A short remainder joins the block before it, so the file's end is seen in one piece."""
    line, text = 1, _read_lines(file)
    while len(following := _read_lines(file)) >= BLOCK:
        yield Block(line, text, last=False)
        line, text = line + text.count("\n"), following
    yield Block(line, text + following, last=True)


def _read_lines(file: TextIO) -> str:
    text = file.read(BLOCK) + (rest := file.readline(MAX_LINE))
    if len(rest) == MAX_LINE:
        raise InputError(
            f"A line is longer than the limit of {MAX_LINE:,} characters. Give one sample a line."
        )
    if '"' in text and text.count('"') % 2:  # a quoted cell may run on over a few lines
        for _ in range(100):
            text += (rest := file.readline(MAX_LINE))
            if rest.count('"') % 2:
                break
    return text


def _add_regular(table: Table, block: Block, separator: str) -> bool:
    """Add the block if each line is a full row of plain numbers in the asked columns."""
    text, layout = block.text, table.layout
    if any(sign in text for sign in ("#", "%", "\n\n")) or text.count('"') % 2:
        return False
    if any(sign in text for sign in {".": "", ",": ".", None: '"' if separator == "," else ".,"}[table.mark]):
        return False  # it could be a decimal mark that is not yet known, or not the file's
    if table.mark == "," != separator:
        block = block._replace(text=text.replace(",", "."))
    kinds = dict.fromkeys(table.columns, "f8") | {table.time_position: "O"}
    fields = [(str(position), kinds.get(position, "U1")) for position in range(layout.width)]
    if max(layout.positions) >= layout.width or not text.strip():
        return False
    try:
        delimiter = separator.strip(" ") or None
        rows = np.loadtxt(lines := block.lines, fields, None, delimiter, quotechar='"', ndmin=1)
    except ValueError:
        return False
    unnamed = rows.dtype.names[len(layout.names) :]  # type: ignore[index]
    if len(rows) != len(lines) or any(np.strings.strip(rows[name]).any() for name in unnamed):
        return False
    times = [] if table.time_position is None else rows[str(table.time_position)].tolist()
    if table.mark == ",":
        times = [cell.replace(".", ",") for cell in times]
    values = np.column_stack([rows[str(position)] for position in table.columns])
    table.add_numbers(values, times, range(block.line, block.line + len(rows)))
    return True


def _add_irregular(table: Table, block: Block, separator: str) -> None:
    lines = block.lines
    skip = max(0, table.layout.first_line - block.line)
    in_quotes = lines[-1].count('"') % 2 and "".join(lines[skip:]).count('"') % 2
    if block.last and (in_quotes or (block.text[-1] != "\n" and _is_cut(lines[skip:][-100:], separator))):
        lines.pop()
        table.note("Skipped {} at the end, cut short or not data", block.line + len(lines))
    table.add_rows(_rows(lines[skip:], block.line + skip, separator, strict=True), block.last)


def _is_cut(lines: Sequence[str], separator: str) -> bool:
    """Whether the last number is cut: before its exponent, or to fewer decimals than any above it."""
    *above, last = (line.rstrip().rpartition(separator)[2] for line in lines)
    if re.fullmatch(r"\s*[-+]?[\d.,]*[eE][-+]?|\s*[-+]|.*\0", last):
        return True
    decimals = [len(re.sub(r"^[^.,]*", "", cell)) for cell in (*filter(is_number, above), last)]
    return len(decimals) > 5 and decimals[-1] < min(decimals[:-1])


def _rows(lines: Sequence[str], first_line: int, separator: str, strict: bool = False) -> list[Row]:
    if separator == " ":
        lines = [_single_spaced(line) for line in lines]
    ended = (line.rstrip(" ") + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)
    rows, line = [], first_line
    try:
        for cells in reader:
            rows.append(Row(line, cells or [""]))
            line = first_line + reader.line_num
    except csv.Error as error:
        if strict:
            raise InputError(f"Line {line:,} has a stray quote or a huge cell: {error}.") from None
    return rows


def _single_spaced(line: str) -> str:
    """One space between cells. A comment sign stays with the first cell, and a unit with its name."""
    spaced = re.sub(r"^([#%]) ", "\\1", " ".join(line.split()))
    return re.sub(r"(?<=\w) (?=[(\[])", "\xa0", spaced)
