"""Finds the node where NaN or infinity first appears."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlc import Graph, Node, Value
from mlc_ir import Array

from .names import shown
from .summaries import describe, is_finite, nan_count, summary
from .taps import Tap, run_tapped, scopes, source_nodes

# What a node may do, the most telling first.
CAUSES = {
    "made": "turns finite inputs into NaN or infinity",
    "from_infinity": "turns an infinity that came with an input or a constant into NaN",
    "given": "is the first to read a NaN that came with an input or a constant",
}


@dataclass(frozen=True)
class Finding:
    """The first node that gives a NaN or an infinity.

    Attributes:
        node: its name.
        op: its op's name.
        cause: a key of CAUSES.
        execution: which of its executions, for a node in a loop.
        inputs: the DebugNumericSummary of each input, by name.
        outputs: the same for its results.
    """

    node: str
    op: str
    cause: str
    execution: int
    inputs: dict[str, Array]
    outputs: dict[str, Array]

    def __str__(self) -> str:
        when = f", in its execution {self.execution}," if self.execution else ""
        lines = [f"node {self.node!r} ({self.op}){when} {CAUSES[self.cause]}"]
        for side, summaries in ("input ", self.inputs), ("output", self.outputs):
            for name, record in summaries.items():
                lines += [f"  {side} {shown(name)}", f"         {describe(record)}"]
        return "\n".join(lines)


class _Found(Exception):
    """Ends the run: with a NaN in it, the rest might fail or never end."""


def first_nan(source: Any, feed: Mapping[str, Any], **options: Any) -> Finding | None:
    """The first node that turns finite inputs into NaN or infinity.

    Failing that, the first whose NaN comes from the model's inputs or constants. An infinity in
    those, as in an attention mask, is no finding in itself.
    """
    found: dict[str, Finding] = {}
    runs: dict[Node, int] = {}

    def check(node: Node, reads: list[str], writes: list[str], *data: Any) -> None:
        runs[node] = runs.get(node, -1) + 1
        arrays = [*map(_as_array, data)]
        inputs, outputs = arrays[: len(reads)], arrays[len(reads) :]
        if (cause := _cause(inputs, outputs)) and cause not in found:
            before = dict(zip(reads, map(summary, inputs), strict=True))
            after = dict(zip(writes, map(summary, outputs), strict=True))
            found[cause] = Finding(node.label, node.op.name, cause, runs[node], before, after)
            if cause == "made":
                raise _Found

    def place(graph: Graph, tap: Tap) -> None:
        for scope, _ in scopes(graph):
            scope.prune()
            for nodes, later in source_nodes(scope):
                reads, writes = _ends(nodes)
                if any(v.type.dtype is None or v.dtype.kind not in "biu" for v in writes):
                    sink = functools.partial(check, nodes[-1], _names(reads), _names(writes))
                    tap(scope, later, reads + writes, sink)

    with suppress(_Found):
        run_tapped(source, feed, place, options)
    return found.get("made") or next(iter(found.values()), None)


def _cause(inputs: list[Array], outputs: list[Array]) -> str:
    if all(map(is_finite, outputs)):
        return ""
    if all(map(is_finite, inputs)):
        return "made"
    if not any(map(nan_count, outputs)):
        return ""
    return "given" if any(map(nan_count, inputs)) else "from_infinity"


def _ends(nodes: list[Node]) -> tuple[list[Value], list[Value]]:
    """The tensors that these nodes read from others, and those that others read of theirs."""
    reads = {v: None for node in nodes for v in node.operands if v.producer not in nodes}
    writes = [v for node in nodes for v in node.outputs if any(u not in nodes for u, _ in v.uses)]
    return list(reads), writes


def _names(values: list[Value]) -> list[str]:
    return [value.name or f"(unnamed, at position {index})" for index, value in enumerate(values)]


def _as_array(data: Any) -> Array:
    """A sequence's elements end to end. An empty optional has none."""
    if isinstance(data, np.ndarray):
        return data
    return np.concatenate([item.ravel() for item in data]) if data else np.empty(0)
