"""Operators that pick or place elements by index."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mlc_ir import Builder, Value, normal_axis

from .common import DTypes, as_dtype, filled, integer, ints, part, positions


def _gather(op: Builder, x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    axis = normal_axis(axis, x.rank)
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    if not batch:
        return op.gather(x, indices, axis=axis)
    moved = op.move_axis(x, source=axis, to=batch)
    y = op.gather_nd(moved, op.unsqueeze(indices, axes=(-1,)), batch_dims=batch)
    # From [batch, indices, between, after] to [batch, between, indices, after].
    between, after = indices.rank, indices.rank + axis - batch
    perm = (*range(batch), *range(between, after), *range(batch, between), *range(after, y.rank))
    return op.transpose(y, perm=perm)


def _hashtable_lookup(op: Builder, wanted: Value, keys: Value, rows: Value) -> list[Value]:
    matches = as_dtype(op, op.equal(op.unsqueeze(wanted, axes=(1,)), keys), np.uint8)
    hits = op.reduce_max(matches, axes=(1,), keepdims=False)
    found = op.gather(rows, op.arg_max(matches, axis=1, keepdims=False))
    return [op.where(op.reshape(hits, shape=(-1, *[1] * (rows.rank - 1))) > 0, found, 0), hits]


def _one_hot(
    op: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0
) -> Value:
    axis = normal_axis(axis, indices.rank + 1)
    classes = positions(integer(depth), axis, indices.rank + 1, indices.dtype)
    on, off = (op.reshape(value, shape=()) for value in (on, off))
    return op.where(op.equal(op.unsqueeze(indices, axes=(axis,)), classes), on, off)


def _scatter_nd(op: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    zeros = filled(op, ints(shape), 0, updates.dtype)
    return op.scatter_nd(zeros, as_dtype(op, indices, np.int64), updates, reduction="add")


def _sparse_to_dense(op: Builder, at: Value, shape: Value, values: Value, default: Value) -> Value:
    at = as_dtype(op, at if at.rank == 2 else op.reshape(at, shape=(-1, 1)), np.int64)
    dense = op.broadcast(op.reshape(default, shape=()), shape=ints(shape))
    return op.scatter_nd(dense, at, op.broadcast(values, shape=at.shape[:1]))


def _segments(op: Builder, x: Value, ids: Value, count: int, reduction: str) -> Value:
    """Rows with a negative id go to a further segment, which is dropped."""
    limits: Any = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    first = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]
    totals = filled(op, (count + 1, *x.shape[ids.rank :]), first, x.dtype)
    at = op.unsqueeze(op.maximum(as_dtype(op, ids, np.int64) + 1, 0), axes=(-1,))
    return part(op, op.scatter_nd(totals, at, x, reduction=reduction), 1, None, axis=0)


def _unsorted(reduction: str) -> Callable[..., Value]:
    return lambda op, x, ids, count: _segments(op, x, ids, integer(count), reduction)


def _top_k(op: Builder, x: Value, k: Value, *, dtypes: DTypes) -> list[Value]:
    values, indices = op.top_k(x, np.array([integer(k)], np.int64))
    return [values, as_dtype(op, indices, dtypes[1])]


def _unique(op: Builder, x: Value, *, dtypes: DTypes) -> list[Value]:
    values, _, places, _ = op.unique(x, sorted=False)
    return [values, as_dtype(op, places, dtypes[1])]


def _update_slice(op: Builder, x: Value, update: Value, starts: Value) -> Value:
    """A start is moved as far as the update needs to fit."""
    inside: Any = None
    for axis, (size, count) in enumerate(zip(x.shape, update.shape, strict=True)):
        if not count:
            return x
        if count != size:
            start = op.clip(as_dtype(op, op.gather(starts, axis), np.int64), 0, size - count)
            at = positions(size, 0, 1) - start
            within = op.clip(at, 0, count - 1)
            update = op.gather(update, within, axis=axis) if count > 1 else update
            hit = op.reshape(op.equal(at, within), shape=(size, *[1] * (x.rank - 1 - axis)))
            inside = op.logical_and(inside, hit) if inside else hit
    return op.where(inside, update, x) if inside else update


OPERATORS: dict[str, Callable[..., Any]] = {
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    "EMBEDDING_LOOKUP": lambda op, indices, table: op.gather(table, indices),
    "GATHER": _gather,
    "GATHER_ND": lambda op, x, indices: op.gather_nd(x, as_dtype(op, indices, np.int64)),
    "HASHTABLE_LOOKUP": _hashtable_lookup,
    "ONE_HOT": _one_hot,
    "REVERSE_SEQUENCE": lambda op, x, lengths, *, seq_dim=0, batch_dim=0: op.reverse_sequence(
        x, as_dtype(op, lengths, np.int64), batch_axis=batch_dim, time_axis=seq_dim
    ),
    "SCATTER_ND": _scatter_nd,
    "SEGMENT_SUM": lambda op, x, ids: _segments(op, x, ids, max(ints(ids), default=-1) + 1, "add"),
    "SPARSE_TO_DENSE": _sparse_to_dense,
    "TOPK_V2": _top_k,
    "UNIQUE": _unique,
    "UNSORTED_SEGMENT_MAX": _unsorted("max"),
    "UNSORTED_SEGMENT_MIN": _unsorted("min"),
    "UNSORTED_SEGMENT_PROD": _unsorted("mul"),
    "UNSORTED_SEGMENT_SUM": _unsorted("add"),
    "WHERE": lambda op, condition: op.transpose(op.non_zero(condition), perm=(1, 0)),
}
