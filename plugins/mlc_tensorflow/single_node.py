"""Asks TensorFlow about one screened node: its results' shapes, or their values on constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from mlc import MlcError, Value
from mlc_ir import Array

from .nodes import Node

FEW_ELEMENTS = 256  # sizes and axes, which shapes may depend on


def _alone(node: Node, inputs: Sequence[Value], largest: float) -> Any:
    def stand_in(value: Value) -> Any:
        if value.const is not None and value.size <= largest:
            return tf.constant(value.const)
        dims = value.type.shape and [d if isinstance(d, int) else None for d in value.dims]
        return tf.compat.v1.placeholder(value.type.dtype, dims)

    attrs = {key: value for key, value in node.attr.items() if not key.startswith("_")}
    with tf.Graph().as_default() as graph:
        operands = [stand_in(value) for value in inputs]
        return graph.create_op(node.op, operands, attrs=attrs, name="node")


def shapes(node: Node, inputs: Sequence[Value]) -> list[tuple[int | None, ...] | None]:
    """Unknown where TensorFlow cannot tell, as for lists, which are plain tensors in mlc."""
    if node.op in ("MatrixDiagV2", "MatrixDiagV3") or (
        node.op == "GatherV2" and node["batch_dims"] < 0
    ):
        return [None]  # TensorFlow's shape functions disagree with its kernels here
    if node.op == "RaggedTensorToVariant":
        return [(None,) * node["batched_input"]]
    try:
        results = _alone(node, inputs, FEW_ELEMENTS).outputs
    except (TypeError, ValueError):
        return [None] * len(node.dtypes)
    known = [t.shape.rank is not None and t.dtype != tf.variant for t in results]
    return [tuple(t.shape) if ok else None for t, ok in zip(results, known, strict=True)]


def constant_results(node: Node, inputs: Sequence[Value]) -> list[Array]:
    operation = _alone(node, inputs, float("inf"))
    try:
        with tf.compat.v1.Session(graph=operation.graph) as session:
            return session.run(list(operation.outputs))
    except tf.errors.OpError as error:
        raise MlcError(error.message.partition("\n")[0]) from error
