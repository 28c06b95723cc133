"""Prepares norms, softmaxes and their like, so that `fuse` makes one row region of each."""

from __future__ import annotations

import numpy as np

import mlc
from mlc import ELEMENTWISE, Context, Graph, Node, Value
from mlc_ir import typical

from .sensitivity import risks_in

MODERATE = 2.0**100  # a divisor between this and its reciprocal has one that loses nothing


def summands(graph: Graph, context: Context) -> set[Node | None]:
    """The reductions of row regions, and the elementwise nodes that only they need."""
    found: set[Node | None] = set()
    for node in reversed(graph.nodes):
        users = [user for value in node.outputs for user, _ in value.uses]
        is_term = ELEMENTWISE in node.op.traits and users and found.issuperset(users)
        if is_term or context.reduces_rows(node):
            found.add(node)
    return found


@mlc.graph_pass("lower", after=["sink_views"])
def divide_once(graph: Graph, context: Context) -> None:
    """Multiply a norm or a softmax by the reciprocal of its divisor, which many elements share."""
    divisions = [node for node in graph if _shares_divisor(node) and not context.options.exact]
    risks = risks_in(graph) if divisions else {}
    for node in (node for node in divisions if not risks[node.output]):
        (x, divisor), op = node.operands, graph.builder(node)
        inverse = 1 / divisor
        op.name = node.name
        graph.replace(node, x * inverse)


def _shares_divisor(node: Node) -> bool:
    if node.op.name != "div" or not node.output.type.is_static or node.output.dtype != np.float32:
        return False
    divisor = node.operands[1]
    is_shared = typical(divisor.size) < typical(node.output.size)
    return is_shared and divisor.const is None and _is_tame(divisor)


def _is_tame(x: Value) -> bool:
    """Whether it is 0, not finite, or of moderate size, as every root is."""
    if x.const is not None:
        return bool(((x.const > 1 / MODERATE) & (x.const < MODERATE)).all())
    if node := x.made_by("add", "maximum"):
        return all(map(_is_tame, node.operands))
    if total := x.made_by("reduce_sum"):  # of a softmax, whose largest term is 1
        power = total.operands[0].made_by("exp")
        shift = power and power.operands[0].made_by("sub")
        peak = shift and shift.operands[1].made_by("reduce_max")
        return bool(
            shift and peak and peak.inputs[0] is shift.inputs[0] and peak.attrs == total.attrs
        )
    return bool(x.made_by("sqrt"))
