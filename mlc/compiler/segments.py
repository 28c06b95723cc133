"""Parts a lowered graph into what the backend compiles and what the interpreter runs."""

from __future__ import annotations

import copy
import itertools
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

from mlc_ir import ELEMENTWISE, VIEW, Graph, Node, boundary
from mlc_ir.interpreter import Subgraph, run_node

from ..extend.backend import Executable, Step
from ..extend.context import Context
from .detached import Detached
from .plan import Segment

CORES = os.cpu_count() or 1  # the most that BLAS would take
Body = Callable[[Sequence[Any], Sequence[int]], list[Any]]  # of inputs and the plan's numbers


class Interpreted(Executable):
    """One node that the backend does not run. Its subgraphs have plans of their own."""

    def __init__(self, node: Node, context: Context, body: Callable[[Graph], Body]) -> None:
        assert node.graph is not None
        self.context, self.numbers = context, ()
        self.steps = [Step.of(node, "interpreter")]
        self.bodies = {k: body(a) for k, a in node.attrs.items() if isinstance(a, Graph)}
        # A copy, so that the plan does not keep the whole graph alive.
        self.alone = Detached(node.graph.extract([node], boundary([node])[0], {}), context.ops)

    def bind(self, numbers: Sequence[int]) -> Executable:
        if not self.alone.sizes:
            return self
        bound = copy.copy(self)
        bound.numbers = numbers  # type: ignore[assignment]
        return bound

    def __getstate__(self) -> dict[str, Any]:
        return {key: item for key, item in vars(self).items() if key not in ("_ready", "_results")}

    @cached_property
    def _ready(self) -> tuple[Node, dict[str, Any], Callable[[int], AbstractContextManager[Any]]]:
        [node], numbers = self.alone.graph(self.numbers, self.context.ops), self.numbers
        attrs = dict(node.attrs)
        for key, body in self.bodies.items():
            attrs[key] = Subgraph(attrs[key], lambda inputs, run=body: run(inputs, numbers))  # type: ignore[misc]
        if node.op.traits & {ELEMENTWISE, VIEW} or self.context.options.threads >= CORES:
            return node, attrs, nullcontext
        from .. import blas  # slow to import

        return node, attrs, blas.limited

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        return self._run(inputs) if inputs or not self._ready[0].is_pure else self._results

    @cached_property
    def _results(self) -> list[Any]:
        """Of a node that depends only on sizes, such as a table of indices."""
        return self._run(())

    def _run(self, inputs: Sequence[Any]) -> list[Any]:
        node, attrs, limited = self._ready
        with limited(self.context.options.threads):
            return run_node(node, inputs, attrs, self.context.ops)

    def profile(self, inputs: Sequence[Any]) -> list[float]:
        start = time.perf_counter()
        self.run(inputs)
        return [time.perf_counter() - start]


def partition(
    graph: Graph, nodes: list[Node], context: Context, body: Callable[[Graph], Body]
) -> list[Segment]:
    """Each run of these nodes that the backend claims is one segment, and so is each other node."""
    segments = []
    groups = _runs(nodes, context)
    for claimed, run in groups:
        if not claimed:
            segments += [
                Segment(Interpreted(node, context, body), node.inputs, node.outputs, False)
                for node in run
            ]
            continue
        reads, writes = boundary(run)
        if len(run) == len(graph.nodes):  # in the graph's own order, a run needs no table
            reads = graph.inputs
            writes = [v for v in dict.fromkeys(graph.outputs.values()) if v.producer]
        part = graph.extract(run, reads, {str(i): value for i, value in enumerate(writes)})
        context.progress("generating code")
        segments.append(Segment(context.backend.compile(part, context), reads, writes))
    return segments


def _runs(nodes: list[Node], context: Context) -> list[tuple[bool, list[Node]]]:
    """Interpreted nodes that read nothing computed go first, where they part no segment."""
    claimed = {node: context.claims(node) for node in nodes}
    early: dict[Node | None, None] = {None: None}
    for node in nodes:
        if not claimed[node] and node.is_pure and all(v.producer in early for v in node.operands):
            early[node] = None
    ordered = sorted(nodes, key=lambda node: node not in early)
    return [(kind, list(run)) for kind, run in itertools.groupby(ordered, claimed.__getitem__)]
