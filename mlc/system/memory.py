"""Memory for weights: aligned for vector loads, and on huge pages where that pays."""

from __future__ import annotations

import contextlib
import math
import mmap
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mlc_ir import Array

ALIGNMENT = 64
HUGE_PAGE = 2 << 20
SHARES_PAGES = 32 << 10  # from these bytes up to half a huge page, arrays lie together in a slab
SLAB = 8 * HUGE_PAGE

# A slab that has room, with where that starts and ends. Popping one stands in for a lock.
_slabs: list[tuple[weakref.ref[mmap.mmap], int, int]] = []


def empty(shape: int | Sequence[int], dtype: DTypeLike) -> Array:
    shape = tuple(shape) if isinstance(shape, Sequence) else (int(shape),)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < SHARES_PAGES:
        small = bytearray(size + ALIGNMENT)
        return np.ndarray(shape, dtype, small, -_address(small) % ALIGNMENT)
    return np.ndarray(shape, dtype, *(_huge(size) if size > HUGE_PAGE // 2 else _in_slab(size)))


def _huge(size: int) -> tuple[Any, int]:
    """A block, and where its huge pages start. A short tail stays on small ones."""
    try:
        block = mmap.mmap(-1, size + 2 * HUGE_PAGE, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"unable to allocate {size >> 20} MiB") from error
    start = -_address(block) % HUGE_PAGE
    with contextlib.suppress(AttributeError, OSError):
        block.madvise(mmap.MADV_HUGEPAGE, start, round(size / HUGE_PAGE) * HUGE_PAGE)
    return block, start


def _in_slab(size: int) -> tuple[Any, int]:
    """A slab is freed with its last array."""
    block, start, end = None, 0, 0
    with contextlib.suppress(IndexError):
        held, start, end = _slabs.pop()
        block = held()
    if block is None or start + size > end:
        block, start = _huge(SLAB)
        end = start + SLAB
    _slabs.append((weakref.ref(block), start + size + -size % ALIGNMENT, end))
    return block, start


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
