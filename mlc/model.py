"""A compiled model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mlc_ir import Array, Graph, Type

from .context import Context
from .loading import refuse_opaque, select_outputs
from .passes import PORTABLE
from .plan import Plan


class Model:
    """Made by `mlc.compile`. It keeps no state between runs."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self._context, self._graph = context, graph
        if context.options.outputs is not None:
            select_outputs(graph, context.options.outputs)
        context.run_stages(graph, PORTABLE)
        refuse_opaque(graph, "the model")
        self.inputs = {value.name: value.type for value in graph.inputs}
        self.outputs = {name: value.type for name, value in graph.outputs.items()}
        self._plans: dict[Any, Plan] = {}
        if shapes := context.options.input_shapes:
            self._plan({name: Type(self.inputs[name].dtype, shapes[name]) for name in shapes})

    def _plan(self, types: Mapping[str, Type]) -> Plan:
        graph, key = self._graph, tuple(types.get(name) for name in self.inputs)
        if key not in self._plans:
            inputs = [types.get(n) or Graph().constant(graph.defaults[n]) for n in self.inputs]
            self._plans[key] = Plan(graph, inputs, self._context.fork())
        return self._plans[key]

    def plan(self, feed: Mapping[str, Any]) -> Plan:
        """The plan that runs these inputs."""
        return self._plan({name: Type.of(data) for name, data in feed.items()})

    def run(self, feed: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, in the model's order."""
        fed = [feed[name] for name in self.inputs if name in feed]
        arrays = [np.asarray(a, order="C") if isinstance(a, np.ndarray) else a for a in fed]
        return dict(zip(self.outputs, self.plan(feed).run(arrays), strict=True))
