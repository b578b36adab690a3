"""Run the studies into a folder, and put the tables that they give between their marks in docs/results.md."""

import argparse
import re
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
CLAIMS = ("first_paper", "schedules", "few_data", "second_paper", "repair")

parser = argparse.ArgumentParser(prog="python -m studies", description=__doc__)
parser.add_argument("out", type=Path, help="the folder for runs and reports; run again to resume")
parser.add_argument("claims", nargs="*", help=f"any of {', '.join(CLAIMS)} (default: all)")
arguments = parser.parse_args()
for claim in arguments.claims or CLAIMS:
    for name, text in import_module(f"studies.{claim}").tables(arguments.out).items():
        print(f"{text}\n", flush=True)
        between = f"(?<=<!-- {name} -->\n).*(?=<!-- /{name} -->)"
        PAGE.write_text(re.sub(between, f"{text}\n", PAGE.read_text("utf-8"), flags=re.DOTALL), "utf-8")
