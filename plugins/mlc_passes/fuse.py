"""Groups elementwise nodes into regions, which may start at a kernel that takes an epilogue.

One walk in node order does it. A region stays open until a node outside it reads one of its
values. Nothing outside depends on an open region, so open regions can merge, and can run at
the place of their last node, without making a cycle.
"""

from __future__ import annotations

from dataclasses import dataclass

import mlc
from mlc import ELEMENTWISE, Context, Graph, Node, Value
from mlc_ir import VIEW, boundary

MAX_NODES = 128  # a larger region would be slow to compile and short of registers
REDUCTIONS = ("reduce_", "pool", "softmax", "layer_norm")

REASONS = {
    "output": "it is an output of the graph",
    "layout": "{consumer} changes its layout",
    "reduction": "{consumer} is a reduction",
    "consumer": "{consumer} cannot join a region",
    "broadcast": "{consumer} broadcasts it to a larger shape",
    "cycle": "{consumer} needs a value that is computed after this region must run",
    "kernel": "{consumer} is already the epilogue of another kernel",
    "size": "the region is as large as it may be",
}


@dataclass(eq=False)
class FusionGroup:
    nodes: list[Node]
    last: Node  # where it will run
    anchored: bool = False
    open: bool = True
    sealed: bool = False  # read by a node with an effect, which later work must not overtake

    @property
    def shape(self) -> tuple[int, ...]:
        return self.nodes[0].output.shape


@mlc.graph_pass("fuse")
def fuse(graph: Graph, context: Context) -> None:
    """Fuse elementwise regions and epilogues, and say why each one ends."""
    position = {node: index for index, node in enumerate(graph)}
    region_of = _find_regions(graph, context)
    regions = list(dict.fromkeys(region_of.values()))
    for region in regions:
        region.nodes.sort(key=position.__getitem__)
        _explain(region, region_of, context)
    for region in regions:
        if len(region.nodes) > 1:
            _outline(graph, region)


def _find_regions(graph: Graph, context: Context) -> dict[Node, FusionGroup]:
    region_of: dict[Node, FusionGroup] = {}
    for node in graph:
        producers = (value.producer for value in node.operands)
        feeding = list({region_of[p]: None for p in producers if p in region_of})
        region = None
        if len(node.outputs) == 1 and node.is_pure and context.claims(node):
            if ELEMENTWISE in node.op.traits:
                region = _join(node, feeding, region_of)
            elif context.backend.takes_epilogue(node):
                region = FusionGroup([node], node, anchored=True)
        if region:
            region_of[node] = region
        for other in feeding:
            other.open &= other is region
            other.sealed |= not node.is_pure
    return region_of


def _join(
    node: Node, feeding: list[FusionGroup], region_of: dict[Node, FusionGroup]
) -> FusionGroup:
    fitting = [r for r in feeding if r.shape == node.output.shape and len(r.nodes) < MAX_NODES]
    inside = all(v.producer is None or v.producer in region_of for v in node.operands)
    if inside and len(feeding) == 1 and fitting and not (fitting[0].open or fitting[0].sealed):
        # It reads nothing else that is computed, so it can run early, with the closed region.
        fitting[0].nodes.append(node)
        return fitting[0]
    candidates = sorted((r for r in fitting if r.open), key=lambda r: not r.anchored)
    region = candidates[0] if candidates else FusionGroup([], node)
    for other in candidates[1:]:
        if not other.anchored and len(region.nodes) + len(other.nodes) < MAX_NODES:
            region.nodes += other.nodes
            region_of.update(dict.fromkeys(other.nodes, region))
    region.nodes.append(node)
    region.last = node
    return region


def _outline(graph: Graph, region: FusionGroup) -> None:
    """Replace a region's nodes by one `fused` node, whose body starts with the anchor."""
    nodes = sorted(region.nodes, key=lambda node: ELEMENTWISE in node.op.traits)
    inputs, outputs = boundary(nodes)
    body = graph.extract(nodes, inputs, {str(i): value for i, value in enumerate(outputs)})
    op = graph.builder(region.last)
    op.sources = tuple({source: None for node in nodes for source in node.sources})
    results = op.emit("fused", inputs, {"body": body}, [value.type for value in outputs])
    for node in nodes:
        graph.remove(node)
    for old, new in zip(outputs, results, strict=True):
        graph.replace_uses(old, new)


def _explain(region: FusionGroup, region_of: dict[Node, FusionGroup], context: Context) -> None:
    """One remark for each edge that leaves the region, with what it costs to store the value."""
    for node in region.nodes:
        value = node.output
        outside = [user for user in value.consumers if region_of.get(user) is not region]
        for user in [*outside, *[None] * value.is_output]:
            reason = _reason(value, user, region, region_of) if user else "output"
            blocker = user.label if user else ""
            context.remark(
                "boundary",
                node,
                REASONS[reason].format(consumer=user and f"{blocker} ({user.op.name})"),
                reason=reason,
                tensor=value.name,
                sources=list(node.sources),
                blocker=blocker,
                bytes=value.type.nbytes,
                continues=len(outside) < len(value.consumers),
            )


def _reason(
    value: Value, user: Node, region: FusionGroup, region_of: dict[Node, FusionGroup]
) -> str:
    if ELEMENTWISE not in user.op.traits or user not in region_of:
        if VIEW in user.op.traits or user.op.name == "concat":
            return "layout"
        return "reduction" if user.op.name.startswith(REDUCTIONS) else "consumer"
    if user.output.shape != value.shape:
        return "broadcast"
    if len(region.nodes) + len(region_of[user].nodes) >= MAX_NODES:
        return "size"
    has_reader = any(region_of.get(n) is not region for n in value.consumers if n is not user)
    return "kernel" if region.anchored and region_of[user].anchored and not has_reader else "cycle"
