"""Convolutions of bytes with constant 8-bit weights, summed exactly in 32 bits."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from mlc import Node
from mlc_ir import Array, later, same, varies

from ...codegen.code import I32, I64
from ...codegen.kernel import Kernel, generator
from ...planning.schedule import Argument, Lines, Schedule, ceil_div, parts, round_up
from ...planning.tensor import Tensor
from ...planning.window import Window
from ..epilogue import Anchored, Epilogue
from ..products.product import multiply
from ..windows.conv import by_groups
from ..windows.depthwise import image_of
from . import whole_winograd
from .dots import I8, QUAD, U8, Dot, at
from .finishing import finish_strip
from .halves import PAIR_CYCLES, halves_panels
from .integer import flip, integer_weights, quad_cycles
from .patches import gathered
from .strips import LINE, STRIP, Weights

BLOCK = 60  # rows, whose sums stay in L1. The height of every tile divides it.
MIN_ROWS = 20  # for each thread, or they share out the columns
START_CYCLES = 4  # for each vector of sums of bytes, to find the end of its extra steps
WIDENING_CYCLES = 0.25  # for each quad of a row
MAX_THIN = 8  # filters in a group, that leave most of a panel empty


@generator
def convolution(epilogue: Epilogue, dot: Dot, columns: int, gathers: bool) -> Kernel:
    """A task is some rows times some strips of weights. It goes down them block by block.

    Its rows are the image's own, or windows that it `gathers`.
    """
    k, most = Kernel(), STRIP // dot.width
    row_part, column_part = k.digits("column_parts")
    begin, end = (k["first_row"] + n for n in k.share(row_part, k["row_parts"], k["rows"]))
    first, last = k.share(column_part, k["column_parts"], k.const(ceil_div(columns, STRIP)))
    x, zeros, weights = (k.pointer(name, U8) for name in ("x", "zeros", "b"))
    spare, step = at(k.scratch + BLOCK * STRIP, U8), k["a_step"]
    room = spare + (BLOCK * k["spare"] + LINE)
    # What a thread reads after its last strip is the start of its share of the next layer.
    thread, next_thread = ((k.task + i) * k["threads"] // k["tasks"] for i in (0, 1))
    following = at(k.pointer("next") + thread * k["next_share"], U8)
    with k.range(begin, end, BLOCK) as top:
        count = k.min(end - top, BLOCK)
        if gathers:
            k.call(k.pointer("gather"), None, k.pointer("window"), room, x, top, count, zeros)
        a, zero = (room, room + (step - 1)) if gathers else (x + top * step, zeros)
        is_final = (next_thread > thread) & (top + count).eq(end)
        again = k.select(is_final, following, weights + first * most * k["b_panel"])
        with k.range(first, last, empty=False) as strip:
            b = weights + strip * most * k["b_panel"]
            panels = k.min(ceil_div(columns, dot.width) - strip * most, most)
            ahead = k.select((strip + 1).eq(last), again, b + panels * k["b_panel"])
            places, steps = (a, b, k.scratch, zero, ahead), (step, k["b_panel"], step * gathers)
            kept = (spare, strip.eq(first).convert("zext", I64))
            k.call(k.pointer("strip"), None, *places, *steps, count, panels, k["depth"], *kept)
            place = (k["group"], top, strip * STRIP)
            finish_strip(k, epilogue, (dot.lanes, columns), at(k.scratch, I32), place, count)
    return k


def is_plain(node: Node) -> bool:
    """Whether it has bytes and constant weights. Thin groups do better as exact floats."""
    x, w, x_zero, w_zero = node.operands
    if {x.dtype, w.dtype} - {U8, I8} or w.const is None or w_zero.const is None:
        return False
    if (x_zero.dtype, w_zero.dtype, x_zero.rank, w_zero.rank) != (x.dtype, w.dtype, 1, 1):
        return False
    groups, fits_floats = node.attrs["groups"], math.prod(w.shape[:-1]) * 255**2 <= 2**24
    return not (groups > 1 and w.shape[-1] <= MAX_THIN * groups and fits_floats)


def _split(threads: int, rows: int, strips: int, cycles: int) -> tuple[int, int]:
    """Into how many parts to cut the rows and the strips. `cycles` are for one row."""
    wanted = parts(threads, rows * cycles, 1 << 30)
    threads = min(threads, wanted)
    sharing = min(threads, max(rows // MIN_ROWS, ceil_div(threads, strips)))
    sharing = max(n for n in range(1, sharing + 1) if threads % n == 0)
    row_parts = min(round_up(max(min(wanted, rows // (2 * BLOCK)), 1), sharing), rows)
    return row_parts, min(threads // sharing, strips)


def _prefers_halves(dot: Dot, weights: Array, zero: Array, rows: int) -> bool:
    if not dot.in_pairs or (not varies(rows) and rows < MIN_ROWS):
        return False
    (depth, columns), each = weights.shape, np.broadcast_to(zero, weights.shape[1])
    in_bytes = min(quad_cycles(weights, each, dot).values()) + START_CYCLES * QUAD / depth
    return 2 * PAIR_CYCLES + WIDENING_CYCLES * dot.lanes / columns < in_bytes


def _operands(
    s: Schedule, window: Window, x: Tensor, zeros: Tensor, given: tuple[Array, Array]
) -> tuple[Weights, dict[str, Argument]]:
    """The packed weights, and the arguments that say where the rows are."""
    dot, depth = Dot.of(s.target), x.shape[3]
    bits, by_row = flip(dot, x.dtype), not same(zeros.size, 1)
    weights = integer_weights(s, *given, x.dtype, same(window.pixels, 1), by_row)
    is_pointwise = window.kernel == window.stride == (1, 1) and same(window.size, window.out)
    is_ready = is_pointwise and not bits and depth % QUAD == 0 and not by_row
    if is_ready and (rows := x.rows((window.pixels, depth))):
        return weights, {"a_step": rows.strides[0]}
    return weights, gathered(s, window, x, zeros, bits)


def _direct(
    s: Schedule,
    window: Window,
    x: Tensor,
    zeros: Tensor,
    given: tuple[Array, Array],
    finish: tuple[Epilogue, dict[str, Argument]],
    group: int | None,
) -> None:
    """One group. `x` has just its channels, and `given` its weights and their zero points."""
    dot, (epilogue, arguments) = Dot.of(s.target), finish
    weights, reading = _operands(s, window, x, zeros, given)
    b, rows, columns = weights.tensor, window.pixels, given[0].shape[1]
    cycles = b.shape[0] * dot.width * (weights.depth + 4 * epilogue.formula.cost) // weights.speed
    row_parts, column_parts = later(_split, s.threads, rows, ceil_div(columns, STRIP), cycles)
    arguments = arguments | {"x": x, "zeros": zeros, "b": b, "b_panel": 4 * b.strides[0]}
    arguments.update(first_row=0, rows=rows, row_parts=row_parts, column_parts=column_parts)
    arguments.update(depth=weights.depth, strip=weights.strip, threads=s.threads, group=group or 0)
    kernel = convolution(epilogue, dot, columns, gathers := "gather" in reading)
    room: Any = reading["a_step"] if gathers else 0
    tasks, scratch = row_parts * column_parts, BLOCK * (STRIP + (room + weights.spare) // 4) + LINE
    arguments["spare"] = weights.spare
    launch = s.launch("int8 convolution", kernel, tasks, scratch, reading, arguments)
    s.stream_weights(launch, b, later(operator.lt, row_parts, s.threads))

    def select(first: int, last: int) -> tuple[int, dict[str, Argument]]:
        span = {"first_row": first * window.out[1], "rows": (last - first) * window.out[1]}
        return 1, {**span, "tasks": 1, "threads": 1, "row_parts": 1, "column_parts": 1}

    if group is None and not varies(rows) and column_parts == 1:
        launch.lines = Lines(window, x, epilogue.results(finish[1]), rows * cycles, select)


def convolve_integer(s: Schedule, region: Anchored) -> None:
    node = region.anchor
    window, groups = Window.of(node), node.attrs["groups"]
    x, zeros = image_of(s, node, window), s.tensor(node.operands[2])
    weights, zero = node.operands[1].array, node.operands[3].array
    depth, columns = weights.shape[-2], weights.shape[-1] // groups
    weights = weights.reshape(-1, weights.shape[-1])
    bind = partial(region.bind, s, view := by_groups(window, groups), 1, built_in=True)
    if groups == 1 and zeros.buffer.const is not None and same(zeros.size, 1):
        if whole_winograd.convolve(s, window, x, zeros, (weights, zero), bind):
            return
        if _prefers_halves(Dot.of(s.target), weights, zero, window.pixels):
            rows: dict[str, Any] = gathered(s, window, x, zeros, None)
            rows.update(a=x, a_batch=0, a_row=0, a_step=rows["a_step"] // 4, gathers=1)
            panels = halves_panels(s, weights, zero, window.pixels)
            multiply(s, "int16 convolution", region, view, panels, rows, (window, x))
            return
    finish = bind()
    for group in range(groups):
        own = slice(group * columns, (group + 1) * columns)
        given = weights[:, own], zero[own] if zero.size > 1 else zero
        channels = x.sliced(3, group * depth, (group + 1) * depth)
        _direct(s, window, channels, zeros, given, finish, group if groups > 1 else None)
