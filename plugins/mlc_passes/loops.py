"""Turns a while loop that walks a sequence into a scan, which the backends compile.

TensorFlow writes every recurrent layer as such a loop, and its importer knows only the plain LSTM.
Whatever the cell, the result has the form of the IR's own layers: one matrix product over all
time steps, then a scan.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import mlc
from mlc import ELEMENTWISE, Builder, Context, Graph, Node, Type, Value
from mlc_ir import boundary, later, refold, same, specialize

Line = tuple[int, int]  # a counter's value in the first step, and what each step adds
# For a comparison, as sign * (a - b) < margin.
COMPARISONS = {"less": (1, 0), "less_equal": (1, 1), "greater": (-1, 0), "greater_equal": (-1, 1)}


@mlc.graph_pass("lower", before=["canonicalise"])
def loops_to_scans(graph: Graph, context: Context) -> None:
    """Turn each loop over a sequence, such as a Keras recurrent layer, into a scan."""
    while any(node.op.name == "loop" and _replace(node) for node in graph):
        refold(graph)  # its length is now known, and with it the sizes of what follows


def _number(value: Value | None) -> Any:
    """What an integer or a flag holds, if that is known while planning."""
    is_known = value and (value.const is not None or value.made_by("sizes"))
    fits = value and is_known and value.size == 1 and value.dtype.kind in "iub"
    return value.elements[0] if value and fits else None


class _Step:
    """A loop's body, in which the states that never change are plain operands or constants."""

    def __init__(self, loop: Node) -> None:
        body, count = loop.attrs["body"], loop.attrs["states"]
        given = [value for value in loop.inputs[2:] if value]
        probe = specialize(body, [Type(np.int64, ()), Type(bool, ()), *(v.type for v in given)])
        ends = list(probe.outputs.values())[1:]
        changing = [i for i in range(count) if ends[i] is not probe.inputs[2 + i]]
        self.graph = graph = Graph(ops=body.ops)
        op = graph.builder(fold=True)

        def inner(value: Value, changes: bool) -> Value:
            if changes or (value.const is None and not value.made_by("sizes")):
                return graph.add_input("", value.type)
            return op.const(value.const) if not value.producer else op.sizes(**value.producer.attrs)

        self.index = graph.add_input("", Type(np.int64, ()))
        self.inputs = [inner(value, i in changing) for i, value in enumerate(given)]
        self.go, *results = op.inline(body, [self.index, graph.constant(True), *self.inputs])
        graph.set_outputs([self.go, *results])
        graph.prune()
        self.outer = dict(zip(self.inputs, given, strict=True))
        self.next = {self.inputs[i]: results[i] for i in changing}  # by state
        self.stacked = results[count:]

    def line(self, value: Value) -> Line | None:
        """For a number that only counts the steps."""
        if value is self.index:
            return 0, 1
        if value.rank or value.dtype not in (np.int32, np.int64):
            return None
        if (number := _number(value)) is not None:
            return number, 0
        if value in self.next:
            return self._counter(value)
        node = value.made_by("add", "sub", "cast")
        lines = [line for v in node.operands if (line := self.line(v))] if node else []
        if not node or len(lines) < len(node.operands):
            return None
        sign, (a, b), (c, d) = -1 if node.op.name == "sub" else 1, *[*lines, (0, 0)][:2]
        return a + sign * c, b + sign * d

    def _counter(self, state: Value) -> Line | None:
        start, node = _number(self.outer[state]), self.next[state].made_by("add", "sub")
        if start is None or not node:
            return None
        own, step = node.operands[:: -1 if node.op.name == "add" and node.inputs[1] is state else 1]
        if own is not state or step.const is None:
            return None
        return start, _number(step) * (-1 if node.op.name == "sub" else 1)

    def limits(self, go: Value) -> list[int] | None:
        """The most steps that each part of the condition allows; None if one depends on data."""
        if node := go.made_by("logical_and"):
            first, second = map(self.limits, node.operands)
            return None if first is None or second is None else first + second
        if not (node := go.made_by(*COMPARISONS)):
            return [] if _number(go) else None
        (a, b), (sign, margin) = map(self.line, node.operands), COMPARISONS[node.op.name]
        if not (a and b) or (closing := sign * (a[1] - b[1])) <= 0:
            return None
        steps = 1 - (sign * (a[0] - b[0]) - margin) // closing
        return [steps if steps >= 1 else 1]

    def row_read(self, node: Node) -> Line | None:
        """Which rows a node reads, if it takes one in each step from a sequence."""
        if node.op.name != "gather" or node.attrs["axis"] != 0:
            return None
        sequence, index = node.operands
        line = self.line(index) if sequence in self.outer and sequence not in self.next else None
        return line if line and line[1] else None


