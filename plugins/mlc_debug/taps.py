"""The `watch` op and pass, which hand a running model's tensors to Python."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

import mlc
from mlc import Graph, MlcError, Node, Type, Value
from mlc_ir import IMPURE, Array

from .names import BadName

# Puts a node into a graph, before another or at its end, that calls a sink with these values.
Tap = Callable[[Graph, Node | None, Sequence[Value], Callable[..., None]], None]


def run_tapped(
    source: Any, feed: Mapping[str, Any], place: Callable[[Graph, Tap], None], options: Any
) -> None:
    """Compile and run. `place` taps the graph as imported, and later passes keep what it reads."""
    sinks: list[Callable[..., None]] = []

    @mlc.primitive(IMPURE, infer=lambda *tensors, sink: Type(bool, ()))
    def debug_watch(*tensors: Array, sink: int) -> Array:
        sinks[sink](*tensors)
        return np.array(True)

    def tap(graph: Graph, before: Node | None, values: Sequence[Value], sink: Any) -> None:
        op = graph.builder(before)
        op.sources = ()
        op.emit(debug_watch, values, {"sink": len(sinks)})
        sinks.append(sink)

    passes = [mlc.Pass("watch", lambda graph, context: place(graph, tap), "analyse")]
    try:
        model = compile_with(source, options, passes, [debug_watch])
        model.run(feed)
    except MlcError as error:  # a wrong name is no fault of the pass
        raise error.__cause__ if isinstance(error.__cause__, BadName) else error from None


def compile_with(source: Any, options: Any, passes: list[mlc.Pass], ops: Any = ()) -> mlc.Model:
    hooks = {"mlc_passes": mlc.hookimpl(lambda: passes), "mlc_ops": mlc.hookimpl(lambda: ops)}
    plugin = SimpleNamespace(__name__="mlc_debug", **hooks)
    return mlc.compile(source, **options | {"plugins": [*options.get("plugins", ()), plugin]})


def source_nodes(graph: Graph) -> Iterator[tuple[list[Node], Node | None]]:
    """The nodes that an importer made of each of the model's own, and the node after them."""
    runs = [list(run) for _, run in itertools.groupby(graph, lambda n: n.name or n.sources or n)]
    for nodes, later in itertools.zip_longest(runs, runs[1:]):
        yield nodes, later[0] if later else None


def scopes(graph: Graph) -> Iterator[tuple[Graph, set[str]]]:
    """The graph and those nested in it, each with the names that it may take from outside."""
    pending: list[tuple[Graph, set[str]]] = [(graph, set())]
    while pending:
        graph, outer = pending.pop()
        names = outer | {value.name for value in graph.values()}
        for node in graph:  # a body of nodes with their holder's name only spells out an operator
            bodies = [g for g in node.subgraphs if {n.name for n in g} - {""} != {node.name}]
            pending += [(body, names) for body in bodies]
        yield graph, outer
