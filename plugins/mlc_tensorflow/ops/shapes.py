"""Ops that make shapes, or arrange elements by them."""

from __future__ import annotations

import math

import numpy as np

from mlc_ir import Builder, MlcError, Value, normal_axis

from .common import (
    Ints,
    Rule,
    cast,
    filled,
    i64,
    ints,
    length,
    move_axis,
    size_of,
    trailing,
    vector,
)


def rank(op: Builder, x: Value) -> Value:
    return op.const(x.rank)


def shapes(op: Builder, *tensors: Value) -> list[Value]:
    return [op.shape(x) for x in tensors]


def broadcast_shapes(op: Builder, a: Value, b: Value) -> Value:
    most = max(a.size, b.size)
    a, b = (op.pad(x, pads=[(most - x.size, 0)], value=1) for x in (a, b))
    return op.where(op.equal(a, 1), b, a)


def reshape(op: Builder, x: Value, shape: Value) -> Value:
    if shape.const is not None and {0, -1} <= set(sizes := ints(shape)):
        rest = math.prod(filter(None, x.shape)) // -math.prod(filter(None, sizes))
        return op.reshape(x, shape=[rest if size < 0 else size for size in sizes])
    return op.reshape_to(x, vector(op, shape), allowzero=True)


def expand_dims(op: Builder, x: Value, axis: Value) -> Value:
    return op.unsqueeze(x, axes=ints(axis))


def squeeze(op: Builder, x: Value, *, squeeze_dims: Ints) -> Value:
    return op.squeeze(x, axes=sorted({normal_axis(a, x.rank) for a in squeeze_dims}) or None)


def transpose(op: Builder, x: Value, perm: Value) -> Value:
    return op.transpose(x, perm=[normal_axis(axis, perm.size) for axis in ints(perm)])


def broadcast_to(op: Builder, x: Value, shape: Value) -> Value:
    return op.expand_to(x, vector(op, shape))


def fill(op: Builder, shape: Value, x: Value) -> Value:
    return broadcast_to(op, op.reshape(x, shape=()), shape)


def full_like(number: int) -> Rule:
    return lambda op, x: filled(op, number, x.dtype, op.shape(x))


def tile(op: Builder, x: Value, repeats: Value) -> Value:
    return op.tile(x, i64(op, repeats))


def arange(op: Builder, start: Value, limit: Value, step: Value) -> Value:
    start, limit, step = (op.reshape(x, shape=()) for x in (start, limit, step))
    if start.dtype.kind != "f":
        return op.arange(start, limit, step)
    # The count is rounded in the operands' own precision.
    count = i64(op, op.ceil(op.abs((limit - start) / step)))
    return start + cast(op, op.arange(0, count, 1), start.dtype) * step


def concat(op: Builder, *operands: Value) -> Value:
    *parts, axis = operands
    return op.concat(*parts, axis=axis.array.item())


def concat_axis_first(op: Builder, axis: Value, *parts: Value) -> Value:
    return concat(op, *parts, axis)


def pack(op: Builder, *parts: Value, axis: int) -> Value:
    rows = [op.unsqueeze(part, axes=(axis,)) for part in parts]
    return op.concat(*rows, axis=axis) if rows[1:] else rows[0]


def unpack(op: Builder, x: Value, *, num: int, axis: int) -> list[Value]:
    parts = op.emit("split", [x], {"axis": axis, "sizes": [1] * num})
    return [op.squeeze(part, axes=(axis,)) for part in parts]


def split(op: Builder, axis: Value, x: Value, *, num_split: int) -> list[Value]:
    size = length(op, x, axis.array.item())
    sizes = op.broadcast(size / num_split, shape=(num_split,))
    return split_sizes(op, x, sizes, axis, num_split=num_split)


def split_sizes(op: Builder, x: Value, sizes: Value, axis: Value, *, num_split: int) -> list[Value]:
    """One size may be -1, for what is left."""
    sizes, at = i64(op, sizes), axis.array.item()
    if sizes.const is None or -1 in sizes.const:
        sizes = op.where(sizes < 0, length(op, x, at) - op.reduce_sum(sizes) - 1, sizes)
    return op.emit("split_by", [x, sizes], {"axis": at, "num_outputs": num_split})


