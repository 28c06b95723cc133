"""Memory for weights: aligned for vector loads, and on huge pages where that pays."""

from __future__ import annotations

import contextlib
import math
import mmap
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mlc_ir import Array

ALIGNMENT = 64
HUGE_PAGE = 2 << 20
SLOW_FAULT = 1e-3  # seconds; clearing a huge page takes a tenth of that
PAUSE = 1.0  # seconds without huge pages, after a slow one

_last_slow_fault = -math.inf


def empty(shape: int | Sequence[int], dtype: DTypeLike) -> Array:
    shape = tuple(shape) if isinstance(shape, Sequence) else (int(shape),)
    block, start, pages = _reserve(math.prod(shape) * np.dtype(dtype).itemsize)
    _make_huge(block, pages)
    return np.ndarray(shape, dtype, block, start)


@contextlib.contextmanager
def filling(size: int) -> Iterator[Array]:
    """Like `empty`, for bytes that a start waits for: huge pages only while they come quickly.

    One can take milliseconds, if the kernel must compact memory or a hypervisor has taken it back.
    The kernel joins the small pages later, which makes a large model about 2% faster.
    """
    global _last_slow_fault
    block, start, pages = _reserve(size)
    for index, page in enumerate(pages):
        if (before := time.monotonic()) < _last_slow_fault + PAUSE:
            break
        _make_huge(block, pages[index : index + 1])
        block[page] = 0
        if time.monotonic() > before + SLOW_FAULT:
            _last_slow_fault = before
    yield np.ndarray(size, np.uint8, block, start)
    _make_huge(block, pages)


def _reserve(size: int) -> tuple[Any, int, range]:
    """A block, where its aligned part starts, and where each huge page could."""
    if not (count := round(size / HUGE_PAGE)):  # a short tail stays on small pages
        small = bytearray(size + ALIGNMENT)
        return small, -_address(small) % ALIGNMENT, range(0)
    try:
        block = mmap.mmap(-1, size + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"unable to allocate {size >> 20} MiB") from error
    start = -_address(block) % HUGE_PAGE
    return block, start, range(start, start + count * HUGE_PAGE, HUGE_PAGE)


def _make_huge(block: Any, pages: range) -> None:
    if pages:
        with contextlib.suppress(AttributeError, OSError):
            block.madvise(mmap.MADV_HUGEPAGE, pages[0], len(pages) * HUGE_PAGE)


def _address(block: Any) -> int:
    return int(np.frombuffer(block, np.uint8).ctypes.data)


def adopt(array: Array) -> Array:
    """The array itself if `empty` made it, else a copy in such memory."""
    owner = array.base if isinstance(array.base, np.ndarray) else array
    is_ours = type(owner.base) in (mmap.mmap, bytearray) and owner.flags.writeable
    if array.dtype.hasobject or (is_ours and array.ctypes.data % ALIGNMENT == 0):
        return array
    copy = view(empty(array.nbytes, np.uint8), array.shape, array.dtype, 0, strides(array))
    copy[...] = array
    return copy


def view(block: Array, shape: Any, dtype: Any, offset: int, strides: Any) -> Array:
    """An array in a block from `empty`. Its own views keep it alive, and not just the block."""
    memory: Any = block.base
    return np.ndarray(shape, dtype, memory, block.ctypes.data - _address(memory) + offset, strides)


# An array is stored and hashed in the order of its memory, so a transposed one is not copied.


def _order(array: Array) -> list[int]:
    if array.flags.c_contiguous:
        return list(range(array.ndim))
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array.transpose(_order(array))).reshape(-1).view(np.uint8)


def strides(array: Array) -> tuple[int, ...]:
    """Those of the array's elements in `bytes_of`."""
    result, step = [0] * array.ndim, array.itemsize
    for axis in reversed(_order(array)):
        result[axis] = step
        step *= max(array.shape[axis], 1)
    return tuple(result)
