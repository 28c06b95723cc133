"""Compares what each kernel stores with a reference engine's value of the same tensor.

A watch would split regions and keep folded values alive. So the tensors that a plain plan stores
become outputs, which changes no kernel, and their source layout is restored outside the plan.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import mlc
from mlc import Context, Graph, MlcError, Node, Step
from mlc.testing import relative_error, rounding_tolerance
from mlc_ir import MOVED, Array

from .names import shown
from .references import REFERENCES
from .taps import compile_with

STORED, FED = "debug/stored/", "debug/fed/"  # begin the names of the added outputs


@dataclass(frozen=True)
class Boundary:
    """One stored tensor, compared with the reference's.

    Attributes:
        kernel: the index in the plan's steps of the kernel that stores it.
        step: that kernel.
        tensor: its name in the source.
        error: the largest difference, as a share of the reference's largest element.
        diverges: whether that is beyond the tolerance.
    """

    kernel: int
    step: Step
    tensor: str
    error: float
    diverges: bool

    def __str__(self) -> str:
        ops, mark = " ".join(self.step.ops), "!" if self.diverges else " "
        return f"{self.kernel:6}  {self.error:8.1e} {mark}  {shown(self.tensor)}  ({ops})"


def compare(
    source: Any,
    feed: Mapping[str, Any],
    reference: str = "interpreter",
    *,
    tolerance: float | None = None,
    **options: Any,
) -> list[Boundary]:
    """The error in each tensor of the source model that a kernel stores, in running order."""
    if reference not in REFERENCES:
        raise MlcError(f"there is no reference {reference!r}; choose from: {', '.join(REFERENCES)}")
    steps = mlc.compile(source, **options).plan(feed).steps
    kernels = {name: index for index, step in enumerate(steps) for name in step.outputs}
    probe = _Probe(kernels)
    passes = [
        mlc.Pass("fetch_stored", probe.fetch, "analyse"),
        mlc.Pass("skip_views", probe.skip_views, "fuse", before=["fuse"]),
    ]
    results = compile_with(source, options, passes).run(feed)
    # The inputs come back as the model took them: converted, and with their defaults.
    inputs = {name[len(FED) :]: data for name, data in results.items() if name.startswith(FED)}
    expected = REFERENCES[reference](source, probe.graph, inputs, probe.context)
    if tolerance is None:
        tolerance = rounding_tolerance(probe.graph)
    boundaries = []
    for stored, tensor in probe.tensors.items():
        if tensor in expected:
            found = probe.in_source_layout(stored, results[STORED + stored])
            error, kernel = relative_error(found, expected[tensor]), kernels[stored]
            limit = 0 if found.dtype.kind in "biu" else tolerance
            boundaries.append(Boundary(kernel, steps[kernel], tensor, error, error > limit))
    return sorted(boundaries, key=lambda each: each.kernel)


class _Probe:
    graph: Graph  # as imported, with the compared tensors as its outputs
    context: Context

    def __init__(self, stored: Iterable[str]) -> None:
        self._stored = stored
        self._views: dict[str, list[Node]] = {}  # that lead from a stored tensor to the source's
        self.tensors: dict[str, str] = {}  # the source's name, by the stored tensor's

    def fetch(self, graph: Graph, context: Context) -> None:
        for name, value in graph.outputs.items():
            value.name = value.name or name
        values = {v.name: v for node in graph for v in node.outputs if not v.type.container}
        for stored in self._stored:
            name = stored if stored in values else stored.removesuffix(MOVED)
            if name and name in values:
                self.tensors[stored] = name
                graph.set_output(STORED + stored, values[name])
        for value in graph.inputs:
            graph.set_output(FED + value.name, value)
        self.graph = graph.extract(
            graph, graph.inputs, {n: values[n] for n in self.tensors.values()}
        )
        self.graph.attrs, self.context = graph.attrs, context

    def skip_views(self, graph: Graph, context: Context) -> None:
        for stored in [name for name in self.tensors if STORED + name in graph.outputs]:
            value, self._views[stored] = graph.outputs[STORED + stored], []
            while value.name != stored and (view := value.made_by("transpose", "reshape")):
                self._views[stored].insert(0, view)
                value = view.operands[0]
            graph.set_output(STORED + stored, value)
        graph.prune()

    def in_source_layout(self, stored: str, array: Array) -> Array:
        for view in self._views[stored]:
            assert view.op.evaluate
            array = view.op.evaluate(array, **view.attrs)
        return array
