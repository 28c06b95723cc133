"""A graph as plain data, which can be stored, hashed and pickled."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from mlc_ir import Array, Graph, MlcError, Op, from_text, to_text


@dataclass(frozen=True)
class GraphData:
    text: str
    arrays: list[Array]  # by the numbers that the text gives them

    @staticmethod
    def of(graph: Graph, ops: Mapping[str, Op]) -> GraphData:
        """Text has only the name of an op, so it must be the one that `ops` has."""
        for node in graph.all_nodes():
            if ops.get(node.op.name) is not node.op:
                raise MlcError(
                    f"no plugin registers the op {node.op.name!r}, so it cannot be stored"
                )
        arrays: list[Array] = []
        numbers: dict[int, int] = {}

        def store(array: Array) -> int:
            if numbers.setdefault(id(array), len(arrays)) == len(arrays):
                arrays.append(array)
            return numbers[id(array)]

        return GraphData(to_text(graph, store=store), arrays)

    def to_graph(self, ops: Mapping[str, Op]) -> Graph:
        return from_text(self.text, ops, lambda number, type: self.arrays[number])
