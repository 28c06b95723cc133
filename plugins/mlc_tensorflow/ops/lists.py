"""TensorLists and TensorArrays, as tensors whose first axis counts the items.

An item that was never written is zeros. While the items' shape is not known, a list is blank: it
holds no elements, and takes its shape from the first write. A TensorArray's items travel in its
`flow`, and its handle is not used.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, Value

from .common import entries, filled, i64, length, vector


def _zeros(op: Builder, count: Value, shape: Value, dtype: Any) -> Value:
    """An unknown size in `shape`, or an unknown rank, is -1."""
    return filled(op, 0, dtype, vector(op, count, op.maximum(shape, 0)))


def reserve(op: Builder, shape: Value, count: Value, *, element_dtype: str) -> Value:
    return _zeros(op, count, shape, np.int8 if element_dtype == "variant" else element_dtype)


def is_fresh(items: Value) -> bool:
    """Whether it is known to hold only zeros."""
    node = items.made_by("expand_to", "broadcast")
    data = (node.operands[0] if node else items).const
    return data is not None and not data.any()


def stack(op: Builder, items: Value, shape: Value) -> Value:
    """A list that is still blank takes the shape that its reader knows."""
    sizes: list[Any] = entries(shape)
    if items.rank and None not in sizes and min(sizes, default=0) >= 0 and 0 in items.dims[1:]:
        return _zeros(op, length(op, items), shape, items.dtype)
    return items


def get(op: Builder, items: Value, index: Value, shape: Value) -> Value:
    items = stack(op, items, shape)
    return items if _is_whole(items, index) else op.gather(items, index)


def _is_whole(items: Value, indices: Value) -> bool:
    """Whether these are known to be all of the list's indices, in order."""
    if indices.const is None or indices.shape != items.dims[:1]:
        return False
    return bool((indices.array == np.arange(indices.size)).all())


def resize(op: Builder, items: Value, count: Value) -> Value:
    missing, rest = i64(op, count) - length(op, items), [0] * (items.rank - 1)
    return op.pad_by(items, vector(op, 0, *rest, missing, *rest))


def scatter(op: Builder, items: Value, rows: Value, indices: Value) -> Value:
    """The list grows to hold every index."""
    if not indices.size and items.size:
        return items
    if _is_whole(items, indices):
        return rows
    count = op.reduce_max(vector(op, items.shape[0], i64(op, indices) + 1))
    return _written(op, resize(op, _fit(op, items, rows), count), rows, indices)


def _fit(op: Builder, items: Value, rows: Value) -> Value:
    if not items.size:
        return op.broadcast(op.const(0, rows.dtype), shape=(items.shape[0], *rows.shape[1:]))
    if items.shape[1:] != rows.shape[1:]:
        shapes = f"{list(items.shape[1:])} and {list(rows.shape[1:])}"
        raise MlcError(f"the items of a list must have one shape, not {shapes}")
    return items


def _written(op: Builder, items: Value, rows: Value, indices: Value) -> Value:
    if indices.const is not None:  # the backends have kernels for these two
        sources = np.arange(items.shape[0])
        sources[indices.array.ravel()] = len(sources) + np.arange(indices.size)
        return op.gather(op.concat(items, rows, axis=0), sources)
    return op.scatter_nd(items, op.reshape(i64(op, indices), shape=(-1, 1)), rows)


def put(
    op: Builder, items: Value, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool
) -> Value:
    rows = op.unsqueeze(item, axes=(0,))
    if resize_if_index_out_of_bounds:
        return scatter(op, items, rows, vector(op, index))
    return _written(op, _fit(op, items, rows), rows, index)


def _shape(op: Builder, element_shape: tuple[int, ...] | None) -> Value:
    return op.const(-1 if element_shape is None else element_shape, np.int64)


def new_array(op: Builder, count: Value, *, dtype: str, element_shape: Any) -> list[Value]:
    return [op.const(0, dtype), _zeros(op, count, _shape(op, element_shape), dtype)]


def read_array(
    op: Builder, handle: Value, index: Value, items: Value, *, element_shape: Any = None
) -> Value:
    return get(op, items, index, _shape(op, element_shape))


def write_array(op: Builder, handle: Value, index: Value, item: Value, items: Value) -> Value:
    return put(op, items, index, item, resize_if_index_out_of_bounds=True)
