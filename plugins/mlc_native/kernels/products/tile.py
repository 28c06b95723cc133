"""The register tile under every matrix product and convolution, and its packed weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from mlc_ir import varies

from ...codegen.code import F16, F32, I32, I64, Code, Dtype, Val, Var, bundle
from ...codegen.kernel import Kernel, generator
from ...codegen.target import Target
from ...planning.schedule import Argument, ceil_div, is_ragged, round_up
from ...planning.tensor import Tensor

MAX_HEIGHT = 8  # each row of a tile takes a general register
MAX_UNROLLED = 12  # sums in a tile
STORED_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}
MANY_COLUMNS = 960  # every width divides it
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
    span: int = 1  # packed panels that it reads side by side, as a tile of a row or two does
    stored: str = "float32"  # the dtype of the packed weights

    SUMS: ClassVar[Dtype] = F32

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def offsets(self, k: Code) -> Val:
        return bundle(k.const(self.lanes * v) for v in range(self.vectors))

    def zeros(self, k: Code) -> list[Var]:
        zero = k.const(0, self.SUMS, self.lanes)
        return [Var(bundle([zero] * self.vectors)) for _ in range(self.height)]

    def rows(self, a: Walk) -> list[Val]:
        return [(a[0] + a[1] * row).opaque() for row in range(self.height)]

    @property
    def step(self) -> int:
        """The floats that one step in depth takes in a packed panel."""
        return self.width // self.span * STORED_BYTES[self.stored] // 4

    def weights(self, panels: Val, step: Val, d: Val) -> Val:
        """`panels` has a member for each one that the tile spans."""
        k, lanes = d.code, self.lanes
        start = panels + d * (self.step if self.unrolled > 1 else step)
        floats = lanes // 2 if self.stored == "float16" else lanes
        places = bundle(each + i for each in start for i in range(0, self.step, floats))
        load = Val.load_in_order if self.height > 1 else Val.load
        if self.stored == "float32":
            return load(places, lanes)
        if self.stored == "float16":
            return load(replace(places, dtype=F16), lanes).convert("fpext", F32)
        pairs = load(replace(places, dtype=I32), lanes)
        halves = bundle(
            half for pair in pairs for half in (pair << 16, pair & k.const(-1 << 16, I32, lanes))
        )
        return halves.convert("bitcast", F32)

    def prefetch(self, ahead: Walk, d: Val) -> None:
        for line in range(ceil_div(self.prefetches * self.unrolled, LINE)):
            d.code.prefetch(ahead[0] + d * ahead[1] + line * LINE)

    def accumulate(self, sums: list[Var], a: Walk, b: Walk, depth: Val, ahead: Walk) -> None:
        """sums += a @ b. `a` steps from row to row; `b` and the prefetches step in depth."""
        k, rows = depth.code, self.rows(a)
        with k.range(0, depth, self.unrolled, empty=False) as d:
            self.prefetch(ahead, d)
            for step in (d + step for step in range(self.unrolled)):
                weights = self.weights(*b, step)
                for total, row in zip(sums, rows, strict=True):
                    total.value = k.fma((row + step).load_in_order(), weights, total.value)

    def load(self, sums: list[Var], c: Val) -> None:
        c = replace(c, dtype=self.SUMS)
        for row, total in enumerate(sums):
            total.value = (c + row * self.width + self.offsets(c.code)).load(self.lanes)

    def store(self, sums: list[Var], c: Val) -> None:
        for row, total in enumerate(sums):
            (c + row * self.width + self.offsets(c.code)).store(total.value)

    def pace(self, calls: Val) -> Val:
        """Floats to prefetch per step, so that this many calls cover as much as one reads."""
        return calls.code.min((calls + (self.step - 1)) // calls, self.prefetches)


@generator
def tile(shape: Tile, lowest: int) -> Code:
    """c = a @ b, as a function for any number of rows from `lowest` to the shape's height."""
    k = Code("pipiippii")
    a, a_step, b, b_step, depth, c, ahead, ahead_step, rows = k.parameters
    for own in (replace(shape, height=height) for height in range(shape.height, lowest - 1, -1)):
        with k.when(rows.eq(own.height)):
            sums = own.zeros(k)
            own.accumulate(sums, (a, a_step), (b, b_step), depth, (ahead, ahead_step))
            own.store(sums, c)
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
    span: int = 1
    stored: str = "float32"

    TILE: ClassVar[type[Tile]] = Tile

    @classmethod
    def of(
        cls, rows: int, columns: int, target: Target, end: End = "spread", sharing: int = 1
    ) -> Tiling:
        """The fastest one, where `sharing` threads each take some of the panels."""
        if varies(columns):
            return replace(cls.of(rows, MANY_COLUMNS, target, end), columns=columns)
        if end == "tail" or varies(rows):  # its shape, and so its code, is the same for any rows
            return replace(cls.of(MANY_ROWS, columns, target), rows=rows, end="tail")
        options = []
        for vectors in range(1, 9 if rows <= 2 else 6):
            for height in range(1, min(cls.room(target, rows, vectors), rows, MAX_HEIGHT) + 1):
                even = ceil_div(rows, ceil_div(rows, height))
                options.append(cls(rows, columns, even, vectors, target.lanes, end))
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

    @property
    def takes_any_rows(self) -> bool:
        return self.end == "tail" or varies(self.rows)

    def cycles(self, depth: int, sharing: int = 1) -> float:
        """FMAs, each four cycles long, or two loads a cycle; and a little more for each load."""
        height = (
            self.height if self.end == "overlap" or varies(self.rows) else self.rows / self.tiles
        )
        busiest = max(max(height * self.vectors, 8) / 2, (height + self.vectors) / 2)
        step = busiest + 0.1 * (height + 2.5 * self.vectors)
        return depth * step * round_up(self.panels, sharing) * self.tiles

    def unrolled(self, depth: int) -> int:
        """A small tile would spend a fifth of its instructions on the loop."""
        is_small = self.height > 2 and self.height * self.vectors <= MAX_UNROLLED
        return max(n for n in (1, 2, 3, 4) if not is_ragged(depth, n)) if is_small else 1

    def tile(self, row_parts: int | None = None, packed_depth: int = 1) -> Tile:
        """With `row_parts`, a task's tiles between them prefetch the weights that come next."""
        shape = self.TILE(self.height, self.vectors, self.lanes, 0, 1, self.span, self.stored)
        shape = replace(shape, unrolled=self.unrolled(packed_depth))
        if row_parts is None or self.span > 1:
            return shape
        if self.takes_any_rows:
            return replace(shape, prefetches=min(LINE // (shape.width // shape.step), shape.step))
        least = LINE // min(shape.unrolled, 2)  # finer steps would only make more kernels
        calls = self.tiles // row_parts
        floats = round_up(ceil_div(shape.step, calls), least) if calls > 1 else 0
        return replace(shape, prefetches=floats)

    def arguments(self, shape: Tile) -> dict[str, Argument]:
        """For `Tiles`. The first `tall` tiles have one row more than the rest."""
        short, tall = self.rows // self.tiles, self.rows % self.tiles
        function = tile(shape, 1 if varies(short) else short)
        return {"tiles": self.tiles, "tall": tall, "short": short, "tile": function}


class Tiles:
    """A kernel's side of a `Tiling` without overlap."""

    def __init__(self, k: Kernel) -> None:
        self.k = k

    def top(self, index: Val) -> Val:
        """The first row of a tile."""
        return index * self.k["short"] + self.k.min(index, self.k["tall"])

    def multiply(self, index: Val, *arguments: Any) -> None:
        """Call `tile` with the height of this one."""
        height = self.k["short"] + (index < self.k["tall"]).convert("zext", I64)
        self.k.call(self.k.pointer("tile"), None, *arguments, height)


@dataclass(frozen=True)
class Panels:
    """The right side of a product."""

    tiling: Tiling
    tensor: Tensor  # [batch, panels, depth, width]


def row_step(depth: int) -> int:
    """For rows in scratch: a line to spare, and an odd number of them to spread over cache sets."""
    return round_up(depth, LINE) + LINE | LINE
