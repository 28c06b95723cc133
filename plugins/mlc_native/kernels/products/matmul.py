"""Matrix products: brings their operands into rows and panels, and chooses the tile."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from mlc_ir import Array, broadcast_shapes, same, typical, varies

from ...codegen.code import F32
from ...planning.schedule import MIN_BUSY, Argument, Schedule, ceil_div, is_ragged
from ...planning.tensor import Tensor, coalesce
from ..elementwise import as_rows, copy
from ..epilogue import Anchored, View
from . import lines
from .narrow import narrow_panels
from .packing import MAX_SPAN, matrix_of, panels_of
from .product import multiply, splits_columns
from .tile import LINE, End, Panels, Tiling

FEW = 2  # rows
ALIASED = 256  # floats. Lines that lie a multiple of this apart compete for a few sets of a cache.
MIN_REUSE = 48  # rows, for which it pays to space such lines out


def plain_rows(a: Tensor) -> dict[str, Argument]:
    """The arguments of `multiply` for rows that are a tensor [batch, rows, depth]."""
    batch, row, _ = a.strides
    return {"a": a, "a_batch": batch, "a_row": row, "a_step": row, "gathers": 0}


def constant_panels(s: Schedule, weights: Array, groups: int, rows: int, end: End) -> Panels:
    """Weights [..., columns], packed for the fastest kind of tile."""
    depth, columns = math.prod(weights.shape[:-1]), weights.shape[-1] // groups
    is_fixed = end != "tail" and not varies(rows)
    cache = s.target.l2 // 4
    is_short = is_fixed and groups == 1 and splits_columns(rows, columns, depth, s.threads, cache)
    tiling = Tiling.of(rows, columns, s.target, end, s.threads if is_short else 1)
    narrow = groups == 1 and narrow_panels(s, weights.reshape(depth, columns), tiling)
    return narrow or panels_of(s, weights, groups, tiling)


def _matrix_panels(s: Schedule, weights: Array, rows: int) -> Panels:
    """One packing serves any number of rows."""
    tiling = Tiling.of(rows, weights.shape[1], s.target, "tail")
    is_few = _are_few(rows)
    if not is_few and (narrow := narrow_panels(s, weights, tiling)):
        return narrow
    packed = matrix_of(s, weights, tiling)
    return _side_by_side(s, packed) if is_few else packed


def _are_few(rows: int) -> bool:
    """Rows that vary, and are more than one just now, get the kernel that takes any number."""
    return typical(rows) == 1 == rows if varies(rows) else rows <= FEW


def _side_by_side(s: Schedule, packed: Panels) -> Panels:
    """A row or two fill the registers with the sums of several panels, and read as many streams."""
    tiling, rows = packed.tiling, int(packed.tiling.rows)
    most = min(MAX_SPAN, (s.target.registers - 1) // (rows + 1) // tiling.vectors + (rows == 1))
    panels = packed.tensor.shape[1]
    # The panels that the busiest thread gets, with each span.
    loads = {n: ceil_div(panels // n, s.threads) * n for n in range(1, most + 1) if panels % n == 0}
    span = max((n for n in loads if MIN_BUSY * loads[n] <= loads[1]), default=1)
    wide = replace(tiling, rows=rows, height=rows, vectors=span * tiling.vectors, span=span)
    return replace(packed, tiling=replace(wide, end="overlap"))


def computed_panels(s: Schedule, b: Tensor, tiling: Tiling) -> Tensor:
    """A tensor [..., depth, columns] as [..., panels, depth, width], in place if it can be."""
    *batch, depth, columns = b.shape
    panels, width = tiling.panels, tiling.width
    is_aliased = same(b.strides[-2] % ALIASED, 0) and typical(tiling.rows) >= MIN_REUSE
    if is_ragged(columns, width) or not b.has_rows or is_aliased:
        # Whatever lies in the extra columns stays in its own lanes, and is never stored.
        once = tuple(1 if same(step, 0) else n for n, step in zip(batch, b.strides, strict=False))
        padded = Tensor.new(F32, (*once, depth, panels * width + LINE))
        copy(s, replace(b, shape=(*once, depth, columns)), padded.sliced(-1, 0, columns))
        b = padded.broadcast((*batch, *padded.shape[-2:]))
    strides = (*b.strides[:-2], width, b.strides[-2], 1)
    return replace(b, shape=(*batch, panels, depth, width), strides=strides)


def matmul(s: Schedule, region: Anchored) -> None:
    left, right = region.anchor.operands
    a_shape = (1,) * (2 - left.rank) + left.shape
    b_shape = right.shape + (1,) * (2 - right.rank)
    (height, depth), columns = a_shape[-2:], b_shape[-1]
    outer: Any = broadcast_shapes([a_shape[:-2], b_shape[:-2]])
    # Where the right operand is the same for the last batch axes, those are just more rows.
    own = (1,) * (len(outer) + 2 - len(b_shape)) + b_shape[:-2]
    varying = max((axis + 1 for axis, size in enumerate(own) if not same(size, 1)), default=0)
    batches, rows = math.prod(outer[:varying]), math.prod(outer[varying:]) * height
    a = s.tensor(left).split(a_shape).broadcast((*outer, height, depth))
    a = as_rows(s, a, (batches, rows, depth))

    def view(tensor: Tensor) -> Tensor | None:
        return tensor.reshaped((batches, rows, columns))

    if right.const is not None and not varying:
        panels = _matrix_panels(s, right.const.reshape(depth, columns), rows)
        multiply(s, "matmul", region, view, panels, plain_rows(a))
        return
    b = s.tensor(right).split((*own[:varying], depth, columns))
    b = b.broadcast((*outer[:varying], depth, columns))
    if len(coalesce(b.shape[:-2], [b.strides[:-2]])) > 1:
        b = as_rows(s, b, (batches, depth, columns))
    _by_computed(s, region, view, a, b.split((batches, depth, columns)))


def _by_computed(s: Schedule, region: Anchored, view: View, a: Tensor, b: Tensor) -> None:
    (batches, rows, _), columns, turned = a.shape, b.shape[2], b.transposed((0, 2, 1))
    if same(columns, 1) and turned.has_rows and lines.suits(s, turned, a):
        lines.launch(s, region, lambda t: t.reshaped((batches, 1, rows)), turned, a)
    elif (_are_few(rows) or not varies(rows)) and lines.suits(s, a, turned):
        lines.launch(s, region, view, a, turned)
    else:
        end: End = "overlap" if same(rows, 1) or same(rows, 2) else "tail"
        tiling = Tiling.of(rows, columns, s.target, end)
        panels = Panels(tiling, computed_panels(s, b, tiling))
        multiply(s, "matmul", region, view, panels, plain_rows(a))
