"""Operators that move elements about, in a way that their values do not decide."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, Value, normal_axis

from .common import DTypes, as_dtype, axis_of, filled, integer, ints, part, positions, stack

Ints = tuple[int, ...]


def _reshape(op: Builder, x: Value, shape: Value | None = None, *, new_shape: Ints = ()) -> Value:
    if shape and shape.rank == 1:
        return op.reshape(x, shape=ints(shape))
    return op.reshape(x, shape=() if tuple(new_shape) == (0,) else new_shape)  # an old scalar


def _squeeze(op: Builder, x: Value, *, squeeze_dims: Ints = ()) -> Value:
    return op.squeeze(x, axes=sorted({normal_axis(a, x.rank) for a in squeeze_dims}) or None)


def _split(op: Builder, axis: Value, x: Value, *, num_splits: int) -> list[Value]:
    size = x.shape[axis_of(axis, x)]
    if not 0 < num_splits <= 1 << 16:
        raise MlcError(f"it cannot make {num_splits} parts")
    return op.split(x, axis=integer(axis), sizes=[size // num_splits] * num_splits)


def _split_v(op: Builder, x: Value, sizes: Value, axis: Value) -> list[Value]:
    listed = ints(sizes)
    if -1 in listed:
        listed[listed.index(-1)] = x.shape[axis_of(axis, x)] - sum(listed) - 1
    return op.split(x, axis=integer(axis), sizes=listed)


def _unpack(op: Builder, x: Value, *, dtypes: DTypes, axis: int = 0) -> list[Value]:
    parts = op.emit("split", [x], {"axis": axis, "sizes": [1] * len(dtypes)})
    return [op.squeeze(each, axes=(axis,)) for each in parts]


def _slice(op: Builder, x: Value, begin: Value, size: Value) -> Value:
    for axis, (start, count) in enumerate(zip(ints(begin), ints(size), strict=True)):
        length = x.dims[axis]
        if start < 0 or count < -1 or (isinstance(length, int) and start + count > length):
            raise MlcError(f"it cannot take {count} elements from {start} on axis {axis}")
        if start or count not in (-1, length):
            x = part(op, x, start, None if count == -1 else start + count, axis)
    return x


def _strided_slice(
    op: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    entries = list(zip(ints(begin), ints(end), ints(strides), strict=True))
    axis = 0
    for index, (start, stop, step) in enumerate(entries):
        bit = 1 << index
        if ellipsis_mask & bit:
            axis = x.rank - sum(not new_axis_mask >> i & 1 for i in range(index + 1, len(entries)))
        elif new_axis_mask & bit:
            x, axis = op.unsqueeze(x, axes=(axis,)), axis + 1
        elif shrink_axis_mask & bit:
            at = (0 if step > 0 else -1) if begin_mask & bit else start
            x = op.squeeze(part(op, x, at, at + 1 or None, axis), axes=(axis,))
        else:
            first = None if begin_mask & bit else start
            if offset:  # `end` counts from the start
                stop += slice(first, None, step).indices(x.shape[axis])[0]
            last = None if end_mask & bit else stop
            if (first, last, step) != (None, None, 1):
                x = op.slice(x, axis=axis, start=first, stop=last, step=step)
            axis += 1
    return x


def _pairs(paddings: Value) -> list[Ints]:
    numbers = ints(paddings)
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def padded(op: Builder, x: Value, pads: list[Ints], value: Value | None) -> Value:
    if value is None or value.const is not None:
        return op.pad(x, pads=pads, value=value.array.item() if value else 0)
    inside = op.pad(filled(op, x.shape, True, bool), pads=pads)
    return op.where(inside, op.pad(x, pads=pads), op.reshape(value, shape=()))


def dilated(op: Builder, x: Value, steps: list[int], value: Value) -> Value:
    for axis, step in enumerate(steps):
        if step != 1 and (size := x.shape[axis]):
            at = positions((size - 1) * step + 1, axis, x.rank)
            spread = op.gather(x, at.reshape(-1) // step, axis=axis)
            x = op.where(at % step == 0, spread, op.reshape(value, shape=()))
    return x


def _reverse(op: Builder, x: Value, axes: Value) -> Value:
    for axis in ints(axes):
        x = op.slice(x, axis=axis, step=-1)
    return x


def _space_to_batch(op: Builder, x: Value, block: Value, paddings: Value) -> Value:
    blocks, n = ints(block), block.size
    x = op.pad(x, pads=[(0, 0), *_pairs(paddings), *[(0, 0)] * (x.rank - 1 - n)])
    coarse = [size // each for size, each in zip(x.shape[1:], blocks, strict=False)]
    batch, rest = x.shape[0], x.shape[1 + n :]
    cut = [size for pair in zip(coarse, blocks, strict=True) for size in pair]
    x = op.reshape(x, shape=(batch, *cut, math.prod(rest)))
    x = op.transpose(x, perm=(*range(2, 2 * n + 1, 2), 0, *range(1, 2 * n + 2, 2)))
    return op.reshape(x, shape=(batch * math.prod(blocks), *coarse, *rest))


def _batch_to_space(op: Builder, x: Value, block: Value, crops: Value) -> Value:
    blocks, n = ints(block), block.size
    batch, coarse, rest = x.shape[0] // math.prod(blocks), x.shape[1 : 1 + n], x.shape[1 + n :]
    x = op.reshape(x, shape=(*blocks, batch, *coarse, math.prod(rest)))
    x = op.transpose(x, perm=(n, *[a for i in range(n) for a in (n + 1 + i, i)], 2 * n + 1))
    x = op.reshape(x, shape=(batch, *np.multiply(coarse, blocks).tolist(), *rest))
    for axis, (before, after) in enumerate(_pairs(crops), 1):
        x = part(op, x, before, x.shape[axis] - after, axis)
    return x


def _depth_to_space(op: Builder, x: Value, *, block_size: int) -> Value:
    (n, h, w, c), b = x.shape, block_size
    x = op.transpose(op.reshape(x, shape=(n, h, w, b, b, c // b**2)), perm=(0, 1, 3, 2, 4, 5))
    return op.reshape(x, shape=(n, h * b, w * b, c // b**2))


def _space_to_depth(op: Builder, x: Value, *, block_size: int) -> Value:
    (n, h, w, c), b = x.shape, block_size
    x = op.transpose(op.reshape(x, shape=(n, h // b, b, w // b, b, c)), perm=(0, 1, 3, 2, 4, 5))
    return op.reshape(x, shape=(n, h // b, w // b, c * b * b))


def _set_diagonal(op: Builder, x: Value, diagonal: Value) -> Value:
    *_, rows, columns = x.shape
    at = np.minimum(positions(rows, 0, 2), diagonal.shape[-1] - 1)
    is_on = op.equal(positions(rows, 0, 2), positions(columns, 1, 2))
    return op.where(is_on, op.gather(diagonal, at, axis=-1), x)


OPERATORS: dict[str, Callable[..., Any]] = {
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_ARGS": lambda op, a, b: op.const(np.broadcast_shapes(ints(a), ints(b)), a.dtype),
    "BROADCAST_TO": lambda op, x, shape: op.broadcast(x, shape=ints(shape)),
    "CONCATENATION": lambda op, *parts, axis=0: (
        op.concat(*parts, axis=axis) if parts[0].rank else stack(op, *parts)
    ),
    "DEPTH_TO_SPACE": _depth_to_space,
    "DILATE": lambda op, x, steps, value: dilated(op, x, ints(steps), value),
    "EXPAND_DIMS": lambda op, x, axis: op.unsqueeze(x, axes=(integer(axis),)),
    "FILL": lambda op, shape, value: op.broadcast(op.reshape(value, shape=()), shape=ints(shape)),
    "MATRIX_DIAG": lambda op, x: _set_diagonal(
        op, filled(op, (*x.shape, x.shape[-1]), 0, x.dtype), x
    ),
    "MATRIX_SET_DIAG": _set_diagonal,
    "MIRROR_PAD": lambda op, x, paddings, *, mode="REFLECT": op.pad(
        x, pads=_pairs(paddings), mode=mode.lower()
    ),
    "PACK": stack,
    "PAD": lambda op, x, paddings, value=None: padded(op, x, _pairs(paddings), value),
    "PADV2": lambda op, x, paddings, value=None: padded(op, x, _pairs(paddings), value),
    "RANGE": lambda op, start, limit, delta: op.arange(start, limit, delta),
    "RANK": lambda op, x: op.const(x.rank, np.int32),
    "RESHAPE": _reshape,
    "REVERSE_V2": _reverse,
    "SHAPE": lambda op, x, *, dtypes: as_dtype(op, op.shape(x), dtypes[0]),
    "SLICE": _slice,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": _space_to_depth,
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "SQUEEZE": _squeeze,
    "STRIDED_SLICE": _strided_slice,
    "TILE": lambda op, x, repeats: op.tile(x, np.array(ints(repeats), np.int64)),
    "TRANSPOSE": lambda op, x, perm: op.transpose(
        x, perm=[normal_axis(axis, x.rank) for axis in ints(perm)]
    ),
    "UNPACK": _unpack,
    "ZEROS_LIKE": lambda op, x: filled(op, x.shape, 0, x.dtype),
}
