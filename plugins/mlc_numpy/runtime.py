"""Threads and memory for generated code. Exported models hold a copy, so it needs only NumPy."""

import contextlib
import functools
import itertools
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

Array = np.ndarray
Ints = tuple[int, ...]
Block = tuple[slice, ...]


@functools.cache
def _workers(process: int) -> ThreadPoolExecutor:
    """One pool per process id, since threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "mlc-numpy", functools.partial(np.seterr, "ignore"))


def blockwise(shape: Ints, block: Ints, threads: int) -> Callable[..., Any]:
    """Have `kernel(at, *arrays)` run on every block of `shape`, on up to `threads` threads."""
    axes = zip(shape, block, strict=True)
    cuts = [[slice(i, min(i + step, size)) for i in range(0, size, step)] for size, step in axes]
    blocks = list(itertools.product(*cuts))

    def run(kernel: Callable[..., None], *arrays: Array) -> None:
        pending = iter(blocks)

        def work() -> None:
            for at in pending:
                kernel(at, *arrays)

        helpers: list[Future[None]] = []
        with contextlib.suppress(RuntimeError):  # no thread can start, so this one works alone
            for _ in range(min(threads, len(blocks)) - 1):
                helpers.append(_workers(os.getpid()).submit(work))
        try:
            work()
        finally:
            deque(pending, 0)  # after an error, the helpers stop too
        for helper in helpers:
            if not helper.cancel():  # one that has not begun holds nobody up
                helper.result()

    return lambda kernel: functools.partial(run, kernel)


def allocate(size: int) -> Array:
    """Bytes that start on a cache line."""
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :]


_local = threading.local()


def scratch(name: str, shape: Sequence[int], dtype: Any) -> Array:
    """This thread's buffer of that name. Every block reuses it, so it stays in cache."""
    try:
        return np.ndarray(shape, dtype, _local.__dict__[name])
    except (KeyError, TypeError):  # it is new, or too small
        _local.__dict__[name] = allocate(math.prod(shape) * np.dtype(dtype).itemsize)
        return np.ndarray(shape, dtype, _local.__dict__[name])


# Idle blocks by size. A model may have hundreds of segments, which take turns with the same few.
_spares: weakref.WeakValueDictionary[int, deque[Array]] = weakref.WeakValueDictionary()


def with_memory(size: int) -> Callable[..., Any]:
    """Lend `function(memory, *inputs)` working memory that no other call is using."""
    size = 1 << (size - 1).bit_length()  # pages that are never touched cost nothing
    spare = _spares.setdefault(size, deque())

    def run(function: Callable[..., list[Array]], *inputs: Array) -> list[Array]:
        try:
            memory = spare.pop()
        except IndexError:
            memory = allocate(size)
        with np.errstate(all="ignore"):
            outputs = function(memory, *inputs)
        spare.append(memory)  # not after an error, when a helper may still be writing to it
        return outputs

    return lambda function: functools.partial(run, function)
