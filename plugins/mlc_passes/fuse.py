"""Groups elementwise nodes into regions, which may start at a kernel that takes an epilogue.

A row region has no such kernel. It holds reductions of one shape over one set of axes, and
elementwise nodes of that shape, of the reduced one, or of one between.

One walk in node order does it. A region stays open until a node outside it reads one of its
values. Nothing outside depends on an open region, so open regions can merge, and can run at
the place of their last node, without making a cycle.

A fusion policy is asked only about what is legal, so it can keep nodes apart and do no harm.
"""

from __future__ import annotations

from dataclasses import dataclass

import mlc
from mlc import ELEMENTWISE, Context, Graph, Node, Value
from mlc_ir import VIEW, boundary, same

from .rows import summands

MAX_NODES = 128  # a larger region would be slow to compile and short of registers
REDUCTIONS = ("reduce_", "pool", "softmax", "layer_norm")

# Why a value leaves its region. `cause` is the first reader, or the policy's name.
REASONS = {
    "output": "it is an output of the graph",
    "layout": "{consumer} changes its layout",
    "reduction": "{consumer} is a reduction",
    "consumer": "{consumer} cannot join a region",
    "axes": "{consumer} belongs with a reduction over other axes",
    "broadcast": "{consumer} broadcasts it to a larger shape",
    "cycle": "{consumer} cannot run yet when {cause} needs this region",
    "kernel": "{consumer} is already the epilogue of another kernel",
    "bytes": "{consumer} widens it, and it waits as bytes while other kernels run",
    "size": "{consumer} would make the region too large",
    "policy": "the fusion policy {cause} keeps {consumer} out",
}
Refusal = tuple[str, str]  # a reason, and its cause
Rows = tuple[tuple[int, ...], tuple[int, ...]]  # a shape, and what it is reduced to


@dataclass(eq=False)
class FusionGroup:
    """The nodes of one region, while it grows."""

    nodes: list[Node]
    last: Node  # where it will run
    anchored: bool = False
    rows: Rows | None = None
    reader: Node | None = None  # the first outside it. Until there is one, it is open
    sealed: bool = False  # read by a node with an effect, which later work must not overtake

    @property
    def shape(self) -> tuple[int, ...]:
        return self.nodes[0].output.shape


@mlc.graph_pass("fuse")
def fuse(graph: Graph, context: Context) -> None:
    """Fuse elementwise regions and epilogues, and say why each one ends."""
    grouping = _Grouping(graph, context)
    for node in graph:
        grouping.add(node)
    groups = list(dict.fromkeys(grouping.group_of.values()))
    for group in groups:
        group.nodes = grouping.in_order(group.nodes)
        _explain(group, grouping, context)
    for group in groups:
        if len(group.nodes) > 1:
            _outline(graph, group)


