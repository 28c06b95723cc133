"""Passes that give the precision which ONNX's tests and runtimes have led people to expect."""

from __future__ import annotations

from typing import Any

import numpy as np

import mlc
from mlc import Builder, Context, Graph, Node, Value
from mlc_ir import CORE_OPS

SINGLE = np.dtype(np.float32)
# These mean to round, or take the dtype of their result from an operand.
KEEP_HALVES = {"cast_like", "quantize_linear", "dequantize_linear", "qlinear_matmul", "opaque"}


def _spelled_log_softmax(op: Builder, x: Value, *, axes: Any) -> Value:
    shifted = x - op.reduce_max(x, axes=axes)
    return shifted - op.log(op.reduce_sum(op.exp(shifted), axes=axes))


@mlc.rule(_spelled_log_softmax, when=lambda axes: axes is not None and len(axes) == 1)
def log_softmax(op: Builder, x: Value, axes: Any) -> Value:
    return op.log_softmax(x, axis=axes[0])


@mlc.graph_pass("lower", before=["decompose"], after=["canonicalise"])
def recognise_log_softmax(graph: Graph, context: Context) -> None:
    """Spelled out, it rounds the log of a probability near 1 to 0."""
    if not context.options.exact:
        mlc.rewrite_pass("recognise_log_softmax", [log_softmax]).run(graph, context)


@mlc.graph_pass("lower", before=["canonicalise"])
def widen_halves(graph: Graph, context: Context) -> None:
    """Compute floats of 16 bits in float32, and round only what is cast or leaves the graph."""
    if context.options.exact:
        return
    wide: dict[Value, Value] = {}

    def widened(op: Builder, value: Value | None) -> Any:
        if value is None or not _is_half(value.type.dtype):
            return value
        if value not in wide:
            is_constant = value.const is not None
            wide[value] = (
                op.const(value.const, SINGLE) if is_constant else op.cast(value, to=SINGLE)
            )
        return wide[value]

    for node in filter(_can_widen, graph):
        op = graph.builder(before=node)
        op.name = node.name
        inputs = [widened(op, value) for value in node.inputs]
        results = inputs if node.op.name == "cast" else op.emit(node.op, inputs, node.attrs)
        for old, new in zip(node.outputs, results, strict=True):
            narrow = op.cast(new, to=old.dtype) if _is_half(old.type.dtype) else new
            wide[narrow] = new
            graph.replace_uses(old, narrow)
    if wide:
        graph.prune()


def _is_half(dtype: Any) -> bool:
    return dtype is not None and dtype.itemsize == 2 and dtype.name in ("float16", "bfloat16")


def _can_widen(node: Node) -> bool:
    if not any(_is_half(value.type.dtype) for value in node.operands):
        return False
    if node.op.name == "cast":
        return bool(node.attrs["to"] == node.operands[0].dtype)
    if node.op.name == "gather" and node.operands[0].const is not None:
        return False  # the table stays narrow
    if node.op.name in KEEP_HALVES or any(value.type.container for value in node.operands):
        return False
    is_generic = not any(isinstance(attr, np.dtype | Graph) for attr in node.attrs.values())
    return is_generic and node.is_pure and bool(node.op.decompose or node.op.name in CORE_OPS)
