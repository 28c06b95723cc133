"""Norms, positions of extremes, running totals, and contractions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ..builder import Builder
from ..errors import MlcError
from ..graph import Value
from ..op import INLINE, Op, composite, primitive
from ..types import Array, Type
from .common import Ints, as_dtype, as_float, distinct_axes, same_rank, same_type, with_size


def _reduced_type(x: Value, *_: Any, keepdims: bool, **__: Any) -> Type:
    return same_rank(x) if keepdims else Type(x.type.dtype)


@composite(INLINE, fallback=_reduced_type)
def reduce_by(
    op: Builder,
    x: Value,
    axes: Value | None = None,
    *,
    kind: str,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> list[Value]:
    """The reduction named `kind`, with its axes as an operand."""
    listed = distinct_axes(x, axes) or (() if noop_with_empty_axes else None)
    return op.emit(kind, [x], {"axes": listed, "keepdims": keepdims})


def _reduction(name: str, meaning: str, formula: Callable[..., Value]) -> Op:
    """`formula(op, x, total)` gives the result, where `total` sums over the axes."""

    def reduce(op: Builder, x: Value, *, axes: Ints | None = None, keepdims: bool = True) -> Value:
        def total(terms: Value) -> Value:
            return op.reduce_sum(terms, axes=axes, keepdims=keepdims)

        is_exact = x.dtype.kind in "iu" and name in ("reduce_l1", "reduce_sum_square")
        return as_dtype(op, formula(op, x if is_exact else as_float(op, x), total), x.dtype)

    reduce.__name__, reduce.__doc__ = name, f"`{meaning}` over `axes`, as for `reduce_sum`."
    return composite()(reduce)


OPS = [
    _reduction("reduce_l1", "sum(abs(x))", lambda op, x, total: total(op.abs(x))),
    _reduction("reduce_l2", "sqrt(sum(x * x))", lambda op, x, total: op.sqrt(total(x * x))),
    _reduction("reduce_sum_square", "sum(x * x)", lambda op, x, total: total(x * x)),
    _reduction("reduce_log_sum", "log(sum(x))", lambda op, x, total: op.log(total(x))),
]


@composite()
def reduce_log_sum_exp(
    op: Builder, x: Value, *, axes: Ints | None = None, keepdims: bool = True
) -> Value:
    """`log(reduce_sum(exp(x)))`, without overflow."""
    wide = as_float(op, x)
    top = op.reduce_max(wide, axes=axes)
    top = op.where(op.abs(top) < math.inf, top, 0)  # inf - inf would be NaN
    y = op.log(op.reduce_sum(op.exp(wide - top), axes=axes)) + top
    return as_dtype(op, y if keepdims else op.squeeze(y, axes=axes), x.dtype)


def _arg_type(x: Value, *, axis: int, keepdims: bool, **_: Any) -> Type:
    dims = with_size(x, axis, 1).shape
    if dims is not None and not keepdims:
        dims = dims[:axis] + dims[axis:][1:]
    return Type(np.int64, dims)


@primitive(infer=_arg_type)
def arg_max(
    x: Array, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
) -> Array:
    """The index of the largest element along `axis`: the first, unless `select_last_index`."""
    at = np.argmax(np.flip(x, axis) if select_last_index else x, axis, keepdims=keepdims)
    return np.asarray(x.shape[axis] - 1 - at if select_last_index else at, np.int64)


@primitive(infer=_arg_type)
def arg_min(
    x: Array, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
) -> Array:
    """The index of the smallest element along `axis`: the first, unless `select_last_index`."""
    at = np.argmin(np.flip(x, axis) if select_last_index else x, axis, keepdims=keepdims)
    return np.asarray(x.shape[axis] - 1 - at if select_last_index else at, np.int64)


def running(combine: np.ufunc, x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    rows = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    if exclusive:
        rows = np.concatenate([np.full_like(rows[:1], combine.identity), rows[:-1]])
    wide = np.float32 if x.dtype.kind in "fV" and x.itemsize < 4 else x.dtype
    totals = combine.accumulate(rows, dtype=wide).astype(x.dtype, copy=False)
    return np.moveaxis(totals[:: -1 if reverse else 1], 0, axis)


@primitive(infer=same_type)
def cum_sum(x: Array, axis: Array, *, exclusive: bool = False, reverse: bool = False) -> Array:
    """Running sums along `axis`. `exclusive` leaves out each element's own term."""
    return running(np.add, x, axis.item(), exclusive, reverse)


