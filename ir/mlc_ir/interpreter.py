"""Runs any graph node by node, through each op's NumPy meaning or its decomposition."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .builder import Builder
from .errors import BAD_OPERANDS, MlcError, blame
from .graph import Graph, Node, Value
from .inference import check_results, infer_types
from .op import Op, as_list
from .types import Type

Observer = Callable[[Node, list[Any], list[Any]], None]


class Subgraph:
    """What a NumPy meaning gets for a graph attribute: call it with the graph's inputs."""

    def __init__(self, graph: Graph, run: Callable[[Sequence[Any]], list[Any]]) -> None:
        self.graph, self._run = graph, run

    def __call__(self, *inputs: Any) -> list[Any]:
        return self._run(inputs)


def interpret(graph: Graph, inputs: Sequence[Any], observe: Observer | None = None) -> list[Any]:
    """The outputs, in order. `observe(node, inputs, outputs)` sees every node that runs."""
    live = dict(zip(graph.inputs, inputs, strict=True))
    reads: Counter[Value] = Counter()

    def read(value: Value) -> Any:
        if value.const is not None:
            return value.const
        reads[value] += 1
        return live.pop(value) if reads[value] == len(value.uses) else live[value]

    for node in graph:
        operands = [value and read(value) for value in node.inputs]
        results = run_node(node, operands, _callable(node.attrs, observe), graph.ops)
        if observe:
            observe(node, operands, results)
        live.update((v, r) for v, r in zip(node.outputs, results, strict=True) if v.uses)
    return [read(value) for value in graph.outputs.values()]


def run_node(
    node: Node, operands: Sequence[Any], attrs: Mapping[str, Any], ops: Mapping[str, Op]
) -> list[Any]:
    """Evaluate one node, naming it in any error."""
    try:
        if not all(value.type.is_static for value in node.operands):
            _check_sizes(node, operands, ops)
        results = evaluate(node.op, operands, attrs, ops)
        pairs = zip(node.outputs, results, strict=True)
        if not all(map(_is_as_typed, pairs)) and all(
            map(_is_as_typed, zip(node.inputs, operands, strict=True))
        ):
            check_results(results, [value.type for value in node.outputs])
        return results
    except (MlcError, *BAD_OPERANDS) as error:
        raise blame(error, node.op.name, node.label) from error


def _is_as_typed(pair: tuple[Value | None, Any]) -> bool:
    """Data need not be: a loop's body is typed for its first step alone."""
    value, data = pair
    if value is None or not isinstance(data, np.ndarray):
        return True
    type = value.type
    return (data.shape == type.shape and data.dtype == type.dtype) or type.admits(Type.of(data))


def _check_sizes(node: Node, operands: Sequence[Any], ops: Mapping[str, Op]) -> None:
    """Give the type rule the sizes that it has not seen: NumPy is more lenient than it is."""
    if node.op.infer and not node.subgraphs:
        scratch = Graph(ops=ops)
        pairs = zip(node.inputs, operands, strict=True)
        node.op.infer(*[value and _hold(scratch, data) for value, data in pairs], **node.attrs)


def _callable(attrs: Mapping[str, Any], observe: Observer | None = None) -> dict[str, Any]:
    def wrap(graph: Graph) -> Subgraph:
        return Subgraph(graph, lambda inputs: interpret(graph, inputs, observe))

    return {key: wrap(attr) if isinstance(attr, Graph) else attr for key, attr in attrs.items()}


def evaluate(
    op: Op, operands: Sequence[Any], attrs: Mapping[str, Any], ops: Mapping[str, Op]
) -> list[Any]:
    """An op's results. Data is an array, a list of arrays (a sequence) or None (no optional)."""
    if op.evaluate:
        with np.errstate(all="ignore"):
            results = op.evaluate(*operands, **_callable(attrs))
        # Several results come as a tuple, since a list is one result: a sequence.
        results = results if isinstance(results, tuple) else (results,)
        return [r if r is None or isinstance(r, list) else np.asarray(r) for r in results]
    if not op.decompose:
        raise MlcError("mlc cannot run it")
    attrs = {key: attr.graph if isinstance(attr, Subgraph) else attr for key, attr in attrs.items()}
    graph = Graph(ops=ops)
    graph.cursor = eager = _Eager(graph, None, fold=True)
    values = [None if data is None else _hold(graph, data) for data in operands]
    return [value.const for value in as_list(op.decompose(eager, *values, **attrs))]


def _hold(graph: Graph, data: Any) -> Value:
    value = Value(graph, Type.of(data))
    value.const = data
    return value


class _Eager(Builder):
    """Computes each op at once, so that a decomposition sees every size and every value."""

    def _emit(
        self, op: Op, values: list[Any], attrs: dict[str, Any], types: Sequence[Type] | None
    ) -> list[Value]:
        if op.infer and op.evaluate:
            infer_types(op, values, attrs, self.graph.ops)
        results = evaluate(op, [value and value.const for value in values], attrs, self.graph.ops)
        return [_hold(self.graph, data) for data in results]
