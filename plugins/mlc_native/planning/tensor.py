"""Where a value lives: a strided view of a buffer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlc_ir import Array, same, slice_range, varies

from ..codegen.code import Dtype

Ints = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    """A constant, an input or output (`port` is its number), or else part of the arena."""

    nbytes: int
    const: Array | None = None
    port: int | None = None


def dense_strides(shape: Sequence[int]) -> Ints:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Tensor:
    """Strides and offsets count elements."""

    buffer: Buffer
    dtype: Dtype
    shape: Ints
    strides: Ints
    offset: int = 0
    advance: int = 0  # how far it moves in each round of a scan

    @staticmethod
    def new(dtype: Dtype, shape: Sequence[int], port: int | None = None) -> Tensor:
        buffer = Buffer(math.prod(shape) * dtype.itemsize, port=port)
        return Tensor(buffer, dtype, tuple(shape), dense_strides(shape))

    @staticmethod
    def of(array: Array) -> Tensor:
        array = np.require(array, requirements=["C", "A"])
        return Tensor(
            Buffer(array.nbytes, array), array.dtype, array.shape, dense_strides(array.shape)
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_rows(self) -> bool:
        """Whether neighbours along the last axis are neighbours in memory."""
        return same(self.shape[-1], 1) or same(self.strides[-1], 1)

    def same_place(self, other: Tensor) -> bool:
        axes = zip(self.strides, other.strides, self.shape, strict=True)
        mine, its = ((t.buffer, t.dtype, t.shape, t.offset, t.advance) for t in (self, other))
        return same(mine, its) and all(same(a, b) or same(size, 1) for a, b, size in axes)

    def transposed(self, perm: Sequence[int]) -> Tensor:
        shape, strides = (
            tuple(items[axis] for axis in perm) for items in (self.shape, self.strides)
        )
        return replace(self, shape=shape, strides=strides)

    def sliced(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
        first, count = slice_range(self.shape[axis], start, stop, step)
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * (1 if same(count, 1) else step)
        offset = self.offset + first * self.strides[axis]
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def broadcast(self, shape: Sequence[int]) -> Tensor:
        axes = zip(self.shape, shape[len(shape) - len(self.shape) :], self.strides, strict=True)
        own = (0 if same(size, 1) or size != wanted else step for size, wanted, step in axes)
        return replace(
            self, shape=tuple(shape), strides=(0,) * (len(shape) - len(self.shape)) + (*own,)
        )

    def reshaped(self, shape: Sequence[int], is_sure: bool = False) -> Tensor | None:
        """The same elements in the same order, or None if strides cannot express that."""
        runs = coalesce(self.shape, [self.strides])
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if runs and same(left, 1) and not same(size, 1):
                left, (stride,) = runs.pop()
            # That a size divides another just now is luck, unless the caller knows it.
            if runs and ((varies(rest := left % size) and not is_sure) or rest):
                return None
            strides.append(stride)
            left, stride = left // size if runs else 1, stride * size
        return replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))

    def split(self, shape: Sequence[int]) -> Tensor:
        """`reshaped`, where that cannot fail, as when axes are only split or added."""
        view = self.reshaped(shape, is_sure=True)
        assert view is not None
        return view

    def rows(self, shape: Sequence[int]) -> Tensor | None:
        """Like `reshaped`, for a kernel that loads vectors along the last axis."""
        view = self.reshaped(shape)
        return view if view and view.has_rows else None


def coalesce(shape: Sequence[int], strides: Sequence[Ints]) -> list[tuple[int, Ints]]:
    """The fewest loops that walk several tensors together: each one's size, and their strides."""
    loops: list[tuple[int, Ints]] = []
    for size, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if same(size, 1):
            continue
        if loops and same(loops[-1][1], [step * size for step in steps]):
            size *= loops.pop()[0]
        loops.append((size, steps))
    return loops
