"""The kernel of a matrix product. A direct convolution is one too, with its rows gathered."""

from __future__ import annotations

import operator
from dataclasses import replace

from mlc_ir import later, same, typical, varies

from ...codegen.code import BOOL, Val, Var, bundle
from ...codegen.kernel import Kernel, generator
from ...codegen.target import Target
from ...planning.schedule import (
    Argument,
    Lines,
    Schedule,
    ceil_div,
    evened,
    parts,
    round_up,
    strided,
)
from ...planning.tensor import Tensor
from ...planning.window import Window
from ..epilogue import Anchored, Epilogue, View
from .tile import LINE, Panels, Tile, Walk, row_step, tile

FEW_ROWS = 64  # for each thread. Twice as many are few where the weights do not fit L2.
MIN_BLOCK = 96  # rows that share one pass over the weights, even if they then come from L3
FEW_TILES = 4  # in a task. So few are bound by reading the weights.
MANY_TILES = 12  # and so many hardly notice the first one's wait for them
STREAMING = 8  # times the size of L2: rows that take more are taken to come from memory


def finish_rows(
    k: Kernel,
    epilogue: Epilogue,
    shape: Tile,
    source: Val,
    place: tuple[Val, Val, Val],
    count: Val | int,
) -> None:
    """Run the epilogue on `count` rows of a panel. `place` is their batch, row and column."""
    (batch, top, left), lanes, width = place, shape.lanes, shape.width
    room, source = k["columns"] - left, replace(source, dtype=shape.SUMS)
    if isinstance(count, int) and count > shape.vectors and epilogue.formula.is_long:
        with k.when(room >= width), k.range(0, width, lanes, empty=False) as column:
            values = [(source + column + row * width).load(lanes) for row in range(count)]
            epilogue.write_rows(k, values, batch, top, left + column, None)
    else:
        with k.when(room >= width), k.range(0, count, empty=False) as row:
            value = (source + row * width + shape.offsets(k)).load(lanes)
            epilogue.write(k, value, batch, top + row, left + shape.offsets(k), None)
    if not epilogue.ragged:
        return
    with k.when(room < width), k.range(0, room, lanes, empty=False) as column:
        mask = k.first(room - column, lanes)
        with k.range(0, count, empty=False) as row:
            value = (source + row * width + column).load(lanes)
            epilogue.write(k, value, batch, top + row, left + column, mask)


def _finish_tile(
    k: Kernel, epilogue: Epilogue, shape: Tile, sums: list[Var], place: tuple[Val, Val, Val]
) -> None:
    # Only AVX-512 stores through a mask at full speed.
    if epilogue.formula.is_long or (epilogue.ragged and shape.lanes < 16):
        shape.store(sums, k.scratch)
        finish_rows(k, epilogue, shape, k.scratch, place, shape.height)
        return
    batch, top, columns = *place[:2], place[2] + shape.offsets(k)
    mask = k.first(k["columns"] - columns, shape.lanes) if epilogue.ragged else None
    epilogue.write_rows(k, [total.value for total in sums], batch, top, columns, mask)


