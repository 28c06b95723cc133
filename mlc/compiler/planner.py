"""The family of plans of a whole model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mlc_ir import Graph

from ..storage.fingerprints import digest
from .family import Family
from .imported import ImportedModel
from .tracing import Source

# Their best method depends on the size, so a caller with one size gains from a plan for it alone.
WINDOWS = ("conv", "convolve", "conv_transpose", "conv_integer", "qlinear_conv")


class WholeModel(Source):
    """With these inputs fed, and the others bound to their defaults."""

    def __init__(self, model: ImportedModel, fed: Sequence[str]) -> None:
        self.model, self.fed = model, fed
        self.declared = [model.outline.inputs[name] for name in fed]

    def graph(self, outer: Sequence[Any]) -> Graph:
        graph = self.model.portable
        if len(self.fed) < len(graph.inputs):
            graph = graph.copy()
            for value in [value for value in graph.inputs if value.name not in self.fed]:
                graph.replace_uses(value, graph.constant(graph.defaults[value.name], value.name))
                graph.inputs.remove(value)
        return graph

    def starts_general(self) -> bool:
        dims = [dim for type in self.declared for dim in (type.shape or ())[1:]]
        if all(isinstance(dim, int) for dim in dims):
            return False
        return not any(node.op.name in WINDOWS for node in self.model.portable.all_nodes())

    def family(self, *more: Any) -> Family:
        """`more` is what else its graph depends on."""
        model, context = self.model, self.model.context.fork()
        if not (model.code_key and model.outline.content):
            return Family(self, context, "")
        backend = context.backend
        options = replace(context.options, backend=backend.name, input_shapes={}, signature=None)
        keys = (model.code_key, model.outline.content, options, backend.cache_key(), self.fed)
        return Family(self, context, digest(*keys, *more))
