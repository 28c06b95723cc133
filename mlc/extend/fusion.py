"""A plugin's two ways to decide what fuses: a policy, and `fused` nodes made by hand."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from mlc_ir import ELEMENTWISE, Graph, MlcError, Node

from ..errors import blaming
from .context import Context
from .passes import Pass


def fusion_policy(default: bool = True) -> Callable[[Callable[..., object]], Pass]:
    """Make a pass of `function(node, region, *, option=...)`, which says whether a node may join.

    `region` holds the nodes that it would run with, in order. The pass `fuse` asks only about
    joins that are legal, and makes one if every policy agrees.
    """
    if callable(default):
        raise MlcError("write @mlc.fusion_policy(), with parentheses")

    def decorate(policy: Callable[..., object]) -> Pass:
        name = policy.__name__

        @functools.wraps(policy)  # so that its options are the pass's
        def enlist(graph: Graph, context: Context, **options: Any) -> None:
            def ask(node: Node, region: tuple[Node, ...]) -> bool:
                with blaming(f"fusion policy {name} failed at {node.label!r}", always=True):
                    return bool(policy(node, region, **options))

            context.fusion_policies[name] = ask

        return Pass(name, enlist, "fuse", before=["fuse"], default=default)

    return decorate


def check_regions(graph: Graph, context: Context) -> None:
    """Raise an MlcError for the first `fused` node that the backend could not run as one kernel."""
    for node in graph:
        if node.op.name == "fused" and context.claims(node) and (fault := _fault(node, context)):
            raise MlcError(f"node {node.label!r} (fused) is no legal region: {fault}")


def _fault(fused: Node, context: Context) -> str:
    body: Graph = fused.attrs["body"]
    for inner, outer in zip(body.inputs, fused.operands, strict=True):
        if inner.type != outer.type:
            return f"its body takes {inner.type}, but is given {outer.type}"
    results = list(body.outputs.values())
    if not results or len(set(results)) < len(results) or not all(v.producer for v in results):
        return "each output of its body must be the result of a node of its own"
    first, backend = body.nodes[0], f"backend {context.backend.name}"
    reductions = [node for node in body if context.reduces_rows(node)]
    for node in body:
        name = f"{node.label!r} ({node.op.name})"
        if len(node.outputs) != 1 or not node.is_pure:
            return f"{name} has an effect, or several results"
        if not context.claims(node):
            return f"{backend} does not claim {name}. Composites are decomposed in the stage lower"
        if (
            fault := _row_fault(node, reductions)
            if reductions
            else _shape_fault(node, first, context)
        ):
            return f"{name} {fault}"
    return ""


def _shape_fault(node: Node, first: Node, context: Context) -> str:
    if ELEMENTWISE not in node.op.traits and node is not first:
        return "is not elementwise, and only the first node need not be"
    if ELEMENTWISE not in node.op.traits and not context.backend.takes_epilogue(node):
        return f"takes no epilogue on backend {context.backend.name}"
    if node.output.shape != first.output.shape:
        return f"gives {node.output.type}, not the shape of {first.output.type}"
    return ""


def _row_fault(node: Node, reductions: list[Node]) -> str:
    whole, row, shape = reductions[0].operands[0], reductions[0].output, node.output.shape
    if node in reductions:
        is_alike = (node.operands[0].shape, shape) == (whole.shape, row.shape)
        return "" if is_alike else f"does not reduce the shape of {whole.type} to {row.type}"
    if ELEMENTWISE not in node.op.traits:
        return "is not elementwise, but is in a region with a reduction"
    sizes = zip(shape, whole.shape, row.shape, strict=False)
    if len(shape) != whole.rank or not all(size in both for size, *both in sizes):
        return f"gives {node.output.type}, which is not between {row.type} and {whole.type}"
    return ""
