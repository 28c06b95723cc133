"""Gives a convolution with few filters, as a network's last one has, enough to fill vectors.

Its taps along some axes become filters of their own. The result is the sum of theirs, shifted.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

import mlc
from mlc import Builder, Context, Graph, Node, Value
from mlc_ir import varies

MAX_FILTERS = 8
MAX_TERMS = 16  # of the sum
MIN_PIXELS = 1024
LANES = 8  # of a usual vector
# Of the direct method's cost. Of a small square window's, Winograd's method would save about half.
MAX_SHARE, MAX_SHARE_OF_SQUARE = 0.7, 0.4


@mlc.graph_pass("lower", after=["fold_scales"])
def spread_taps(graph: Graph, context: Context) -> None:
    """Turn taps into filters, where a convolution has too few to fill a vector."""
    for node in graph:
        if node.op.name == "convolve" and context.claims(node) and (axes := _best_axes(node)):
            graph.replace(node, _spread(graph.builder(node, fold=True), node, axes))


def _best_axes(node: Node) -> tuple[int, ...]:
    weights, pixels = node.operands[1], math.prod(node.output.shape[:-1])
    if weights.const is None or weights.dtype != np.float32 or node.attrs["groups"] > 1:
        return ()
    *kernel, _, filters = weights.shape
    if filters > MAX_FILTERS or (not varies(pixels) and pixels < MIN_PIXELS):
        return ()

    def cycles(axes: tuple[int, ...]) -> float:
        """For one pixel: the product, of which one vector costs as two do, and then the sum."""
        terms = math.prod(kernel[axis] for axis in axes)
        vectors = max(-(-terms * filters // LANES), 2)
        product = weights.size / filters / terms * (vectors / 2 + 0.2)
        if not axes:
            return product * (MAX_SHARE_OF_SQUARE if kernel in ([3, 3], [5, 5]) else MAX_SHARE)
        return product + 2 * terms + 4 * vectors if terms <= MAX_TERMS else math.inf

    able = [i for i, taps in enumerate(kernel) if taps > 1 and node.attrs["strides"][i] == 1]
    choices = (axes for n in range(len(able) + 1) for axes in itertools.combinations(able, n))
    return min(choices, key=cycles)


def _spread(op: Builder, node: Node, axes: tuple[int, ...]) -> Value:
    x, weights = node.operands[0], node.operands[1].array
    *kernel, depth, filters = weights.shape
    moved = np.moveaxis(weights, axes, range(-len(axes) - 1, -1))
    rest = [1 if axis in axes else taps for axis, taps in enumerate(kernel)]
    (wide,) = op.emit(node.op, [x, moved.reshape(*rest, depth, -1)], node.attrs)
    terms = []
    for i, taps in enumerate(np.ndindex(*[kernel[axis] for axis in axes])):
        term = op.slice(wide, axis=-1, start=i * filters, stop=(i + 1) * filters)
        for axis, tap in zip(axes, taps, strict=True):
            start = tap * node.attrs["dilations"][axis]
            stop = start + node.output.shape[axis + 1]
            term = op.slice(term, axis=axis + 1, start=start, stop=stop)
        terms.append(term)
    return sum(terms[1:], terms[0])
