"""Convolutions with a small square window, by Winograd's method.

A patch of inputs gives m x m outputs with one multiplication for each position in the patch. For a
3x3 window and m = 4 that is 36 in place of 144, but the weights are four times as large.
A patch with outliers is done directly. With a dilation, the pixels of a patch lie that far `apart`,
and the patches of the interleaved images take turns.
"""

from __future__ import annotations

import math
import operator
from dataclasses import replace

import numpy as np

from mlc_ir import Array, later, typical, varies

from ...codegen.code import F32, Val
from ...codegen.kernel import Kernel, generator
from ...planning.schedule import Schedule, ceil_div, evened, parts, round_up, strided
from ...planning.tensor import Tensor
from ...planning.window import Pair, Window
from ..epilogue import Anchored, Epilogue, View
from ..products.packing import packed, panels_of
from ..products.product import finish_rows
from ..products.tile import LINE, Tile, Tiles, Tiling
from .outliers import Gaps, check_patch, direct_patch
from .toom_cook import MAX_SIDE, Scheme
from .transforms import lazy_products, transform_input, transform_output

SIZES = (2, 3, 4)  # of m
MIN_SAVING = 8000  # cycles, that are worth its rounding and its checks
BYTES_PER_CYCLE = 5  # that one core reads from memory
LARGE, ROOM_COST = 16 << 20, 1 / 16  # beyond these bytes, cycles that saving one of them is worth
USUAL_SIDE = 16
MIN_BLOCK = 24  # patches that share one pass over weights which do not fit in L2


def _patches(size: int, m: int, apart: int) -> int:
    """How many patches along one axis have outputs."""
    if apart == 1:
        return ceil_div(size, m)
    return size // (m * apart) * apart + later(min, size % (m * apart), apart)  # type: ignore[no-any-return]


