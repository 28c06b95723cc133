"""Convolutions along one axis, by Winograd's method, for any number of taps and any dilation.

A long window is cut into pieces of m taps. Each piece then reads the patch that a later group of m
outputs starts with, so every patch is transformed once. With a dilation of d, the d interleaved
sequences take turns: row `i * d + phase` has the outputs from `i * m * d + phase`, d apart.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from mlc_ir import Array, later, typical, varies

from ...codegen.code import F32, I64, Code, Val, Var, bundle
from ...codegen.kernel import Kernel, generator
from ...planning.schedule import Schedule, ceil_div, parts, round_up, strided
from ...planning.tensor import Tensor
from ...planning.window import Window
from ..epilogue import Anchored, Epilogue
from ..products.packing import packed, panels_of
from ..products.product import finish_rows
from ..products.tile import LINE, MANY_ROWS, Tile, Tiling
from .outliers import MAX_LINE_RATIO, MAX_RATIO, gains_of
from .toom_cook import POINTS, Scheme
from .transforms import combine
from .winograd import BYTES_PER_CYCLE, MIN_SAVING

MAX_TAPS = 32  # the check of a row is unrolled over them
USUAL_LENGTH = 128
# For three taps, which gain least. Short sequences are the early layers of a model of
# speech: they take little of its time, and all that follows magnifies their noise.
MIN_OUTPUTS = 4096
MIN_BLOCK, MAX_BLOCK = 24, 96  # rows


@dataclass(frozen=True)
class Pieces:
    scheme: Scheme
    taps: int  # of the whole window

    @property
    def count(self) -> int:
        return ceil_div(self.taps, self.scheme.taps)


@generator
def transform_patch(scheme: Scheme, lanes: int, ragged: bool) -> Code:
    """(x, first, apart, length, step, zeros, gains, channels, to, position, sizes)

    The pixels `first`, `first + apart`... go to a row at each position. Each one's size, as a sum
    of squares, goes to `sizes`.
    """
    k, n = Code("piiiippipip"), scheme.side
    x, first, apart, length, step, zeros, gains, channels, to, position, sizes = k.parameters
    at = bundle(first + apart * i for i in range(n))
    pixels = k.select(at.within(length), x + at * step, zeros).opaque()
    squares = Var(bundle([k.const(0, F32, lanes)] * n))
    with k.range(0, channels, lanes, empty=False) as c:
        mask = k.first(channels - c, lanes) if ragged else None
        values = (pixels + c).load(lanes, mask)
        weighted = values * (gains + c).load(lanes, mask)
        squares.value = k.fma(weighted, weighted, squares.value)
        for i, value in enumerate(combine(scheme.matrices()[0], [*values])):
            (to + c + position * i).store(value)
    padded = [*squares.value, *[k.const(0, F32, lanes)] * (-n % lanes)]
    for i in range(0, n, lanes):
        (sizes + i).store(k.lane_sums(padded[i : i + lanes]))
    return k


def _is_sound(k: Kernel, pieces: Pieces, sizes: Val, outputs: Val) -> Val:
    """As in `outliers.check_patch`: whether nothing that a row reads dwarfs one of its windows."""
    m, side, step = pieces.scheme.m, pieces.scheme.side, k["apart"] * LINE
    places = [min(i // m, pieces.count - 1) for i in range((pieces.count - 1) * m + side)]
    pixels = [(sizes + step * piece + (i - piece * m)).load() for i, piece in enumerate(places)]
    windows = [reduce(operator.add, pixels[j : j + pieces.taps]) for j in range(m)]
    window = reduce(k.min, [k.select(outputs > j, w, math.inf) for j, w in enumerate(windows)])
    pixel = reduce(k.min, [k.select(size > 0, size, math.inf) for size in pixels])
    whole = reduce(operator.add, pixels)
    return (whole < math.inf) & (whole <= k.min(window * MAX_RATIO**2, pixel * MAX_LINE_RATIO**2))


@generator
def products(shape: Tile) -> Code:
    """(a, a_step, a_piece, b, pieces, depth, c, ahead, pace): a tile, summed over the pieces."""
    k = Code("piipiippi")
    a, a_step, a_piece, b, pieces, depth, c, ahead, pace = k.parameters
    sums, width = shape.zeros(k), k.const(shape.width)
    with k.range(0, pieces, empty=False) as piece:
        panel, later_on = (b + piece * depth * width, width), (ahead + piece * depth * pace, pace)
        shape.accumulate(sums, (a + piece * a_piece, a_step), panel, depth, later_on)
    shape.store(sums, c)
    return k


@generator
def winograd_1d(epilogue: Epilogue, shape: Tile, pieces: Pieces) -> Kernel:
    """A task transforms a block of rows, then for each panel multiplies and transforms back."""
    k, (height, width, lanes) = Kernel(), (shape.height, shape.width, shape.lanes)
    m, side, depth, apart = pieces.scheme.m, pieces.scheme.side, k["depth"], k["apart"]
    image, row_part, column_part = k.digits("row_parts", "column_parts")
    first, last = (n * height for n in k.share(row_part, k["row_parts"], k["tiles"]))
    count, x = last - first, k.pointer("x") + image * k["x_image"]
    pixels, results = k.scratch, k.scratch + m * width
    inputs = results + side * k["c_position"]
    sizes = inputs + side * k["a_position"]

    def start_of(row: Val) -> Val:
        return (first + row) // apart * (m * apart) + (first + row) % apart

    def outputs_of(start: Val) -> Val:
        return k.min((k["out_width"] - start + apart - 1) // apart, m)

    def facts_of(row: Val) -> Val:
        """Three words in the place of a row's sizes, which no later row reads."""
        return replace(sizes + row * LINE, dtype=I64) + bundle(map(k.const, range(3)))

    def directly(start: Val, panel: Val) -> None:
        one, taps = Tile(1, shape.vectors, lanes), k.pointer("taps") + panel * k["taps_panel"]
        with k.range(0, m, empty=False) as j:
            sums = one.zeros(k)
            with k.range(0, pieces.taps, empty=False) as tap:
                at = start + (j + tap) * apart - k["pad_x"]
                b = (taps + tap * depth * width, k.const(width))
                with k.when(at.within(k["width"])):
                    one.accumulate(sums, (x + at * k["x_pixel"], depth), b, depth, b)
            one.store(sums, pixels + j * width)

    with k.range(0, count + (pieces.count - 1) * apart, empty=False) as row:
        where = (x, start_of(row) - k["pad_x"], apart, k["width"], k["x_pixel"], k.pointer("zeros"))
        to = (inputs + row * k["a_step"], k["a_position"], sizes + row * LINE)
        k.call(k.pointer("transform"), None, *where, k.pointer("gains"), depth, *to)
    with k.range(0, count, empty=False) as row:
        outputs = outputs_of(start := start_of(row))
        is_sound = _is_sound(k, pieces, sizes + row * LINE, outputs)
        facts_of(row).store(bundle([start, outputs, is_sound.convert("zext", I64)]))

    def prefetch(panel: Val, done: Val) -> None:
        """A share of what the epilogue will touch, and of the pixels that the next block reads."""
        top = first * m + done
        epilogue.prefetch(k, (image, top, panel * width), height, width)
        following = x + (top + count * m + k["reach"]) * k["x_pixel"]
        with k.when(panel.eq(0)), k.range(0, depth * height, LINE) as i:
            k.prefetch(following + i)

    terms, pace = pieces.count * depth, shape.pace(count // height)
    with k.range(*k.share(column_part, k["column_parts"], k["panels"]), empty=False) as panel:
        with k.range(0, side, empty=False) as position, k.range(0, count, height) as row:
            b = k.pointer("b") + panel * k["b_panel"] + position * terms * width
            a = (inputs + position * k["a_position"] + row * k["a_step"], k["a_step"])
            c = results + position * k["c_position"] + row * width
            ahead = b + terms * (row // height * pace + width)
            rest = (b, pieces.count, depth, c, ahead, pace)
            with k.when(position < m):
                prefetch(panel, row * m + position * height)
            k.call(k.pointer("products"), None, *a, apart * k["a_step"], *rest)
        with k.range(0, count, empty=False) as row:
            start, outputs, verdict = facts_of(row).load()
            is_sound = verdict > 0
            with k.when(is_sound), k.range(0, width, lanes, empty=False) as c:
                source = results + row * width + c
                sums = [(source + k["c_position"] * i).load(lanes) for i in range(side)]
                for j, value in enumerate(combine(pieces.scheme.matrices()[2], sums)):
                    (pixels + c + j * width).store(value)
            with k.when(~is_sound & (outputs > 0)):
                directly(start, panel)
            with k.range(0, outputs) as pixel:
                place = (image, start + pixel * apart, panel * width)
                finish_rows(k, epilogue, shape, pixels + pixel * width, place, k.const(1))
    return k


def _best(s: Schedule, window: Window, depth: int, tiling: Tiling) -> Pieces | None:
    """The way that takes the fewest cycles; None if the direct method does."""
    taps, apart, length = window.kernel[1], window.dilation[1], window.out[1]
    length = max(typical(length), USUAL_LENGTH) if varies(length) else length
    batch, term = typical(window.batch), tiling.cycles(1) / MANY_ROWS
    if taps <= 3 and batch * length < MIN_OUTPUTS:
        return None

    def cycles(compute: float, weights: int) -> float:
        memory = weights * depth * tiling.columns * 4 / BYTES_PER_CYCLE
        return max(batch * compute, memory) + min(batch * compute, memory) / 4

    costs: dict[Pieces | None, float] = {None: cycles(length * term * (taps * depth + 8), taps)}
    costs[None] -= MIN_SAVING
    schemes = [Scheme(m, taps, 1) for m in range(2, 7)] + [Scheme(m, m, 1) for m in (3, 4)]
    for scheme in (scheme for scheme in schemes if scheme.side <= len(POINTS)):
        pieces, side = Pieces(scheme, taps), scheme.side
        rows = round_up(ceil_div(length, scheme.m * apart) * apart, tiling.height)
        vectors = ceil_div(depth + tiling.columns, s.target.lanes)
        each = side * term * (pieces.count * depth + 8) + side * 2.5 * vectors + 40 + 4 * taps
        costs[pieces] = cycles(rows * each, side * pieces.count)
    return min(costs, key=costs.__getitem__)


def _split(
    threads: int, block: int, batch: int, tiles: int, panels: int, cycles: float
) -> tuple[int, int]:
    """Into how many parts to cut an image's tiles, of which `block` fit in L2, and the panels."""
    threads, row_parts = min(parts(threads, cycles, 1 << 30), threads), ceil_div(tiles, block)
    if batch * row_parts >= threads or panels < threads:
        row_parts = min(round_up(row_parts, threads // math.gcd(threads, batch)), tiles)
    return row_parts, min(ceil_div(threads, batch * row_parts), panels)


def _transformed(s: Schedule, weights: Array, tiling: Tiling, pieces: Pieces) -> Tensor:
    scheme, (_, taps, depth, _) = pieces.scheme, weights.shape

    def fill(panel: Array, first: int, last: int) -> None:
        own = np.zeros((pieces.count * scheme.taps, depth, last - first))
        own[:taps] = weights[0, ..., first:last]
        own = own.reshape(pieces.count, scheme.taps, depth, -1)
        panel[...] = np.einsum("st,ptdf->spdf", scheme.matrices()[1], own)

    shape = (1, tiling.panels, scheme.side, pieces.count, depth, tiling.width)
    return packed(s, weights, (pieces,), shape, fill)


def convolve(s: Schedule, region: Anchored, window: Window, x: Tensor, weights: Array) -> bool:
    """Launch a convolution of one line and stride 1 this way, if that pays."""
    (_, taps, depth, columns), apart, lanes = weights.shape, window.dilation[1], s.target.lanes
    if not 1 < taps <= MAX_TAPS or min(depth, columns) < lanes or apart > MAX_BLOCK:
        return False
    tiling = Tiling.of(MANY_ROWS, columns, s.target)
    if not (pieces := _best(s, window, depth, tiling)) or (gains := gains_of(weights, 1)) is None:
        return False
    (m, side), height, width = (pieces.scheme.m, pieces.scheme.side), tiling.height, tiling.width
    batch, length = window.batch, window.out[1]
    epilogue, finish = region.bind(s, lambda t: t.reshaped((batch, length, columns)), width)
    tiles, a_step = (
        ceil_div(ceil_div(length, m * apart) * apart, height),
        round_up(depth, LINE) | LINE,
    )
    fitting = s.target.l2 // 8 // (side * (a_step + width))
    block = ceil_div(min(max(fitting, MIN_BLOCK), MAX_BLOCK), height)
    cycles = batch * tiles * side * pieces.count * depth * tiling.cycles(1) * height / MANY_ROWS
    row_parts, column_parts = later(_split, s.threads, block, batch, tiles, tiling.panels, cycles)
    rows = block * height + (pieces.count - 1) * apart
    a_position, c_position = (round_up(n, LINE) | LINE for n in (rows * a_step, rows * width))
    b = _transformed(s, weights, tiling, pieces)
    arguments = strided("b", b, "group", "panel") | strided("x", x, "image", "line", "pixel")
    arguments |= strided("taps", panels_of(s, weights, 1, tiling, True).tensor, "group", "panel")
    arguments.update(gains=Tensor.of(gains), zeros=Tensor.of(np.zeros(a_step, F32)))
    arguments.update(a_step=a_step, a_position=a_position, c_position=c_position)
    arguments.update(depth=depth, apart=apart, tiles=tiles, panels=tiling.panels)
    arguments.update(row_parts=row_parts, column_parts=column_parts)
    arguments["reach"] = (taps - 1) * apart - window.pad[1]
    shape = Tile(height, tiling.vectors, lanes, min(LINE, width) // 2, tiling.unrolled(depth))
    arguments["transform"] = transform_patch(pieces.scheme, lanes, depth % lanes > 0)
    arguments["products"] = products(shape)
    scratch = m * width + side * (a_position + c_position) + rows * LINE
    kernel, tasks = winograd_1d(epilogue, shape, pieces), batch * row_parts * column_parts
    launch = s.launch(
        f"Winograd F({m})", kernel, tasks, scratch, arguments, window.arguments(), finish
    )
    s.stream_weights(launch, b, later(operator.gt, column_parts, 1))
    return True
