"""Constant weights, laid out in the order in which a tile reads them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mlc_ir import Array

from ...codegen.code import F16, F32
from ...planning.schedule import Schedule, round_up
from ...planning.tensor import Buffer, Tensor
from .tile import Panels, Tiling

MAX_SPAN = 4  # panels that a tile of few rows reads side by side
MIN_HALVED = 1 << 16  # weights. Fewer stay in a cache anyway.
SAMPLE = 1 << 8


def packed(
    s: Schedule,
    weights: Array,
    layout: tuple[Any, ...],
    shape: tuple[int, ...],
    fill: Callable[[Array, int, int], None],
    rare: bool = False,
) -> Tensor:
    """Weights as [groups, panels, ..., width]. `fill(panel, first, last)` writes those columns."""
    groups, panels, *_, width = shape
    columns = weights.shape[-1] // groups

    def make() -> Array:
        result = s.context.cache.empty(shape, F32)
        for group, index in np.ndindex(groups, panels):
            panel, first = result[group, index], group * columns + index * width
            count = min(width, columns - index * width)
            panel[..., count:] = 0
            fill(panel[..., :count], first, first + count)
        return result

    return Tensor.of(s.context.cache.array(("packed", *layout, shape, weights), make, rare))


def panels_of(
    s: Schedule, weights: Array, groups: int, tiling: Tiling, rare: bool = False
) -> Panels:
    """Constant weights [..., columns] as [groups, panels, depth, width]."""

    def fill(panel: Array, first: int, last: int) -> None:
        panel[...] = weights[..., first:last]

    outer, depth = (groups, tiling.panels), weights.size // weights.shape[-1]
    result = packed(s, weights, (), (*outer, *weights.shape[:-1], tiling.width), fill, rare)
    return Panels(tiling, result.split((*outer, depth, tiling.width)))


def matrix_of(s: Schedule, weights: Array, tiling: Tiling) -> Panels:
    """Like `panels_of`, in 16 bits where that loses nothing, and with panels to span."""
    (depth, columns), width = weights.shape, tiling.width
    count = round_up(tiling.panels, MAX_SPAN if tiling.panels > 4 * MAX_SPAN else 1)
    stored = _narrowest(s, weights, tiling)

    def make() -> Array:
        dtype = {"float32": F32, "float16": F16, "bfloat16": np.dtype(np.uint16)}[stored]
        result = s.context.cache.empty((count, depth, width), dtype)
        result[tiling.panels - 1 :] = 0
        for panel, first in zip(result, range(0, columns, width), strict=False):
            part = weights[:, first : first + width]
            is_halved = stored == "bfloat16"
            panel[:, : part.shape[1]] = (
                part.astype(F32).view(np.uint32) >> 16 if is_halved else part
            )
            if is_halved:  # a lane holds the weights of two vectors
                pairs = panel.reshape(depth, -1, 2, tiling.lanes).swapaxes(2, 3)
                panel[...] = pairs.reshape(depth, width)
        return result

    packed = s.context.cache.array(("matrix", stored, count, width, tiling.lanes, weights), make)
    tensor = Tensor.of(packed.view(F32)[None])
    return Panels(
        replace(tiling, stored=stored), replace(tensor, buffer=Buffer(packed.nbytes, packed))
    )


def _narrowest(s: Schedule, weights: Array, tiling: Tiling) -> str:
    def fits_bfloat16(part: Array) -> bool:
        return not (part.astype(F32, copy=False).view(np.uint32) & 0xFFFF).any()

    def fits_float16(part: Array) -> bool:
        with np.errstate(all="ignore"):
            return part.dtype == F16 or bool((part.astype(F16) == part).all())

    tests = {"bfloat16": fits_bfloat16} if tiling.vectors % 2 == 0 else {}
    tests |= {"float16": fits_float16} if s.target.widens_halves else {}
    rows = weights if weights.flags.c_contiguous else weights.T
    blocks = [rows[start : start + SAMPLE] for start in range(0, len(rows), SAMPLE)]
    fitting = (name for name, fits in tests.items() if fits(rows[:1]) and all(map(fits, blocks)))
    return next(fitting, "float32") if weights.size >= MIN_HALVED else "float32"
