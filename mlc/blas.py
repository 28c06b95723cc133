"""Holds BLAS to the threads that a model may use."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager
from typing import Any

from threadpoolctl import ThreadpoolController

from .system.locking import register_at_fork

__all__ = ["MANY_CALLERS", "limited"]

_BLAS = ThreadpoolController().select(user_api="blas")
# The OpenBLAS of NumPy's wheels has one limit for the whole process. With that at 1, our threads
# can each call it on a block of their own. Any other BLAS gets one caller, and shares the work.
MANY_CALLERS = {(each["internal_api"], each.get("threading_layer")) for each in _BLAS.info()} == {
    ("openblas", "pthreads")
}


class _Serial:
    """Keeps the limit at 1 while any run lasts."""

    def __init__(self) -> None:
        self._lock, self._runs = threading.Lock(), 0
        self._saved: list[int] = []
        lock = self._lock
        register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=self._forked
        )

    def __enter__(self) -> None:
        with self._lock:
            if not self._runs:
                self._saved = [library.num_threads for library in _BLAS.lib_controllers]
                _set_limits([1] * len(self._saved))
            self._runs += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._runs -= 1
            if not self._runs:
                _set_limits(self._saved)

    def _forked(self) -> None:
        """The runs of other threads do not go on in the child."""
        if self._runs:
            _set_limits(self._saved)
        self._runs = 0
        self._lock.release()


def _set_limits(counts: list[int]) -> None:
    for library, count in zip(_BLAS.lib_controllers, counts, strict=True):
        library.set_num_threads(count)
        # Newer versions of threadpoolctl would ignore every other thread from now on.
        getattr(library, "clear_controlling_thread", lambda: None)()


_SERIAL = _Serial()


def limited(threads: int) -> AbstractContextManager[Any]:
    return _SERIAL if MANY_CALLERS else _BLAS.limit(limits=threads)
