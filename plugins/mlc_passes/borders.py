"""Spares a convolution that reads mostly padding, as a widely dilated one does on a small image.

Each tap becomes a 1x1 convolution of just the pixels that it meets. The result is their sum.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

import mlc
from mlc import Builder, Context, Graph, Node, Value
from mlc_ir import varies

from .taps import MAX_TERMS

MAX_SHARE = 0.42  # of the taps that meet pixels. With more, Winograd's method saves as much.
MIN_DEPTH = 32  # channels, beside whose products the sum costs little


class Meeting(NamedTuple):
    """Along one axis: a tap, the outputs for which it meets a pixel, and the first such pixel."""

    tap: int
    outputs: range
    pixel: int


@mlc.graph_pass("lower", after=["fold_scales"], before=["spread_taps"])
def skip_padding(graph: Graph, context: Context) -> None:
    """Take a convolution tap by tap, where most of what it reads is padding."""
    for node in graph:
        if node.op.name == "convolve" and context.claims(node) and (taps := _sparse_taps(node)):
            op = graph.builder(node, fold=True)
            terms = [_term(op, node, meetings) for meetings in taps]
            graph.replace(node, sum(terms[1:], terms[0]))


def _meetings(node: Node, axis: int) -> list[Meeting]:
    (x, weights), found = node.operands, []
    stride, apart, (pad, _) = (node.attrs[key][axis] for key in ("strides", "dilations", "pads"))
    for tap in range(weights.shape[axis]):
        shift = tap * apart - pad
        end = min(-((shift - x.shape[axis + 1]) // stride), node.output.shape[axis + 1])
        if outputs := range(max(-(shift // stride), 0), end):
            found.append(Meeting(tap, outputs, outputs.start * stride + shift))
    return found


def _sparse_taps(node: Node) -> list[tuple[Meeting, ...]]:
    """The taps that meet pixels, if taking them one by one pays."""
    x, weights = node.operands
    if weights.const is None or weights.dtype != np.float32 or weights.shape[-2] < MIN_DEPTH:
        return []
    if varies((x.shape[1:], node.attrs["pads"])) or math.prod(kernel := weights.shape[:-2]) == 1:
        return []
    axes = [_meetings(node, axis) for axis in range(len(kernel))]
    met = math.prod(sum(len(meeting.outputs) for meeting in axis) for axis in axes)
    share = met / max(math.prod((*kernel, *node.output.shape[1:-1])), 1)
    pays = share <= MAX_SHARE and math.prod(map(len, axes)) <= MAX_TERMS
    # Padding times an infinite weight is NaN.
    return [*itertools.product(*axes)] if pays and np.isfinite(weights.const).all() else []


def _term(op: Builder, node: Node, meetings: tuple[Meeting, ...]) -> Value:
    (x, weights), strides, ones = node.operands, node.attrs["strides"], (1,) * len(meetings)
    borders = []
    for axis, ((_, outputs, pixel), stride) in enumerate(zip(meetings, strides, strict=True), 1):
        x = op.slice(x, axis=axis, start=pixel, stop=pixel + (len(outputs) - 1) * stride + 1)
        borders.append((outputs.start, node.output.shape[axis] - outputs.stop))
    tap = weights.array[tuple(slice(meeting.tap, meeting.tap + 1) for meeting in meetings)]
    attrs = {**node.attrs, "dilations": ones, "pads": ((0, 0),) * len(ones)}
    (y,) = op.emit(node.op, [x, tap], attrs)
    return op.pad(y, pads=((0, 0), *borders, (0, 0))) if np.any(borders) else y
