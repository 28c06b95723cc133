"""Where sizes depend on data, a graph is cut: the rest is planned when that data is there."""

from __future__ import annotations

from mlc_ir import Graph, Node, Value
from mlc_ir.size_folding import FOLDED, is_few_integers

SIZED_BY_OPERAND = ("arange", "top_k")  # primitives; any composite may be


def deciding_inputs(graph: Graph) -> list[Value]:
    """The inputs, such as a flag or a length, whose values would settle a size or a branch."""
    roots = {root for node in graph for root in _waits_for(node)[0]}
    return [value for value in graph.inputs if value in roots]


def after_the_cut(graph: Graph) -> list[Node]:
    """The nodes that cannot be planned yet, with all that depend on them."""
    waiting: set[Node] = set()
    for node in graph:
        roots, arithmetic = _waits_for(node)
        if roots or any(map(_is_open, node.operands)):
            waiting.update([node, *arithmetic])
    # Narrow weights go along, so that their readers can take them as they are.
    for node in graph if waiting else ():
        if node.is_pure and node.operands and all(v.const is not None for v in node.operands):
            readers = [user for value in node.outputs for user, _ in value.uses]
            waiting.update([node] if readers and waiting.issuperset(readers) else [])
    rest: dict[Node | None, None] = {}
    for node in graph:
        follows = any(value.producer in rest for value in node.operands)
        if node in waiting or follows or (rest and not node.is_pure):
            rest[node] = None
    return [node for node in rest if node]


def _is_open(value: Value) -> bool:
    return not (value.type.is_static or value.type.container or value.producer is None)


def _waits_for(node: Node) -> tuple[list[Value], list[Node]]:
    """The few integers that would settle a node, and the arithmetic between them and it."""
    is_branch = node.op.name == "if"
    is_open = any(map(_is_open, node.outputs))
    can_settle = node.op.decompose or node.op.name in SIZED_BY_OPERAND
    if not (can_settle and (is_open or is_branch)) or any(map(_is_open, node.operands)):
        return [], []
    pending = [v for v in node.operands[: 1 if is_branch else None] if _is_unknown(v)]
    roots, arithmetic = [], []
    for value in pending:
        maker = value.made_by(*FOLDED)
        if maker and all(is_few_integers(v.type) for v in maker.operands):
            unknown = [v for v in maker.operands if _is_unknown(v)]
            if unknown:
                arithmetic.append(maker)
                pending += [v for v in dict.fromkeys(unknown) if v not in pending]
                continue
        roots.append(value)
    # A branch with results of known sizes is worth no cut: only an input's value is had for free.
    return (roots, arithmetic) if is_open or not any(v.producer for v in roots) else ([], [])


def _is_unknown(value: Value) -> bool:
    return value.const is None and not value.made_by("sizes") and is_few_integers(value.type)
