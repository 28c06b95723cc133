"""The process's one pool of worker threads, started when first needed."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache

from . import runner
from .jit import Library

MAX_THREADS = 256


@cache
def load_worker(symbol: str, code: bytes) -> Callable[[int, int], None]:
    """`runner.serve`, from its machine code, which must outlive even Python's exit."""
    library = Library({symbol: code})
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.addresses[symbol])


class Workers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._count = 1  # the caller is thread 0
        libc = ctypes.CDLL(None)
        libc.calloc.restype = ctypes.c_void_p
        # Never freed: workers read it until the process is gone.
        words = runner.Pool.CURSORS + runner.LINE * (MAX_THREADS + 1)
        self.address: int = (libc.calloc(words, 8) + 127) & -128
        libc.pthread_mutex_init(ctypes.c_void_p(self.address + 8 * runner.Pool.MUTEX), None)
        libc.pthread_cond_init(ctypes.c_void_p(self.address + 8 * runner.Pool.CONDITION), None)

    def grow(self, threads: int, serve: Callable[[int, int], None]) -> None:
        with self._lock:
            while self._count < threads:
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


os.register_at_fork(after_in_child=_after_fork)
