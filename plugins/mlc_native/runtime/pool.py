"""The process's one pool of worker threads, started when first needed."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from .jit import Library
from .runner import LINE, Pool

MAX_THREADS = 256


def _keep_for_ever(item: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))


def _held_lock() -> int:
    lock: int = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
    return lock


@cache
def load_worker(symbol: str, code: bytes) -> Callable[[int, int], None]:
    """`runner.serve`, from its machine code, which must outlive even Python's exit."""
    library = Library({symbol: code})
    _keep_for_ever(library)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.addresses[symbol])


class Workers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._count = 1  # the caller is thread 0
        memory = np.zeros(Pool.CURSORS + LINE * (MAX_THREADS + 1), np.uint64)
        _keep_for_ever(memory)  # workers read it until the process is gone
        self._words = memory[-memory.ctypes.data % (8 * LINE) // 8 :]
        self.address: int = self._words.ctypes.data
        for field, name in {Pool.ACQUIRE: "acquire", Pool.RELEASE: "release"}.items():
            function = ctypes.pythonapi[f"PyThread_{name}_lock"]
            self._words[field] = ctypes.cast(function, ctypes.c_void_p).value or 0

    def grow(self, threads: int, serve: Callable[[int, int], None]) -> None:
        with self._lock:
            while self._count < threads:
                self._words[self._count * LINE + Pool.ALARM] = _held_lock()
                worker = threading.Thread(
                    target=serve, args=(self.address, self._count), daemon=True
                )
                try:
                    worker.start()
                except RuntimeError:
                    return  # the others take over its share
                self._count += 1


workers = Workers()


def _after_fork() -> None:
    global workers
    workers = Workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
