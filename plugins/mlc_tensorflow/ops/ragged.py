"""Ragged tensors, which are flat values and, for each ragged axis, where its rows start."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mlc_ir import Array

from .common import on_arrays


def _splits(lengths: Array) -> Array:
    return np.append(0, np.cumsum(lengths)).astype(np.int64)


def _entries(splits: Array) -> tuple[Array, Array]:
    """The row and the column of each entry."""
    rows = np.repeat(np.arange(len(splits) - 1), np.diff(splits))
    return rows, np.arange(len(rows)) - splits[rows]


@on_arrays
def ranges(*operands: Array) -> tuple[Array, Array]:
    starts, limits, steps = np.broadcast_arrays(*map(np.atleast_1d, operands))
    is_float = starts.dtype.kind == "f"
    counts = np.ceil((limits - starts) / steps) if is_float else -((starts - limits) // steps)
    rows, columns = _entries(splits := _splits(np.maximum(counts, 0).astype(np.int64)))
    return splits, starts[rows] + columns.astype(starts.dtype) * steps[rows]


@on_arrays
def gather(*operands: Array) -> tuple[Array, ...]:
    *nested, values, indices = operands
    even = [
        np.full(math.prod(indices.shape[:axis]), size) for axis, size in enumerate(indices.shape)
    ]
    result, picked = [_splits(lengths) for lengths in even[1:]], indices.ravel()
    for splits in nested:
        result.append(_splits(np.diff(splits)[picked]))
        rows, columns = _entries(result[-1])
        picked = splits[picked][rows] + columns
    return *result[not indices.ndim :], values[picked]


def _coordinates(count: int, levels: list[tuple[Array, Array]]) -> Array:
    """[values, axes]: where each value lies, given the rows and columns of each ragged axis."""
    places = np.arange(count)[:, None]
    for rows, columns in levels:
        places = np.column_stack([places[rows], columns])
    return places


@on_arrays
def to_sparse(*operands: Array) -> tuple[Array, ...]:
    *nested, values = operands
    outer = _coordinates(len(nested[0]) - 1, [_entries(splits) for splits in nested])
    row, *inner = np.indices(values.shape).reshape(values.ndim, values.size)
    widths = [np.diff(splits).max(initial=0) for splits in nested]
    shape = np.array([len(nested[0]) - 1, *widths, *values.shape[1:]])
    return np.column_stack([outer[row], *inner]), values.ravel(), shape


@on_arrays
def to_dense(
    shape: Array,
    values: Array,
    default: Array,
    *partitions: Array,
    row_partition_types: tuple[str, ...],
) -> Array:
    """A size of -1 in `shape`, or a `shape` of -1, asks for the size that just holds the rows."""
    count, levels = len(np.atleast_1d(partitions[0])) - 1, []
    for kind, partition in zip(row_partition_types, partitions, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = partition.item()
        elif kind == "ROW_SPLITS":
            levels.append(_entries(partition))
        elif kind == "VALUE_ROWIDS":
            columns = np.arange(len(partition)) - np.searchsorted(partition, partition)
            levels.append((partition, columns))
        else:
            raise ValueError(f"mlc does not handle {kind} in row_partition_types")
    needed = [count, *(columns.max(initial=-1) + 1 for _, columns in levels), *values.shape[1:]]
    sizes, places = np.where(shape < 0, needed, shape), _coordinates(count, levels)
    result, kept = np.empty(sizes, values.dtype), (places < sizes[: len(levels) + 1]).all(1)
    inner = tuple(map(slice, np.minimum(sizes, needed)[len(levels) + 1 :]))
    result[...] = default
    result[(*places[kept].T, *inner)] = values[(kept, *inner)]
    return result


@dataclass
class Packed:
    """A ragged tensor as one element of an array: its splits, then its values."""

    parts: tuple[Array, ...]


@on_arrays
def to_variant(*operands: Array, batched_input: bool) -> Array:
    """One object for the whole tensor, or one for each row."""
    if not batched_input:
        return np.array(Packed(operands))
    *nested, values = operands
    rows = np.empty(len(nested[0]) - 1 if nested else len(values), object)
    for row in range(len(rows)):
        start, stop, own = row, row + 1, []
        for splits in nested:
            own.append(splits[start : stop + 1] - splits[start])
            start, stop = splits[start], splits[stop]
        rows[row] = Packed((*own[1:], values[start:stop] if nested else values[row]))
    return rows


@on_arrays
def from_variant(objects: Array, *, output_ragged_rank: int) -> tuple[Array, ...]:
    if not objects.ndim:
        return objects.item().parts
    if not objects.size:
        return *[np.zeros(1, np.int64)] * output_ragged_rank, np.zeros(0)
    rows = [each.parts for each in objects.flat]
    *levels, values = zip(*rows, strict=True)
    even = [np.full(math.prod(objects.shape[:i]), size) for i, size in enumerate(objects.shape)]
    outer = [len(row[0]) - bool(levels) for row in rows]
    inner = [np.concatenate([np.diff(splits) for splits in level]) for level in levels]
    return *map(_splits, [*even[1:], np.array(outer), *inner]), np.concatenate(values)
