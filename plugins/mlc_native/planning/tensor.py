"""Where a value lives: a strided view of a buffer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlc_ir import Array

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
        return self.shape[-1] == 1 or self.strides[-1] == 1

    def same_place(self, other: Tensor) -> bool:
        moving = (
            a == b for a, b, n in zip(self.strides, other.strides, self.shape, strict=True) if n > 1
        )
        return replace(self, strides=other.strides) == other and all(moving)

    def transposed(self, perm: Sequence[int]) -> Tensor:
        shape, strides = (
            tuple(items[axis] for axis in perm) for items in (self.shape, self.strides)
        )
        return replace(self, shape=shape, strides=strides)

    def sliced(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
        picked = range(self.shape[axis])[start:stop:step]
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(picked), strides[axis] * (step if len(picked) > 1 else 1)
        offset = self.offset + picked.start * self.strides[axis]
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def broadcast(self, shape: Sequence[int]) -> Tensor:
        own = (0 if size == 1 else s for size, s in zip(self.shape, self.strides, strict=True))
        return replace(
            self, shape=tuple(shape), strides=(0,) * (len(shape) - len(self.shape)) + (*own,)
        )

    def reshaped(self, shape: Sequence[int]) -> Tensor | None:
        """The same elements in the same order, or None if strides cannot express that."""
        runs = coalesce(self.shape, [self.strides])
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, (stride,) = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))

    def split(self, shape: Sequence[int]) -> Tensor:
        """`reshaped`, where that cannot fail, as when axes are only split or added."""
        view = self.reshaped(shape)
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
        if size == 1:
            continue
        if loops and loops[-1][1] == tuple(step * size for step in steps):
            size *= loops.pop()[0]
        loops.append((size, steps))
    return loops
