import csv

import pytest


@pytest.fixture
def study(tmp_path, cli):
    """Write a study file and run it. `rows` and `summary` then hold its CSV files."""

    def run(text, *flags, out="out"):
        (tmp_path / "study.toml").write_text(text, "utf-8")
        finished = cli("study", tmp_path / "study.toml", "--out", tmp_path / out, *flags)
        if finished.status == 0:
            finished.rows, finished.summary = (
                list(csv.DictReader((tmp_path / out / name).read_text("utf-8").splitlines()))
                for name in ("runs.csv", "summary.csv")
            )
        return finished

    return run