def pad(
    op: Builder, x: Value, pads: Value, value: Value | None = None, *, mode: str = "constant"
) -> Value:
    flat = vector(op, op.transpose(pads, perm=(1, 0)))
    return op.pad_by(x, flat, value, mode=mode.lower())


def reverse(op: Builder, x: Value, axes: Value) -> Value:
    for axis in ints(axes):
        x = op.slice(x, axis=axis, step=-1)
    return x


def reverse_sequence(
    op: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int
) -> Value:
    time, batch = normal_axis(seq_dim, x.rank), normal_axis(batch_dim, x.rank)
    perm = [time, batch, *(axis for axis in range(x.rank) if axis not in (time, batch))]
    y = op.reverse_sequence(op.transpose(x, perm=perm), i64(op, lengths))
    return op.transpose(y, perm=np.argsort(perm).tolist())


def roll(op: Builder, x: Value, shifts: Value, axes: Value) -> Value:
    for by, axis in zip(ints(shifts), ints(axes), strict=True):
        cut = -by % max(size_of(x, axis), 1)
        ends = op.slice(x, axis=axis, start=cut), op.slice(x, axis=axis, stop=cut)
        x = op.concat(*ends, axis=axis)
    return x


def one_hot(op: Builder, at: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    places = op.arange(0, i64(op, depth), 1)
    places = places if axis == -1 else trailing(op, places, at.rank + 1 - axis)
    return op.where(op.equal(op.unsqueeze(i64(op, at), axes=(axis,)), places), on, off)


def blockwise(name: str) -> Rule:
    """DepthToSpace or SpaceToDepth."""

    def rule(op: Builder, x: Value, *, block_size: int, data_format: str) -> Value:
        channels = data_format.index("C")
        (y,) = op.emit(name, [move_axis(op, x, channels, 1)], {"blocksize": block_size})
        return move_axis(op, y, 1, channels)

    return rule


def pad_spatial(op: Builder, x: Value, pads: Value) -> Value:
    """Pads the axes that follow the batch. A negative pad crops."""
    count = size_of(pads, 0)
    return pad(op, x, op.pad(i64(op, pads), pads=[(1, x.rank - 1 - count), (0, 0)]))


def space_to_batch(op: Builder, x: Value, block: Value, pads: Value) -> Value:
    x, steps = pad_spatial(op, x, pads), ints(block)
    if math.prod(steps) == 1:
        return x
    n, (batch, *sizes) = len(steps), x.shape
    coarse = [size // step for size, step in zip(sizes, steps, strict=False)]
    pairs = [size for pair in zip(coarse, steps, strict=True) for size in pair]
    x = op.reshape(x, shape=(batch, *pairs, *sizes[n:]))
    perm = (*range(2, 2 * n + 1, 2), 0, *range(1, 2 * n, 2), *range(2 * n + 1, x.rank))
    shape = (batch * math.prod(steps), *coarse, *sizes[n:])
    return op.reshape(op.transpose(x, perm=perm), shape=shape)


def batch_to_space(op: Builder, x: Value, block: Value, crops: Value) -> Value:
    if math.prod(steps := ints(block)) == 1:
        return pad_spatial(op, x, -crops)
    stacked, *sizes = x.shape
    n, (batch, rest) = len(steps), divmod(stacked, math.prod(steps))
    if rest:
        raise MlcError(f"a batch of {stacked} is no multiple of the block {steps}")
    x = op.reshape(x, shape=(*steps, batch, *sizes))
    pairs = [axis for i in range(n) for axis in (n + 1 + i, i)]
    x = op.transpose(x, perm=(n, *pairs, *range(2 * n + 1, x.rank)))
    fine = [size * step for size, step in zip(sizes, steps, strict=False)]
    return pad_spatial(op, op.reshape(x, shape=(batch, *fine, *sizes[n:])), -crops)
