"""Fuzz the log reader: python fuzz/logs.py [SECONDS] [FIRST_SEED]

Each case saves a known table in a random style, which must read back exactly. Then it damages the bytes of
that file or of a binary one, which must give a log or an InputError. A failure prints its seed.
"""

import io
import random
import sys
import tempfile
import time
import traceback
import warnings
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import scipy.io

import qpilot
from qpilot._io.logs import lines as text_lines

NAMES = ["t", "x", "Speed", "u"]
CLOCKS = ["%Y-%m-%dT%H:%M:%S.%fZ", "%d.%m.%Y %H:%M:%S.%f", "%m/%d/%Y %I:%M:%S.%f %p", "%H:%M:%S.%f", "ms"]
JUNK = [
    *'",;\t \n\r\0#%-+.:e()[]/',
    "nan",
    "1e999",
    "9" * 400,
    "12:30",
    "2024-01-01",
    "\ufeff",
    "²",
    "x",
    "t",
]


def styled(rng: random.Random) -> tuple[bytes, np.ndarray]:
    """A file, and the times and values that it holds."""
    separator = rng.choice([",", ", ", ";", "\t", "|", " ", "   "])
    spaced = not separator.strip(" ")
    quote = rng.choice(["{}", "{}", '"{}"'])
    mark = rng.choice(".,") if "," not in separator or quote != "{}" else "."
    clock = rng.choice(CLOCKS[-2:] if spaced else CLOCKS)
    form = rng.choice(["{:.4f}", "{:.18e}", "{!r}"])
    start = datetime(2024, rng.randint(1, 12), rng.randint(1, 28), 23, 59, 55)

    rows, truth = [], []
    for step in range(rng.choice([3, 40, 400])):
        moment = start + timedelta(seconds=step / 4)
        cells = [form.format(round(rng.gauss(0, 50), 4) + 0.0) for _ in NAMES[1:]]
        if step > 2 and rng.random() < 0.01:
            cells[rng.randrange(3)] = "nan"
        truth.append([step / 4, *map(float, cells)])
        cells = [cell.replace(".", mark).replace("nan", "NaN" if spaced else "") for cell in cells]
        rows.append([str(250 * step) if clock == "ms" else moment.strftime(clock), *cells, "ok"])
    header = [[*NAMES, "state"], ["[ms]" if clock == "ms" else "-", "[m]", "[m/s]", "[V]", "-"]]
    if rng.random() < 0.5:
        header = [[f"{name} {unit}".strip(" -") for name, unit in zip(*header, strict=True)]]
    order = rng.sample(range(5), 5)
    end = rng.choice(["", "", separator])
    lines = [separator.join(quote.format(row[at]) for at in order) + end for row in header + rows]
    for _ in range(rng.randrange(3)):
        lines.insert(rng.randint(2, len(lines)), rng.choice(["", "  ", "# paused"]))
    title = rng.choice(
        [[], ["Rig 3, run 7; cold", ""], [f"Rate{separator}100"], ["# x against t"] * (not spaced)]
    )
    footer = rng.choice([[], ["End of log"], [lines[-1][:3]] * (len(lines[-1]) > 20)])
    newline = rng.choice(["\n", "\r\n", "\r"])
    page = newline.join([*title, *lines, *footer]) + newline
    return page.encode(rng.choice(["utf-8", "utf-8-sig"])), np.array(truth)


def other_texts() -> list[bytes]:
    """A Serial Monitor's capture, a Plotter's, a log in long form, and columns at two rates."""
    forms = {
        "\0⸮\n14:00:00.000 -> t,x,u\n": "14:00:{k:02}.000 -> {k},{x},{u}\n",
        "": "t:{k},x:{x},u:{u}\n",
        "t,tag,value\n": "{k},x,{x}\n{k}.01,u,{u}\n",
        "t,x,u\n": "{k},{x},\n{k}.5,,{u}\n",
    }
    rows = [{"k": k, "x": k / 4, "u": k % 3} for k in range(60)]
    return [(head + "".join(form.format(**row) for row in rows)).encode() for head, form in forms.items()]


def binary_files() -> dict[str, bytes]:
    table = {name: np.arange(20.0) + offset for offset, name in enumerate(NAMES)}
    files = {suffix: io.BytesIO() for suffix in (".npz", ".mat", ".parquet", ".xlsx")}
    np.savez(files[".npz"], **table)
    scipy.io.savemat(files[".mat"], table, do_compression=True)
    pyarrow.parquet.write_table(pyarrow.table(table), files[".parquet"])
    book = openpyxl.Workbook()
    for row in [NAMES, *zip(*table.values(), strict=True)]:
        book.active.append(row)
    book.save(files[".xlsx"])
    return {suffix: file.getvalue() for suffix, file in files.items()}


def damaged(content: bytes, rng: random.Random) -> bytes:
    changed = bytearray(content)
    for _ in range(rng.choice([1, 2, 10])):
        at = rng.randrange(min(len(changed), rng.choice([150, 10**9])) + 1)
        patch = rng.choice([rng.choice(JUNK).encode(), rng.randbytes(1), b""])
        changed[at : at + rng.choice([0, len(patch), 5])] = patch
    return bytes(changed[: rng.choice([None, None, rng.randrange(len(changed) + 1)])])


def check(seed: int, folder: Path, binaries: dict[str, bytes]) -> None:
    rng = random.Random(seed)
    text_lines.BLOCK = rng.choice([2**11, 2**17])  # small blocks bring the fast path into play
    content, truth = styled(rng)
    (path := folder / "log.csv").write_bytes(content)
    log = qpilot.read_log(path, ["X", "speed", "u"], "t")
    np.testing.assert_array_equal(np.column_stack([log.times, log.values]), truth)

    for suffix, original in [
        *[(".csv", content)] * 3,
        (".txt", rng.choice(other_texts())),
        rng.choice(list(binaries.items())),
    ]:
        (path := folder / f"damaged{suffix}").write_bytes(damaged(original, rng))
        columns, inputs = rng.choice([(["x", "u"], ["u"]), (["2"], [])])
        try:
            log = qpilot.read_log(path, columns, rng.choice(["t", "1", None]), inputs=inputs)
        except qpilot.InputError:
            continue
        assert log.times is None or len(log.times) == len(log.values)


def main(seconds: int = 60, seed: int = 0) -> int:
    binaries, failures, first, end = binary_files(), 0, seed, time.monotonic() + seconds
    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < end and failures < 10:
            try:
                check(seed, Path(folder), binaries)
            except Exception:
                failures += 1
                print(f"seed {seed}: {traceback.format_exc(limit=-1)}")
            seed += 1
    print(f"{seed - first} cases, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
