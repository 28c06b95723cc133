"""Depthwise windows on so few channels that those fill no vector. Lanes go along the row instead.

A few neighbouring pixels together are taken for one with more channels. Such pixels overlap, one
starting at each real one, so the sliding kernel finds every tap where it expects it.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mlc_ir import Array, same, typical

from ...codegen.code import F32
from ...planning.schedule import Schedule, ceil_div
from ...planning.tensor import Tensor
from ...planning.window import Window
from .. import elementwise
from ..epilogue import Anchored, plain_store
from . import depthwise


def suits(s: Schedule, window: Window, x: Tensor) -> bool:
    lanes = s.target.lanes
    is_thin = x.shape[3] <= lanes // 2 and typical(window.out[1]) >= lanes
    return is_thin and window.stride[1] == 1 and x.dtype == F32


def slide(s: Schedule, region: Anchored, window: Window, x: Tensor, weights: Array | None) -> None:
    kind, channels = region.anchor.attrs.get("kind", "conv"), x.shape[3]
    joined = math.lcm(channels, s.target.lanes) // channels
    (down, across), groups = window.out, ceil_div(window.out[1], joined)
    # One more, so that the border is never empty, whichever sizes vary.
    width = groups * joined + (window.kernel[1] - 1) * window.dilation[1] + 1
    padded = _padded(s, x, window.pad[1], width, depthwise.FILL[kind])
    size = (window.size[0], width - joined + 1)
    wide = replace(padded, shape=(window.batch, *size, joined * channels))
    coarse = replace(window, size=size, out=(down, groups), pad=(window.pad[0], 0))
    coarse = replace(coarse, stride=(window.stride[0], joined))
    result = Tensor.new(F32, (window.batch, down, groups * joined, channels))
    taps = None if weights is None else Tensor.of(np.tile(weights, joined))
    finish = plain_store(result.split((1, coarse.pixels, joined * channels)))
    depthwise.launch(s, kind, coarse, wide, taps, *finish).lines = None
    output = region.anchor.output
    s.tensors[output] = result.sliced(2, 0, across).split(output.shape)
    if region.rest:
        elementwise.region(s, region.rest, region.results)


def _padded(s: Schedule, x: Tensor, before: int, width: int, fill: float) -> Tensor:
    """With this many pixels in a row, and no gaps between them."""
    padded, end = Tensor.new(F32, (*x.shape[:2], width, x.shape[3])), before + x.shape[2]
    elementwise.copy(s, x, padded.sliced(2, before, end))
    for start, stop in ((0, before), (end, width)):
        if not same(start, stop):
            elementwise.copy(s, Tensor.of(np.array(fill, F32)), padded.sliced(2, start, stop))
    return padded
