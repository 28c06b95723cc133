"""Gives each quantised tensor `q` a twin, `q:real`, of the numbers that it stands for."""

from __future__ import annotations

from collections.abc import Iterator

from mlc import Graph, Node, Value

from .taps import scopes, source_nodes

REAL = ":real"
QLINEAR = [(0, 1, 2), (3, 4, 5), (-1, 6, 7)]
# Where a quantised tensor, its scale and its zero point are among a node's inputs, then results.
QUANTISED = {
    "quantize_linear": [(-1, 1, 2)],
    "dequantize_linear": [(0, 1, 2)],
    "dynamic_quantize_linear": [(-3, -2, -1)],
    "qlinear_matmul": QLINEAR,
    "qlinear_conv": QLINEAR,
}


def _twins(node: Node, later: Node | None, seen: set[Value]) -> Iterator[tuple[Value, Value]]:
    values = [*node.inputs, None, *node.outputs]
    for places in QUANTISED.get(node.op.name, ()):
        whole, *factors = (values[place] for place in places)
        if not whole or not whole.name or whole in seen:
            continue
        seen.add(whole)
        axis = {"qlinear_conv": 0, "qlinear_matmul": -1 if places[0] == 3 else -2}.get(node.op.name)
        attrs = {key: node.attrs[key] for key in ("axis", "block_size") if key in node.attrs}
        op = whole.graph.builder(later)
        op.sources = ()
        yield whole, op.dequantize_linear(whole, *factors, **attrs or {"axis": axis or 0})


def add_reals(graph: Graph) -> set[str]:
    """Returns the names of the twins of weights. Those that nothing watches are dropped later."""
    seen: set[Value] = set()
    weights = set()
    for scope, _ in scopes(graph):
        for nodes, later in list(source_nodes(scope)):
            for whole, real in (pair for node in nodes for pair in _twins(node, later, seen)):
                real.name = whole.name + REAL
                weights |= {real.name} if whole.const is not None else set()
    return weights
