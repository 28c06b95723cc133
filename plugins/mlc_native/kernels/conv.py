"""Chooses how to do a convolution, and does the direct kind."""

from __future__ import annotations

import math
from dataclasses import replace
from enum import IntEnum

import numpy as np

from mlc_ir import Array

from ..code import I32, I64, Code, Val, Var
from ..kernel import generator
from ..schedule import Argument, Schedule, round_up
from ..tensor import Tensor
from ..window import Window
from . import depthwise, winograd
from .epilogue import Region, View
from .matmul import multiply, plain_rows
from .tile import LINE, Tiling, panels_of

# What `gather` reads. A window is `rows` x `runs` runs of `length` floats. Steps count floats.
Field = IntEnum(
    "Field",
    "OUT_HEIGHT OUT_WIDTH HEIGHT EXTENT IMAGE_STEP LINE_STEP STRIDE_Y STRIDE_X DILATION_Y"
    " DILATION_X PAD_Y PAD_X ROWS RUNS LENGTH TO_STEP",
    start=0,
)


@generator
def gather(lanes: int, is_short: bool) -> Code:
    """gather(fields, to, image, first, count): the window of each of some pixels, as one row.

    Stores are whole vectors, so one may overrun its run; the next run then overwrites that.
    """
    k = Code("pppii")
    words, to, image, first, count = k.parameters
    f = {field: (replace(words, dtype=I64) + field).load() for field in Field}
    done, length = Var(k.const(0)), f[Field.LENGTH]

    def move(source: Val, at: Val, extent: Val, target: Val) -> None:
        offsets = at.convert("trunc", I32) + k.iota(lanes)
        target.store((source + at).load(lanes, offsets.within(extent.convert("trunc", I32))))

    with k.repeat() as leave_if:
        leave_if(done.value >= count)
        line, left = (
            (first + done.value) // f[Field.OUT_WIDTH],
            (first + done.value) % f[Field.OUT_WIDTH],
        )
        pixels = k.min(f[Field.OUT_WIDTH] - left, count - done.value)
        plane = image + line // f[Field.OUT_HEIGHT] * f[Field.IMAGE_STEP]
        top = line % f[Field.OUT_HEIGHT] * f[Field.STRIDE_Y] - f[Field.PAD_Y]
        with k.range(0, f[Field.ROWS], empty=False) as row:
            y = top + row * f[Field.DILATION_Y]
            extent = k.select(y.within(f[Field.HEIGHT]), f[Field.EXTENT], 0)
            source = plane + y * f[Field.LINE_STEP]
            with k.range(0, f[Field.RUNS], empty=False) as run:
                start = left * f[Field.STRIDE_X] + run * f[Field.DILATION_X] - f[Field.PAD_X]
                corner = to + done.value * f[Field.TO_STEP] + (row * f[Field.RUNS] + run) * length
                with k.range(0, pixels, empty=False) as pixel:
                    at, target = (
                        start + pixel * f[Field.STRIDE_X],
                        corner + pixel * f[Field.TO_STEP],
                    )
                    reach = lanes if is_short else (length + (lanes - 1)) & -lanes
                    inside = (at >= 0) & (at + reach <= extent)
                    with k.when(inside), k.range(0, reach, lanes, empty=False) as i:
                        (target + i).store((source + at + i).load(lanes))
                    with k.when(~inside), k.range(0, reach, lanes, empty=False) as i:
                        move(source, at + i, extent, target + i)
        done.value += pixels
    return k


def convolve(s: Schedule, region: Region) -> None:
    node = region.anchor
    window, groups = Window.of(node), node.attrs["groups"]
    x, given = depthwise.image_of(s, node, window), node.operands[1].array
    weights = given.reshape(*window.kernel, *given.shape[-2:])
    if weights.shape[-2:] == (1, groups) and groups > 1 and depthwise.fits(window):
        depthwise.slide(s, region, window, x, weights[:, :, 0])
        return
    wide, wide_groups = _with_wider_groups(weights, groups, s.target.lanes)
    tiling = Tiling.of(window.pixels, weights.shape[-1] // groups, s.target, "overlap")
    if scheme := winograd.best_scheme(s, window, wide, wide_groups):
        winograd.convolve(
            s, region, _view(window, wide_groups), window, x, wide, wide_groups, scheme
        )
        return
    rows, panels = _rows(s, window, x, groups), panels_of(s, weights, groups, tiling)
    method = "direct convolution" if rows["gathers"] else "matmul"
    multiply(s, method, region, _view(window, groups), tiling, panels, rows, (window, x))


def _view(window: Window, groups: int) -> View:
    def view(tensor: Tensor) -> Tensor | None:
        seen = tensor.reshaped((window.pixels, groups, tensor.shape[-1] // groups))
        return seen and seen.transposed((1, 0, 2))

    return view


def _rows(s: Schedule, window: Window, x: Tensor, groups: int) -> dict[str, Argument]:
    depth = x.shape[-1] // groups
    is_pointwise = window.kernel == window.stride == (1, 1) and window.size == window.out
    if is_pointwise and (plain := x.rows((window.pixels, groups, depth))):
        return plain_rows(plain.transposed((1, 0, 2)))
    pixel = x.strides[2] if window.size[1] > 1 else x.shape[-1]
    joined = pixel == depth and window.dilation[1] == 1  # a row of the window is one run
    runs, length = (1, window.kernel[1] * depth) if joined else (window.kernel[1], depth)
    # Room for the last run's overrun, in an odd number of lines to spread rows over cache sets.
    step = round_up(window.kernel[0] * runs * length + -length % s.target.lanes, LINE) | LINE
    fields = [
        *(*window.out, window.size[0], (window.size[1] - 1) * pixel + depth, *x.strides[:2]),
        *(
            n
            for y, across in (window.stride, window.dilation, window.pad)
            for n in (y, across * pixel)
        ),
        *(window.kernel[0], runs, length, step),
    ]
    return {
        **{"a": x, "a_batch": depth, "a_row": 0, "a_step": step, "gathers": 1},
        "gather": gather(s.target.lanes, length <= s.target.lanes),
        "window": Tensor.of(np.array(fields, I64)),
    }


def _with_wider_groups(weights: Array, groups: int, lanes: int) -> tuple[Array, int]:
    """Joins groups that are narrower than a vector, with zeros between them.

    A zero times an infinity is NaN, so this is only for Winograd, which spreads NaN anyway.
    """
    *kernel, depth, filters = weights.shape
    width = filters // groups
    count = math.gcd(groups, lanes // width) if lanes % width == 0 else 1
    if count == 1:
        return weights, groups
    parts = weights.reshape(*kernel, depth, groups // count, count, width)
    joined = np.zeros((*kernel, count, *parts.shape[-4:]), weights.dtype)
    for member in range(count):
        joined[..., member, :, :, member, :] = parts[..., member, :]
    return joined.reshape(*kernel, count * depth, filters), groups // count
