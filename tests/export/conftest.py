from functools import cache

import pytest

from benchmarks.limited_rigs import TASKS


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    """The file of the result for one of the limited rigs, by its name."""
    folder = tmp_path_factory.mktemp("limited")

    @cache
    def saved(name):
        TASKS[name].learn().save(folder / f"{name}.npz")
        return folder / f"{name}.npz"

    return saved
