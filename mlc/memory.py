"""Memory for weights: aligned for vector loads, and on huge pages where that pays."""

from __future__ import annotations

import contextlib
import math
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mlc_ir import Array

from .buffers import ALIGNMENT

HUGE_PAGE = 2 << 20


def empty(shape: int | Sequence[int], dtype: DTypeLike) -> Array:
    shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    huge_pages = round(size / HUGE_PAGE)  # a short tail stays on small pages
    block: Any
    if huge_pages:
        try:
            block = mmap.mmap(-1, size + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(f"unable to allocate {size >> 20} MiB") from error
        start = -address(block) % HUGE_PAGE
        with contextlib.suppress(AttributeError, OSError):
            block.madvise(mmap.MADV_HUGEPAGE, start, huge_pages * HUGE_PAGE)
    else:
        block = bytearray(size + ALIGNMENT)
        start = -address(block) % ALIGNMENT
    return np.ndarray(shape, dtype, block, start)


def address(buffer: Any) -> int:
    return int(np.frombuffer(buffer, np.uint8).ctypes.data)
