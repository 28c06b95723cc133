"""Turns convolutions and pools over three axes into ones over two, for backends that lack them."""

from __future__ import annotations

from typing import Any

import numpy as np

import mlc
from mlc import Builder, Context, Graph, Node, Value

from .windows import pool_along

WINDOW = ("kernel", "strides", "pads", "dilations")


@mlc.graph_pass("lower", after=["decompose"], before=["sink_views"])
def flatten_volumes(graph: Graph, context: Context) -> None:
    """Make the depth of a 3-D window part of the batch."""
    for node in graph:
        if node.op.name not in FLATTEN or not node.output.type.nbytes or context.claims(node):
            continue
        if (
            node.output.rank == 5
            and node.output.dtype == np.float32
            and all(v.type.nbytes for v in node.operands)
        ):
            op = graph.builder(node, fold=True)
            plane = {key: a[1:] if key in WINDOW else a for key, a in node.attrs.items()}
            result = FLATTEN[node.op.name](op, node, plane)
            graph.replace(node, op.reshape(result, shape=node.output.shape))


def _as_batch(op: Builder, x: Value) -> Value:
    return op.reshape(x, shape=(-1, *x.shape[2:]))


def _convolve(op: Builder, node: Node, plane: dict[str, Any]) -> Value:
    """The planes that the taps in depth meet become channels, or with groups, terms of a sum."""
    (x, w), count = node.operands, node.output.shape[1]
    stride, pad, dilation = (node.attrs[key][0] for key in WINDOW[1:])
    x = op.pad(x, pads=[(0, 0), pad, (0, 0), (0, 0), (0, 0)]) if any(pad) else x
    planes, taps = [], []
    for tap in range(w.shape[0]):
        start, stop = tap * dilation, tap * dilation + (count - 1) * stride + 1
        planes.append(op.slice(x, axis=1, start=start, stop=stop, step=stride))
        taps.append(op.gather(w, tap))
    if plane["groups"] == 1 and planes[1:]:
        planes, taps = [op.concat(*planes, axis=-1)], [op.concat(*taps, axis=-2)]
    terms = [op.convolve(_as_batch(op, p), t, **plane) for p, t in zip(planes, taps, strict=True)]
    return sum(terms[1:], terms[0])


def _pool(op: Builder, node: Node, plane: dict[str, Any]) -> Value:
    """First within each plane, then across planes."""
    x = node.operands[0]
    within = op.pool(_as_batch(op, x), **plane)
    planes = op.reshape(within, shape=(*x.shape[:2], *within.shape[1:]))
    return pool_along(op, planes, node, 1, as_height=True)


FLATTEN = {"convolve": _convolve, "pool": _pool}
