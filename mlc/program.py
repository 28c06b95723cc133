"""A model after the portable passes: what all its plans are made from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mlc_ir import Graph, Type

from .context import Context
from .loading import import_graph, refuse_opaque, select_outputs, title
from .passes import PORTABLE
from .plan import Plan


class Program:
    def __init__(self, source: Any, context: Context) -> None:
        self.context = context
        self.imported = import_graph(source, context)
        self.portable = graph = self.imported.copy()
        if context.options.outputs is not None:
            select_outputs(graph, context.options.outputs)
        context.run_stages(graph, PORTABLE)
        refuse_opaque(graph, title(source))
        self.inputs = {value.name: value.type for value in graph.inputs}
        self.defaults = set(graph.defaults)
        self.outputs = {name: value.type for name, value in graph.outputs.items()}
        self.remarks = context.remarks

    def bound(self, types: Mapping[str, Type]) -> list[Any]:
        """For each input, its type or else its default."""
        graph = self.portable
        return [types.get(name) or Graph().constant(graph.defaults[name]) for name in self.inputs]

    def plan(self, types: Mapping[str, Type]) -> Plan:
        return Plan(self.portable, self.bound(types), self.context.fork())
