"""How a kernel's result is cut into blocks."""

from __future__ import annotations

import math

from .runtime import Ints

# Elements. Smaller blocks would fit L2 better, but threads would then queue for the GIL.
BLOCK = 1 << 17
MIN_ROWS = 384  # BLAS repacks the right operand for every block of rows
MAX_COLUMNS = 2048
SHARED_PRODUCT = 1 << 23  # the multiply-adds that repay waking another thread


def cut(shape: Ints, count: int, threads: int) -> Ints:
    """The shape of about `count` contiguous blocks, which threads can share evenly."""
    count = count if count <= 1 else math.ceil(count / threads) * threads
    block = []
    for size in (max(size, 1) for size in shape):
        block.append(math.ceil(size / max(count, 1)))
        count = math.ceil(count / size)
    return tuple(block)


def elements(shape: Ints, threads: int) -> Ints:
    return cut(shape, math.ceil(math.prod(shape) / BLOCK), threads)


def rows(shape: Ints, threads: int, reads: float = 1) -> Ints:
    """Blocks that keep the last axis whole. Each element `reads` that many of the input."""
    return (*cut(shape[:-1], math.ceil(math.prod(shape) * reads / BLOCK), threads), shape[-1])


def product(shape: Ints, threads: int, depth: int, copied: bool) -> Ints:
    """Blocks of a matrix product, whose left rows may first be `copied` together."""
    height, width = math.prod(shape[:-1]), shape[-1]
    down = math.ceil(height / max(MIN_ROWS, BLOCK // max(width, depth * copied)))
    across = math.ceil(width / MAX_COLUMNS)
    # With few rows, the time goes on reading the right operand.
    if down == 1 and max(height, 8) * depth * width >= SHARED_PRODUCT:
        # Each thread then repacks all of the smaller operand, and its share of the larger.
        down, across = (1, max(across, threads)) if width > height else (threads, across)
    return cut(shape[:-1], down, threads) + cut(shape[-1:], across, threads)
