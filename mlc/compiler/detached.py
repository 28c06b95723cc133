"""A part of a graph that a plan keeps, to interpret or to compile later."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mlc_ir import Graph, Op, typical
from mlc_ir.binding import Varying, map_sizes

from ..storage.graph_data import GraphData


class Detached:
    """It owns the graph. The sizes that vary are kept beside it, so that it has a text form."""

    def __init__(self, graph: Graph, ops: Mapping[str, Op]) -> None:
        self._graph: Graph | GraphData = graph
        self._ops = ops
        self.sizes = Varying(_sized(graph))
        if self.sizes:
            _resize(graph, map_sizes(_sized(graph), typical))

    def graph(self, numbers: Sequence[Any], ops: Mapping[str, Op]) -> Graph:
        """With the sizes of the call that has these numbers."""
        if isinstance(graph := self._graph, GraphData):
            graph = self._graph = graph.to_graph(ops)
            self._ops = ops
        if self.sizes:
            _resize(graph := graph.copy(), self.sizes.bind(numbers))
        return graph

    def __getstate__(self) -> dict[str, Any]:
        graph = self._graph
        data = graph if isinstance(graph, GraphData) else GraphData.of(graph, self._ops)
        return {"_graph": data, "sizes": self.sizes}


def _sized(graph: Graph) -> tuple[list[Any], list[Any]]:
    """All that may hold a size: the types of values, and the attributes of nodes."""
    nodes, values = _parts(graph)
    plain = [{k: a for k, a in n.attrs.items() if not isinstance(a, Graph)} for n in nodes]
    return plain, [value.type for value in values]


def _resize(graph: Graph, sized: tuple[list[Any], list[Any]]) -> None:
    nodes, values = _parts(graph)
    for node, attrs in zip(nodes, sized[0], strict=True):
        node.attrs = {**node.attrs, **attrs}
    for value, type in zip(values, sized[1], strict=True):
        value.type = type


def _parts(graph: Graph) -> tuple[list[Any], list[Any]]:
    nodes = graph.all_nodes()
    inputs = [value for each in graph.graphs() for value in each.inputs]
    return nodes, inputs + [value for node in nodes for value in node.outputs]
