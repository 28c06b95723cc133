"""Brings a graph down to what the backend claims."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import mlc
from mlc import Context, Graph, MlcError, Node, Type
from mlc_ir import specialize

MAX_DEPTH = 64  # of composites inside composites

# How many leading inputs of a control-flow op change from one run of its body to the next.
CHANGING_INPUTS: dict[str, Callable[[Mapping[str, Any]], int]] = {
    "if": lambda attrs: 1,
    "loop": lambda attrs: 2 + attrs["states"],
    "scan": lambda attrs: attrs["states"] + attrs["sequences"],
}


@mlc.graph_pass("lower", after=["recognise"])
def decompose(graph: Graph, context: Context) -> None:
    """Replace each composite that the backend does not claim by its definition."""
    pending = graph.nodes
    for _ in range(MAX_DEPTH):
        with graph.recording() as added:
            for node in pending:
                if node.graph is graph and node.op.decompose and not context.claims(node):
                    _expand(graph, node)
        if not (pending := added):
            return
    raise MlcError(f"the decomposition of {pending[0].op.name} never ends")


def is_for_later(node: Node) -> bool:
    """Whether it only prepares weights for nodes that are lowered once their sizes are known."""
    if not node.operands or any(value.const is None for value in node.operands):
        return False
    readers = [reader for value in node.outputs for reader in value.consumers]
    is_open = (any(not (v.type.is_static or v.type.container) for v in r.operands) for r in readers)
    return bool(readers) and all(is_open)


def _expand(graph: Graph, node: Node) -> None:
    if is_for_later(node):
        return
    if not all(value.type.is_static for value in (*node.operands, *node.outputs)):
        return  # the interpreter runs it, and does best with the whole op
    if results := graph.builder(node, fold=True).expand(node.op, node.inputs, node.attrs):
        graph.replace(node, results)


@mlc.graph_pass("lower", after=["decompose"])
def bind_constants(graph: Graph, context: Context) -> None:
    """Move the constants that a loop or a branch reads into its body, where they are weights."""
    for node in graph:
        if node.op.name not in CHANGING_INPUTS:
            continue
        changing = CHANGING_INPUTS[node.op.name](node.attrs)
        fixed = node.operands[len(node.operands) - len(node.inputs[changing:]) :]
        if all(value.const is None for value in fixed):
            continue
        attrs = {k: _bound(a, fixed) if isinstance(a, Graph) else a for k, a in node.attrs.items()}
        inputs = [*node.inputs[:changing], *[value for value in fixed if value.const is None]]
        op = graph.builder(node)
        op.name = node.name
        graph.replace(node, op.emit(node.op, inputs, attrs, [v.type for v in node.outputs]))


def _bound(body: Graph, fixed: list[mlc.Value]) -> Graph:
    body = body.copy()
    for inner, outer in zip(body.inputs[-len(fixed) :], fixed, strict=True):
        if outer.const is not None:
            body.replace_uses(inner, body.constant(outer.const))
            body.inputs.remove(inner)
    return body


@mlc.graph_pass("lower", after=["bind_constants"])
def lower_scans(graph: Graph, context: Context) -> None:
    """Lower the body of each scan whose sizes are known, so that a backend can claim the loop."""
    for node in graph:
        values = (*node.operands, *node.outputs)
        if node.op.name == "scan" and all(value.type.is_static for value in values):
            rows = range(node.attrs["states"], CHANGING_INPUTS["scan"](node.attrs))
            types = [
                Type(v.dtype, v.shape[1:]) if i in rows else v.type
                for i, v in enumerate(node.operands)
            ]
            body = specialize(node.attrs["body"], types)
            context.lower(body)
            node.attrs = {**node.attrs, "body": body}
