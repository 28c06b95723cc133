"""Ops that pick or place elements by index."""

from __future__ import annotations

import contextlib

import numpy as np

from mlc_ir import Array, Builder, NotStatic, Value, normal_axis

from .common import (
    Rule,
    entries,
    filled,
    i64,
    ints,
    length,
    move_axis,
    on_arrays,
    size_of,
    vector,
)

END = np.iinfo(np.int64).max


def slice_(op: Builder, x: Value, begin: Value, size: Value) -> Value:
    begin, size = i64(op, begin), i64(op, size)
    return op.slice_by(_settled(op, x, begin, size), begin, op.where(size < 0, END, begin + size))


def _settled(op: Builder, x: Value, begin: Value, size: Value) -> Value:
    """A constant in the place of a computed shape, if the sizes to be taken from it are known."""
    if x.const is None and x.dtype.kind == "i" and x.type.is_static and x.rank == 1:
        with contextlib.suppress(NotStatic):
            known, (start,), (count,) = entries(x), ints(begin), ints(size)
            if None not in known[start:][: count if count >= 0 else None]:
                return op.const([entry or 0 for entry in known], x.dtype)
    return x


def strided_slice(
    op: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    """Python's indexing. Each mask has one bit for each entry of the index."""
    steps, axis = ints(strides), 0
    for entry, step in enumerate(steps):
        bit = 1 << entry
        if ellipsis_mask & bit:
            axis = x.rank - sum(~new_axis_mask >> i & 1 for i in range(entry + 1, len(steps)))
        elif new_axis_mask & bit:
            x, axis = op.unsqueeze(x, axes=(axis,)), axis + 1
        elif shrink_axis_mask & bit:
            x = _element(op, x, axis, _entry(op, begin, entry))
        else:
            start = None if begin_mask & bit else _entry(op, begin, entry)
            stop = None if end_mask & bit else _entry(op, end, entry)
            x, axis = _span(op, x, axis, start, stop, step), axis + 1
    return x


def _entry(op: Builder, index: Value, entry: int) -> Value:
    known = entries(index)[entry]
    return op.gather(i64(op, index), entry) if known is None else op.const(known, np.int64)


def _element(op: Builder, x: Value, axis: int, at: Value) -> Value:
    if at.const is None:
        return op.gather(x, at, axis=axis)
    x, start = _settled(op, x, at, op.const(1)), at.array.item()
    return op.squeeze(op.slice(x, axis=axis, start=start, stop=start + 1 or None), axes=(axis,))


def _span(
    op: Builder, x: Value, axis: int, start: Value | None, stop: Value | None, step: int
) -> Value:
    if step > 0 and any(bound and bound.const is None for bound in (start, stop)):
        return op.slice_by(x, *(vector(op, v) for v in (start or 0, stop or END, axis, step)))
    first, last = (bound.array.item() if bound else None for bound in (start, stop))
    if (first, last, step) == (None, None, 1):
        return x
    if step == 1 and x.type.is_static and x.rank == 1:
        taken = range(x.size)[first:last]
        x = _settled(op, x, op.const(taken.start), op.const(len(taken)))
    return op.slice(x, axis=axis, start=first, stop=last, step=step)


def gather(
    op: Builder, x: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0
) -> Value:
    indices = indices if indices.dtype in (np.int32, np.int64) else i64(op, indices)
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    at = axis.array.item() if axis else batch
    if not batch:
        return op.gather(x, indices, axis=at)
    at = normal_axis(at, x.rank) or batch
    column = op.unsqueeze(i64(op, indices), axes=(-1,))
    y = op.gather_nd(move_axis(op, x, at, batch), column, batch_dims=batch)
    after = indices.rank + at - batch  # the axes before `at` go back in front of the picked ones
    perm = (*range(batch), *range(indices.rank, after), *range(batch, indices.rank))
    return op.transpose(y, perm=(*perm, *range(after, y.rank)))


def gather_nd(op: Builder, x: Value, indices: Value) -> Value:
    if size_of(indices, -1) == 0:
        return op.broadcast(x, shape=indices.shape[:-1] + x.shape)
    return op.gather_nd(x, i64(op, indices))


def scatter(reduction: str) -> Rule:
    return lambda op, x, at, updates: op.scatter_nd(x, i64(op, at), updates, reduction=reduction)


def scatter_sub(op: Builder, x: Value, indices: Value, updates: Value) -> Value:
    return scatter("add")(op, x, indices, -updates)


def scatter_into_zeros(op: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    return scatter("add")(op, filled(op, 0, updates.dtype, i64(op, shape)), indices, updates)


def where(op: Builder, x: Value) -> Value:
    return op.transpose(op.non_zero(x), perm=(1, 0))


def invert_permutation(op: Builder, x: Value) -> Value:
    places = op.arange(0, length(op, x), 1)
    return scatter("none")(op, places, op.unsqueeze(x, axes=(1,)), places)


def partition(op: Builder, x: Value, parts: Value, *, num_partitions: int) -> list[Value]:
    x, parts = (op.unsqueeze(each, axes=(0,)) for each in (x, parts))  # `parts` may be a scalar
    return [op.gather_nd(x, where(op, op.equal(parts, i))) for i in range(num_partitions)]


def stitch(op: Builder, *operands: Value) -> Value:
    """The operands are some tensors of indices, then as many of data. The later row wins."""
    indices, data = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    row = op.slice(op.shape(data[0]), axis=0, start=indices[0].rank)
    count = op.reduce_max(vector(op, -1, *indices)) + 1
    y = filled(op, 0, data[0].dtype, vector(op, count, row))
    for at, rows in zip(indices, data, strict=True):
        y = scatter("none")(op, y, op.unsqueeze(at, axes=(-1,)), rows)
    return y


@on_arrays
def list_difference(x: Array, y: Array) -> tuple[Array, Array]:
    kept = np.flatnonzero(~np.isin(x, y))
    return x[kept], kept
