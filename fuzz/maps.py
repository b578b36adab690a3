"""Fuzz the map and scenario readers: python fuzz/maps.py [SECONDS] [SEED]

Each damaged file must give an answer, InputError or NotLearned, with no warning and within a few seconds.
"""

import contextlib
import io
import random
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

from PIL import Image

import qpilot
from qpilot._api.navigate import navigate_scenario

SPLICES = [
    *(
        b"",
        b" ",
        b"\n",
        b"\r",
        b"\t",
        b"\0",
        b"\xff",
        b"\xef\xbb\xbf",
        "٣".encode(),
        "²".encode(),
        "ß".encode(),
    ),
    *b"""- . , ; : # " ' [ ] { } &a *a !!binary ? ~ / \\ \\U99999999 \\0""".split(),
    *b"0 1 -1 nan inf 1e308 1e-308 S G W".split(),
    b"9" * 30,
    b"9" * 5000,
    b"[" * 3000,
    b" " * 50_000,
]


def picture(mode, kind):
    file = io.BytesIO()
    Image.new(mode, (4, 3), "white").save(file, kind)
    return file.getvalue()


YAML = b"image: map.img\nresolution: 1\norigin: [0, 0, 0]\nnegate: 0\nfree_thresh: 0.2\nmode: trinary\n"
SAMPLES = [
    ("grid.map", b"type octile\nheight 3\nwidth 4\nmap\n..@.\n.T.W\n..S.\n"),
    ("grid.txt", b"S.#.\n.?..\n...G\n"),
    ("grid.txt", b"S # \n    \n#  G\n"),
    ("grid.txt", b"0,0,1,0\n0,-1,0,0\n0,0,0,0.0\n"),
    ("grid.scen", b"version 1\n0\tgrid.map\t4\t3\t0\t0\t1\t2\t3\n"),
    ("map.yaml", YAML),
    ("map.img", picture("L", "PPM")),
    ("map.img", picture("RGBA", "PNG")),
    ("map.img", picture("P", "BMP")),
]


def damage(data, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        splice = rng.choice([rng.choice(SPLICES), rng.randbytes(1), data[rng.randint(0, at) : at]])
        data = data[:at] + splice + data[at + rng.choice([0, 0, 1, 1, 2, 8, 1000]) :]
    return data


def use(path):
    with contextlib.suppress(qpilot.InputError, qpilot.NotLearned):
        if path.suffix == ".scen":
            str(navigate_scenario(path.with_suffix(".map"), path))
        else:
            ends = [] if path.suffix == ".txt" and b"S" in path.read_bytes() else [(0, 0), (1, 2)]
            str(
                qpilot.navigate(path.with_suffix(".yaml") if path.suffix == ".img" else path, *ends, radius=0)
            )


def main(seconds=60, seed=0):
    rng, folder = random.Random(seed), Path(tempfile.mkdtemp())
    for name, data in SAMPLES:
        (folder / name).write_bytes(data)
    use(folder / "grid.map")  # compiles
    warnings.simplefilter("error")
    end, cases = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        name, data = rng.choice(SAMPLES)
        (folder / name).write_bytes(damage(data, rng))
        began = time.process_time()
        try:
            use(folder / name)
            assert time.process_time() - began < 3, "too slow"
        except Exception as error:
            error.add_note(f"The input is kept at {folder / name}.")
            raise
        (folder / name).write_bytes(data)
        cases += 1
    shutil.rmtree(folder)
    print(f"{cases:,} cases, and no finding")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
