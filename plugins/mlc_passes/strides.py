"""Moves strides up the graph, so that pixels which nothing reads are never computed.

A 1x1 window of stride 2 skips three pixels in four. Where all readers of an image do, as at the
end of a stage of ResNet, the layers before them can skip those too.
"""

from __future__ import annotations

import numpy as np

import mlc
from mlc import ELEMENTWISE, Builder, Context, Graph, Node, Value
from mlc_ir import same

Steps = tuple[int, ...]  # along each axis
WINDOWS = ("convolve", "convolve_integer", "pool")


@mlc.graph_pass("lower", after=["fold_pads"])
def hoist_strides(graph: Graph, context: Context) -> None:
    """Compute only the pixels that a strided 1x1 window goes on to read."""
    steps: dict[Value, Steps] = {}
    for node in reversed(graph.nodes):
        if _can_skip(node) and not node.output.is_output:
            asked = [_steps_read(user, node.output, steps) for user in node.output.consumers]
            if asked and (common := np.gcd.reduce(asked)).max(initial=1) > 1:
                steps[node.output] = tuple(common.tolist())
    thinned: dict[Value, Value] = {}
    for node in graph:
        if any(value in steps for value in (*node.operands, *node.outputs)):
            result = _thin(graph.builder(node, fold=True), node, steps, thinned)
            if node.output in steps:
                thinned[node.output] = result
            else:
                graph.replace(node, result)
    graph.prune()


def _can_skip(node: Node) -> bool:
    is_known = node.op.name in WINDOWS or ELEMENTWISE in node.op.traits
    is_static = all(value.type.is_static for value in (*node.operands, *node.outputs))
    is_plain = is_known and is_static and node.is_pure and len(node.outputs) == 1
    return is_plain and node.output.rank > 2


def _is_pointwise(window: Node) -> bool:
    kernel = window.attrs.get("kernel") or window.operands[1].shape[:-2]
    return set(kernel) == {1} and all(same(pad, (0, 0)) for pad in window.attrs["pads"])


def _strides(window: Node, steps: dict[Value, Steps]) -> Steps:
    """A window's strides along every axis, once it skips what nothing reads."""
    return tuple(
        np.multiply((1, *window.attrs["strides"], 1), steps.get(window.output, 1)).tolist()
    )


def _steps_read(user: Node, value: Value, steps: dict[Value, Steps]) -> Steps:
    every = (1,) * value.rank
    if not _can_skip(user):
        return every
    if user.op.name not in WINDOWS:
        return steps.get(user.output, every) if same(value.shape, user.output.shape) else every
    is_image = value not in user.operands[1:]
    return _strides(user, steps) if is_image and _is_pointwise(user) else every


def _thin(op: Builder, node: Node, steps: dict[Value, Steps], thinned: dict[Value, Value]) -> Value:
    if node.op.name in WINDOWS:
        x, *rest = node.operands
        strides = np.floor_divide(_strides(node, steps), steps.get(x, 1)).tolist()[1:-1]
        attrs = {**node.attrs, "strides": strides}
        return op.emit(node.op, [thinned.get(x, x), *rest], attrs)[0]

    def operand(value: Value) -> Value:
        wanted = steps[node.output][node.output.rank - value.rank :]
        result = thinned.get(value, value)
        for axis, step in enumerate(np.floor_divide(wanted, steps.get(value, 1)).tolist()):
            if step > 1 and not same(result.shape[axis], 1):
                result = op.slice(result, axis=axis, step=step)
        return result

    return op.emit(node.op, [value and operand(value) for value in node.inputs], node.attrs)[0]
