"""Workers of a Dask cluster. They are sent the plan and its files, so they need no shared disk."""

import pickle
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import qpilot
from qpilot._errors import InputError, import_extra
from qpilot._study.inputs import packed
from qpilot._study.plan import Plan
from qpilot._study.runner import Outcome, Runner, failure

_BATCH_SECONDS = 0.25  # short runs travel in batches, since Dask spends milliseconds on each task
_CONNECT_SECONDS = 10


def run_on_cluster(
    plan: Plan, runs: Iterator[int], address: str
) -> Generator[tuple[int, Outcome], None, None]:
    """Each run with its outcome, as they end. Dask reruns what a lost worker held."""
    dask = import_extra("distributed", "dask", "--dask")
    try:
        client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}: {error}") from error
    with client:
        # As a task's result, and not as scattered data, the parcel outlives any worker.
        parcel = client.submit(bytes, pickle.dumps((qpilot.__version__, plan, packed(plan.files))))
        batches: dict[Any, list[int]] = {}
        ended = dask.as_completed(loop=client.loop, with_results=True, raise_errors=False)

        def submit(batch: list[int]) -> None:
            future = client.submit(_run_batch, parcel, batch, pure=False)
            batches[future] = batch
            ended.add(future)

        def fill(size: int) -> None:
            while len(batches) < 2 * max(threads, 1) and (batch := list(islice(runs, size))):
                submit(batch)

        threads, counted = _threads(client), time.monotonic()
        if not threads:
            print(f"qpilot: waiting for workers to join {address}", file=sys.stderr)
        fill(size := 1)
        for future, answer in ended:
            batch = batches.pop(future)
            if future.status == "finished":
                outcomes, seconds = answer
                yield from zip(batch, outcomes, strict=True)
                size = max(1, min(2 * len(batch), int(_BATCH_SECONDS * len(batch) / (seconds + 1e-6))))
            elif not isinstance(problem := _error(answer), dask.KilledWorker):
                raise InputError(
                    f"The cluster at {address} stopped the study: {problem!r}. Finished runs are kept."
                )
            elif len(batch) == 1:
                yield batch[0], failure("The run took down each worker that tried it.")
            else:
                for run in batch:
                    submit([run])
            if time.monotonic() - counted > 2:
                threads, counted = _threads(client), time.monotonic()
            fill(size)


def _threads(client: Any) -> int:
    return int(sum(client.nthreads().values()))


def _error(answer: Any) -> Any:
    """Dask reports a task's error as (type, value, traceback), and a cancellation as the error alone."""
    return answer[1] if isinstance(answer, tuple) else answer


def _run_batch(parcel: bytes, runs: list[int]) -> tuple[list[Outcome], float]:
    runner, _ = _unpack(parcel)
    start = time.perf_counter()
    return [runner(run) for run in runs], time.perf_counter() - start


@lru_cache(maxsize=4)
def _unpack(parcel: bytes) -> tuple[Runner, object]:
    """A runner, and the folder of its files, which is deleted when the last reference to it goes."""
    version, plan, contents = pickle.loads(parcel)
    if version != qpilot.__version__:
        raise InputError(f"a worker has qpilot {qpilot.__version__}, and the study {version}")
    store = tempfile.TemporaryDirectory(prefix="qpilot-")
    for name, content in contents.items():
        path = Path(store.name, name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    return Runner(plan, Path(store.name)), store
