"""Turns a while loop that walks a sequence into a scan, which the backends compile.

TensorFlow writes every recurrent layer as such a loop, and its importer knows only the plain LSTM.
Whatever the cell, the result has the form of the IR's own layers: one matrix product over all
time steps, then a scan.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

import mlc
from mlc import ELEMENTWISE, Builder, Context, Graph, Node, Type, Value
from mlc_ir import Array, boundary, interpret, refold, specialize


@mlc.graph_pass("lower", before=["canonicalise"])
def loops_to_scans(graph: Graph, context: Context) -> None:
    """Turn each loop over a sequence, such as a Keras recurrent layer, into a scan."""
    while any(node.op.name == "loop" and _replace(node) for node in graph):
        refold(graph)  # its length is now known, and with it the sizes of what follows


class _Step:
    """A loop's body, in which the states that never change are plain operands or constants."""

    def __init__(self, loop: Node) -> None:
        body, count = loop.attrs["body"], loop.attrs["states"]
        given = [value for value in loop.inputs[2:] if value]
        probe = specialize(body, [Type(np.int64, ()), Type(bool, ()), *(v.type for v in given)])
        ends = list(probe.outputs.values())[1:]
        changing = [i for i in range(count) if ends[i] is not probe.inputs[2 + i]]
        self.graph = graph = Graph(ops=body.ops)
        self.index = graph.add_input("", Type(np.int64, ()))
        self.inputs = [
            graph.add_input("", v.type)
            if v.const is None or i in changing
            else graph.constant(v.const)
            for i, v in enumerate(given)
        ]
        operands = [self.index, graph.constant(True), *self.inputs]
        self.go, *results = graph.builder(fold=True).inline(body, operands)
        graph.set_outputs([self.go, *results])
        graph.prune()
        self.outer = dict(zip(self.inputs, given, strict=True))
        self.next = {self.inputs[i]: results[i] for i in changing}  # by state
        self.stacked = results[count:]

    def data(self) -> set[Value]:
        """The values that depend on the model's inputs. The others only count the steps."""
        found = {inner for inner, outer in self.outer.items() if outer.const is None}
        while True:
            for node in self.graph:
                if not found.isdisjoint(node.operands):
                    found.update(node.outputs)
            if not (states := {s for s, new in self.next.items() if new in found} - found):
                return found
            found |= states

    def count(self, data: set[Value], wanted: list[Value], limit: int) -> dict[Value, list[Array]]:
        """Run the counting alone, for `limit` steps at most. Gives its values in each step."""
        counters = [state for state in self.next if state not in data]
        outputs = list(dict.fromkeys([self.go, *(self.next[s] for s in counters), *wanted]))
        nodes = [node for node in self.graph if node.output not in data]
        counting = self.graph.extract(nodes, [self.index, *counters], _numbered(outputs))
        history: dict[Value, list[Array]] = {value: [] for value in outputs}
        states = [self.outer[state].array for state in counters]
        for index in range(limit):
            results = interpret(counting, [np.array(index), *states])
            for column, array in zip(history.values(), results, strict=True):
                column.append(array)
            states = [history[self.next[state]][-1] for state in counters]
            if not history[self.go][-1]:
                break
        return history


def _replace(loop: Node) -> bool:
    """False if the loop walks no sequence, or if its length depends on data."""
    assert loop.graph is not None
    most, go = loop.inputs[:2]
    if (most and most.const is None) or not go or go.const is None or not go.const.all():
        return False
    if not loop.is_pure or not all(value.type.is_static for value in loop.operands):
        return False
    step = _Step(loop)
    data = step.data()
    nodes = [node for node in step.graph if node.output in data]
    lengths = [node.operands[0].shape[0] for node in nodes if _reads_row(node, step, data)]
    is_steady = all(state.type == new.type for state, new in step.next.items())
    is_steady &= all(value.type.is_static for value in step.graph.values())
    limit = most.array.item() if most else sys.maxsize
    if step.go in data or not is_steady or min(limit, max(lengths, default=0)) < 1:
        return False
    states = [state for state in step.next if state in data]
    results = [*(step.next[state] for state in states), *step.stacked]
    counted = [v for v in _reads(nodes, results) if v not in data]
    history = step.count(data, counted, min(limit, max(lengths)))
    if history[step.go][-1] and limit > max(lengths):
        return False

    op = loop.graph.builder(before=loop, fold=True)
    op.name = loop.name
    rows = {value: op.const(np.stack(history[value])) for value in counted}
    nodes = [node for node in nodes if not _hoist(op, node, step, rows, data)]
    reads = [value for value in _reads(nodes, results) if value not in states]
    walked, fixed = [v for v in reads if v in rows], [v for v in reads if v not in rows]
    if not walked:
        return False
    body = step.graph.extract(nodes, states + walked + fixed, _numbered(results))
    operands = [rows.get(value) or step.outer[value] for value in states + walked + fixed]
    scanned = op.emit(
        "scan", operands, {"body": body, "states": len(states), "sequences": len(walked)}
    )
    last = {s: op.const(history[new][-1]) for s, new in step.next.items() if s not in data}
    last = step.outer | last | dict(zip(states, scanned, strict=False))
    finals = [last[value] for value in step.inputs[: loop.attrs["states"]]]
    loop.graph.replace(loop, finals + scanned[len(states) :])
    return True


def _numbered(values: Sequence[Value]) -> dict[str, Value]:
    return {str(index): value for index, value in enumerate(values)}


def _reads(nodes: list[Node], results: list[Value]) -> list[Value]:
    """What these nodes and results need from elsewhere, constants aside."""
    inside = set(nodes)
    passed = [value for value in results if value.const is None and value.producer not in inside]
    return list(dict.fromkeys(boundary(nodes)[0] + passed))


def _reads_row(node: Node, step: _Step, data: set[Value]) -> bool:
    if node.op.name != "gather" or node.attrs["axis"] != 0:
        return False
    sequence, index = node.operands
    is_fixed = sequence in step.outer and sequence not in step.next
    return is_fixed and index not in data and index.const is None and index.type.shape == ()


def _hoist(
    op: Builder, node: Node, step: _Step, rows: dict[Value, Value], data: set[Value]
) -> bool:
    """If the node needs no state, compute it for all steps at once. `rows` gains its result."""
    operands: list[Any] = [v and (rows.get(v) if v.const is None else v.const) for v in node.inputs]
    if _reads_row(node, step, data):
        sequence, indices = step.outer[node.operands[0]], operands[1]
        is_whole = np.array_equal(indices.array, np.arange(sequence.shape[0]))
        rows[node.output] = sequence if is_whole else op.gather(sequence, indices)
        return True
    varying = [value for value in node.operands if value.const is None]
    if not all(value in rows and value.rank == node.output.rank for value in varying):
        return False
    is_product = node.op.name == "matmul" and varying == node.operands[:1]
    if not (is_product and node.operands[1].rank == 2) and ELEMENTWISE not in node.op.traits:
        return False
    rows[node.output] = op.emit(node.op, operands, node.attrs)[0]
    return True
