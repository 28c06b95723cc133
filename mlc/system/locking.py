"""One thread compiles at a time, and a fork waits for it."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor  # first, so that fork takes its lock after ours
from typing import Any

from ..limits import out_of_memory

# A child that is forked in the middle of an import would wait for that module for ever. But a fork
# cannot wait without end, as the compile may need something that the forking thread holds.
FORK_PATIENCE = 30.0  # seconds
# Graphs are many small objects that last, which Python's collector would walk again and again.
COLLECT_AFTER = 100_000  # new objects
# Helpers need the GIL only for a moment between native calls, and should not wait 5 ms for it.
SWITCH_AFTER = 1e-4  # seconds

_lock, _local = threading.RLock(), threading.local()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    if getattr(_local, "helper", None):
        yield
        return
    with _lock, ThreadPoolExecutor(1) as helper:
        usual, interval = gc.get_threshold(), sys.getswitchinterval()
        try:
            gc.set_threshold(usual[0] and max(usual[0], COLLECT_AFTER))
            sys.setswitchinterval(min(interval, SWITCH_AFTER))
            _local.helper = helper
            yield
        except MemoryError as error:
            raise out_of_memory(error) from error
        finally:
            _local.helper = None
            gc.set_threshold(*usual)
            sys.setswitchinterval(interval)


def meanwhile(work: Callable[..., None], *arguments: Any) -> None:
    """Do work beside the current compile, in order, and before that ends. It must not fail."""
    try:
        _local.helper.submit(work, *arguments)
    except (AttributeError, RuntimeError):  # there is no compile, or no thread to be had
        work(*arguments)


def _release() -> None:
    with contextlib.suppress(RuntimeError):  # the fork ran out of patience
        _lock.release()


def _renew() -> None:
    global _lock, _local
    _lock, _local = threading.RLock(), threading.local()


register_at_fork = getattr(os, "register_at_fork", lambda **_: None)  # Windows has no fork
register_at_fork(
    before=lambda: _lock.acquire(timeout=FORK_PATIENCE),
    after_in_parent=_release,
    after_in_child=_renew,
)
