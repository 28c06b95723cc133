"""The register tile under every matrix product and convolution, and its packed weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from mlc_ir import Array

from ...codegen.code import F32, Code, Val, Var, bundle
from ...codegen.kernel import Kernel, generator
from ...codegen.target import Target
from ...planning.schedule import Argument, Schedule, ceil_div, round_up
from ...planning.tensor import Tensor

MAX_HEIGHT = 8  # each row of a tile takes a general register
MAX_UNROLLED = 12  # sums in a tile
MANY_ROWS = 840  # every height divides it
LINE = 16  # floats in a cache line
Walk = tuple[Val, Val]  # a pointer and its step
End = Literal["overlap", "spread", "tail"]


@dataclass(frozen=True)
class Tile:
    height: int
    vectors: int
    lanes: int
    prefetches: int = 0  # floats at each step in depth
    unrolled: int = 1  # steps in one round of the loop. Several need packed weights.

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def offsets(self, k: Code) -> Val:
        return bundle(k.const(self.lanes * v) for v in range(self.vectors))

    def zeros(self, k: Code) -> list[Var]:
        zero = k.const(0, F32, self.lanes)
        return [Var(bundle([zero] * self.vectors)) for _ in range(self.height)]

    def rows(self, a: Walk) -> list[Val]:
        return [(a[0] + a[1] * row).opaque() for row in range(self.height)]

    def weights(self, b: Walk, d: Val | int) -> Val:
        step = self.width if self.unrolled > 1 else b[1]
        place = b[0] + d * step + self.offsets(b[0].code)
        return place.load_in_order(self.lanes) if self.height > 1 else place.load(self.lanes)

    def prefetch(self, ahead: Walk, d: Val) -> None:
        for line in range(ceil_div(self.prefetches * self.unrolled, LINE)):
            d.code.prefetch(ahead[0] + d * ahead[1] + line * LINE)

    def accumulate(self, sums: list[Var], a: Walk, b: Walk, depth: Val, ahead: Walk) -> None:
        """sums += a @ b. `a` steps from row to row; `b` and the prefetches step in depth."""
        k, rows = depth.code, self.rows(a)
        with k.range(0, depth, self.unrolled, empty=False) as d:
            self.prefetch(ahead, d)
            for step in (d + step for step in range(self.unrolled)):
                weights = self.weights(b, step)
                for total, row in zip(sums, rows, strict=True):
                    total.value = k.fma((row + step).load_in_order(), weights, total.value)

    def load(self, sums: list[Var], c: Val) -> None:
        for row, total in enumerate(sums):
            total.value = (c + row * self.width + self.offsets(c.code)).load(self.lanes)

    def store(self, sums: list[Var], c: Val) -> None:
        for row, total in enumerate(sums):
            (c + row * self.width + self.offsets(c.code)).store(total.value)

    def pace(self, calls: Val) -> Val:
        """Floats to prefetch per step, so that this many calls cover as much as one reads."""
        return calls.code.min((calls + (self.width - 1)) // calls, self.prefetches)


@generator
def tile(shape: Tile) -> Code:
    """c = a @ b, as a function for kernels that need several heights."""
    k = Code("pipiippi")
    a, a_step, b, b_step, depth, c, ahead, ahead_step = k.parameters
    sums = shape.zeros(k)
    shape.accumulate(sums, (a, a_step), (b, b_step), depth, (ahead, ahead_step))
    shape.store(sums, c)
    return k


@dataclass(frozen=True)
class Tiling:
    """Rows in tiles, and columns in panels.

    Where the rows do not divide evenly, `end` says what is done: the last tile may "overlap" the
    one before it, some tiles may have a row less to "spread" it, or a short "tail" may follow.
    """

    rows: int
    columns: int
    height: int
    vectors: int  # in a panel
    lanes: int
    end: End

    TILE: ClassVar[type[Tile]] = Tile

    @classmethod
    def of(
        cls, rows: int, columns: int, target: Target, end: End = "spread", sharing: int = 1
    ) -> Tiling:
        """The fastest one, where `sharing` threads each take some of the panels."""
        if end == "tail" and rows > 2:  # its shape, and so its code, is the same for any rows
            return replace(cls.of(MANY_ROWS, columns, target), rows=rows, end=end)
        options, kind = [], "overlap" if end == "tail" else end
        for vectors in range(1, 9 if rows <= 2 else 6):
            for height in range(1, min(cls.room(target, rows, vectors), rows, MAX_HEIGHT) + 1):
                even = ceil_div(rows, ceil_div(rows, height))
                options.append(cls(rows, columns, even, vectors, target.lanes, kind))
        return min(options, key=lambda option: (option.cycles(1, sharing), -option.vectors))

    @staticmethod
    def room(target: Target, rows: int, vectors: int) -> int:
        """The most rows whose sums fit in registers."""
        return (target.registers - 1 - vectors * (rows > 1)) // vectors

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def panels(self) -> int:
        return ceil_div(self.columns, self.width)

    @property
    def tiles(self) -> int:
        return ceil_div(self.rows, self.height)

    def cycles(self, depth: int, sharing: int = 1) -> float:
        """FMAs, each four cycles long, or two loads a cycle; and a little more for each load."""
        height = self.height if self.end == "overlap" else self.rows / self.tiles
        busiest = max(max(height * self.vectors, 8) / 2, (height + self.vectors) / 2)
        step = busiest + 0.1 * (height + 2.5 * self.vectors)
        return depth * step * round_up(self.panels, sharing) * self.tiles

    def unrolled(self, depth: int) -> int:
        """A small tile would spend a fifth of its instructions on the loop."""
        is_small = self.height > 2 and self.height * self.vectors <= MAX_UNROLLED
        return max(n for n in (1, 2, 3, 4) if depth % n == 0) if is_small else 1

    def tile(self, row_parts: int | None = None, packed_depth: int = 1) -> Tile:
        """With `row_parts`, a task's tiles between them prefetch the weights that come next."""
        calls, unrolled = self.tiles // row_parts if row_parts else 1, self.unrolled(packed_depth)
        least = LINE // min(unrolled, 2)  # finer steps would only make more kernels
        floats = round_up(ceil_div(self.width, calls), least) if calls > 1 else 0
        floats = min(LINE, self.width) if row_parts and self.end == "tail" else floats
        return self.TILE(self.height, self.vectors, self.lanes, floats, unrolled)

    def arguments(self, shape: Tile) -> dict[str, Argument]:
        """For `Tiles`. The first `tall` tiles have one row more than the rest."""
        short, tall = divmod(self.rows, self.tiles)
        functions = {"tall_tile": tile(shape), "short_tile": tile(replace(shape, height=short))}
        return {"tiles": self.tiles, "tall": tall, "short": short, **functions}


