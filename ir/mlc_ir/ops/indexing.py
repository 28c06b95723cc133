"""Ops that pick or place elements by index. NumPy checks every index against its bounds."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builder import Builder
from ..errors import MlcError
from ..graph import Value
from ..op import composite, primitive
from ..types import Array, Type, normal_axis
from .common import along, as_dtype, require, same_type, scalar, with_size


def element_index(indices: Array, axis: int) -> tuple[Array, ...]:
    at: list[Array] = list(np.indices(indices.shape, sparse=True))
    at[axis] = indices
    return tuple(at)


def _elements_type(x: Value, indices: Value, *, axis: int) -> Type:
    require(indices, *[None] * x.rank)
    return Type(x.type.dtype, indices.dims)


def _elements(x: Array, indices: Array, *, axis: int) -> Array:
    return x[element_index(indices, axis)]


@composite(infer=_elements_type, evaluate=_elements)
def gather_elements(op: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    """NumPy's `take_along_axis`.

    With constant indices, as for relative positions, it is a plain gather.
    """
    at = zip(x.shape, element_index(indices.array, axis), strict=True)
    places = np.ravel_multi_index([np.arange(size)[index] for size, index in at], x.shape)
    return op.gather(op.reshape(x, shape=(x.size,)), places)


def _gather_nd_type(x: Value, indices: Value, *, batch_dims: int) -> Type:
    depth = indices.dims[-1]
    if not isinstance(depth, int):
        return Type(x.type.dtype)
    if not (0 <= batch_dims < indices.rank and 0 < depth <= x.rank - batch_dims):
        raise MlcError(f"{indices.type} cannot index {x.type} after {batch_dims} batch axes")
    return Type(x.type.dtype, indices.dims[:-1] + x.dims[batch_dims + depth :])


@primitive(infer=_gather_nd_type)
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    """ONNX's GatherND: the last axis of `indices` holds coordinates in `x`."""
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*batch, *np.moveaxis(indices, -1, 0))]


def scattered(x: Array, at: Any, updates: Array, reduction: str) -> Array:
    y = x.copy()
    if reduction == "none":
        y[at] = updates
    elif reduction == "mean":
        total = scattered(x.astype(object if x.dtype.kind in "iu" else float), at, updates, "add")
        count = scattered(np.ones(x.shape, int), at, np.ones((), int), "add")
        y[...] = total // count if x.dtype.kind in "iu" else total / count
    else:
        ufuncs = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        ufuncs[reduction].at(y, at, updates)  # type: ignore[attr-defined]
    return y


@primitive(infer=same_type)
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    """A copy of `x` with `updates` where `gather_elements` would read.

    `reduction` joins them to what is there: "none", "add", "mul", "max", "min" or "mean".
    """
    return scattered(x, element_index(indices, axis), updates, reduction)


@primitive(infer=same_type)
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    """A copy of `x` with `updates` where `gather_nd` would read. See `scatter_elements`."""
    at = (np.zeros(indices.shape[:-1], int), *np.moveaxis(indices, -1, 0))
    return scattered(x[None], at, updates, reduction)[0]


