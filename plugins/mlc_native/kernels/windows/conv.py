"""Chooses how to do a convolution or a pool, and does the direct kind."""

from __future__ import annotations

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from mlc_ir import Array, same, varies

from ...codegen.code import I32, I64, Code, Val, Var, bundle
from ...codegen.kernel import generator
from ...planning.schedule import Argument, Schedule, ceil_div, is_ragged
from ...planning.tensor import Tensor
from ...planning.window import Window
from ..elementwise import as_rows
from ..epilogue import Anchored, View
from ..numbers import table
from ..products.matmul import computed_panels, constant_panels, plain_rows
from ..products.product import multiply
from ..products.tile import Panels, Tiling, row_step
from . import depthwise, thin, winograd, winograd_1d
from .outliers import GAP, Gaps, gains_of

AHEAD = 2  # lines of the result, whose windows `gather` prefetches
# What `gather` reads. A window is `rows` x `runs` runs of `length` floats. Steps count floats.
FIELDS = (
    *("out_height", "out_width", "height", "extent", "image_step", "line_step"),
    *("stride_y", "stride_x", "dilation_y", "dilation_x", "pad_y", "pad_x"),
    *("rows", "runs", "length", "to_step"),
)


@generator
def gather(lanes: int, vectors: int | None) -> Code:
    """gather(fields, to, image, first, count): the window of each of some pixels, as one row.

    A short run has its number of `vectors` built in. Stores are whole vectors, so one may overrun
    its run; the next run then overwrites that.
    """
    k = Code("pppii")
    words, to, image, first, count = k.parameters
    f = SimpleNamespace(**{n: (replace(words, dtype=I64) + i).load() for i, n in enumerate(FIELDS)})
    reach = vectors * lanes if vectors else (f.length + (lanes - 1)) & -lanes

    def copy_runs(source: Val, start: Val, extent: Val, corner: Val, pixels: Val) -> None:
        """Between `begin` and `end`, whole vectors lie inside the line and need no mask."""
        begin = k.min((k.max(-start, 0) + f.stride_x - 1) // f.stride_x, pixels)
        end = k.max(k.min((extent - reach - start + f.stride_x) // f.stride_x, pixels), begin)
        piece = bundle(k.const(lanes * v) for v in range(vectors or 1))
        with (
            k.range(begin, end) as pixel,
            k.range(0, 1 if vectors else reach, lanes, empty=False) as i,
        ):
            place = source + (start + pixel * f.stride_x + i) + piece
            if vectors:
                k.prefetch(place + AHEAD * f.stride_y * f.line_step)
            (corner + (pixel * f.to_step + i) + piece).store(place.load(lanes))
        with k.range(end - begin, pixels) as n, k.range(0, reach, lanes, empty=False) as i:
            pixel = k.select(n < end, n - (end - begin), n)
            at = start + pixel * f.stride_x + i
            mask = (at.convert("trunc", I32) + k.iota(lanes)).within(extent.convert("trunc", I32))
            (corner + (pixel * f.to_step + i)).store((source + at).load(lanes, mask))

    done = Var(k.const(0))
    with k.repeat() as leave_if:
        leave_if(done.value >= count)
        line, left = (first + done.value) // f.out_width, (first + done.value) % f.out_width
        pixels = k.min(f.out_width - left, count - done.value)
        plane = image + line // f.out_height * f.image_step
        top = line % f.out_height * f.stride_y - f.pad_y
        with k.range(0, f.rows, empty=False) as row, k.range(0, f.runs, empty=False) as run:
            y, start = top + row * f.dilation_y, left * f.stride_x + run * f.dilation_x - f.pad_x
            corner = to + done.value * f.to_step + (row * f.runs + run) * f.length
            extent = k.select(y.within(f.height), f.extent, 0)
            copy_runs(plane + y * f.line_step, start, extent, corner, pixels)
        done.value += pixels
    return k


def convolve(s: Schedule, region: Anchored) -> None:
    node = region.anchor
    window, groups = Window.of(node), node.attrs["groups"]
    x, given = depthwise.image_of(s, node, window), node.operands[1]
    if given.shape[-2:] == (1, groups) and depthwise.fits(window):
        if given.const is not None and thin.suits(s, window, x):
            thin.slide(s, region, window, x, given.const)
            return
        if groups > 1:
            depthwise.slide(s, region, window, x, given)
            return
    if given.const is None:
        panels = _computed_panels(s, s.tensor(given), groups, window.pixels)
    else:
        weights = given.const.reshape(*window.kernel, *given.shape[-2:])
        is_exact = node.attrs["exact"] or s.context.options.exact
        line = _as_line(window, x, weights) if not is_exact and groups == 1 else None
        if line and winograd_1d.convolve(s, region, *line):
            return
        if not is_exact and _by_winograd(s, region, window, x, weights, groups):
            return
        panels = constant_panels(s, weights, groups, window.pixels, "overlap")
    rows = _rows(s, window, x, groups)
    method = "direct convolution" if rows["gathers"] else "matmul"
    multiply(s, method, region, by_groups(window, groups), panels, rows, (window, x))


def pool(s: Schedule, region: Anchored) -> None:
    window = Window.of(region.anchor)
    x = depthwise.image_of(s, region.anchor, window)
    (thin if thin.suits(s, window, x) else depthwise).slide(s, region, window, x, None)


def _as_line(window: Window, x: Tensor, weights: Array) -> tuple[Window, Tensor, Array] | None:
    """A window of one row or one column, as a convolution along one axis."""
    (height, width), (down, across), batch = window.size, window.out, window.batch
    if window.stride[1] != 1 or not same((window.kernel[0], window.pad[0], height), (1, 0, down)):
        is_column = same((window.kernel[1], window.pad[1], across), (1, 0, width))
        if not is_column or window.stride != (1, 1) or varies(width):
            return None
        sizes = (height * width, down * width, window.kernel[0], 1, window.dilation[0] * width)
        window = Window(batch, *[(1, n) for n in sizes], (0, window.pad[0] * width))  # type: ignore[call-arg,arg-type]
        weights = weights.swapaxes(0, 1)
    elif window.stride[0] == 1 or same(height, 1):
        window = replace(window, batch=batch * height, size=(1, width), out=(1, across))
    else:
        return None
    seen = x.rows((window.batch, *window.size, x.shape[-1]))
    return (window, seen, weights) if seen else None


def _computed_panels(s: Schedule, weights: Tensor, groups: int, pixels: int) -> Panels:
    depth, columns = math.prod(weights.shape[:-1]), weights.shape[-1] // groups
    matrices = as_rows(s, weights, (depth, groups, columns)).transposed((1, 0, 2))
    tiling = Tiling.of(pixels, columns, s.target, "overlap")
    return Panels(tiling, computed_panels(s, matrices, tiling))


def _by_winograd(
    s: Schedule, region: Anchored, window: Window, x: Tensor, weights: Array, groups: int
) -> bool:
    """Launch it that way if that pays, first making thin channels deep enough to fill vectors."""
    weights, groups, gaps = _with_wider_groups(weights, groups, s.target.lanes)
    is_stem = window.stride == (2, 2) and window.dilation == (1, 1) and min(window.kernel) > 5
    is_even = not any(is_ragged(size, 2) for size in window.size) and not varies(window.pad)
    folds = is_stem and is_even and groups == 1 and not gaps and x.shape[3] <= 4
    if folds:
        window, weights, gaps = _on_squares(window, weights)
    scheme = winograd.best_scheme(s, window, weights, groups)
    if not scheme or (gains := gains_of(weights, groups)) is None:
        return False
    if folds:
        batch, (height, width), channels = window.batch, window.size, x.shape[3]
        squares = x.split((batch, height, 2, width, 2, channels)).transposed((0, 1, 3, 2, 4, 5))
        x = as_rows(s, squares, (batch, height, width, 4 * channels))
    winograd.convolve(s, region, by_groups(window, groups), window, x, weights, gains, gaps, scheme)
    return True


def _on_squares(window: Window, weights: Array) -> tuple[Window, Array, Gaps]:
    """A convolution of stride 2 as one of stride 1, with 2 x 2 pixels as its channels."""
    zeros = [
        (pad % 2, (pad + taps) % 2) for pad, taps in zip(window.pad, window.kernel, strict=True)
    ]
    weights = np.pad(_apart_from_gaps(weights), [*zeros, (0, 0), (0, 0)], constant_values=GAP)
    down, across, filters = weights.shape[0] // 2, weights.shape[1] // 2, weights.shape[3]
    weights = weights.reshape(down, 2, across, -1, filters).swapaxes(1, 2)
    size, pad = ((ceil_div(y, 2), ceil_div(x, 2)) for y, x in (window.size, window.pad))
    coarse = replace(window, size=size, kernel=(down, across), stride=(1, 1), pad=pad)
    return coarse, weights.reshape(down, across, -1, filters), Gaps(*map(max, *zeros))


def by_groups(window: Window, groups: int) -> View:
    def view(tensor: Tensor) -> Tensor | None:
        seen = tensor.reshaped((window.pixels, groups, tensor.shape[-1] // groups))
        return seen and seen.transposed((1, 0, 2))

    return view


def _rows(s: Schedule, window: Window, x: Tensor, groups: int) -> dict[str, Argument]:
    depth = x.shape[-1] // groups
    is_pointwise = window.kernel == window.stride == (1, 1) and same(window.size, window.out)
    if is_pointwise and (plain := x.rows((window.pixels, groups, depth))):
        return plain_rows(plain.transposed((1, 0, 2)))
    pixel = x.shape[-1] if same(window.size[1], 1) else x.strides[2]
    joined = same(pixel, depth) and window.dilation[1] == 1  # a row of the window is one run
    runs, length = (1, window.kernel[1] * depth) if joined else (window.kernel[1], depth)
    step = row_step(window.kernel[0] * runs * length)
    vectors = ceil_div(length, s.target.lanes)
    fields = [
        *(*window.out, window.size[0], (window.size[1] - 1) * pixel + depth, *x.strides[:2]),
        *(
            n
            for y, across in (window.stride, window.dilation, window.pad)
            for n in (y, across * pixel)
        ),
        *(window.kernel[0], runs, length, step),
    ]
    copier = gather(s.target.lanes, vectors if vectors <= 4 else None)
    rows: dict[str, Argument] = {"a": x, "a_batch": depth, "a_row": 0, "a_step": step}
    return rows | {"gathers": 1, "gather": copier, "window": table(s, fields)}


def _apart_from_gaps(weights: Array) -> Array:
    """With every zero positive, so that none is taken for a `GAP`."""
    return weights + 0


def _with_wider_groups(weights: Array, groups: int, lanes: int) -> tuple[Array, int, Gaps]:
    """Joins groups that are narrower than a vector, with gaps between them."""
    *kernel, depth, filters = weights.shape
    width = filters // groups
    count = math.gcd(groups, lanes // width) if lanes % width == lanes % depth == 0 else 1
    if count == 1 or count * depth > lanes:  # `check_patch` tells groups apart by their lanes
        return weights, groups, Gaps()
    parts = _apart_from_gaps(weights).reshape(*kernel, depth, groups // count, count, width)
    joined = np.full((*kernel, count, *parts.shape[-4:]), GAP)
    for member in range(count):
        joined[..., member, :, :, member, :] = parts[..., member, :]
    return joined.reshape(*kernel, count * depth, filters), groups // count, Gaps(group=depth)
