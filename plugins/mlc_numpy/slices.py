"""Saves calls into NumPy, which cost more than the arithmetic on a recurrent layer's gates."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import mlc
from mlc import ELEMENTWISE, Context, Graph, Node

MAX_ELEMENTS = 4096  # beyond this, a call's own cost does not matter and fusion does


@mlc.graph_pass("lower", after=["recognise"], before=["decompose"])
def widen_slices(graph: Graph, context: Context) -> None:
    """For NumPy, apply a function once to neighbouring slices of a small tensor, not to each."""
    if context.backend.name != "numpy":
        return
    runs: dict[Any, list[list[Node]]] = defaultdict(list)
    for node in sorted(filter(_is_on_small_slice, graph), key=lambda node: _span(node).start):
        cut = _cut(node)
        found = runs[node.op, cut.operands[0], cut.attrs["axis"]]
        if found and _span(found[-1][-1]).stop == _span(node).start:
            found[-1].append(node)
        else:
            found.append([node])
    position = {node: index for index, node in enumerate(graph)}
    for run in (run for found in runs.values() for run in found if len(run) > 1):
        cut, start = _cut(run[0]), _span(run[0]).start
        op, axis = graph.builder(min(run, key=position.__getitem__)), cut.attrs["axis"]
        op.sources = tuple({source: None for node in run for source in node.sources})
        wide = op.slice(cut.operands[0], axis=axis, start=start, stop=_span(run[-1]).stop)
        (result,) = op.emit(run[0].op, [wide])
        bounds = [{"start": _span(n).start - start, "stop": _span(n).stop - start} for n in run]
        for node, part in zip(run, [op.slice(result, axis=axis, **b) for b in bounds], strict=True):
            graph.replace(node, part)


def _is_on_small_slice(node: Node) -> bool:
    is_plain = ELEMENTWISE in node.op.traits and len(node.inputs) == 1 and not node.attrs
    cut = node.operands[0].made_by("slice") if is_plain and node.is_pure else None
    if not cut or cut.attrs["step"] != 1 or not cut.operands[0].type.is_static:
        return False
    return len(node.outputs) == 1 and 0 < cut.output.size <= MAX_ELEMENTS


def _cut(node: Node) -> Node:
    cut = node.operands[0].producer
    assert cut is not None
    return cut


def _span(node: Node) -> range:
    cut = _cut(node)
    return range(cut.operands[0].shape[cut.attrs["axis"]])[cut.attrs["start"] : cut.attrs["stop"]]
