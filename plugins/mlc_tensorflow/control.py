"""If, Case and While, as the IR's `if` and `loop`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Protocol

import numpy as np

from mlc import Builder, Graph, MlcError, Type, Value

from .carried import Carried
from .lstm import as_lstm
from .nodes import Function, Node
from .ops import lists
from .ops.common import i64, length, vector

# An op that writes one item -> where it has the list, the index and the item.
WRITES = {"TensorListSetItem": (0, 1, 2), "TensorArrayWriteV3": (3, 1, 2)}


class Scope(Protocol):
    """What adds nodes to one graph."""

    op: Builder

    def inside(self, graph: Graph, is_loop: bool = False) -> Scope: ...
    def label(self, node: Node) -> Builder: ...
    def call(self, function: Function, arguments: Sequence[Any]) -> list[Value]: ...
    def build(self, kind: str, inputs: Any, attrs: Any, dtypes: Any) -> list[Value]: ...


def _captured(graph: Graph, value: Value) -> Value:
    if value.const is None:
        return graph.add_input("", value.type)
    return graph.constant(value.const, value.name)


def _truth(op: Builder, x: Value) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    if x.type.shape:
        return op.size(x) > 0
    return x if x.dtype == bool else op.cast(x, to=np.dtype(bool))


def case(scope: Scope, node: Node, inputs: list[Value], first: int = 0) -> list[Value]:
    """Runs one of the branches from `first` on. An index that fits none picks the last."""
    (selector, *arguments), op = inputs, scope.label(node)

    def branch(scope: Scope, taken: bool, selector: Value, *arguments: Value) -> list[Value]:
        if node.op.endswith("If") or taken:
            return scope.call(node.bodies[taken if node.op.endswith("If") else first], arguments)
        return case(scope, node, [selector, *arguments], first + 1)

    def subgraph(taken: bool) -> Graph:
        graph = Graph(ops=op.graph.ops)
        graph.set_outputs(
            branch(scope.inside(graph), taken, *[_captured(graph, v) for v in inputs])
        )
        graph.prune()
        return graph

    if first == len(node.bodies) - 1:
        return scope.call(node.bodies[first], arguments)
    test = _truth(op, selector) if node.op.endswith("If") else op.equal(selector, first)
    if test.const is not None:
        return branch(scope, bool(test.const), *inputs)
    branches = {"then": subgraph(True), "otherwise": subgraph(False)}
    return op.emit("if", [test, *(value for value in inputs if value.const is None)], branches)


def loop(scope: Scope, node: Node, inputs: list[Value]) -> list[Value]:
    """A list that the body only writes to is not carried: its items are stacked, as in a scan."""
    test, body = node.bodies
    if not len(inputs) == len(body.parameters) == len(body.results):
        raise MlcError("its body must take and give one tensor for each of its inputs")
    go = _truth(scope.op, *scope.call(test, inputs))
    if go.const is not None and not go.const:
        return inputs
    changing = [i for i, t in enumerate(body.results) if body.nodes.origin(t) != body.parameters[i]]
    writes = {i: write for i in changing if (write := _only_write(test, body, i))}
    states = [i for i in changing if i not in writes]
    fixed = [i for i, value in enumerate(inputs) if i not in changing and value.const is None]
    step = replace(body, results=[*(body.results[i] for i in states), *chain(*writes.values())])
    graph = _step_graph(scope, test, step, inputs, states, list(writes))
    operands, op = [inputs[i] for i in states + fixed], scope.label(node)
    (again, *rest), count = graph.outputs.values(), len(states)
    nexts = dict(zip(graph.inputs[2:], rest[:count], strict=False))
    carried = Carried(op, nexts, dict(zip(graph.inputs[2:], operands, strict=True)))
    indices, items = rest[count::2], rest[count + 1 :: 2]
    stacked = items + [at for at in indices if not carried.progression(at)]
    graph.set_outputs([again, *nexts.values(), *stacked])
    graph.prune()
    attrs = {"body": graph, "states": count}
    results = as_lstm(carried, again, stacked) or op.emit("loop", [None, go, *operands], attrs)
    finals, places = dict(zip(states, results, strict=False)), iter(results[count + len(items) :])
    for i, at, rows in zip(writes, indices, results[count:], strict=False):
        finals[i] = _written(scope, inputs[i], rows, carried.progression(at) or next(places))
    return [finals.get(i, value) for i, value in enumerate(inputs)]


def _written(scope: Scope, items: Value, rows: Value, places: Value | tuple[Value, int]) -> Value:
    """The list with these rows in it. `places` are their indices, or the first and the step."""
    op = scope.op
    if isinstance(places, tuple):
        first, step = places
        is_new = lists.is_fresh(items) and rows.type.shape is not None
        if is_new and first.const == 0 and step in (0, 1):
            rows = rows if step else op.slice(rows, axis=0, start=-1)
            return _filled_up(op, rows, length(op, items))
        places = op.arange(0, length(op, rows), 1) * step + i64(op, first)
    return scope.build("TensorListScatterIntoExistingList", [items, rows, places], {}, [None])[0]


def _filled_up(op: Builder, rows: Value, count: Value) -> Value:
    missing, rest = op.maximum(count - length(op, rows), 0), [0] * (rows.rank - 1)
    if missing.const is not None and missing.const == 0:
        return rows
    return op.pad_by(rows, vector(op, 0, *rest, missing, *rest))


def _only_write(test: Function, body: Function, index: int) -> list[str] | None:
    """The index and the item, if all that the loop does with this list is one write a step."""
    nodes, own = body.nodes, body.parameters[index]
    if (write := nodes.of(nodes.origin(body.results[index]))).op not in WRITES:
        return None
    items, *written = (write.inputs[at] for at in WRITES[write.op])
    others = written + body.results[:index] + body.results[index + 1 :]
    is_read = own in nodes.needed(others, set(body.parameters))
    is_tested = test.parameters[index] in test.nodes.needed(test.results, set(test.parameters))
    return None if nodes.origin(items) != own or is_read or is_tested else written


def _step_graph(
    scope: Scope,
    test: Function,
    step: Function,
    inputs: list[Value],
    states: list[int],
    unread: list[int],
) -> Graph:
    """The body, then the next test. Rules rely on the states' types, so those must always hold."""
    types = {i: inputs[i].type for i in states}
    while True:
        graph = Graph(ops=scope.op.graph.ops)
        inner = scope.inside(graph, is_loop=True)
        graph.add_input("", Type(np.int64, ()))
        graph.add_input("", Type(bool, ()))
        values = {i: graph.add_input("", type) for i, type in types.items()}
        values |= {i: _captured(graph, v) for i, v in enumerate(inputs) if i not in states + unread}
        results = inner.call(step, [values.get(i) for i in range(len(inputs))])
        values |= dict(zip(states, results, strict=False))
        joined = {i: type.join(values[i].type) for i, type in types.items()}
        if joined == types:
            again = inner.call(test, [values.get(i) for i in range(len(inputs))])
            graph.set_outputs([_truth(inner.op, *again), *results])
            return graph
        types = joined
