"""Reads If, Loop and Scan. What a subgraph captures becomes trailing inputs of its node."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mlc_ir import Builder, Graph, MlcError, Type, Value

from .scope import Scope, shapeless
from .source import Source


def read_if(scope: Scope, node: Source) -> list[Value]:
    then, otherwise = (scope.subgraph(node.attrs[f"{k}_branch"], []) for k in ("then", "else"))
    captured = list({**then.captures, **otherwise.captures})
    for branch in (then, otherwise):
        branch.graph.inputs = [branch.capture(value) for value in captured]
    branches = {"then": then.graph, "otherwise": otherwise.graph}
    return scope.op.emit("if", [*node.inputs, *captured], branches)


def read_loop(scope: Scope, node: Source) -> list[Value]:
    states = node.inputs[2:]
    types = [Type(np.int64, ()), Type(bool, ()), *[shapeless(value.type) for value in states]]
    body = scope.subgraph(node.attrs["body"], types, counters=2)
    limits = [v and (scope.op.reshape(v, shape=()) if v.type.shape else v) for v in node.inputs[:2]]
    inputs = [*limits, *states, *body.captures]
    return scope.op.emit("loop", inputs, {"body": body.graph, "states": len(states)})


def _reversed(op: Builder, x: Value, direction: int) -> Value:
    return op.slice(x, axis=0, step=-1) if direction else x


def _moved(op: Builder, x: Value, source: int, to: int) -> Value:
    return x if source == to else op.move_axis(x, source=source, to=to)


def read_scan(scope: Scope, node: Source) -> list[Value]:
    if node.opset < 9:
        return _read_batched_scan(scope, node)
    op, count = scope.op, node.attrs["num_scan_inputs"]
    if not 0 < count <= len(node.inputs):
        raise MlcError(f"it cannot scan {count} of {len(node.inputs)} inputs")
    states = node.inputs[:-count]

    def settings(side: str, length: int) -> list[tuple[int, ...]]:
        lists = (node.attrs.get(f"scan_{side}_{k}", [0] * length) for k in ("axes", "directions"))
        return list(zip(*lists, strict=True))

    sequences = [
        _reversed(op, _moved(op, x, axis, 0), direction)
        for x, (axis, direction) in zip(node.inputs[-count:], settings("input", count), strict=True)
    ]
    rows = [Type(x.type.dtype, x.type.shape and x.type.shape[1:]) for x in sequences]
    body = scope.subgraph(node.attrs["body"], [*[value.type for value in states], *rows])
    attrs = {"body": body.graph, "states": len(states), "sequences": count}
    results = op.emit("scan", [*states, *sequences, *body.captures], attrs)
    stacked = results[len(states) :]
    return results[: len(states)] + [
        _moved(op, _reversed(op, y, direction), 0, axis)
        for y, (axis, direction) in zip(stacked, settings("output", len(stacked)), strict=True)
    ]


def _read_batched_scan(scope: Scope, node: Source) -> list[Value]:
    """Opset 8 puts a batch axis before everything: scan that too."""
    if node.inputs[0] is not None:
        raise MlcError("mlc does not support its sequence lengths; export opset 9 or later")
    batched = node.inputs[1:]
    sample = scope.nested(graph=Graph(ops=scope.graph.ops), outer=scope)
    rows = [sample.graph.add_input("", shapeless(value.type)) for value in batched]
    attrs = {key.replace("dir", "scan_input_dir"): attr for key, attr in node.attrs.items()}
    sample.graph.set_outputs(
        read_scan(sample, Source("Scan", "scan", 9, rows, attrs, node.outputs))
    )
    attrs = {"body": sample.graph, "states": 0, "sequences": len(batched)}
    return scope.op.emit("scan", [*batched, *sample.captures], attrs)


READERS: dict[str, Callable[[Scope, Source], list[Value]]] = {
    "If": read_if,
    "Loop": read_loop,
    "Scan": read_scan,
}
