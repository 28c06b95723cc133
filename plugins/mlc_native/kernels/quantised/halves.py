"""The tile that multiplies 16-bit integers. A 32-bit lane holds two terms of one sum.

It needs no extra steps and no trimming, so it beats bytes in pairs on short sums and few columns.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mlc_ir import Array

from ...codegen.code import I32, Val, Var, bundle
from ...codegen.kernel import generator
from ...planning.schedule import Schedule, ceil_div, round_up
from ...planning.tensor import Tensor
from .dots import I8, I16, INSTRUCTIONS, Dot, at, recast
from .strips import Strip, Weights

HEIGHT = 6  # of a tile
TERMS = 4  # in a round of its loop
PAIR_CYCLES = 0.63  # for a vector, without VNNI


def _add_pairs(dot: Dot, sums: Val, a: Val, b: Val) -> Val:
    k, halves = sums.code, (recast(a, I16), recast(b, I16))
    if not dot.is_real:
        return sums + (a >> 16) * (b >> 16) + (a << 16 >> 16) * (b << 16 >> 16)
    if not dot.in_pairs:
        return k.call(f"llvm.x86.avx512.vpdpwssd.{32 * dot.lanes}", sums, sums, *halves)  # type: ignore[no-any-return]
    return dot.pinned(sums + k.call(f"llvm.{INSTRUCTIONS['pairs', dot.lanes][1]}", sums, *halves))


def multiply_halves(
    k: Strip, index: Val, panel: Val, place: Callable[[Val], Val], lines: int = 1
) -> None:
    """All rows times a panel [depth / 2, width, 2], while the panel after `index` is fetched."""
    dot, panel = k.dot, at(panel, I16)
    fetch = k.fetcher(index, (k.rows + (HEIGHT - 1)) // HEIGHT * (k.depth // TERMS), lines)

    def tile(top: Val, rows: list[Val]) -> None:
        sums = [Var(bundle([k.const(0, I32, dot.lanes)] * dot.vectors)) for _ in rows]
        with k.range(0, k.depth, TERMS, empty=False) as d:
            fetch()
            for i in range(0, TERMS, 2):
                weights = dot.row(panel + d * dot.width + i * dot.width)
                for total, row in zip(sums, rows, strict=True):
                    terms = dot.spread(at(row, I16) + d + i)
                    total.value = _add_pairs(dot, total.value, terms, weights)
        for i, total in enumerate(sums):
            place(top + i).store(total.value)

    k.tiles(HEIGHT, tile)


@generator
def halves_rows(dot: Dot) -> Strip:
    """Rows have lost their zero point. Each panel is widened into the spare room."""
    k, size = Strip(dot), 2 * dot.width
    room = at(k.spare, I16)
    with k.range(0, k.panels, empty=False) as index:
        panel = at(k.b + index * k.b_panel, I8)
        zeros = panel.load(size).convert("sext", I16)
        with k.range(0, k.depth * dot.width, TERMS * dot.width, empty=False) as start:
            for i in range(0, TERMS * dot.width, size):
                pairs = (panel + start + (size + i)).load(size).convert("sext", I16)
                (room + start + i).store(pairs - zeros)
        multiply_halves(k, index, room, lambda row: k.sums(row, index))
    return k


def halves_weights(s: Schedule, weights: Array, zero: Array) -> Weights:
    """Weights [depth, columns] stay bytes. A panel is its zero points, and then its pairs."""
    dot, (depth, columns) = Dot.of(s.target), weights.shape
    padded, panels = round_up(depth, TERMS), ceil_div(columns, dot.width)

    def make() -> Array:
        rows: Array = np.zeros((2 + padded, panels * dot.width), weights.dtype)
        rows[:, :columns] = zero
        rows[2 : 2 + depth, :columns] = weights
        pairs = (
            (rows if rows.dtype == I8 else rows ^ 128).view(I8).reshape(-1, 2, panels, dot.width)
        )
        return np.ascontiguousarray(pairs.transpose(2, 0, 3, 1)).reshape(panels, -1).view(I32)

    data = s.context.cache.array(("halves", dot.width, weights, zero), make)
    return Weights(Tensor.of(data), padded, halves_rows(dot), speed=3 * dot.lanes, shared_rows=24)
