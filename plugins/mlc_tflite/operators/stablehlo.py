"""The StableHLO operators that LiteRT has kernels for, beside the elementwise ones.

`combine` is the op that an operator's subgraph applies to two elements, or "" to keep the second.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mlc_ir import Builder, Value

from .common import as_dtype, filled, part, positions
from .shapes import Ints, dilated, padded

# By the one operator of such a subgraph.
COMBINERS = {
    "STABLEHLO_ADD": "add",
    "STABLEHLO_MULTIPLY": "mul",
    "STABLEHLO_MAXIMUM": "maximum",
    "STABLEHLO_MINIMUM": "minimum",
}
COMBINERS |= {"ADD": "add", "MUL": "mul", "MAXIMUM": "maximum", "MINIMUM": "minimum"}
REDUCTIONS = {"add": "sum", "mul": "prod", "maximum": "max", "minimum": "min"}


def _pad(
    op: Builder,
    x: Value,
    value: Value,
    *,
    edge_padding_low: Ints,
    edge_padding_high: Ints,
    interior_padding: Ints,
) -> Value:
    pads = list(zip(edge_padding_low, edge_padding_high, strict=True))
    x = dilated(op, x, [gap + 1 for gap in interior_padding], value)
    x = padded(op, x, [(max(low, 0), max(high, 0)) for low, high in pads], value)
    for axis, (low, high) in enumerate(pads):  # a negative pad crops
        x = part(op, x, max(-low, 0), min(high, 0) or None, axis)
    return x


def _starts(op: Builder, indices: Value, vector_axis: int, window: Ints) -> list[Value]:
    """Each component of the index vectors, with room for the axes of a window."""
    if vector_axis == indices.rank:
        indices = op.unsqueeze(indices, axes=(vector_axis,))
    indices = as_dtype(op, indices, np.int64)
    parts = (op.gather(indices, i, axis=vector_axis) for i in range(indices.shape[vector_axis]))
    return [op.unsqueeze(each, axes=window) for each in parts]


def _gather(
    op: Builder,
    x: Value,
    indices: Value,
    *,
    offset_dims: Ints,
    collapsed_slice_dims: Ints,
    start_index_map: Ints,
    index_vector_dim: int,
    slice_sizes: Ints,
) -> Value:
    starts = _starts(op, indices, index_vector_dim, offset_dims)
    kept = [axis for axis in range(x.rank) if axis not in collapsed_slice_dims]
    steps = [math.prod(x.shape[axis + 1 :]) for axis in range(x.rank)]
    at = op.const(0, np.int64)
    for axis, start in zip(start_index_map, starts, strict=True):
        at = at + op.clip(start, 0, x.shape[axis] - slice_sizes[axis]) * steps[axis]
    for axis, place in zip(kept, offset_dims, strict=True):
        at = at + positions(slice_sizes[axis], place, starts[0].rank) * steps[axis]
    return op.gather(op.reshape(x, shape=(-1,)), at)


def _scatter(
    op: Builder,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    update_window_dims: Ints,
    inserted_window_dims: Ints,
    scatter_dims_to_operand_dims: Ints,
    index_vector_dim: int,
    combine: str,
) -> Value:
    """An update that falls outside goes to a further element, which is dropped."""
    starts = _starts(op, indices, index_vector_dim, update_window_dims)
    along = dict(zip(scatter_dims_to_operand_dims, starts, strict=True))
    kept = [axis for axis in range(x.rank) if axis not in inserted_window_dims]
    for axis, place in zip(kept, update_window_dims, strict=True):
        within = op.const(positions(updates.shape[place], place, updates.rank))
        along[axis] = along[axis] + within if axis in along else within
    at, outside = filled(op, updates.shape, 0, np.int64), op.const(False)
    for axis, index in along.items():
        at = at + index * math.prod(x.shape[axis + 1 :])
        outside = op.logical_or(outside, op.logical_or(index < 0, index >= x.shape[axis]))
    at = op.unsqueeze(op.where(outside, x.size, at), axes=(-1,))
    flat = op.pad(op.reshape(x, shape=(-1,)), pads=[(0, 1)])
    flat = op.scatter_nd(flat, at, updates, reduction=combine[:3] or "none")
    return op.reshape(part(op, flat, 0, x.size), shape=x.shape)


def _reduce_window(
    op: Builder,
    x: Value,
    first: Value,
    *,
    window_dimensions: Ints,
    window_strides: Ints,
    base_dilations: Ints,
    window_dilations: Ints,
    padding: Ints,
    combine: str,
) -> list[Value]:
    ones, pads = (1,) * x.rank, padding or (0, 0) * x.rank
    gaps = tuple(step - 1 for step in base_dilations or ones)
    x = _pad(
        op,
        x,
        first,
        edge_padding_low=pads[::2],
        edge_padding_high=pads[1::2],
        interior_padding=gaps,
    )
    axes = zip(window_dimensions, window_strides or ones, window_dilations or ones, strict=True)
    for axis, (size, stride, dilation) in enumerate(axes):
        count = max((x.shape[axis] - (size - 1) * dilation - 1) // stride + 1, 0)
        at = positions(count, 0, 2) * stride + positions(size, 1, 2) * dilation
        attrs = {"axes": (axis + 1,), "keepdims": False}
        (x,) = op.emit(f"reduce_{REDUCTIONS[combine]}", [op.gather(x, at, axis=axis)], attrs)
    return op.emit(combine, [x, op.reshape(first, shape=())])


OPERATORS: dict[str, Callable[..., Any]] = {
    "STABLEHLO_GATHER": _gather,
    "STABLEHLO_PAD": _pad,
    "STABLEHLO_REDUCE_WINDOW": _reduce_window,
    "STABLEHLO_SCATTER": _scatter,
}
