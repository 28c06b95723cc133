"""One thread compiles at a time, and a fork waits for it."""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401  (fork takes its lock, and must do so after ours)
import contextlib
import os
import threading
from collections.abc import Iterator

from .limits import out_of_memory

# A child that is forked in the middle of an import would wait for that module for ever. Imports
# come early in a compile, so a fork need not wait out a long one.
FORK_PATIENCE = 5.0  # seconds

_lock = threading.RLock()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    with _lock:
        try:
            yield
        except MemoryError as error:
            raise out_of_memory(error) from error


def _release() -> None:
    with contextlib.suppress(RuntimeError):  # the fork ran out of patience
        _lock.release()


def _renew() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(
    before=lambda: _lock.acquire(timeout=FORK_PATIENCE),
    after_in_parent=_release,
    after_in_child=_renew,
)
