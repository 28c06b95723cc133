"""How a kernel's result is cut into blocks, which `threads` threads can share evenly."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .runtime import Ints

# Elements. Smaller blocks would fit L2 better, but threads would then queue for the GIL.
BLOCK = 1 << 17
ANCHORED_BLOCK = 1 << 18  # an anchor's routine runs more Python for each block
MIN_ROWS = 384  # BLAS repacks the right operand for every block of rows
MIN_RUN = 512
MAX_COLUMNS = 2048
# Work is counted in additions of one element. This much, about 0.3 ms, repays waking a thread.
WORK_PER_THREAD = 1 << 21


def threads_for(work: float, limit: int) -> int:
    return max(1, min(limit, int(work / WORK_PER_THREAD)))


def _cut(shape: Ints, count: float, threads: int) -> Ints:
    """The shape of at least `count` contiguous blocks."""
    count, block = math.ceil(max(count, 1) / threads) * threads, []
    for size in (max(size, 1) for size in shape):
        block.append(math.ceil(size / count))
        count = math.ceil(count / size)
    return tuple(block)


def elements(shape: Ints, threads: int) -> Ints:
    return _cut(shape, math.prod(shape) / BLOCK, threads)


def whole_axes(shape: Ints, axes: Sequence[int], threads: int) -> Ints:
    """Blocks that keep these axes whole, and cut later ones only into long runs."""
    first = min(axes, default=len(shape))
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    cut = _cut(tuple(shape[axis] for axis in kept), math.prod(shape) / BLOCK, threads)
    block = list(shape)
    for axis, size in zip(kept, cut, strict=True):
        least = math.ceil(MIN_RUN / math.prod(shape[axis + 1 :])) if axis > first else 1
        block[axis] = min(max(size, least), shape[axis])
    return tuple(block)


def rows(shape: Ints, threads: int, reads: float = 1) -> Ints:
    """Blocks that keep the last axis whole. Each element `reads` that many of the input."""
    return (*_cut(shape[:-1], math.prod(shape) * reads / ANCHORED_BLOCK, threads), shape[-1])


def product(shape: Ints, threads: int, copied: int = 0) -> Ints:
    """Blocks of a matrix product. For each row, `copied` elements are first put together."""
    height, width = math.prod(shape[:-1]), shape[-1]
    down, across = height / max(MIN_ROWS, ANCHORED_BLOCK // max(width, copied)), width / MAX_COLUMNS
    if width > height and down < threads:  # each thread repacks only its share of the weights
        return _cut(shape[:-1], 1, 1) + _cut(shape[-1:], across, threads)
    return _cut(shape[:-1], down, threads) + _cut(shape[-1:], across, 1)
