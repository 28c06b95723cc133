"""Writes the primitives that a backend lacks in terms of commoner ones.

They are no composites, because whatever runs NumPy does better with the whole op.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

import mlc
from mlc import Builder, Context, Graph, Node, Value

from .fourier import dft

TAPS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}  # from the pixel below a point
MAX_TAPS = 16  # that one point is made of
MAX_INT32 = 2**31 - 1
CUBIC = -0.75


def _positions(op: Builder, x: Value, axis: int, dtype: type) -> Value:
    """0, 1, 2, ... along one axis of `x`."""
    steps = op.cast(op.arange(0, x.shape[axis], 1), to=dtype)
    return op.reshape(steps, shape=(-1, *[1] * (x.rank - 1 - axis % x.rank)))


def _arg_extreme(op: Builder, node: Node) -> Value | None:
    """The first or last position that holds the extreme, which is a NaN if there is one."""
    x, axis, is_last = node.operands[0], node.attrs["axis"], node.attrs["select_last_index"]
    if np.can_cast(x.dtype, np.int32):
        x = op.cast(x, to=np.int32)
    if x.dtype not in (np.float32, np.int32, np.int64) or x.shape[axis] > MAX_INT32:
        return None
    extreme = op.reduce_max if node.op.name == "arg_max" else op.reduce_min
    is_found = op.equal(x, extreme(x, axes=(axis,)))
    if x.dtype.kind == "f":
        is_found = op.logical_or(is_found, op.is_nan(x))
    found = op.where(is_found, _positions(op, x, axis, np.int32), 0 if is_last else MAX_INT32)
    at = (op.reduce_max if is_last else op.reduce_min)(found, axes=(axis,))
    return op.reshape(op.cast(at, to=np.int64), shape=node.output.shape)


def _reflected(op: Builder, at: Value, size: Value, align: bool) -> Value:
    low, span = (0, op.maximum(size - 1, 1)) if align else (-0.5, size)
    within = at - low - op.floor((at - low) / (span * 2)) * (span * 2)
    return span - op.abs(within - span) + low


def _cubic(op: Builder, d: Value) -> Value:
    near, far = (d * (CUBIC + 2) - (CUBIC + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * CUBIC
    return op.where(d <= 1, near, far)


def _taps(op: Builder, node: Node, axis: int) -> list[tuple[Value, Value, Value]]:
    """Along one axis of the image: each tap's pixel, whether that counts, and its weight."""
    (x, grid), attrs = node.operands, node.attrs
    mode, outside, align = attrs["mode"], attrs["padding_mode"], attrs["align_corners"]
    size, column = op.const(x.shape[axis], np.float32), x.rank - 1 - axis

    def held(at: Value) -> Value:
        at = _reflected(op, at, size, align) if outside == "reflection" else at
        return op.minimum(op.maximum(at, 0), size - 1)

    unit = (op.slice(grid, axis=-1, start=column, stop=column + 1) + 1) / 2
    at = unit * (size - 1) if align else unit * size - 0.5
    at = held(at) if mode != "cubic" and outside != "zeros" else at
    taps = []
    for step in TAPS[mode]:
        index = op.round(at) if mode == "nearest" else op.floor(at) + step
        pixel, distance = held(index), op.abs(index - at)
        pixel = op.where(op.is_nan(pixel), 0, pixel)
        counts = op.equal(pixel, index if outside == "zeros" else pixel)
        weight = _cubic(op, distance) if mode == "cubic" else 1 - distance
        weight = op.where(counts, op.const(1, np.float32) if mode == "nearest" else weight, 0)
        taps.append((op.cast(pixel, to=np.int32), counts, weight))
    return taps


def _grid_sample(op: Builder, node: Node) -> Value | None:
    """A weighted sum of pixels, with channels last. One more pixel, of zeros, is the outside."""
    (x, grid), mode = node.operands, node.attrs["mode"]
    batch, channels, *sizes = x.shape
    pixels, count = math.prod(sizes), len(TAPS.get(mode, ())) ** len(sizes)
    if not (x.dtype == grid.dtype == np.float32 and 0 < count <= MAX_TAPS and x.size < MAX_INT32):
        return None
    image, places, weights = _positions(op, grid, 0, np.int32), [], []
    for corner in itertools.product(*[_taps(op, node, axis) for axis in range(2, x.rank)]):
        indices, counts, factors = zip(*corner, strict=True)
        place = image
        for index, size in zip(indices, sizes, strict=True):
            place = place * size + index
        places.append(op.where(reduce(op.logical_and, counts), place, batch * pixels))
        weights.append(reduce(operator.mul, factors))
    rows = op.reshape(op.transpose(x, perm=(0, *range(2, x.rank), 1)), shape=(-1, channels))
    rows = op.concat(rows, op.broadcast(op.const(0, x.dtype), shape=(1, channels)), axis=0)
    tables = (
        op.concat(*[op.reshape(v, shape=(1, -1)) for v in t], axis=0) for t in (places, weights)
    )
    y = op.resample(rows, *[op.transpose(table, perm=(1, 0)) for table in tables], axis=0)
    y = op.reshape(y, shape=(*grid.shape[:-1], channels))
    return op.transpose(y, perm=(0, x.rank - 1, *range(1, x.rank - 1)))


def _empty_scatter(op: Builder, node: Node) -> Value | None:
    """As when a mask picks nothing. What would have been put there need not be computed."""
    x, _, updates = node.operands
    return None if updates.size else x


# Each gives the node's result, or None if it cannot.
SUBSTITUTES: dict[str, Callable[[Builder, Node], Value | None]] = {
    "arg_max": _arg_extreme,
    "arg_min": _arg_extreme,
    "dft": dft,
    "grid_sample": _grid_sample,
    "scatter_elements": _empty_scatter,
    "scatter_nd": _empty_scatter,
}


@mlc.graph_pass("lower", after=["mark_exact"], before=["sink_views"])
def substitute(graph: Graph, context: Context) -> None:
    """Write arg-max, grid sampling and Fourier transforms in ops that the backend claims."""
    for node in graph:
        if node.op.name not in SUBSTITUTES or context.claims(node):
            continue
        is_static = all(value.type.is_static for value in (*node.operands, *node.outputs))
        if not (is_static and node.output.size and node.operands[0].size):
            continue
        if result := SUBSTITUTES[node.op.name](graph.builder(node, fold=True), node):
            graph.replace(node, result)
