import errno
import importlib
import sys
from pathlib import Path

import numba
import pytest

from qpilot import _jit

HELPER = "from qpilot._jit import inline\n@inline\ndef factor():\n    return {}\n"
KERNEL = """from qpilot._jit import kernel
from cached_helper import factor
@kernel
def f(x):
    return factor() * x
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Call the kernel as a new process would. Returns f(7), and whether it came from the cache."""
    (tmp_path / "cached_helper.py").write_text(HELPER.format(2))
    (tmp_path / "cached_kernel.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def start():
        _jit._sources.cache_clear()
        f = importlib.import_module("cached_kernel").f
        answer = f(7), bool(f.stats.cache_hits)
        del sys.modules["cached_helper"], sys.modules["cached_kernel"]
        return answer

    return start


@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[: len(old) // 2], lambda old: old[:999] + bytes(2000) + old[2999:]],
    ids=["emptied", "cut", "holed"],
)
def test_damage_costs_one_recompile(start, tmp_path, damage):
    assert [start(), start()] == [(14, False), (14, True)]
    (file,) = (tmp_path / "cache").rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert [start(), start()] == [(14, False), (14, True)]


def test_a_changed_helper_is_noticed_even_on_a_full_disk(start, tmp_path, monkeypatch):
    def full(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    assert start() == (14, False)
    (tmp_path / "cached_helper.py").write_text(HELPER.format(30))
    monkeypatch.setattr(Path, "write_bytes", full)
    assert [start(), start()] == [(210, False), (210, False)]
    assert not list(tmp_path.rglob("*.part"))