def _replace(loop: Node) -> bool:
    """False if the loop walks no sequence, or if its length depends on data."""
    assert loop.graph is not None
    most, go = loop.inputs[:2]
    if (most and _number(most) is None) or not _number(go):
        return False
    if not loop.is_pure or not all(value.type.is_static for value in loop.operands):
        return False
    step = _Step(loop)
    if not all(value.type.is_static for value in step.graph.values()):
        return False
    lengths = [node.operands[0].shape[0] for node in step.graph if step.row_read(node)]
    limits = step.limits(step.go)
    if not lengths or limits is None or not (limits := limits + [_number(most)] * bool(most)):
        return False
    count = limits[0] if all(same(n, limits[0]) for n in limits) else later(min, *limits)
    is_steady = all(state.type == new.type for state, new in step.next.items())
    if not is_steady or count < 1 or all(count > length for length in lengths):
        return False
    op = loop.graph.builder(before=loop, fold=True)
    op.name = loop.name
    results = _scan(op, step, count, loop.attrs["states"])
    if results:
        loop.graph.replace(loop, results)
    return bool(results)


def _scan(op: Builder, step: _Step, count: int, carried: int) -> list[Value] | None:
    """The loop's results, from a scan over all that is not computed for every step at once."""
    counters = {v: line for v in (step.index, *step.next) if (line := step.line(v))}
    states = [state for state in step.next if state not in counters]
    results = [*(step.next[state] for state in states), *step.stacked]
    step.graph.set_outputs(results)
    step.graph.prune()
    rows = {value: _counted(op, line, count, value.dtype) for value, line in counters.items()}
    nodes = [node for node in step.graph if not _hoist(op, node, step, rows, count)]
    reads = [value for value in _reads(nodes, results) if value not in states]
    walked, fixed = [v for v in reads if v in rows], [v for v in reads if v not in rows]
    if not walked:
        return None
    body = step.graph.extract(nodes, states + walked + fixed, _numbered(results))
    operands = [rows.get(value) or step.outer[value] for value in states + walked + fixed]
    attrs = {"body": body, "states": len(states), "sequences": len(walked)}
    scanned = op.emit("scan", operands, attrs)
    last = {value: op.const(a + b * count, value.dtype) for value, (a, b) in counters.items()}
    last = step.outer | last | dict(zip(states, scanned, strict=False))
    return [last[value] for value in step.inputs[:carried]] + scanned[len(states) :]


def _counted(op: Builder, line: Line, count: int, dtype: Any) -> Value:
    return op.cast(op.arange(0, count, 1) * line[1] + line[0], to=np.dtype(dtype))


def _numbered(values: Sequence[Value]) -> dict[str, Value]:
    return {str(index): value for index, value in enumerate(values)}


def _reads(nodes: list[Node], results: list[Value]) -> list[Value]:
    """What these nodes and results need from elsewhere, constants aside."""
    inside = set(nodes)
    passed = [value for value in results if value.const is None and value.producer not in inside]
    return list(dict.fromkeys(boundary(nodes)[0] + passed))


def _hoist(op: Builder, node: Node, step: _Step, rows: dict[Value, Value], count: int) -> bool:
    """If the node needs no state, compute it for all steps at once. `rows` gains its result."""
    if line := step.row_read(node):
        sequence = step.outer[node.operands[0]]
        is_whole = same((*line, count), (0, 1, sequence.shape[0]))
        indices = None if is_whole else _counted(op, line, count, np.int64)
        rows[node.output] = op.gather(sequence, indices) if indices else sequence
        return True
    operands: list[Any] = [v and (rows.get(v) if v.const is None else v.const) for v in node.inputs]
    varying = [value for value in node.operands if value.const is None]
    if not varying or not all(v in rows and v.rank == node.output.rank for v in varying):
        return False
    is_product = node.op.name == "matmul" and varying == node.operands[:1]
    if not (is_product and node.operands[1].rank == 2) and ELEMENTWISE not in node.op.traits:
        return False
    rows[node.output] = op.emit(node.op, operands, node.attrs)[0]
    return True
