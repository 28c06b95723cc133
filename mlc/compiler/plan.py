"""A plan is a graph compiled for one set of input sizes."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlc_ir import ELEMENTWISE, VIEW, Graph, Type, Value, boundary, interpret, specialize
from mlc_ir.interpreter import Subgraph, run_node

from .. import limits
from ..extend.backend import Executable, Step
from ..extend.context import Context
from ..storage.graph_data import GraphData
from ..system.locking import compiling
from .feeds import contiguous

CORES = os.cpu_count() or 1  # the most that BLAS would take
MAX_BODY_PLANS = 8  # a loop whose sizes keep changing is interpreted after this many


class _Body:
    """Runs a branch or a loop's body, compiled for the sizes that it meets."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph, self.context = graph, context
        self.plans: dict[tuple[Type, ...], Plan] = {}

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        types = tuple(map(Type.of, inputs))
        if types not in self.plans:
            if len(self.plans) >= MAX_BODY_PLANS or any(type.container for type in types):
                return interpret(self.graph, inputs)
            with compiling():
                if types not in self.plans:
                    self.plans[types] = Plan(self.graph, types, self.context.fork())
        return self.plans[types].run([contiguous(data) for data in inputs])


class _Interpreted(Executable):
    """One node that the backend does not run."""

    def __init__(self, alone: Graph | GraphData, context: Context) -> None:
        self.graph = alone if isinstance(alone, Graph) else alone.to_graph(context.ops)
        self.context, [self.node] = context, self.graph
        self.steps = [Step.of(self.node, "interpreter")]
        self.attrs = {
            key: Subgraph(attr, _Body(attr, context)) if isinstance(attr, Graph) else attr
            for key, attr in self.node.attrs.items()
        }
        self.limited: Callable[[int], AbstractContextManager[Any]] = nullcontext
        if not self.node.op.traits & {ELEMENTWISE, VIEW} and context.options.threads < CORES:
            from .. import blas  # slow to import

            self.limited = blas.limited

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        with self.limited(self.context.options.threads):
            return run_node(self.node, inputs, self.attrs, self.graph.ops)

    def profile(self, inputs: Sequence[Any]) -> list[float]:
        start = time.perf_counter()
        self.run(inputs)
        return [time.perf_counter() - start]

    def __reduce__(self) -> Any:
        return _Interpreted, (GraphData.of(self.graph, self.context.ops), self.context)


@dataclass(frozen=True)
class _Segment:
    executable: Executable
    inputs: list[int]  # slots in the plan's table of tensors
    outputs: list[int]
    dead: list[int]  # slots that nothing reads afterwards

    def read(self, table: list[Any]) -> list[Any]:
        if isinstance(self.executable, _Interpreted):
            return [table[slot] for slot in self.inputs]
        return [contiguous(table[slot]) for slot in self.inputs]


class Plan:
    """A model, compiled for some input sizes. It is immutable once made, so calls may overlap.

    Attributes:
        remarks: those of the lowering passes.
        outputs: the type of each output, by name.
    """

    def __init__(self, graph: Graph, inputs: Sequence[Value | Type], context: Context) -> None:
        graph = specialize(graph, inputs)
        limits.check_tensors(graph)
        context.lower(graph)
        self.remarks = context.remarks
        self.outputs = {name: value.type for name, value in graph.outputs.items()}
        slots: dict[Value | None, int] = {value: i for i, value in enumerate(graph.inputs)}

        def place(values: Sequence[Value | None]) -> list[int]:
            return [slots.setdefault(value, len(slots)) for value in values]

        self._segments = [
            _Segment(executable, place(reads), place(writes), [])
            for executable, reads, writes in _partition(graph, context)
        ]
        self._results = place(list(graph.outputs.values()))
        self._initial = [value and value.const for value in slots][len(graph.inputs) :]
        compiled = [s for s in self._segments if not isinstance(s.executable, _Interpreted)]
        fresh = {slot for segment in compiled for slot in segment.outputs}
        # Any other result may be, or be a view of, an input, a constant or another result.
        self._copied = [
            s not in fresh or s in self._results[:i] for i, s in enumerate(self._results)
        ]
        last = {slot: s for s in self._segments for slot in (*s.inputs, *s.outputs)}
        for slot in last.keys() - set(self._results):
            last[slot].dead.append(slot)
        whole = (list(range(len(graph.inputs))), self._results)
        is_whole = len(self._segments) == 1 and [(s.inputs, s.outputs) for s in compiled] == [whole]
        self._whole = compiled[0].executable if is_whole else None
        limits.check_bytes(self.memory, "the working memory of one run")

    @property
    def steps(self) -> list[Step]:
        return [step for segment in self._segments for step in segment.executable.steps]

    @property
    def executables(self) -> list[Executable]:
        return [segment.executable for segment in self._segments]

    @property
    def memory(self) -> int:
        """The bytes of working memory that one run needs."""
        return sum(segment.executable.memory for segment in self._segments)

    def run(self, inputs: Sequence[Any], times: list[float] | None = None) -> list[Any]:
        """The outputs for C-contiguous inputs. `times` gains the seconds that each step takes."""
        try:
            return (
                self._whole.run(inputs)
                if self._whole and times is None
                else self._run(inputs, times)
            )
        except MemoryError as error:
            raise limits.out_of_memory(error) from error

    def _run(self, inputs: Sequence[Any], times: list[float] | None) -> list[Any]:
        table = [*inputs, *self._initial]
        for segment in self._segments:
            if times is not None:
                times += segment.executable.profile(segment.read(table))
            results = segment.executable.run(segment.read(table))
            for slot, result in zip(segment.outputs, results, strict=True):
                table[slot] = result
            for slot in segment.dead:
                table[slot] = None
        pairs = zip(self._results, self._copied, strict=True)
        return [_copy(table[slot]) if copied else table[slot] for slot, copied in pairs]


def _partition(
    graph: Graph, context: Context
) -> list[tuple[Executable, Sequence[Value | None], Sequence[Value]]]:
    """Each run of nodes that the backend claims is one segment, and so is each other node."""
    segments: list[tuple[Executable, Sequence[Value | None], Sequence[Value]]] = []
    groups = [(claimed, list(run)) for claimed, run in itertools.groupby(graph, context.claims)]
    for claimed, nodes in groups:
        if not claimed:
            for node in nodes:  # a copy, so that the plan does not keep the whole graph alive
                alone = graph.extract([node], boundary([node])[0], {})
                segments.append((_Interpreted(alone, context), node.inputs, node.outputs))
            continue
        reads, writes = boundary(nodes)
        if len(groups) == 1:  # in the graph's own order, a run needs no table
            reads = graph.inputs
            writes = [v for v in dict.fromkeys(graph.outputs.values()) if v.producer]
        part = graph.extract(nodes, reads, {str(i): value for i, value in enumerate(writes)})
        context.progress("generating code")
        segments.append((context.backend.compile(part, context), reads, writes))
    return segments


def _copy(data: Any) -> Any:
    if isinstance(data, list):
        return [_copy(item) for item in data]
    return None if data is None else np.array(data, order="C")
