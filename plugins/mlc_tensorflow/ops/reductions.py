"""Reductions, running totals, orderings and losses."""

from __future__ import annotations

import numpy as np

from mlc_ir import Builder, Value, normal_axis

from .common import Rule, cast, i64, ints, length, vector


def reduction(formula: Rule) -> Rule:
    """`formula(op, x, axes=, keepdims=)` does the work."""

    def rule(op: Builder, x: Value, axes: Value, *, keep_dims: bool) -> Value:
        for axis in (listed := ints(axes)):
            normal_axis(axis, x.rank)
        return formula(op, x, axes=listed, keepdims=keep_dims) if listed else x

    return rule


def reduce(name: str) -> Rule:
    return reduction(lambda op, x, **attrs: op.emit(name, [x], attrs))


def reduce_truths(name: str) -> Rule:
    """As floats, for which the backends have kernels."""
    return reduction(lambda op, x, **attrs: op.emit(name, [cast(op, x, "f4")], attrs)[0] > 0)


@reduction
def mean(op: Builder, x: Value, axes: list[int], keepdims: bool) -> Value:
    """Small integers are summed without overflow."""
    wide = x if x.dtype.kind == "f" or x.dtype.itemsize == 8 else i64(op, x)
    return op.reduce_mean(wide, axes=axes, keepdims=keepdims)


def euclidean_norm(op: Builder, x: Value, axes: Value, *, keep_dims: bool) -> Value:
    total = op.reduce_sum(x * x, axes=ints(axes), keepdims=keep_dims) if axes.size else x * x
    return op.sqrt(total if x.dtype.kind == "f" else cast(op, total, np.float64))


def l2_loss(op: Builder, x: Value) -> Value:
    return op.reduce_sum(x * x, keepdims=False) / 2


def position_of(name: str) -> Rule:
    def rule(op: Builder, x: Value, axis: Value) -> list[Value]:
        x = cast(op, x, np.int32) if x.dtype == bool else x
        return op.emit(name, [x], {"axis": axis.array.item(), "keepdims": False})

    return rule


def running(name: str) -> Rule:
    def rule(op: Builder, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> list[Value]:
        return op.emit(name, [x, axis], {"exclusive": exclusive, "reverse": reverse})

    return rule


def top_k(op: Builder, x: Value, k: Value) -> list[Value]:
    return op.top_k(x, vector(op, k))


def unique_with_counts(op: Builder, x: Value) -> list[Value]:
    values, _, places, counts = op.unique(x, sorted=False)
    return [values, places, counts]


def unique(op: Builder, x: Value) -> list[Value]:
    return unique_with_counts(op, x)[:2]


def cross_entropy(op: Builder, logits: Value, labels: Value) -> list[Value]:
    logits = op.expand_to(logits, op.shape(labels))
    loss = op.reduce_sum(labels * -op.log_softmax(logits), axes=(1,), keepdims=False)
    return [loss, op.softmax(logits) - labels]


def sparse_cross_entropy(op: Builder, logits: Value, labels: Value) -> list[Value]:
    column = op.unsqueeze(i64(op, labels), axes=(1,))
    loss = -op.gather_nd(op.log_softmax(logits), column, batch_dims=1)
    is_label = op.equal(column, op.arange(0, length(op, logits, 1), 1))
    return [loss, op.softmax(logits) - cast(op, is_label, logits.dtype)]
