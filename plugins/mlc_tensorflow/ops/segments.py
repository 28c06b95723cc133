"""Ops that combine the rows which share an id."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlc_ir import Builder, Value

from .common import LARGEST, Rule, cast, filled, i64, length, trailing, vector


def _start(dtype: np.dtype[Any], reduction: str) -> Any:
    """What an empty segment gives. For floats, that is finite."""
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]


def _combined(op: Builder, x: Value, ids: Value, count: Value, reduction: str, start: Any) -> Value:
    """Rows with a negative id go to a spare first segment, which is dropped."""
    row = op.slice(op.shape(x), axis=0, start=ids.rank)
    base = filled(op, start, x.dtype, vector(op, i64(op, count) + 1, row))
    at = op.unsqueeze(op.maximum(i64(op, ids) + 1, 0), axes=(-1,))
    return op.slice(op.scatter_nd(base, at, x, reduction=reduction), axis=0, start=1)


def unsorted(reduction: str) -> Rule:
    def rule(op: Builder, x: Value, ids: Value, count: Value, *, T: str) -> Value:
        narrow = LARGEST.get(T)
        start = _start(x.dtype, reduction)
        start = np.clip(start, -narrow, narrow) if narrow else start
        return _combined(op, x, ids, count, reduction, start)

    return rule


def _sizes(op: Builder, x: Value, ids: Value, count: Value) -> Value:
    """How many rows each segment has, shaped to broadcast with the result."""
    ones = filled(op, 1, np.int64, op.shape(ids))
    return trailing(op, _combined(op, ones, ids, count, "add", 0), x.rank)


def sorted_(kind: str) -> Rule:
    """An empty segment gives 0, or 1 for a product."""

    def rule(op: Builder, x: Value, ids: Value, count: Value | None = None) -> Value:
        count = count or op.reduce_max(vector(op, -1, ids)) + 1
        reduction = "add" if kind in ("mean", "sqrt_n") else kind
        start = _start(x.dtype, reduction)
        if kind in ("max", "min") and x.dtype.kind == "f":
            start = np.sign(start) * np.inf
        y = _combined(op, x, ids, count, reduction, start)
        if kind in ("add", "mul"):
            return y
        sizes = _sizes(op, x, ids, count)
        if kind in ("max", "min"):
            return op.where(sizes > 0, y, 0)
        divisor = cast(op, op.maximum(sizes, 1), x.dtype)
        return y / (op.sqrt(divisor) if kind == "sqrt_n" else divisor)

    return rule


def sparse(kind: str) -> Rule:
    return lambda op, x, rows, *rest: sorted_(kind)(op, op.gather(x, rows), *rest)


def _count(op: Builder, bins: Value, weights: Value, size: Value) -> Value:
    """Without weights, each entry counts once."""
    weights = op.reshape(weights, shape=(-1,))
    weights = weights if weights.size else filled(op, 1, weights.dtype, vector(op, op.size(bins)))
    return _combined(op, weights, vector(op, bins), size, "add", 0)


def bincount(op: Builder, x: Value, size: Value, weights: Value) -> Value:
    return _count(op, op.where(x < size, x, -1), weights, size)


def dense_bincount(
    op: Builder, x: Value, size: Value, weights: Value, *, binary_output: bool
) -> Value:
    """A matrix is counted row by row."""
    weights = op.const([], weights.dtype) if binary_output else weights
    if x.rank < 2:
        y = bincount(op, x, size, weights)
    else:
        x, size, rows = i64(op, x), i64(op, size), length(op, x)
        bins = op.where(x < size, x + trailing(op, op.arange(0, rows, 1), 2) * size, -1)
        y = _count(op, bins, weights, rows * size)
        y = op.reshape_to(y, vector(op, rows, size), allowzero=True)
    return op.minimum(y, 1) if binary_output else y
