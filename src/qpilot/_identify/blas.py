"""One BLAS thread while any fit needs that, however fits in several threads overlap."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

from threadpoolctl import threadpool_limits

_lock = Lock()
_limits: list[Any] = []  # the one limit that is in force, once for each fit


@contextmanager
def single_threaded() -> Iterator[None]:
    with _lock:
        _limits.append(_limits[0] if _limits else threadpool_limits(1))
    try:
        yield
    finally:
        with _lock:
            limit = _limits.pop()
            if not _limits:
                limit.restore_original_limits()
