"""Decides what a picture of a graph shows. A large graph is thinned, joined and folded."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from mlc import ELEMENTWISE, Graph, Node, Value
from mlc_ir import VIEW

from .repeats import Repeat, find_repeats

SMALL = 40  # nodes, up to which a picture shows each one


@dataclass(eq=False)
class Box:
    nodes: list[Node]  # that are drawn as one
    region: Node | None = None  # the `fused` node whose body they are from
    copies: list[Box] = field(default_factory=list)  # the folded boxes that it stands for too

    @property
    def parts(self) -> list[Node]:
        """Its nodes, with regions opened."""
        return [part for node in self.nodes for part in _opened(node)]

    @property
    def stands_for(self) -> list[Node]:
        """Nodes of the graph itself, not of a body."""
        return [self.region or node for box in (self, *self.copies) for node in box.nodes]


class Layout:
    """The boxes in order, and the repeats among them. Only a repeat's first copy is drawn."""

    def __init__(self, graph: Graph, is_lowered: bool, needed: Collection[Node] = ()) -> None:
        self._inner: dict[Value, Value] = {}  # the same tensor, across the wall of a region
        self.repeats: list[Repeat] = []
        self.hidden = 0
        if sum(len(_opened(node)) for node in graph) <= SMALL:
            self.boxes = [box for node in graph for box in self._one_each(node)]
        else:
            shown = _on_data(graph) | set(needed)
            self.hidden = len(graph.nodes) - len(shown)
            self.boxes = list(_runs(_depth_first(graph, shown), shown, is_lowered))
        self._box_of = {v: box for box in self.boxes for n in box.nodes for v in n.outputs}
        self.drawn_as = {box: box for box in self.boxes}
        if len(self.boxes) > SMALL // 2 and not self._inner:
            self._fold()

    def source(self, value: Value) -> tuple[Value, Box | None]:
        """A value as it is where it is made, and the box that makes it."""
        while value in self._inner:
            value = self._inner[value]
        return value, self._box_of.get(value)

    def reads(self, box: Box) -> list[tuple[Value, Box | None]]:
        sources = dict(self.source(value) for node in box.nodes for value in node.operands)
        return [(value, maker) for value, maker in sources.items() if maker is not box]

    def _one_each(self, node: Node) -> list[Box]:
        if node.op.name != "fused":
            return [Box([node])]
        body = node.attrs["body"]
        self._inner.update(zip(body.inputs, node.operands, strict=True))
        self._inner.update(zip(node.outputs, body.outputs.values(), strict=True))
        return [Box([part], node) for part in body]

    def _fold(self) -> None:
        place = {box: index for index, box in enumerate(self.boxes)}
        reads = [[place[maker] for _, maker in self.reads(box) if maker] for box in self.boxes]
        self.repeats = find_repeats([_kind(box) for box in self.boxes], reads)
        for start, period, times in reversed(self.repeats):  # an inner one comes first
            for offset in range(period, period * times):
                first = self.boxes[start + offset % period]
                self.drawn_as[self.boxes[start + offset]] = self.drawn_as[first]
        for box, first in self.drawn_as.items():
            first.copies += [box] * (box is not first)


def _opened(node: Node) -> list[Node]:
    return node.attrs["body"].nodes if node.op.name == "fused" else [node]


def _kind(box: Box) -> object:
    """Symbols are left out, since exporters number them through."""
    types = [value.type for node in box.parts for value in node.outputs]
    sizes = [(t.dtype, *(d if isinstance(d, int) else None for d in t.shape or ())) for t in types]
    return tuple(node.op for node in box.parts), tuple(sizes)


def _on_data(graph: Graph) -> set[Node]:
    """All nodes but those that work on sizes and constants alone."""
    values, nodes = set(graph.inputs), set()
    for node in graph:
        reads_data = node.op.name not in ("shape", "size") and not values.isdisjoint(node.operands)
        if reads_data or node.op.name == "opaque" or not node.is_pure:
            values.update(node.outputs)
            nodes.add(node)
    return nodes or set(graph)


def _depth_first(graph: Graph, shown: set[Node]) -> list[Node]:
    """An order that follows the wiring, so that a block is in one piece whatever the file's."""
    ends = [*(value.producer for value in graph.outputs.values()), *graph]
    pending = [(node, False) for node in reversed(ends) if node in shown]
    seen, order = set(), []
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            order.append(node)
            # What only hands a result to the caller belongs with it, not at the end.
            users = (user for value in node.outputs for user in value.consumers)
            pending += [(user, False) for user in users if user in shown and _is_leaf(user)]
        elif node not in seen:
            seen.add(node)
            makers = [value.producer for value in reversed(node.operands)]
            pending += [(node, True), *[(maker, False) for maker in makers if maker in shown]]
    return order


def _is_leaf(node: Node) -> bool:
    return len(node.inputs) == 1 and not any(value.consumers for value in node.outputs)


def _runs(nodes: list[Node], shown: set[Node], is_lowered: bool) -> Iterator[Box]:
    """Light work joins the box of the node before it. Once lowered, each kernel keeps its own."""
    light, start = {VIEW} if is_lowered else {VIEW, ELEMENTWISE}, 0
    while start < len(nodes):
        is_kernel = is_lowered and VIEW not in nodes[start].op.traits
        count = 1 if is_kernel else _run_length(nodes[start : start + SMALL], shown, light)
        yield Box(nodes[start : start + count])
        start += count


def _run_length(nodes: list[Node], shown: set[Node], light: set[str]) -> int:
    """The most nodes of which only the first reads from outside, and only the last is read."""
    count, inside, waiting = 1, set[Node](), set[Node | None]()
    for index, node in enumerate(nodes):
        # An input has no producer either.
        makers = {v.producer for v in node.operands if v.const is None} - inside
        if index and (not light & node.op.traits or None in makers or makers & shown):
            break
        inside.add(node)
        waiting.discard(node)
        count = count if waiting else index + 1
        users = (user for value in node.outputs for user, _ in value.uses)
        waiting.update(user for user in users if user is None or user in shown)
    return count