class _Grouping:
    def __init__(self, graph: Graph, context: Context) -> None:
        self.group_of: dict[Node, FusionGroup] = {}
        self.refusals: dict[tuple[Value, Node], Refusal] = {}  # by the value and its reader
        self._last_anchor = -1  # its position
        self._position, self._context = {node: i for i, node in enumerate(graph)}, context
        self._summands = summands(graph, context)

    def in_order(self, nodes: list[Node]) -> list[Node]:
        """As in a region's body: the anchor, then the rest as in the graph."""
        anchors = {group.nodes[0] for n in nodes if (group := self.group_of[n]).anchored}
        return sorted(nodes, key=lambda n: (n not in anchors, self._position[n]))

    def add(self, node: Node) -> None:
        producers, context = (value.producer for value in node.operands), self._context
        feeding = list({self.group_of[p]: None for p in producers if p in self.group_of})
        if len(node.outputs) == 1 and node.is_pure and context.claims(node):
            if ELEMENTWISE in node.op.traits:
                self.group_of[node] = self._join(node, feeding, None)
            elif context.reduces_rows(node):
                rows = node.operands[0].shape, node.output.shape
                self.group_of[node] = self._join(node, feeding, rows)
            elif context.backend.takes_epilogue(node):
                self.group_of[node] = FusionGroup([node], node, anchored=True)
                self._last_anchor = self._position[node]
        for other in feeding:
            if other is not self.group_of.get(node):
                other.reader = other.reader or node
                other.sealed |= not node.is_pure

    def _join(self, node: Node, feeding: list[FusionGroup], rows: Rows | None) -> FusionGroup:
        # A node that reads nothing else that is computed can run early, with a closed region.
        inside = all(v.producer is None or v.producer in self.group_of for v in node.operands)
        can_move = inside and len(feeding) == 1 and not feeding[0].sealed
        group = None
        for other in sorted(feeding, key=lambda each: (not each.anchored, not each.rows)):
            if refusal := self._refusal(node, other, group, can_move, rows):
                for value in node.operands:
                    if value.producer and self.group_of.get(value.producer) is other:
                        self.refusals[value, node] = refusal
            elif group:
                group.nodes += other.nodes
                self.group_of.update(dict.fromkeys(other.nodes, group))
            else:
                group, rows = other, rows or other.rows
        group = group or FusionGroup([], node)
        group.rows = rows
        group.nodes.append(node)
        if not group.reader:
            group.last = node
        return group

    def _refusal(
        self,
        node: Node,
        other: FusionGroup,
        joined: FusionGroup | None,
        can_move: bool,
        rows: Rows | None,
    ) -> Refusal | None:
        """Why a node cannot be with `other`, beside what it has `joined`. Policies come last."""
        company = other.nodes + (joined.nodes if joined else [])
        if reason := self._misfit(node, other, joined, rows):
            return reason, ""
        if len(company) >= MAX_NODES:
            return "size", ""
        if _widens_bytes(node) and self._position[other.last] < self._last_anchor:
            return "bytes", ""
        if other.reader and not can_move:
            return "cycle", _named(other.reader)
        if joined and other.anchored:
            return "kernel", ""
        for name, policy in self._context.fusion_policies.items():
            if not policy(node, tuple(self.in_order(company))):
                return "policy", name
        return None

    def _misfit(
        self, node: Node, other: FusionGroup, joined: FusionGroup | None, rows: Rows | None
    ) -> str:
        """`rows` are those of the node, or of what it has joined."""
        if rows and other.rows and not same(rows, other.rows):
            return "axes"
        if not (rows := rows or other.rows):
            if not same(other.shape, node.output.shape):
                return "broadcast"
            return "reduction" if self._waits(node, other) else ""
        if other.anchored:
            return "reduction"
        if not _fits(node.output.shape, rows) or not (other.rows or _fits(other.shape, rows)):
            return "broadcast"
        if other.reader and not other.rows:
            return "reduction"  # what follows it could not run as early
        return "kernel" if joined and joined.anchored else ""

    def _waits(self, node: Node, other: FusionGroup) -> bool:
        """A square for a norm does best with its sum, if its operand is stored in any case."""
        read = [v for v in node.operands if self.group_of.get(v.producer) is other]  # type: ignore[arg-type]
        is_stored = all(any(user not in self._summands for user, _ in v.uses) for v in read)
        return node in self._summands and is_stored and bool(other.anchored or other.reader)


def _fits(shape: tuple[int, ...], rows: Rows) -> bool:
    sizes = zip(shape, *rows, strict=False)
    return len(shape) == len(rows[0]) and all(same(n, a) or same(n, b) for n, a, b in sizes)


def _widens_bytes(node: Node) -> bool:
    return node.op.name == "cast" and node.operands[0].dtype.name in ("int8", "uint8")


def _outline(graph: Graph, group: FusionGroup) -> None:
    """Replace a region's nodes by one `fused` node, whose body starts with the anchor."""
    nodes = group.nodes
    inputs, outputs = boundary(nodes)
    body = graph.extract(nodes, inputs, outputs)
    op = graph.builder(group.last)
    op.sources = tuple({source: None for node in nodes for source in node.sources})
    results = op.emit("fused", inputs, {"body": body}, [value.type for value in outputs])
    for node in nodes:
        graph.remove(node)
    for old, new in zip(outputs, results, strict=True):
        graph.replace_uses(old, new)


def _explain(group: FusionGroup, grouping: _Grouping, context: Context) -> None:
    """One remark for each edge that leaves the region, with what it costs to store the value."""
    inside = []
    for node in group.nodes:
        value = node.output
        outside = [user for user in value.consumers if grouping.group_of.get(user) is not group]
        if value.name and not (outside or value.is_output):
            inside.append(value.name)
        for user in [*outside, *[None] * value.is_output]:
            refusal = user and grouping.refusals.get((value, user))
            reason, cause = refusal or (_kind_of_reader(user), "")
            context.remark(
                "boundary",
                node,
                REASONS[reason].format(consumer=user and _named(user), cause=cause),
                reason=reason,
                cause=cause,
                tensor=value.name,
                sources=list(node.sources),
                blocker=user.label if user else "",
                blocker_op=user.op.name if user else "",
                type=str(value.type),
                bytes=value.type.nbytes,
                continues=len(outside) < len(value.consumers),
            )
    if len(group.nodes) > 1:
        context.remark("region", group.nodes[0], f"fused {len(group.nodes)} nodes", inside=inside)


def _kind_of_reader(user: Node | None) -> str:
    """The reason for one that could join no region at all."""
    if user is None:
        return "output"
    if VIEW in user.op.traits or user.op.name == "concat":
        return "layout"
    return "reduction" if user.op.name.startswith(REDUCTIONS) else "consumer"


def _named(node: Node) -> str:
    return f"{node.label} ({node.op.name})"