def _locate(k: Kernel, patch: Val, apart: Pair) -> tuple[Val, Val, Val]:
    """A patch's image, and the output pixel at its corner."""
    line = patch // k["across"]
    numbers = zip((line % k["down"], patch % k["across"]), apart, strict=True)
    top, left = (n // gap * gap * k["m"] + n % gap for n, gap in numbers)
    return line // k["down"], top, left


def _outputs(k: Kernel, top: Val, left: Val, apart: Pair) -> list[Val]:
    """How many rows and columns of a patch's outputs lie inside the result."""
    rooms = zip((k["out_height"] - top, k["out_width"] - left), apart, strict=True)
    return [k.min((room + (gap - 1)) // gap, k["m"]) for room, gap in rooms]


def _pixel_table(k: Kernel, patch: Val, group: Val, apart: Pair) -> Val:
    """A pointer to each pixel of a patch."""
    (image, top, left), n = _locate(k, patch, apart), k["side"]
    table = k.stack(f"[{MAX_SIDE**2} x ptr]")
    plane = k.pointer("x") + image * k["x_image"] + group * k["depth"]
    with k.range(0, n, empty=False) as row, k.range(0, n, empty=False) as column:
        y = top * k["stride"] + row * apart[0] - k["pad_y"]
        x = left * k["stride"] + column * apart[1] - k["pad_x"]
        inside = y.within(k["height"]) & x.within(k["width"])
        pixel = plane + y * k["x_line"] + x * k["x_pixel"]
        (table + (row * n + column)).store(k.select(inside, pixel, k.pointer("zeros")))
    return table


def _transform_patch(k: Kernel, patch: Val, group: Val, apart: Pair, to: Val, verdict: Val) -> None:
    table, depth = _pixel_table(k, patch, group, apart), k["depth"]
    ahead = k["m"] * k["stride"] * k["x_pixel"] * apart[1]
    k.call(k.pointer("transform_input"), None, table, depth, to, k["a_position"], ahead)
    gains, outputs = (
        k.pointer("gains") + group * depth,
        _outputs(k, *_locate(k, patch, apart)[1:], apart),
    )
    k.call(k.pointer("check_patch"), None, table, gains, depth, *outputs, verdict)


@generator
def winograd(epilogue: Epilogue, panel_tile: Tile, is_lazy: bool, apart: Pair) -> Kernel:
    """A task transforms a block of patches, then for each panel multiplies and transforms back."""
    k, width = Kernel(), panel_tile.width
    tiles, m, depth = Tiles(k), k["m"], k["depth"]
    row_part, group, column_part = k.digits("groups", "column_parts")
    first, last = k.share(row_part, k["row_parts"], k["tiles"])
    begin, end, positions = tiles.top(first), tiles.top(last), k["side"] * k["side"]
    pixels, products = k.scratch, k.scratch + m * m * width
    inputs = products + positions * k["c_position"]
    verdicts = inputs + positions * k["a_position"] + -begin
    with k.range(begin, end, empty=False) as patch:
        to = inputs + (patch - begin) * k["a_step"]
        _transform_patch(k, patch, group, apart, to, verdicts + patch)
    pace = panel_tile.pace(last - first)

    def multiply(panel: Val) -> None:
        with k.range(0, positions, empty=False) as position:
            b = panel + position * depth * width
            with k.range(first, last, empty=False) as index:
                row = tiles.top(index) - begin
                a = inputs + position * k["a_position"] + row * k["a_step"]
                c = products + position * k["c_position"] + row * width
                ahead = b + depth * ((index - first) * pace + width)
                tiles.multiply(index, a, k["a_step"], b, width, depth, c, ahead, pace)

    def compute_pixels(patch: Val, panel: Val) -> None:
        is_spoilt = (verdicts + patch).load() > 0
        with k.when(~is_spoilt):
            source = products + (patch - begin) * width
            k.call(k.pointer("transform_output"), None, source, k["c_position"], width, pixels)
        with k.when(is_spoilt):
            table = _pixel_table(k, patch, group, apart)
            taps = k.pointer("taps") + (group * k["panels"] + panel) * k["taps_panel"]
            k.call(k.pointer("direct_patch"), None, table, taps, depth, pixels)

    def finish_line(line: Val, row: Val, column: Val, count: Val) -> None:
        if apart[1] == 1:
            epilogue.prefetch(k, (group, row + m, column), m, width)
            finish_rows(k, epilogue, panel_tile, line, (group, row, column), count)
            return
        with k.range(0, count, empty=False) as x:
            place = group, row + x * apart[1], column
            finish_rows(k, epilogue, panel_tile, line + x * width, place, k.const(1))

    with k.range(*k.share(column_part, k["column_parts"], k["panels"]), empty=False) as panel:
        b = k.pointer("b") + (group * k["panels"] + panel) * k["b_panel"]
        if is_lazy:
            k.call(k.pointer("lazy_products"), None, inputs, b, depth, products, k["c_position"])
        else:
            multiply(b)
        with k.range(begin, end, empty=False) as patch:
            compute_pixels(patch, panel)
            image, top, left = _locate(k, patch, apart)
            lines, count = _outputs(k, top, left, apart)
            with k.range(0, lines, empty=False) as y:
                row = (image * k["out_height"] + top + y * apart[0]) * k["out_width"] + left
                finish_line(pixels + y * m * width, row, panel * width, count)
    return k


def _grid(window: Window, m: int) -> list[int]:
    return [
        _patches(size, m, apart) for size, apart in zip(window.out, window.dilation, strict=True)
    ]


def _tiling(s: Schedule, window: Window, scheme: Scheme, columns: int) -> Tiling:
    patches = window.batch * math.prod(_grid(window, scheme.m))
    if scheme.is_lazy:
        return Tiling(patches, columns, patches, 1, s.target.lanes, "spread")
    return Tiling.of(patches, columns, s.target)


def best_scheme(s: Schedule, window: Window, weights: Array, groups: int) -> Scheme | None:
    """The one that takes the fewest cycles, counting bytes too; None if the direct method does."""
    depth, columns = weights.shape[2], weights.shape[3] // groups
    (taps, across), (stride, sideways) = window.kernel, window.stride
    is_plain = (taps, stride) == (across, sideways) and (stride == 1 or window.dilation == (1, 1))
    if not is_plain or depth < s.target.lanes // 2:
        return None
    ways = (
        (False,) if varies(window.pixels) else (False, True)
    )  # lazy code has its patches built in
    if varies(window.pixels):  # one scheme for all sizes: the best for this one, or a middling one
        out = tuple(max(typical(n), USUAL_SIDE) if varies(n) else int(n) for n in window.out)
        window = replace(window, batch=typical(window.batch), out=out)  # type: ignore[arg-type]

    def cycles(compute: float, weights: int) -> float:
        size = weights * depth * columns * 4
        memory = size / BYTES_PER_CYCLE
        return max(compute, memory) + min(compute, memory) / 4 + max(size - LARGE, 0) * ROOM_COST

    direct = taps**2 * Tiling.of(window.pixels, columns, s.target).cycles(depth + 4)
    costs: dict[Scheme | None, float] = {None: cycles(direct, taps**2) - MIN_SAVING / groups}
    schemes = [Scheme(m, taps, stride, is_lazy) for m in SIZES for is_lazy in ways]
    for scheme in (scheme for scheme in schemes if scheme.exists):
        tiling, n = _tiling(s, window, scheme, columns), scheme.side
        transforms = tiling.rows * n * n * (3 + 3.5 * ceil_div(depth + columns, s.target.lanes))
        if not scheme.is_lazy:
            costs[scheme] = cycles(n * n * tiling.cycles(depth + 4), n * n) + transforms
        elif tiling.rows * n + 2 * taps + 2 <= s.target.registers:
            step = 0.55 * n * (n * (tiling.rows + taps - 1) + taps**2)
            costs[scheme] = cycles(step * (depth + 4) * tiling.panels, taps**2) + transforms
    return min(costs, key=costs.__getitem__)


def _split(
    machine: tuple[int, int], tiling: Tiling, rows: int, depth: int, groups: int, positions: int
) -> tuple[int, int]:
    """Into how many parts to cut the patches and the panels."""
    (threads, cache), tiling = machine, replace(tiling, rows=rows)
    threads = min(threads, parts(threads, groups * positions * tiling.cycles(depth), 1 << 30))
    weights = positions * depth * tiling.panels * tiling.width
    room = cache // 2 - weights if weights < cache // 3 else cache // 2
    block = max(room // (positions * (depth + tiling.width)), MIN_BLOCK * (weights >= cache // 3))
    row_parts = max(tiling.tiles // max(block // tiling.height, 1), 1)
    if row_parts * groups >= threads or tiling.panels < threads:
        row_parts = min(round_up(row_parts, threads), tiling.tiles)
    grid = row_parts, min(ceil_div(threads, row_parts * groups), tiling.panels)
    return evened(threads, grid, (tiling.tiles, tiling.panels), groups, 0.5)


def _transformed(
    s: Schedule, weights: Array, groups: int, tiling: Tiling, scheme: Scheme
) -> Tensor:
    depth, both = weights.shape[2], np.kron(*[scheme.matrices()[1]] * 2).astype(F32)

    def fill(panel: Array, first: int, last: int) -> None:
        # A small product for each channel, so that BLAS starts no threads, which would only spin.
        taps = np.ascontiguousarray(weights[..., first:last]).reshape(scheme.taps**2, depth, -1)
        np.matmul(both, taps.swapaxes(0, 1), out=panel.swapaxes(0, 1))

    shape = (groups, tiling.panels, scheme.side**2, depth, tiling.width)
    return packed(s, weights, (scheme,), shape, fill)


def convolve(
    s: Schedule,
    region: Anchored,
    view: View,
    window: Window,
    x: Tensor,
    weights: Array,
    gains: Array,
    gaps: Gaps,
    scheme: Scheme,
) -> None:
    groups = len(gains)
    depth, lanes, m, positions = weights.shape[2], s.target.lanes, scheme.m, scheme.side**2
    tiling = _tiling(s, window, scheme, weights.shape[3] // groups)
    epilogue, finish = region.bind(s, view, tiling.width)
    machine, blank = (s.threads, s.target.l2 // 4), replace(tiling, rows=0)
    row_parts, column_parts = later(_split, machine, blank, tiling.rows, depth, groups, positions)
    block, a_step = ceil_div(tiling.tiles, row_parts) * tiling.height, round_up(depth, lanes)
    # An odd number of lines apart, the positions fall into different cache sets.
    a_position, c_position = (round_up(block * n, LINE) | LINE for n in (a_step, tiling.width))
    taps = panels_of(s, weights.transpose(2, 0, 1, 3), groups, tiling, not scheme.is_lazy).tensor
    b = taps if scheme.is_lazy else _transformed(s, weights, groups, tiling, scheme)
    arguments = strided("b", b, "group", "panel") | strided("taps", taps, "group", "panel")
    arguments |= strided("x", x, "image", "line", "pixel") | window.arguments() | finish
    arguments.update(gains=Tensor.of(gains), zeros=Tensor.of(np.zeros(a_step, F32)))
    arguments.update(zip(("down", "across"), _grid(window, m), strict=True))
    arguments.update(m=m, side=scheme.side, stride=scheme.stride, depth=depth, groups=groups)
    arguments.update(a_step=a_step, a_position=a_position, c_position=c_position)
    arguments.update(row_parts=row_parts, column_parts=column_parts, panels=tiling.panels)
    functions = {
        "check_patch": check_patch(scheme, lanes, depth % lanes > 0, gaps),
        "direct_patch": direct_patch(scheme, tiling.vectors, lanes, bool(gaps)),
        "transform_input": transform_input(scheme, lanes, depth % lanes > 0),
        "transform_output": transform_output(scheme, lanes),
    }
    tile = tiling.tile(row_parts, depth)
    kernel = winograd(
        epilogue, replace(tile, height=1, unrolled=1), scheme.is_lazy, window.dilation
    )
    scratch = m * m * tiling.width + positions * (a_position + c_position) + block
    arguments |= tiling.arguments(tile)
    if scheme.is_lazy:
        arguments["lazy_products"] = lazy_products(scheme, tiling.rows, lanes, a_step, a_position)
    tasks = row_parts * groups * column_parts
    launch = s.launch(f"Winograd F({m}x{m})", kernel, tasks, scratch, arguments, functions)
    s.stream_weights(launch, b, later(operator.lt, row_parts, s.threads))
