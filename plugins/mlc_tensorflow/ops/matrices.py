"""Matrix products, bands and diagonals."""

from __future__ import annotations

import string
from typing import Any

import numpy as np

from mlc_ir import Array, Builder, MlcError, Value

from .common import cast, i64, ints, length, move_axis, size_of, trailing, zero_like

LEFT = "LEFT_LEFT"  # how the ops before version 3 align short diagonals


def matmul(op: Builder, a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    flips = ((a, transpose_a), (b, transpose_b))
    return op.matmul(*[op.transpose(x, perm=(1, 0)) if flip else x for x, flip in flips])


def batch_matmul(
    op: Builder,
    a: Value,
    b: Value,
    *,
    adj_x: bool,
    adj_y: bool,
    Tout: str = "",
) -> Value:
    a, b = (move_axis(op, x, -1, -2) if flip else x for x, flip in ((a, adj_x), (b, adj_y)))
    if Tout and a.dtype.kind != "f":
        a, b = cast(op, a, Tout), cast(op, b, Tout)
    return a @ b


def einsum(op: Builder, *operands: Value, equation: str) -> Value:
    return op.einsum(*operands, equation=equation)


def band_part(op: Builder, x: Value, below: Value, above: Value) -> Value:
    """A negative width keeps that whole side."""
    rows, columns = (op.arange(0, length(op, x, axis), 1) for axis in (-2, -1))
    height, below, above = columns - trailing(op, rows, 2), i64(op, below), i64(op, above)
    sides = op.logical_or(below < 0, -height <= below), op.logical_or(above < 0, height <= above)
    return op.where(op.logical_and(*sides), x, zero_like(op, x))


def tensor_diag(op: Builder, x: Value) -> Value:
    places, shape = op.arange(0, op.size(x), 1), op.shape(x)
    square = op.where(op.equal(places, trailing(op, places, 2)), op.reshape(x, shape=(-1,)), 0)
    return op.reshape_to(square, op.concat(shape, shape, axis=0), allowzero=True)


def tensor_diag_part(op: Builder, x: Value) -> Value:
    axes = string.ascii_lowercase[: x.rank // 2]
    return op.einsum(x, equation=f"{axes}{axes}->{axes}")


def _band(k: Value | None) -> tuple[int, int]:
    """The lowest and the highest diagonal."""
    bounds = ints(k) if k else [0]
    return bounds[0], bounds[-1]


def _packing(rows: int, columns: int, k: Value | None, align: str) -> tuple[Array, tuple[int, ...]]:
    """Each element's place among the packed diagonals, or -1; and the shape of those."""
    low, high = _band(k)
    longest = max(min(rows + min(high, 0), columns - max(low, 0)), 0)
    row, column = np.indices((rows, columns))
    height = column - row
    slack = longest - np.minimum(rows + np.minimum(height, 0), columns - np.maximum(height, 0))
    upper, lower = (side == "LEFT" for side in align.split("_"))
    is_left = (height >= 0) & upper | (height <= 0) & lower
    places = (high - height) * longest + np.minimum(row, column) + np.where(is_left, 0, slack)
    shape = (longest,) if low == high else (high - low + 1, longest)
    return np.where((low <= height) & (height <= high), places, -1), shape


def _picked(op: Builder, x: Value, axes: int, places: Array, otherwise: Value) -> Value:
    """Elements of the last `axes` axes, by their flat places."""
    batch = x.shape[: x.rank - axes]
    if not x.size:
        return op.broadcast(otherwise, shape=(*batch, *places.shape))
    flat = op.reshape(x, shape=(*batch, -1))
    return op.where(places >= 0, op.gather(flat, np.maximum(places, 0), axis=-1), otherwise)


def diag_part(
    op: Builder, x: Value, k: Value | None = None, fill: Value | None = None, *, align: str = LEFT
) -> Value:
    places, shape = _packing(size_of(x, -2), size_of(x, -1), k, align)
    sources: Any = np.full(shape, -1)
    sources.flat[places[places >= 0]] = np.flatnonzero(places >= 0)
    return _picked(op, x, 2, sources, fill or zero_like(op, x))


def set_diag(
    op: Builder, x: Value, diagonals: Value, k: Value | None = None, *, align: str = LEFT
) -> Value:
    places, shape = _packing(size_of(x, -2), size_of(x, -1), k, align)
    if diagonals.shape[-len(shape) :] != shape:
        raise MlcError(f"{diagonals.type} does not hold the diagonals of {x.type}")
    return _picked(op, diagonals, len(shape), places, x)


def diag(op: Builder, diagonals: Value, *operands: Value, align: str = LEFT) -> Value:
    """From version 2 on, `k`, the numbers of rows and columns (or -1) and the fill follow."""
    k, fill = (operands[0], operands[3]) if operands else (None, zero_like(op, diagonals))
    rows, columns = [size.array.item() for size in operands[1:3]] or (-1, -1)
    (low, high), longest = _band(k), size_of(diagonals, -1)
    least = longest - min(high, 0), longest + max(low, 0)
    if rows == columns == -1:
        rows = columns = max(least)
    shape = least[0] if rows < 0 else rows, least[1] if columns < 0 else columns
    return set_diag(op, op.broadcast(fill, shape=shape), diagonals, k, align=align)
