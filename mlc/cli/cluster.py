"""Runs a batch on a Dask cluster. Workers share no folder with the client, or with each other."""

from __future__ import annotations

import contextlib
import itertools
import pickle
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from mlc_ir import Array, MlcError

from ..model import Model
from .batch import Outcome, Runner, Task, attempt

try:
    import distributed
except ImportError as error:
    raise MlcError("--scheduler needs Dask: pip install 'mlc[dask]'") from error

CONNECT_SECONDS = 10
AHEAD = 3  # tasks under way per worker thread, which bounds the memory that feeds take

_opening = threading.Lock()


class _Holder(distributed.WorkerPlugin):
    """The scheduler sends a plugin once to each worker, and to each that joins later."""

    def __init__(self, pickled: bytes) -> None:
        self._held: Any = pickled

    def model(self) -> Model:
        with _opening:
            if isinstance(self._held, bytes):
                self._held = pickle.loads(self._held)
        return self._held


def _work(holder: str, feed: dict[str, Array]) -> Outcome:
    return attempt(distributed.get_worker().plugins[holder].model(), feed)


def on_cluster(model: Model, address: str, job: str) -> Runner:
    """A resumed job has the same name, so it replaces what a killed one left on the workers."""

    def run(feeds: Iterable[tuple[Task, dict[str, Array]]]) -> Iterator[tuple[Task, Outcome]]:
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise MlcError(f"cannot reach a Dask scheduler at {address}: {error}") from error
        with client:
            try:
                client.register_plugin(_Holder(pickle.dumps(model, 5)), name=job)
                yield from _outcomes(client, job, iter(feeds))
            except MlcError:
                raise
            except Exception as error:  # whatever a worker or the scheduler raised
                raise MlcError(f"the cluster failed: {type(error).__name__}: {error}") from error
            finally:
                with contextlib.suppress(Exception):
                    client.unregister_worker_plugin(job)

    return run


def _outcomes(
    client: Any, job: str, feeds: Iterator[tuple[Task, dict[str, Array]]]
) -> Iterator[tuple[Task, Outcome]]:
    """A feed is part of its task, so the scheduler can run that again when a worker is lost."""
    tasks: dict[Any, Task] = {}
    finished = distributed.as_completed(loop=client.loop)
    while True:
        room = AHEAD * max(sum(client.nthreads().values()), 1) - len(tasks)
        for task, feed in itertools.islice(feeds, max(room, 0)):
            future = client.submit(_work, job, feed, pure=False)
            tasks[future] = task
            finished.add(future)
        if not tasks:
            return
        future = next(finished)
        try:
            outcome = future.result()
        except distributed.KilledWorker:
            outcome = MlcError("every worker that ran it died")
        yield tasks.pop(future), outcome
