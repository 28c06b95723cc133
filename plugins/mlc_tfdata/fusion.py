"""The pass that makes one node of a shuffle and the repeat after it."""

from __future__ import annotations

import itertools

import mlc
from mlc import Context, Graph, Node

from .nodes import (
    add_int64,
    add_node,
    attr,
    attrs,
    control_inputs,
    data_inputs,
    int64_of,
    kind,
    message,
    pack,
    upstream,
)

FUSED_OPS = {
    "ShuffleDataset": "ShuffleAndRepeatDataset",
    "ShuffleDatasetV2": "ShuffleAndRepeatDatasetV2",
    "ShuffleDatasetV3": "ShuffleAndRepeatDatasetV2",
}


@mlc.graph_pass(default=False)
def shuffle_and_repeat_fusion(graph: Graph, context: Context) -> None:
    """Fuse a tf.data shuffle with the repeat that follows it."""
    for repeat in graph:
        if kind(repeat) == "RepeatDataset" and kind(shuffle := upstream(repeat)) in FUSED_OPS:
            if reason := _obstacle(shuffle, repeat):
                context.remark("declined", repeat, reason)
            else:
                context.remark("rewrite", repeat, f"fused with {shuffle.name}")
                _fuse(graph, shuffle, repeat)


def _obstacle(shuffle: Node, repeat: Node) -> str:
    others = (user for user in shuffle.output.consumers if user is not repeat)
    if shuffle.output.is_output or any(shuffle.output in data_inputs(user) for user in others):
        return "the shuffle has another consumer, which must not see the repeats"
    if not set(_waiting(shuffle, repeat)).isdisjoint(value.producer for value in repeat.operands):
        return "control edges put another node between the two"
    count = int64_of(repeat.operands[1])
    if count is None or count == 0 or count < -1:
        return "the fused kernel needs a count that is known to be positive or -1"
    return ""


def _waiting(shuffle: Node, repeat: Node) -> list[Node]:
    """The nodes ahead of the repeat that follow the shuffle through a control edge."""
    assert repeat.graph is not None
    found = [shuffle]
    for node in itertools.takewhile(lambda node: node is not repeat, repeat.graph):
        if any(value.producer in found for value in node.operands):
            found.append(node)
    return found[1:]


def _fuse(graph: Graph, shuffle: Node, repeat: Node) -> None:
    source, buffer, *randomness = data_inputs(shuffle)
    attributes = attrs(shuffle, "output_shapes", "output_types", "reshuffle_each_iteration")
    if kind(shuffle) == "ShuffleDatasetV2":
        randomness = [*[add_int64(repeat, 0)] * 2, *randomness]
        attributes["reshuffle_each_iteration"] = "b: true"
    if attrs(shuffle, "metadata") or attrs(repeat, "metadata"):
        attributes["metadata"] = _fused_metadata(shuffle, repeat)
    inputs = [source, buffer, *randomness[:2], repeat.operands[1], *randomness[2:]]
    controls = [
        v for v in control_inputs(shuffle) + control_inputs(repeat) if v is not shuffle.output
    ]
    rest, waiting = shuffle.attrs["fields"]["rest"], _waiting(shuffle, repeat)
    fused = add_node(repeat, FUSED_OPS[kind(shuffle)], inputs, attributes, controls, rest)
    assert fused.producer is not None
    fused.producer.sources = shuffle.sources + repeat.sources
    for node in waiting:  # these must follow the fused node
        graph.move(node, before=repeat)
    graph.replace_uses(shuffle.output, fused)
    graph.replace(repeat, fused)
    graph.prune([shuffle])


def _fused_metadata(*nodes: Node) -> str:
    metadata = message("dataset_metadata", "Metadata")
    names = [metadata.FromString(attr(node, "metadata").s).name for node in nodes]
    metadata.name = b"fused(%b)" % b",".join(names)
    value = message("attr_value", "AttrValue")
    value.s = metadata.SerializeToString()
    return pack(value)
