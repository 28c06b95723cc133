"""Stores the weights of a float model's large products in 8 or 4 bits."""

from __future__ import annotations

from typing import Literal

import numpy as np

import mlc
from mlc import Context, Graph, MlcError, Node
from mlc_ir import Array

from .narrow import SHORT_FLOATS, fields_of, short_weights

MIN_WEIGHTS = 1 << 14  # a smaller matrix would save little


def in_blocks(weights: Array, bits: int, block_size: int) -> tuple[Array, Array, Array]:
    """The operands of `packed_matmul` that are nearest to weights [depth, columns]."""
    (depth, columns), top = weights.shape, 2**bits - 1
    blocks = np.pad(weights.astype(np.float32), ((0, -depth % block_size), (0, 0)))
    blocks = blocks.reshape(-1, block_size, columns)
    low, high = blocks.min(1, initial=0, keepdims=True), blocks.max(1, initial=0, keepdims=True)
    scales = np.maximum(high / top - low / top, np.finfo(np.float32).tiny)
    # Rounded up to 16 bits, in which a backend can then keep them.
    scales = (scales.view(np.uint32) + 0xFFFF >> 16 << 16).view(np.float32)
    zeros = np.rint(-low / scales)
    whole = (np.rint(blocks / scales) + zeros).clip(0, top).astype(np.uint8)
    fields = fields_of(np.ascontiguousarray(whole.reshape(-1, columns).T), bits)
    return fields, scales[:, 0].T.copy(), zeros[:, 0].T.astype(np.uint8, "C")


def _weights(node: Node) -> mlc.Value:
    return short_weights(node.operands[1]) or node.operands[1]


def _has_large_weights(node: Node) -> bool:
    if node.op.name not in ("matmul", "gemm") or (weights := _weights(node).const) is None:
        return False
    is_float = weights.dtype.name in ("float32", *SHORT_FLOATS) and weights.ndim == 2
    is_large = is_float and weights.size >= MIN_WEIGHTS and node.operands[0].type.shape is not None
    return is_large and bool(np.isfinite(weights).all())


@mlc.graph_pass("simplify", after=["drop_unused"], default=False, max_error=1.0)
def quantize_weights(
    graph: Graph,
    context: Context,
    *,
    bits: Literal[4, 8] = 8,
    block_size: int = 32,
    activations: Literal["float", "int8"] = "float",
) -> None:
    """Store large matrices in few bits. `activations=int8` is faster, and errs a little more."""
    if block_size < 16 or block_size.bit_count() > 1:
        raise MlcError(f"block_size must be a power of two from 16, not {block_size}")
    attrs = {"bits": bits, "block_size": block_size, "may_round": activations == "int8"}
    for each in graph.graphs():
        for node in each:
            if node.op.name == "gemm" and _has_large_weights(node):
                op, (a, b, *bias) = each.builder(node, fold=True), node.inputs
                wide = op.const(_weights(node).array, b.dtype)  # type: ignore[union-attr]
                parts = op.expand(node.op, [a, wide, *bias], node.attrs)
                each.replace(node, parts or node.outputs)
        known: dict[mlc.Value, list[mlc.Value]] = {}
        for node in each:
            if node.op.name == "matmul" and _has_large_weights(node):
                a, weights = node.operands[0], _weights(node)
                if weights not in known:
                    known[weights] = [
                        *map(each.constant, in_blocks(weights.array, bits, block_size))
                    ]
                op = each.builder(node)
                op.name = node.name
                context.remark("rewrite", node, f"stored {weights.type} in {bits} bits")
                each.replace(node, op.packed_matmul(a, *known[weights], **attrs))
