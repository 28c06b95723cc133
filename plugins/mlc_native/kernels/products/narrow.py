"""A tile for a few columns that would leave half a vector empty, as 24 do of 32 lanes.

Neighbouring lanes take one column's even and odd terms, and are added at the end.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mlc_ir import Array

from ...codegen.code import I64, Val, Var, bundle
from ...planning.schedule import Schedule, ceil_div
from ...planning.tensor import Tensor
from .tile import Panels, Tile, Tiling, Walk

MIN_DEPTH = 32  # that repays adding the lanes
MIN_HEIGHT = 5


@dataclass(frozen=True)
class NarrowTile(Tile):
    def accumulate(self, sums: list[Var], a: Walk, b: Walk, depth: Val, ahead: Walk) -> None:
        k, lanes, rows = depth.code, self.lanes, self.rows(a)
        doubled = Tile(self.height, 2 * self.vectors - 1, lanes)
        parts = doubled.zeros(k)
        with k.range(0, depth, 2, empty=False) as d:
            self.prefetch(ahead, d)
            weights = doubled.weights(b[0], k.const(self.width), d)
            for part, row in zip(parts, rows, strict=True):
                two = replace(row + d, dtype=I64).load_in_order().splat(lanes // 2)
                like = replace(weights, refs=())
                terms = k.each(like, f"bitcast {two.type} {{}} to {like.type}", two)
                part.value = k.fma(terms, weights, part.value)
        for total, part in zip(sums, parts, strict=True):
            halves = [*part.value]
            low, high = bundle(halves[::2]), bundle([*halves[1::2], halves[-1]])
            even, odd = (low.shuffle(range(i, 2 * lanes, 2), high) for i in (0, 1))
            total.value += even + odd


class NarrowTiling(Tiling):
    TILE = NarrowTile

    def unrolled(self, depth: int) -> int:
        return 2


def narrow_panels(s: Schedule, weights: Array, plain: Tiling) -> Panels | None:
    """For weights [depth, columns], if that pays."""
    (depth, columns), lanes = weights.shape, plain.lanes
    vectors, is_half_empty = ceil_div(columns, lanes), 0 < columns % lanes <= lanes // 2
    height = min(plain.height, Tiling.room(s.target, plain.height, 2 * vectors - 1))
    if not is_half_empty or depth % 2 or depth < MIN_DEPTH or height < MIN_HEIGHT:
        return None
    tiling = NarrowTiling(plain.rows, columns, height, vectors, lanes, plain.end)

    def make() -> Array:
        panel = np.zeros((depth // 2, tiling.width, 2), np.float32)
        panel[:, :columns] = weights.reshape(-1, 2, columns).swapaxes(1, 2)
        return panel.reshape(1, 1, depth, tiling.width)

    return Panels(tiling, Tensor.of(s.context.cache.array(("narrow", lanes, weights), make)))
