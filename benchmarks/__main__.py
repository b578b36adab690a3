"""Run benchmarks, and put what each returns into its own section of docs/performance.md.

A benchmark is a module `bench_NAME.py` with a `TITLE` and `run(data: Path) -> str`, which returns its
method and figures as Markdown.
"""

import argparse
import os
import platform
import re
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
NAMES = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = model[1] if model else platform.machine()
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}"


def rewrite(name: str, body: str) -> None:
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    section = f"{start}\n{body.strip()}\n{end}"
    page, found = re.subn(f"{start}.*{end}", lambda _: section, PAGE.read_text("utf-8"), flags=re.DOTALL)
    PAGE.write_text(page if found else f"{page}\n{section}\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds plants/, logs/ and maps/")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)} (default: all)")
    arguments = parser.parse_args()
    for name in arguments.names or NAMES:
        benchmark = import_module(f"benchmarks.bench_{name}")
        body = f"## {benchmark.TITLE}\n\n{benchmark.run(arguments.data)}"
        print(body, flush=True)
        rewrite(name, body)
    rewrite("hardware", f"Measured on: {hardware()}.")


if __name__ == "__main__":
    main()