class Tiles:
    """A kernel's side of a `Tiling` without overlap."""

    def __init__(self, k: Kernel) -> None:
        self.k = k

    def top(self, index: Val) -> Val:
        """The first row of a tile."""
        return index * self.k["short"] + self.k.min(index, self.k["tall"])

    def multiply(self, index: Val, *arguments: Any) -> None:
        """Call `tile` with the height of this one."""
        k = self.k
        function = k.select(index < k["tall"], k.pointer("tall_tile"), k.pointer("short_tile"))
        k.call(function, None, *arguments)


@dataclass(frozen=True)
class Panels:
    """The right side of a product."""

    tiling: Tiling
    tensor: Tensor  # [batch, panels, depth, width]


def row_step(depth: int) -> int:
    """For rows in scratch: a line to spare, and an odd number of them to spread over cache sets."""
    return round_up(depth, LINE) + LINE | LINE


def packed(
    s: Schedule,
    weights: Array,
    layout: tuple[Any, ...],
    shape: tuple[int, ...],
    fill: Callable[[Array, int, int], None],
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

    return Tensor.of(s.context.cache.array(("packed", *layout, shape, weights), make))


def panels_of(s: Schedule, weights: Array, groups: int, tiling: Tiling) -> Panels:
    """Constant weights [..., columns] as [groups, panels, depth, width]."""

    def fill(panel: Array, first: int, last: int) -> None:
        panel[...] = weights[..., first:last]

    outer, depth = (groups, tiling.panels), weights.size // weights.shape[-1]
    result = packed(s, weights, (), (*outer, *weights.shape[:-1], tiling.width), fill)
    return Panels(tiling, result.split((*outer, depth, tiling.width)))
