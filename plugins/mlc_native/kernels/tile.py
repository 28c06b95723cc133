"""The register tile under every matrix product and convolution, and its packed weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlc_ir import Array

from ..code import F32, Code, Val, Var, bundle
from ..kernel import Kernel, generator
from ..schedule import Argument, Schedule, ceil_div
from ..target import Target
from ..tensor import Tensor

MAX_HEIGHT = 8  # each row of a tile takes a general register
LINE = 16  # floats in a cache line


@generator
def tile(height: int, vectors: int, lanes: int) -> Code:
    """c = a @ b, or c += a @ b, for `height` rows and one panel. It prefetches as it goes."""
    k = Code("pipiipipi")
    a, a_step, b, b_step, depth, c, resume, ahead, ahead_step = k.parameters
    columns = bundle(k.const(lanes * v) for v in range(vectors))
    places = [c + row * vectors * lanes + columns for row in range(height)]
    sums = [Var(bundle([k.const(0, F32, lanes)] * vectors)) for _ in places]
    with k.when(resume.ne(0)):
        for total, place in zip(sums, places, strict=True):
            total.value = place.load(lanes)
    rows = [a + a_step * row for row in range(height)]
    with k.range(0, depth, empty=False) as d:
        k.prefetch(ahead + d * ahead_step)
        weights = (b + d * b_step + columns).load(lanes)
        for total, row in zip(sums, rows, strict=True):
            total.value = k.fma((row + d).load(), weights, total.value)
    for total, place in zip(sums, places, strict=True):
        place.store(total.value)
    return k


@dataclass(frozen=True)
class Tiling:
    """Rows in tiles of nearly equal height, so that none is a sliver, and columns in panels."""

    rows: int
    columns: int
    vectors: int  # in a panel
    target: Target

    @staticmethod
    def of(rows: int, columns: int, target: Target) -> Tiling:
        widths = range(1, 9 if rows <= 2 else 6 if target.registers > 16 else 4)
        options = [Tiling(rows, columns, vectors, target) for vectors in widths]
        return min((o for o in options if o.max_height), key=lambda o: (o.cycles(1), -o.vectors))

    @property
    def max_height(self) -> int:
        spare = self.target.registers - 1 - self.vectors * (self.rows > 1)
        return min(spare // self.vectors, MAX_HEIGHT)

    @property
    def width(self) -> int:
        return self.vectors * self.target.lanes

    @property
    def panels(self) -> int:
        return ceil_div(self.columns, self.width)

    @property
    def tiles(self) -> int:
        return ceil_div(self.rows, self.max_height)

    @property
    def height(self) -> int:
        return ceil_div(self.rows, self.tiles)

    def cycles(self, depth: int) -> float:
        """Two FMAs a cycle, each four cycles long, and a little for every load."""
        height = min(self.rows, self.max_height)
        step = max(height * self.vectors / 2, 4) + 0.15 * (height + self.vectors)
        return depth * step * self.panels * self.rows / height

    def arguments(self) -> dict[str, Argument]:
        """For `Tiles`. The first `tall` tiles have one row more than the rest."""
        short, tall = divmod(self.rows, self.tiles)
        functions = [
            tile(short + extra, self.vectors, self.target.lanes) for extra in (0, tall > 0)
        ]
        sizes = {"tiles": self.tiles, "tall": tall, "short": short, "columns": self.columns}
        return {**sizes, "short_tile": functions[0], "tall_tile": functions[1]}


class Tiles:
    """A kernel's side of a `Tiling`."""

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


def prefetch_step(k: Kernel, width: int, tiles: Val) -> Val:
    """Floats to prefetch per step in depth, so that `tiles` calls cover the next weights."""
    return k.min((tiles + (width - 1)) // tiles, LINE)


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


def without_denormals(weights: Array) -> Array:
    """Each one would cost some CPUs a hundred cycles, every time that it is used."""
    tiny = np.abs(weights) < np.finfo(F32).tiny
    return np.where(tiny, F32.type(0), weights) if tiny.any() else weights


def panels_of(s: Schedule, weights: Array, groups: int, tiling: Tiling) -> Tensor:
    """Constant weights [..., columns] as [groups, panels, depth, width]."""

    def fill(panel: Array, first: int, last: int) -> None:
        panel[...] = without_denormals(weights[..., first:last])

    result = packed(
        s, weights, (), (groups, tiling.panels, *weights.shape[:-1], tiling.width), fill
    )
    view = result.reshaped((groups, tiling.panels, weights.size // weights.shape[-1], tiling.width))
    assert view is not None
    return view