@generator
def product(
    epilogue: Epilogue, shape: Tile, busy: Tile, is_deep: bool, streams: bool, has_tail: bool
) -> Kernel:
    """A task is a block of rows times some panels. While it does one, it prefetches the next.

    A deep product goes through a panel in chunks, and keeps its sums in scratch in between.
    One that streams has rows that are in no cache, and prefetches those too.
    `busy` takes the place of `shape` in a task of many tiles.
    """
    k, height, width = Kernel(), shape.height, shape.width
    row_part, batch, column_part = k.digits("batches", "column_parts")
    first, last = k.share(row_part, k["row_parts"], k["tiles"])
    depth, begin, end = k["depth"], k["first_row"], k["end_row"]

    def top_of(index: Val) -> Val:
        return begin + index * height if has_tail else k.min(begin + index * height, end - height)

    top = top_of(first)
    a = k.pointer("a") + batch * k["a_batch"] + top * k["a_row"]
    room, count = k.scratch + k["copied_at"], k.min(begin + last * height, end) - top
    with k.when(k["gathers"].ne(0)):
        k.call(k.pointer("gather"), None, k.pointer("window"), room, a, top, count)
    a, a_step = k.select(k["gathers"].ne(0), room, a), k["a_step"]
    pace, is_busy = shape.pace(last - first), last - first > FEW_TILES
    widened = k.scratch + k["widened_at"] if busy.stored != shape.stored else None

    first_panel, last_panel = k.share(column_part, k["column_parts"], k["panels"])
    # What a thread reads after its last panel is the start of its share of the next layer.
    thread, next_thread = ((k.task + i) * k["threads"] // k["tasks"] for i in (0, 1))
    ends_share, following = next_thread > thread, k.pointer("next") + thread * k["next_share"]

    def panel_at(panel: Val) -> Val:
        first = k.pointer("b") + batch * k["b_batch"] + panel * shape.span * k["b_panel"]
        return bundle(first + k["b_panel"] * i for i in range(shape.span))

    def widen(panel: Val, start: Val, size: Val, to: Val) -> None:
        b = panel_at(panel)
        with k.when(is_busy), k.range(0, size, empty=False) as d:
            (to + d * width + shape.offsets(k)).store(shape.weights(b, k["b_step"], start + d))

    def accumulate(sums: list[Var], a: Walk, b: Walk, size: Val, ahead: Walk) -> None:
        if busy == shape:
            shape.accumulate(sums, a, b, size, ahead)
            return
        with k.when(~is_busy):
            shape.accumulate(sums, a, b, size, ahead)
        with k.when(is_busy):
            weights = b if widened is None else (widened, k.const(width))
            busy.accumulate(sums, a, weights, size, ahead)

    def run_tile(index: Val, panel: Val, start: Val, size: Val) -> None:
        row = top_of(index)
        rows = a + (row - top) * a_step + start
        b = panel_at(panel) + start * k["b_step"]
        sums = shape.zeros(k)
        kept = k.scratch + (index - first + 1) * (height * width)
        with k.when(start > 0 if is_deep else k.const(False, BOOL)):
            shape.load(sums, kept)
        is_final = ends_share & (panel + 1).eq(last_panel) & (start + size).eq(depth)
        further = next(iter(b)) + size * k["b_step"]
        ahead = k.select(is_final, following, further) + size * (index - first) * pace
        if streams:
            epilogue.prefetch(k, (batch, row, panel * width), height, width)
            with k.when(panel.eq(0) & k["gathers"].eq(0)), k.range(0, size, LINE) as d:
                k.prefetch(bundle(rows + a_step * (height + i) for i in range(height)) + d)
        accumulate(sums, (rows, a_step), (b, k["b_step"]), size, (ahead, pace))
        goes_on = start + size < depth if is_deep else k.const(False, BOOL)
        with k.when(goes_on):
            shape.store(sums, kept)
        with k.when(~goes_on):
            _finish_tile(k, epilogue, shape, sums, (batch, row, panel * width))

    def run_tail(panel: Val) -> None:
        row, b = top_of(whole), panel_at(panel)
        rows = a + (row - top) * a_step
        k.call(
            k.pointer("tail"), None, rows, a_step, b, k["b_step"], depth, k.scratch, b, 0, end - row
        )
        finish_rows(k, epilogue, shape, k.scratch, (batch, row, panel * width), end - row)

    whole = k.min(last, (end - begin) // height) if has_tail else last
    with k.range(first_panel, last_panel, empty=False) as panel:
        with k.range(0, depth, k["chunk"], empty=False) as start:
            size = k.min(depth - start, k["chunk"])
            if widened is not None:
                widen(panel, start, size, widened)
            with k.range(first, whole) as index:
                run_tile(index, panel, start, size)
        if has_tail:
            with k.when(whole < last):
                run_tail(panel)
    return k


def multiply(
    s: Schedule,
    method: str,
    region: Anchored,
    view: View,
    right: Panels,
    rows: dict[str, Argument],
    image: tuple[Window, Tensor] | None = None,
) -> None:
    """Launch a product. `rows` has the arguments that say where its rows are."""
    tiling, b = right.tiling, right.tensor
    batches, _, depth, _ = b.shape
    panels, width, cache = tiling.panels, tiling.width, s.target.l2 // 4  # in floats
    epilogue, finish = region.bind(s, view, width)
    chunk = ceil_div(depth, ceil_div(depth * width, cache // 8)) if tiling.height > 2 else depth
    copies, has_tail = bool(rows["gathers"]), tiling.end == "tail"
    cost = replace(tiling, rows=tiling.height, columns=width).cycles(1)
    sizes = (tiling.rows, tiling.columns, depth, batches)
    machine = (s.threads, cache, s.target.l3 // 4)
    row_parts, column_parts = later(_split, machine, (tiling.height, width, cost), copies, *sizes)
    is_packed = same(b.strides[2], tiling.tile().step)
    shape = tiling.tile(row_parts, depth if is_packed else 1)
    is_tall = not tiling.takes_any_rows and tiling.tiles > MANY_TILES * typical(row_parts)
    if is_tall and not s.target.prefetches_cheaply:
        shape = replace(shape, prefetches=0)
    chunk = round_up(chunk, shape.unrolled)
    is_deep = varies(depth) or chunk < depth
    block = ceil_div(tiling.tiles, row_parts) * tiling.height
    sums = round_up((tiling.height + block * is_deep) * width, LINE)
    arguments = strided("b", b, "batch", "panel", "step")
    arguments.update(batches=batches, row_parts=row_parts, column_parts=column_parts)
    arguments.update(first_row=0, end_row=tiling.rows, tiles=tiling.tiles, panels=panels)
    arguments.update(depth=depth, chunk=chunk, copied_at=sums + LINE, threads=s.threads)
    arguments.update(gather=b, window=b)  # unused, unless `rows` has them
    if has_tail:
        arguments["tail"] = tile(replace(shape, height=shape.height - 1 or 1, prefetches=0), 1)
    traffic = batches * tiling.rows * (depth + tiling.columns)
    streams = typical(traffic) > STREAMING * cache and (image or not varies(traffic))
    busy = _busy_tile(shape, s.target, tiling.takes_any_rows)
    kernel = product(epilogue, shape, busy, is_deep, bool(streams), has_tail)
    scratch = sums + (block * row_step(depth) + LINE) * copies
    if busy.stored != shape.stored:
        arguments["widened_at"] = scratch
        scratch += chunk * width
    tasks = row_parts * batches * column_parts
    launch = s.launch(method, kernel, tasks, scratch, rows, finish, arguments)
    s.stream_weights(launch, b, later(operator.lt, row_parts, s.threads))
    if varies(sizes):
        return
    if row_parts * batches < s.threads <= column_parts:
        s.by_columns.update(tensor.buffer for tensor in epilogue.results(finish))
    line = image[0].out[1] if image else 0

    def select(first: int, last: int) -> tuple[int, dict[str, Argument]]:
        tiles = ceil_div((last - first) * line, tiling.height)
        count = ceil_div(tiles * tiling.height, block)
        span: dict[str, Argument] = {"first_row": first * line, "end_row": last * line}
        span.update(tasks=count * batches, threads=1, tiles=tiles, row_parts=count, column_parts=1)
        return count * batches, span

    if image and line >= tiling.height and row_parts >= s.threads:
        cycles = batches * tiling.cycles(depth + 4)
        launch.lines = Lines(*image, epilogue.results(finish), cycles, select)


def _busy_tile(shape: Tile, target: Target, any_rows: bool) -> Tile:
    """The tile for a task that is bound by arithmetic, where no other work should compete."""
    if shape.span > 1:
        return shape
    if shape.stored != "float32" and not target.widens_freely:
        return replace(shape, stored="float32")  # the task widens each chunk once, into scratch
    if any_rows and not target.prefetches_cheaply:
        return replace(shape, prefetches=0)  # it would prefetch at every step
    return shape


def splits_columns(rows: int, columns: int, depth: int, threads: int, cache: int) -> bool:
    """Whether there are so few rows that threads should share out the columns."""
    return rows < FEW_ROWS * threads * (2 if depth * columns > cache else 1) and columns > rows // 2


def _split(
    machine: tuple[int, int, int], tile: tuple[int, int, float], copies: bool, *sizes: int
) -> tuple[int, int]:
    """Into how many parts to cut the rows and the panels.

    Threads take different rows, which they then find in their own caches, unless the weights are
    so much larger than the rows that reading them twice would cost more.
    """
    (threads, cache, shared), (height, width, cost) = machine, tile
    rows, columns, depth, batches = sizes
    tiles, panels = ceil_div(rows, height), ceil_div(columns, width)
    cycles = max(
        tiles * panels * cost * (depth + 16), depth * columns / 4
    )  # or to read the weights
    wanted = ceil_div(parts(threads, batches * cycles, 1 << 30), batches)
    # Each block of rows reads all weights. If those come from memory, blocks fill L3.
    least = rows if depth * columns > shared else MIN_BLOCK
    room = max(cache // 3, min(least * (depth + width), shared // 3 // threads))
    fewest = min(ceil_div(rows * (depth + width), room), tiles)
    if depth * columns <= cache // 4:  # the weights stay in L2, so small blocks cost nothing
        fewest = max(fewest, min(wanted, tiles // 4), ceil_div(rows * depth, cache // 16))
    threads = min(threads, wanted)
    by_columns = splits_columns(rows, columns, depth, threads, cache) and panels >= threads
    if by_columns and (fewest == 1 or depth * columns > cache):
        fewest = sharing = 1
    else:
        sharing = min(threads, max(tiles // 4, ceil_div(threads, panels)))
    row_parts = min(round_up(fewest, sharing), tiles)
    across = ceil_div(threads, row_parts)
    column_parts = across if copies else round_up(ceil_div(wanted, row_parts), across)
    grid = row_parts, min(column_parts, panels)
    return evened(threads, grid, (tiles, panels), batches, 0.5 if copies else 0.1)
