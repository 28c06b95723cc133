"""Finds the patches that Winograd's method would spoil, and does those directly.

Its transforms mix all pixels of a patch, so each output gets the rounding error of the largest one.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from mlc_ir import Array

from ...codegen.code import F32, I32, I64, Code, Val, Var, bundle
from ...codegen.kernel import generator
from ..products.tile import Tile
from .toom_cook import Scheme

# The most that a patch may be larger than a window in it, and than one of its rows or columns.
# Sizes are roots of sums of squares.
MAX_RATIO, MAX_LINE_RATIO = 16, 128
RANGE = 2.0**20  # gains, and the weights' overall size, lie within this factor of 1
GAP = F32.type(-0.0)  # the weight of an input that an output does not read


@dataclass(frozen=True)
class Gaps:
    """Where weights that were rearranged to fill vectors hold `GAP`."""

    before: int = 0  # taps at the start of each axis that read only some channels
    after: int = 0
    group: int = 0  # channels in each of the groups that were joined

    def __bool__(self) -> bool:
        return any((self.before, self.after, self.group))


def gains_of(weights: Array, groups: int) -> Array | None:
    """How much each channel of each group counts, so that its unit does not matter.

    None if transforming the weights could overflow or underflow, or would drown one of the taps.
    """
    parts = weights.reshape(*weights.shape[:3], groups, -1)
    with np.errstate(all="ignore"):
        squares = np.einsum("yxcgf,yxcgf->yxgc", parts, parts)
        by_tap, by_channel = np.sqrt(squares.sum((2, 3))), np.sqrt(squares.sum((0, 1)))
    if not 1 / RANGE < by_tap.max() < RANGE or by_tap.max() > MAX_RATIO * by_tap.min():
        return None
    largest = np.maximum(by_channel.max(1, keepdims=True), RANGE**-2)
    return np.maximum(by_channel / largest * RANGE, 1 / RANGE).astype(F32)


def _pixels(table: Val, first: Val, count: int, step: int = 1) -> Val:
    places = replace(table, dtype=I64) + bundle(first + i * step for i in range(count))
    return places.load().convert("inttoptr", F32)


def _sum(values: Iterable[Val]) -> Val:
    return reduce(operator.add, values)


@generator
def check_patch(scheme: Scheme, lanes: int, ragged: bool, gaps: Gaps) -> Code:
    """(pixels, gains, channels, rows, columns, verdict) for a patch, given as pointers.

    The verdict is 1 if the patch is not finite, or dwarfs the window of one of its rows x columns
    outputs. A window of zeros is dwarfed by anything else, so its output is exactly zero. An
    outlier that is in every window may meet a weight of zero, so it must not dwarf a line either.
    """
    k, n, m, stride = Code("ppiiip"), scheme.side, scheme.m, scheme.stride
    table, gains, channels, rows, columns, verdict = k.parameters
    taps, zero = range(gaps.before, scheme.taps - gaps.after), k.const(0, F32, lanes)

    def over_group(vector: Val) -> Val:
        for bit in range((gaps.group or lanes).bit_length() - 1):
            vector += vector.shuffle([i ^ 1 << bit for i in range(lanes)])
        return vector

    def least_line(lines: Val, least: Val) -> Val:
        sizes = over_group(lines)
        return reduce(k.min, k.select(sizes > 0, sizes, math.inf), least)  # padding is zero

    shares = k.stack(f"[{n * m} x {zero.type}]", F32)  # each window's part of each row
    lefts, infinity = bundle(k.const(x * lanes) for x in range(m)), k.const(math.inf, F32, lanes)
    by_column, least_row = Var(bundle([zero] * n)), Var(infinity)
    with k.range(0, n, empty=False) as y:
        pixels, squares = _pixels(table, y * n, n), Var(bundle([zero] * n))
        with k.range(0, channels, lanes, empty=False) as c:
            mask = k.first(channels - c, lanes) if ragged else None
            values = (pixels + c).load(lanes, mask) * (gains + c).load(lanes, mask)
            squares.value = k.fma(values, values, squares.value)
        row = list(squares.value)
        by_column.value += squares.value
        least_row.value = least_line(_sum(row), least_row.value)
        parts = bundle(_sum(row[x * stride + tap] for tap in taps) for x in range(m))
        (shares + y * (m * lanes) + lefts).store(parts)
    least = Var(bundle([infinity] * m))
    with k.range(0, rows, empty=False) as y:
        places = (shares + (y * stride + tap) * (m * lanes) + lefts for tap in taps)
        least.value = k.min(least.value, over_group(_sum(place.load(lanes) for place in places)))
    window = reduce(k.min, k.select(lefts < columns * lanes, least.value, math.inf))
    line, whole = least_line(by_column.value, least_row.value), over_group(_sum(by_column.value))
    is_sound = (whole < math.inf) & (
        whole <= k.min(window * MAX_RATIO**2, line * MAX_LINE_RATIO**2)
    )
    verdict.store(k.any(~is_sound).convert("uitofp", F32))
    return k


@generator
def direct_patch(scheme: Scheme, vectors: int, lanes: int, has_gaps: bool) -> Code:
    """(pixels, b, depth, to): a patch times weights [depth, taps, taps, width], as m x m rows."""
    k, shape, taps = Code("ppip"), Tile(scheme.m, vectors, lanes), scheme.taps
    table, b, depth, to = k.parameters
    with k.range(0, scheme.m, empty=False) as y:
        sums = shape.zeros(k)
        with k.range(0, taps**2, empty=False) as tap:
            corner = (y * scheme.stride + tap // taps) * scheme.side + tap % taps
            pixels = _pixels(table, corner, scheme.m, scheme.stride)
            with k.range(0, depth, empty=False) as d:
                weights = (b + (d * taps**2 + tap) * shape.width + shape.offsets(k)).load(lanes)
                for total, pixel in zip(sums, pixels, strict=True):
                    value = (pixel + d).load_in_order()
                    if has_gaps:  # zero times an infinity would be NaN
                        is_gap = weights.convert("bitcast", I32).eq(GAP.view(I32))
                        value = k.select(is_gap, 0, value.splat(lanes))
                    total.value = k.fma(value, weights, total.value)
        shape.store(sums, to + y * (scheme.m * shape.width))
    return k
