"""Sparse tensors, which are indices, values and a shape; and ops that give them."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np

from mlc_ir import Array, Builder, Value

from .common import i64, on_arrays, trailing

SET_OPERATIONS = {
    "a-b": operator.sub,
    "b-a": lambda a, b: b - a,
    "intersection": operator.and_,
    "union": operator.or_,
}


def to_dense(op: Builder, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    indices = trailing(op, i64(op, indices), 2)
    values = op.expand_to(values, op.slice(op.shape(indices), axis=0, stop=1))
    return op.scatter_nd(op.expand_to(default, i64(op, shape)), indices, values)


@on_arrays
def reshape(indices: Array, old: Array, new: Array) -> tuple[Array, Array]:
    new = np.where(new < 0, math.prod(old) // max(-math.prod(new), 1), new)
    if not len(indices):
        return np.zeros((0, len(new)), np.int64), new
    return np.stack(np.unravel_index(np.ravel_multi_index(tuple(indices.T), old), new), 1), new


@on_arrays
def fill_empty_rows(
    indices: Array, values: Array, shape: Array, default: Array
) -> tuple[Array, ...]:
    """The indices and values, which rows were empty, and where each old entry went."""
    is_empty = np.ones(shape[0], bool)
    is_empty[indices[:, 0]] = False
    added = np.zeros((is_empty.sum(), len(shape)), np.int64)
    added[:, 0] = np.flatnonzero(is_empty)
    every, filled = np.vstack([indices, added]), np.append(values, np.full(len(added), default))
    order = np.argsort(every[:, 0], kind="stable")
    return every[order], filled[order], is_empty, np.argsort(order)[: len(values)]


def _from_rows(rows: list[list[Any]], batch: tuple[int, ...], dtype: Any) -> tuple[Array, ...]:
    """The sparse tensor whose last axis holds these lists."""
    places = zip(np.ndindex(batch), rows, strict=True)
    indices = [(*at, column) for at, row in places for column in range(len(row))]
    shape = np.array([*batch, max(map(len, rows), default=0)])
    values = np.array([*itertools.chain(*rows)], dtype)
    return np.array(indices, np.int64).reshape(-1, len(shape)), values, shape


@on_arrays
def combine_sets(a: Array, b: Array, *, set_operation: str) -> tuple[Array, ...]:
    combine, batch = SET_OPERATIONS[set_operation], a.shape[:-1]
    rows = [sorted(combine(set(a[at]), set(b[at]))) for at in np.ndindex(batch)]
    return _from_rows(rows, batch, a.dtype)


@on_arrays
def ctc_greedy_decode(
    logits: Array, lengths: Array, *, merge_repeated: bool, blank_index: int
) -> tuple[Array, ...]:
    """`logits` is [time, batch, classes]. The last result is minus the sum of the best ones."""
    rows, costs = [], np.zeros((len(lengths), 1), logits.dtype)
    for index, count in enumerate(lengths):
        best, costs[index] = logits[:count, index].argmax(1), -logits[:count, index].max(1).sum()
        labels = [label for label, _ in itertools.groupby(best)] if merge_repeated else best
        rows.append([label for label in labels if label != blank_index % logits.shape[2]])
    return *_from_rows(rows, (len(lengths),), np.int64), costs