@primitive(infer=same_type)
def cum_prod(x: Array, axis: Array, *, exclusive: bool = False, reverse: bool = False) -> Array:
    """Running products along `axis`. `exclusive` leaves out each element's own factor."""
    return running(np.multiply, x, axis.item(), exclusive, reverse)


@primitive(infer=lambda x: Type(x.type.dtype, x.dims[:-2]))
def det(x: Array) -> Array:
    """The determinant of each matrix in the last two axes."""
    return np.asarray(np.linalg.det(x.astype(np.float64))).astype(x.dtype)


Term = tuple[Value, list[Any]]  # an operand of einsum, and a label for each of its axes


def _labels(text: str, rank: int) -> list[Any]:
    """Letters, and for an ellipsis the numbers -n to -1."""
    before, dots, after = text.partition("...")
    labels = [*before, *(range(len(before + after) - rank, 0) if dots else ()), *after]
    if len(labels) != rank:
        raise MlcError(f"the term {text!r} does not fit a rank of {rank}")
    return labels


def _arranged(op: Builder, term: Term, *groups: list[Any]) -> Value:
    """The operand with one axis for each group of labels, summed over its other labels."""
    x, labels = term
    kept = [labels.index(label) for group in groups for label in group]
    rest = [axis for axis in range(x.rank) if axis not in kept]
    shape = [math.prod(x.shape[labels.index(label)] for label in group) for group in groups]
    x = op.reduce_sum(x, axes=rest) if rest else x
    return op.reshape(op.transpose(x, perm=kept + rest), shape=shape)


def _distinct(op: Builder, term: Term, sizes: dict[Any, int]) -> Term:
    """The operand at full size, with the diagonal of any axes that share a label."""
    x, labels = term
    shape, distinct = tuple(sizes[label] for label in labels), list(dict.fromkeys(labels))
    x = x if x.shape == shape else op.broadcast(x, shape=shape)
    if len(distinct) == len(labels):
        return x, labels
    grid = np.indices([sizes[label] for label in distinct], sparse=True)
    at = np.ravel_multi_index([grid[distinct.index(label)] for label in labels], shape)
    return op.gather(op.reshape(x, shape=(-1,)), at), distinct


@composite()
def einsum(op: Builder, *operands: Value, equation: str) -> Value:
    """NumPy's `einsum`. One batched matrix product for each operand after the first."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [(x, _labels(text, x.rank)) for x, text in zip(operands, left.split(","), strict=True)]
    pairs = [pair for x, labels in terms for pair in zip(labels, x.shape, strict=True)]
    sizes = dict(sorted(pairs, key=lambda pair: pair[1] != 1))  # a size of 1 broadcasts
    if not arrow:
        right = "..." + "".join(sorted(c for c, n in Counter(left).items() if n == 1 and c != ","))
    dots = sum(isinstance(label, int) for label in sizes)
    wanted = _labels(right, len(right) - 3 + dots if "..." in right else len(right))
    a, *rest = (_distinct(op, term, sizes) for term in terms)
    while rest:
        b = rest.pop(0)
        later = {*wanted, *(label for _, labels in rest for label in labels)}
        batch = [label for label in a[1] if label in b[1] and label in later]
        inner = [label for label in a[1] if label in b[1] and label not in later]
        rows, columns = ([k for k in t[1] if k in later and k not in batch] for t in (a, b))
        y = _arranged(op, a, batch, rows, inner) @ _arranged(op, b, batch, inner, columns)
        labels = batch + rows + columns
        a = op.reshape(y, shape=[sizes[label] for label in labels]), labels
    return _arranged(op, a, *[[label] for label in wanted])
