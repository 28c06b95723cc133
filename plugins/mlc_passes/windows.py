"""Rewrites the pools and grouped convolutions that are slow as they stand."""

from __future__ import annotations

import math

import numpy as np

import mlc
from mlc import Builder, Context, Graph, Node, Value
from mlc_ir import same

STILL = {"kernel": 1, "strides": 1, "dilations": 1, "pads": (0, 0)}  # a window that does nothing
MIN_OVERLAP = 25  # windows that share a pixel
MAX_GROUP = 9  # a group's channels times its filters
MAX_FILTERS = 4


@mlc.graph_pass("lower", after=["flatten_volumes"], before=["sink_views"])
def split_pools(graph: Graph, context: Context) -> None:
    """Pool one axis after the other, where windows overlap much or the backend refuses them."""
    for node in graph:
        if node.op.name != "pool" or not node.output.type.nbytes:
            continue
        (x,), attrs = node.operands, node.attrs
        if x.dtype != np.float32 or x.rank > 4 or not x.size:
            continue
        pairs = zip(attrs["kernel"], attrs["strides"], node.output.shape[1:], strict=False)
        shares = [1 if same(out, 1) else taps // stride for taps, stride, out in pairs]
        is_wide = not context.claims(node)
        if is_wide or math.prod(shares) >= max(MIN_OVERLAP, 2 * sum(shares)):
            op = graph.builder(node, fold=True)
            for axis in range(1, x.rank - 1):
                x = pool_along(op, x, node, axis, is_wide)
            graph.replace(node, x)


def pool_along(op: Builder, x: Value, node: Node, axis: int, as_height: bool) -> Value:
    """A kernel loops over a window's height, but writes out its width."""
    outer, inner = x.shape[:axis], x.shape[axis + 1 :]
    place, shape = axis, x.shape
    if as_height:
        place, shape = 1, (math.prod(outer), x.shape[axis], math.prod(inner[:-1]), inner[-1])
    window = {
        key: [node.attrs[key][axis - 1] if i == place else still for i in (1, 2)]
        for key, still in STILL.items()
    }
    y = op.pool(op.reshape(x, shape=shape), **{**node.attrs, **window})
    return op.reshape(y, shape=(*outer, y.shape[place], *inner))


@mlc.graph_pass("lower", after=["fold_scales"], before=["spread_taps"])
def split_groups(graph: Graph, context: Context) -> None:
    """Turn a convolution with tiny groups into depthwise ones, one for each channel of a group."""
    for node in graph:
        if node.op.name == "convolve" and context.claims(node) and _has_tiny_groups(node):
            op = graph.builder(node, fold=True)
            terms = [_depthwise(op, node, channel) for channel in range(node.operands[1].shape[-2])]
            graph.replace(node, sum(terms[1:], terms[0]))


def _has_tiny_groups(node: Node) -> bool:
    weights, groups = node.operands[1], node.attrs["groups"]
    if weights.const is None or weights.dtype != np.float32:
        return False
    depth, filters = weights.shape[-2], weights.shape[-1] // groups
    # Pairs are joined into whole vectors for Winograd's method.
    is_served = groups == 1 < depth or (depth == filters == 2 and set(node.attrs["strides"]) == {1})
    return 1 < depth * filters <= MAX_GROUP and filters <= MAX_FILTERS and not is_served


def _depthwise(op: Builder, node: Node, channel: int) -> Value:
    """What one channel of each group gives to its filters."""
    (x, weights), groups = node.operands, node.attrs["groups"]
    pixels, (depth, filters) = x.shape[:-1], weights.shape[-2:]
    x = op.reshape(x, shape=(*pixels, groups, depth))
    x = op.slice(x, axis=-1, start=channel, stop=channel + 1)
    x = op.broadcast(x, shape=(*pixels, groups, filters // groups))
    inputs = [op.reshape(x, shape=(*pixels, filters)), weights.array[..., channel : channel + 1, :]]
    return op.emit(node.op, inputs, {**node.attrs, "groups": filters})[0]
