"""The kernel around every product with narrow weights.

Weights lie in panels of a few columns. A `Strip` function multiplies a block of rows by a few
panels into scratch, and this kernel runs the epilogue on that. So the first is compiled once for
each format of weights, and the second once for each epilogue.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlc_ir import later, same

from ...codegen.code import F32, I32, I64, Code, Dtype, Val, Var, bundle
from ...codegen.kernel import Function, Kernel, generator
from ...planning.schedule import MIN_TASK, Argument, Schedule, ceil_div, round_up
from ...planning.tensor import Tensor
from ..epilogue import Anchored, Epilogue, View
from .blocks import Chunk, Format
from .dots import U8, Dot, at

STRIP = 64  # columns
LINE = 64  # bytes in a cache line
MAX_BLOCK = 192  # rows


class Strip(Code):
    """c[rows, STRIP] = a[rows, depth] @ some panels of b. Pointers and steps count bytes.

    `zero` has the rows' zero points, and `ahead` is what the next call will read. `spare` is room
    that lasts from the call that `is_first` for these rows to the last.
    """

    def __init__(self, dot: Dot) -> None:
        super().__init__("pppppiiiiiipi")
        self.dot = dot
        self.a, self.b, self.c, self.zero, self.ahead = (at(p, U8) for p in self.parameters[:5])
        self.a_step, self.b_panel, self.zero_step = self.parameters[5:8]
        self.rows, self.panels, self.depth = self.parameters[8:11]
        self.spare, self.is_first = at(self.parameters[11], U8), self.parameters[12]

    def sums(self, row: Val | int, panel: Val | int, dtype: Dtype = I32) -> Val:
        """Where a row's vectors of a panel go."""
        return at(self.c, dtype) + (row * STRIP + panel * self.dot.width) + self.dot.offsets(self)

    def all_panels(self) -> list[Val]:
        """For one row, which reads them side by side. The last stands in for those missing."""
        count = STRIP // self.dot.width
        return [(self.b + self.min(self.panels - 1, i) * self.b_panel) for i in range(count)]

    def prefetch_beside(self, place: Val, size: int) -> None:
        """Fetch the bytes of the next strip that lie where these do in this one."""
        distance = self.ahead.convert("ptrtoint", "int64") - self.b.convert("ptrtoint", "int64")
        for line in range(0, size, LINE):
            self.prefetch(place + distance + line)

    def following(self, panel: Val) -> Val:
        is_last = (panel + 1).eq(self.panels)
        return self.select(is_last, self.ahead, self.b + (panel + 1) * self.b_panel)

    def fetcher(self, panel: Val, steps: Val, lines: int) -> Callable[[], None]:
        """Writes a prefetch which, when it has run `steps` times, has covered the next panel."""
        ahead = Var(self.following(panel))
        pace = self.min((self.b_panel + steps - 1) // steps, lines * LINE)

        def fetch() -> None:
            for line in range(lines):
                self.prefetch(ahead.value + line * LINE)
            ahead.value += pace

        return fetch

    def _clear(self, panel: Val) -> None:
        with self.range(0, self.rows, empty=False) as row:
            self.sums(row, panel).store(self.const(0, I32, self.dot.lanes))

    @contextmanager
    def side_by_side(self, form: Format) -> Iterator[tuple[Val, Chunk, Val]]:
        """For one row: a loop over chunks, and in that over panels and the places of their sums."""
        with self.range(0, self.panels, empty=False) as panel:
            self._clear(panel)
        with (
            self.range(0, self.depth // form.chunk, empty=False) as index,
            self.range(0, self.panels, empty=False) as panel,
        ):
            chunk = Chunk(form, self.b + panel * self.b_panel, index)
            self.prefetch_beside(chunk.fields + -form.head, form.head + form.size(form.chunk))
            yield index, chunk, self.sums(0, panel, F32)

    @contextmanager
    def pieces(
        self,
        form: Format,
        most: int,
        height: int,
        unpack: Callable[[Val, Chunk], None],
        steps: int = 1,
    ) -> Iterator[tuple[Val, Val, Val, Callable[[], None]]]:
        """For many rows: a loop over panels, and in that over pieces of at most `most` chunks.

        It unpacks a piece, and yields its panel, first chunk and count, and the prefetch for each
        of a tile's `steps` through a chunk.
        """
        chunks, tiles = self.depth // form.chunk, (self.rows + (height - 1)) // height
        size = (chunks - 1) // ((chunks + (most - 1)) // most) + 1
        with self.range(0, self.panels, empty=False) as panel:
            self._clear(panel)
            fetch = self.fetcher(panel, tiles * chunks * steps, ceil_div(2, steps))
            with self.range(0, chunks, size, empty=False) as first:
                count = self.min(chunks - first, size)
                with self.range(0, count, empty=False) as number:
                    unpack(number, Chunk(form, self.b + panel * self.b_panel, first + number))
                yield panel, first, count, fetch

    def tiles(
        self,
        height: int,
        tile: Callable[[Val, list[Val]], None],
        rows: tuple[Val, Val] | None = None,
    ) -> None:
        """Write `tile(top, rows)` for each height. The last two share their rows evenly."""
        top, (a, step) = Var(self.const(0)), rows or (self.a, self.a_step)
        with self.repeat() as leave_if:
            first, left = top.value, self.rows - top.value
            leave_if(left.eq(0))
            count = self.select((left > height) & (left < 2 * height), left >> 1, left)
            count = self.min(count, height)
            top.value = first + count
            for n in range(height, 0, -1):
                with self.when(count.eq(n)):
                    tile(first, [(a + (first + i) * step).opaque() for i in range(n)])


def _finish(k: Kernel, epilogue: Epilogue, dot: Dot, sums: Val, place: list[Val]) -> None:
    top, count, left, columns = place
    lanes, whole = dot.lanes, columns & -dot.width
    with k.range(0, count, empty=False) as row:
        source = sums + row * STRIP
        with k.range(0, whole, dot.width) as column:
            offsets = bundle(column + lanes * v for v in range(dot.vectors))
            epilogue.write(k, (source + offsets).load(lanes), 0, top + row, left + offsets, None)
        if epilogue.ragged:
            with k.range(whole, columns, lanes) as column:
                mask = k.first(columns - column, lanes)
                epilogue.write(k, (source + column).load(lanes), 0, top + row, left + column, mask)


@generator
def strips(epilogue: Epilogue, dot: Dot, dtype: Dtype) -> Kernel:
    """A task is a block of rows times some panels. `gather` may first rewrite its rows."""
    k, most = Kernel(), STRIP // dot.width
    row_part, column_part = k.digits("column_parts")
    top, bottom = (k["first_row"] + n for n in k.share(row_part, k["row_parts"], k["rows"]))
    count, a = bottom - top, k.pointer("a", U8) + top * k["a_row"]
    spare, gathers = at(k.scratch + count * STRIP, U8), k["gathers"].ne(0)
    room = spare + (count * k["spare"] + LINE)
    with k.when(gathers):
        sizes = (top, count, k["a_row"], k["a_step"], k["a_depth"])
        k.call(k.pointer("gather"), None, k.pointer("window"), room, a, *sizes)
    a, zero = k.select(gathers, room, a), k.pointer("zero", U8) + top * k["zero_step"]
    first, last = k.share(column_part, k["column_parts"], k["panels"])
    # What a thread reads after its last panel is the start of its share of the next layer.
    thread, next_thread = ((k.task + i) * k["threads"] // k["tasks"] for i in (0, 1))
    following = at(k.pointer("next") + thread * k["next_share"], U8)
    with k.range(first, last, most, empty=False) as panel:
        panels, b = k.min(last - panel, most), k.pointer("b", U8) + panel * k["b_panel"]
        is_final = (next_thread > thread) & (panel + panels).eq(last)
        ahead = k.select(is_final, following, b + panels * k["b_panel"])
        steps = (k["a_step"], k["b_panel"], k["zero_step"])
        places = (a, b, k.scratch, zero, ahead)
        kept = (spare, panel.eq(first).convert("zext", I64))
        k.call(k.pointer("strip"), None, *places, *steps, count, panels, k["depth"], *kept)
        left = panel * dot.width
        columns = k.min(k["columns"] - left, panels * dot.width)
        _finish(k, epilogue, dot, at(k.scratch, dtype), [top, count, left, columns])
    return k


@dataclass(frozen=True)
class Weights:
    """Packed weights, with the function that multiplies by them."""

    tensor: Tensor  # [panels, words]
    depth: int  # padded to what the function takes in one step
    strip: Function
    speed: int  # products in a cycle, roughly
    shared_rows: int  # the fewest for which a thread had better read all the weights itself
    spare: int = 0  # bytes for each row, beside one line, that the function needs


def rows_in_place(a: Tensor) -> dict[str, Argument]:
    """The arguments of `multiply` for rows that are a tensor [rows, depth]."""
    step = a.strides[0] * a.dtype.itemsize
    unused: dict[str, Argument] = {"gather": a, "window": a, "zero": a, "zero_step": 0}
    return dict(unused, a=a, a_row=step, a_step=step, a_depth=a.shape[1], gathers=0)


class Gather(Code):
    """Rewrites `count` rows into `room`, from row `top`, which is at `a`. Steps count bytes."""

    def __init__(self) -> None:
        super().__init__("pppiiiii")
        self.window, self.room, self.a = (at(p, U8) for p in self.parameters[:3])
        self.top, self.count, self.a_row, self.step, self.depth = self.parameters[3:]

    @contextmanager
    def rows(self, dtype: Dtype) -> Iterator[tuple[Val, Val]]:
        """A loop over where each row is, and where it goes."""
        with self.range(0, self.count, empty=False) as row:
            yield at(self.a + row * self.a_row, dtype), self.room + row * self.step


@generator
def copy_rows(dtype: Dtype, lanes: int, flip: int) -> Gather:
    k = Gather()
    with k.rows(dtype) as (source, room):

        def move(i: Val, mask: Val | None) -> None:
            value = (source + i).load(lanes, mask)
            (at(room, dtype) + i).store(value ^ flip if flip else value)

        with k.range((k.depth & -lanes) * dtype.itemsize, k.step, lanes * dtype.itemsize) as i:
            at(room + i, dtype).store(k.const(0, dtype, lanes))
        k.vectors(k.depth, lanes, True, move)
    return k


def padded(s: Schedule, dtype: Dtype, depth: int, flip: int = 0) -> dict[str, Argument]:
    """The arguments with which each task first copies its rows, and pads them to `depth`."""
    gather = copy_rows(dtype, 4 * s.target.lanes // dtype.itemsize, flip)
    return {"gathers": 1, "gather": gather, "a_step": round_up(depth * dtype.itemsize, LINE) | LINE}


def split(
    rows: int, row_bytes: int, panels: int, cycles: int, shared_rows: int, threads: int, l2: int
) -> tuple[int, int]:
    """Into how many parts to cut the rows and the panels. `cycles` are for one row."""
    threads = max(min(threads, max(rows, 3) * cycles // MIN_TASK), 1)
    sharing = min(threads, max(rows // shared_rows, ceil_div(threads, panels)))
    sharing = max(n for n in range(1, sharing + 1) if threads % n == 0)
    block = max(min(l2 // (2 * row_bytes), MAX_BLOCK), 24)
    return min(round_up(ceil_div(rows, block), sharing), rows), min(threads // sharing, panels)


def finer(parts: int, panels: int, cycles: int) -> int:
    """More parts of the panels, of which a thread that is ahead can take some from a slow one."""
    return parts * max(min(4, cycles // (16 * MIN_TASK * parts), panels // (16 * parts)), 1)


def multiply(
    s: Schedule,
    method: str,
    region: Anchored,
    view: View,
    weights: Weights,
    count: int,
    rows: dict[str, Argument],
) -> None:
    """Launch a product of `count` rows. `rows` has the arguments that say where they are."""
    dot, b, row_bytes = Dot.of(s.target), weights.tensor, rows["a_step"]
    assert isinstance(row_bytes, int)
    epilogue, finish = region.bind(s, view, dot.width)
    panels, cycles = b.shape[0], b.shape[0] * dot.width * weights.depth // weights.speed
    row_parts, column_parts = later(
        split, count, max(row_bytes, 1), panels, cycles, weights.shared_rows, s.threads, s.target.l2
    )
    # Each task rewrites its rows anew.
    if s.threads > 1 and (same(count, 1) or not (rows["gathers"] or weights.spare)):
        column_parts = later(finer, column_parts, panels, (count // row_parts + 2) * cycles)
    tasks = row_parts * column_parts
    arguments: dict[str, Argument] = {"b": b, "b_panel": 4 * b.strides[0], "panels": panels}
    arguments.update(first_row=0, rows=count, row_parts=row_parts, column_parts=column_parts)
    arguments.update(depth=weights.depth, strip=weights.strip, threads=s.threads)
    arguments["spare"], copied = weights.spare, ceil_div(row_bytes, 4) * bool(rows["gathers"])
    scratch = ceil_div(count, row_parts) * (STRIP + weights.spare // 4 + copied)
    kernel = strips(epilogue, dot, region.anchor.output.dtype)
    launch = s.launch(method, kernel, tasks, scratch + LINE, rows, finish, arguments)
    s.stream_weights(launch, b, later(operator.lt, row_parts, s.threads))