@primitive(infer=same_type)
def tensor_scatter(
    cache: Array,
    update: Array,
    starts: Array | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Array:
    """ONNX's TensorScatter: `cache` with `update` along `axis`, from each batch entry's start."""
    starts = np.zeros(len(cache), int) if starts is None else starts
    at = starts[:, None] + np.arange(update.shape[axis])
    at = at % cache.shape[axis] if mode == "circular" else np.where(at < 0, cache.shape[axis], at)
    y = cache.copy()
    np.moveaxis(y, axis, 1)[np.arange(len(cache))[:, None], at] = np.moveaxis(update, axis, 1)
    return y


@primitive(infer=same_type)
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    """Reverses the first `lengths[i]` steps of each batch entry `i`."""
    rows = np.moveaxis(x, (time_axis, batch_axis), (0, 1))
    if lengths.shape != rows.shape[1:2] or ((lengths < 0) | (lengths > len(rows))).any():
        raise ValueError(f"each sequence needs one length, from 0 to {len(rows)}")
    steps = np.arange(len(rows))[:, None]
    rows = rows[np.where(steps < lengths, lengths - 1 - steps, steps), np.arange(len(lengths))]
    return np.moveaxis(rows, (0, 1), (time_axis, batch_axis))


def _top_k_types(x: Value, k: Value, *, axis: int, **_: Any) -> list[Type]:
    values = with_size(x, axis, scalar(k))
    if x.type.is_static and not 0 <= (scalar(k) or 0) <= x.shape[axis]:
        raise MlcError(f"it cannot take {scalar(k)} of {x.shape[axis]} elements")
    return [values, Type(np.int64, values.shape)]


@primitive(infer=_top_k_types)
def top_k(x: Array, k: Array, *, axis: int = -1, largest: bool = True) -> tuple[Array, Array]:
    """The `k` largest or smallest elements along `axis`, and their indices.

    Sorted. Of equal elements, the earlier comes first.
    """
    if not 0 <= k.item() <= x.shape[axis]:
        raise ValueError(f"it cannot take {k.item()} of {x.shape[axis]} elements")
    order = np.argsort(np.flip(x, axis) if largest else x, axis, kind="stable")
    order = x.shape[axis] - 1 - np.flip(order, axis) if largest else order
    at = np.take(order, np.arange(k.item()), axis).astype(np.int64)
    return np.take_along_axis(x, at, axis), at


@primitive(infer=lambda x: Type(np.int64, (None if x.type.shape is None else x.rank, None)))
def non_zero(x: Array) -> Array:
    """The coordinates of the elements that are not zero, as [rank, count]."""
    return np.argwhere(x).T.astype(np.int64)


def _selected_type(x: Value, *_: Value, axis: int | None) -> Type:
    return Type(x.type.dtype, [None]) if axis is None else with_size(x, axis, None)


@primitive(infer=_selected_type)
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    """The slices along `axis` for which `condition` holds. With no axis, `x` is flattened."""
    return np.compress(condition, x, axis)


@primitive(infer=lambda x, *, axis, **_: [_selected_type(x, axis=axis), *[Type("i8", [None])] * 3])
def unique(x: Array, *, axis: int | None = None, sorted: bool = True) -> tuple[Array, ...]:
    """The distinct elements or slices, their first indices, the inverse, and their counts."""
    y, first, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    indices = (first[order], np.argsort(order)[inverse.reshape(-1)], counts[order])
    return np.take(y, order, axis), *(each.astype(np.int64) for each in indices)


def _diagonals(op: Builder, x: Value) -> Value:
    """For each element of a matrix, how far above the main diagonal it lies."""
    *_, rows, columns = x.shape
    return op.arange(0, columns, 1) - along(op, op.arange(0, rows, 1), 0, 2)


@composite(fallback=same_type)
def trilu(op: Builder, x: Value, k: Value | None = None, *, upper: bool = True) -> Value:
    """The upper or lower triangle of each matrix, from the diagonal `k`. The rest is zero."""
    height = _diagonals(op, x) - (op.reshape(k, shape=()) if k else 0)
    return op.where(height >= 0 if upper else height <= 0, x, op.const(0, x.dtype))


@composite(fallback=lambda x, *, dtype, k: Type(dtype or x.type.dtype, x.type.shape))
def eye_like(op: Builder, x: Value, *, dtype: np.dtype[Any] | None = None, k: int = 0) -> Value:
    """A matrix of the shape of `x`, with ones on the diagonal `k` and zeros elsewhere."""
    return op.cast(op.equal(_diagonals(op, x), k), to=dtype or x.dtype)


def _one_hot_type(indices: Value, depth: Value, values: Value, *, axis: int) -> Type:
    known = indices.type.shape is not None
    return Type(values.type.dtype, [None] * (indices.rank + 1) if known else None)


@composite(fallback=_one_hot_type)
def one_hot(op: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    """A new `axis` of size `depth`, with `values[1]` at each index and `values[0]` elsewhere."""
    count, axis = int(depth.array.item()), normal_axis(axis, indices.rank + 1)
    at = op.unsqueeze(as_dtype(op, indices, np.int64), axes=(axis,))
    classes = along(op, op.arange(0, count, 1), axis, at.rank)
    is_on = op.equal(op.where(at < 0, at + count, at), classes)
    return op.where(is_on, op.gather(values, 1), op.gather(values, 0))
