"""The tile that multiplies 16-bit integers. A 32-bit lane holds two terms of one sum.

It needs no extra steps and no trimming, so it beats bytes in pairs on short sums and few columns.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from mlc_ir import Array

from ...codegen.code import F32, I32, Val, Var, bundle
from ...planning.schedule import Schedule
from ..products.packing import panels_of
from ..products.tile import Panels, Tile, Tiling, Walk
from .dots import I16, INSTRUCTIONS, Dot, at, recast
from .strips import Strip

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


@dataclass(frozen=True)
class HalvesTile(Tile):
    """For the kernel of float products, which takes each pair of terms for one float."""

    dot: Dot = field(kw_only=True)

    SUMS = I32

    def accumulate(self, sums: list[Var], a: Walk, b: Walk, depth: Val, ahead: Walk) -> None:
        k, rows = depth.code, self.rows(a)
        with k.range(0, depth, self.unrolled, empty=False) as d:
            self.prefetch(ahead, d)
            for step in (d + step for step in range(self.unrolled)):
                weights = self.weights(at(b[0], I32), b[1], step)
                for total, row in zip(sums, rows, strict=True):
                    terms = self.dot.spread(row + step)
                    total.value = _add_pairs(self.dot, total.value, terms, weights)


@dataclass(frozen=True)
class HalvesTiling(Tiling):
    dot: Dot = field(kw_only=True)

    def tile(self, row_parts: int | None = None, packed_depth: int = 1) -> Tile:
        return HalvesTile(**vars(super().tile(row_parts, packed_depth)), dot=self.dot)


def halves_panels(s: Schedule, weights: Array, zero: Array, rows: int) -> Panels:
    """Weights [depth, columns], less their zero points."""
    (depth, columns), dot = weights.shape, Dot.of(s.target)
    centred = np.pad(np.subtract(weights, zero, dtype=I16), ((0, -depth % TERMS), (0, 0)))
    pairs = np.ascontiguousarray(centred.reshape(-1, 2, columns).swapaxes(1, 2)).view(F32)
    # A product needs a register before it is added.
    target = replace(s.target, registers=s.target.registers - 1)
    tiling = HalvesTiling(**vars(Tiling.of(rows, columns, target, "overlap")), dot=dot)
    return panels_of(s, pairs[..., 0], 1, tiling)
