import dataclasses
from pathlib import Path
from typing import get_type_hints

import pytest

from qpilot._jobs import LEARNING_COMMANDS, job
from qpilot._jobs.options import required_type
from qpilot._study.file import read_plan
from qpilot._study.toml_file import read_toml

TRAIN = 'command = "train"\n[fixed]\nenv = "FrozenLake-v1"\n'
STUDIES = Path(__file__).parents[2] / "studies"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("command = train", "not TOML"),
        ("seeds = 3", "names no learning command"),
        ('command = "export"', "no learning command 'export'"),
        ("seed = 3\n" + TRAIN, "Did you mean 'seeds'?"),
        ("seeds = 0\n" + TRAIN, "seeds must be a whole number"),
        ("seeds = 2.5\n" + TRAIN, "seeds must be a whole number"),
        ("seeds = 100_000_000\n" + TRAIN, "the limit is 10,000,000"),
        ('command = "train"', "needs the option env"),
        ('command = "train"\nfixed = 3', "a table of options"),
        (TRAIN + "stpes = 10", "Did you mean 'steps'?"),
        (TRAIN + "steps = [1, 2]", "put the list under [vary]"),
        (TRAIN + "steps = true", "'true' is not a number"),
        (TRAIN + "seed = 1", "first_seed"),
        (TRAIN + 'out = "a.npz"', "every run would overwrite"),
        (TRAIN + 'resume = "none.npz"', "no file 'none.npz'"),
        ("seeds = 2\n" + TRAIN + 'resume = "study.toml"', "every seed would repeat it"),
        pytest.param("seeds = " + "9" * 5000, "more than 400 digits", id="digits"),
        pytest.param("seeds = 0x" + "f" * 5000, "more than 400 digits", id="hexadecimal"),
        pytest.param("a." * 100_000 + "a = 1", "more than 16 parts", id="dots"),
        pytest.param("[" + "'a=' . " * 100_000 + "a]", "more than 16 parts", id="quoted dots"),
        pytest.param("".join(f"[a{i}.b.c]\n" for i in range(20_000)), "50,000 tables", id="tables"),
        pytest.param(TRAIN + "env_options = " + "{a = " * 100 + "1" + "}" * 100, "nested", id="nesting"),
        (TRAIN + "[vary]\ngamma = 0.9", "needs a list"),
        (TRAIN + "[vary]\ngamma = []", "needs a list"),
        (TRAIN + "[vary]\ngamma = [1, 1.0]", "twice"),
        (TRAIN + "[vary]\ngamma = [0.9, 1.5]", "gamma = 1.5"),
        (TRAIN + '[vary]\ndiscount = ["minus", "plus"]', "'plus' is not one of"),
        (TRAIN + '[vary]\nenv = ["Taxi-v4"]', "env is set in two places"),
        ('command = "train"\n[vary]\nenv = ["Taxi-v4", "Taxxi-v4"]', "Taxxi"),
        ('compare = "gamma"\n' + TRAIN, "no varied option 'gamma'"),
        ('command = "navigate"\n[fixed]\nmap = "office"\n[vary]\nstart = [[2, 2], [0, 0]]', "start = 0,0"),
    ],
)
def test_a_fault_is_found_before_anything_runs(study, tmp_path, text, message):
    finished = study(text)
    assert finished.status == 2
    assert message in finished.err
    assert not (tmp_path / "out").exists()


def test_dots_and_digits_in_text_are_no_keys_or_numbers(tmp_path):
    row = "S" + ".F" * 40 + "1" * 500
    options = f"{{a = '{row}', b = \"\\\"{row}\", c = '''it's\n{row}''', d = {[0.5] * 60_000}}}"
    (tmp_path / "s.toml").write_text(f"# {row}\nx = {options}")
    assert read_toml(tmp_path / "s.toml")["x"]["c"].endswith(row)


def test_options_are_read_as_flags_are(tmp_path):
    (path := tmp_path / "s.toml").write_text(
        "\ufeff" + TRAIN + "steps = 1e3\nenv-options = {is_slippery = false}\n[vary]\nbins = [[2, 3], 4]",
        "utf-8",
    )
    plan = read_plan(path)
    fixed = {"env": "FrozenLake-v1", "steps": 1000, "env_options": '{"is_slippery": false}'}
    assert [plan.options(setting) for setting in (0, 1)] == [fixed | {"bins": (2, 3)}, fixed | {"bins": (4,)}]


@pytest.mark.parametrize("command", LEARNING_COMMANDS)
def test_no_run_may_write_a_file(study, tmp_path, command):
    (tmp_path / "mine.csv").write_text("precious")
    options = job(command).Options
    for field in dataclasses.fields(options):
        is_path = required_type(get_type_hints(options)[field.name]) is Path
        if is_path and field.metadata["help"].startswith(("write", "save")):
            assert (
                "would overwrite" in study(f'command = "{command}"\n[fixed]\n{field.name} = "mine.csv"').err
            )


@pytest.mark.parametrize("flags", [["--workers", "0"], ["--workers", "2", "--dask", "unused"]])
def test_bad_flags(study, flags):
    assert "--workers" in study(TRAIN, *flags).err


@pytest.mark.parametrize("path", sorted(STUDIES.glob("*.toml")), ids=lambda path: path.stem)
def test_the_studies_of_the_papers_still_read(path, monkeypatch):
    monkeypatch.setattr("qpilot._study.file._check_settings", lambda plan: None)  # which takes seconds
    assert read_plan(path).runs >= 100
