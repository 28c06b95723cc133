"""Passes that give the precision which ONNX's tests and runtimes have led people to expect."""

from __future__ import annotations

from typing import Any

import numpy as np

import mlc
from mlc import Builder, Context, Graph, Node, Value

HALF, SINGLE = np.dtype(np.float16), np.dtype(np.float32)
# These depend on the bits of an operand, or mean to round.
KEEP_HALVES = {"cast", "cast_like", "bit_cast", "quantize_linear", "dequantize_linear"}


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
