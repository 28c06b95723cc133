"""Output stops: elementwise results with several consumers, where simple chain fusion ends."""

from __future__ import annotations

from dataclasses import dataclass

import mlc
from mlc import ELEMENTWISE, Context, Graph, Node, Value

MAX_LISTED = 64  # a ladder of n diamonds has 2**n paths


@dataclass(frozen=True)
class Runs:
    """For each path from a value, the number of elementwise nodes at its start."""

    first: list[int]
    count: int


@mlc.graph_pass("analyse")
def output_stops(graph: Graph, context: Context) -> None:
    position = {node: index for index, node in enumerate(graph)}
    behind: dict[Node, Runs] = {}
    stops = []
    for node in reversed(position):
        if ELEMENTWISE not in node.op.traits:
            continue
        consumers = _source_consumers(node.output, position)
        paths = [_through(behind.get(consumer)) for consumer in consumers]
        first = [length for runs in paths for length in runs.first][:MAX_LISTED]
        behind[node] = Runs(first, sum(runs.count for runs in paths))
        if len(consumers) > 1:
            stops.append(node)
    for node in reversed(stops):
        runs, name = behind[node], node.output.name
        message = f"{name} has several consumers"
        more = runs.count - len(runs.first)
        context.remark("stop", node, message, output=name, runs=runs.first, more=more)


def _source_consumers(value: Value, position: dict[Node, int]) -> list[Node]:
    """An importer may make several nodes of one of the source's. They count once."""
    by_source: dict[object, Node] = {}
    for node in sorted(value.consumers, key=position.__getitem__):
        by_source.setdefault(node if ELEMENTWISE in node.op.traits else node.sources or node, node)
    return list(by_source.values())


def _through(behind: Runs | None) -> Runs:
    """The paths through a consumer, given those behind it if it is elementwise."""
    if behind is None:
        return Runs([0], 1)
    return Runs([1 + length for length in behind.first] or [1], behind.count or 1)
