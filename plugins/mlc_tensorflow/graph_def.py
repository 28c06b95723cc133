"""Frozen GraphDefs, whose inputs and outputs have to be found."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow as tf

from mlc import Context, MlcError

from .importing import Source
from .nodes import Node, Nodes, node_name, read_nodes, tensor_name
from .protos import read_proto

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
# Such a node is left over from building the graph when nothing reads it.
NOT_OUTPUTS = (*PLACEHOLDERS, "Const", "PlaceholderWithDefault", "Switch", "Exit", "HashTableV2")


def read(source: Any, context: Context) -> Source:
    graph_def = read_proto(source, tf.compat.v1.GraphDef()) if isinstance(source, Path) else source
    nodes, asked = read_nodes(graph_def), context.options.outputs or ()
    outputs = [tensor for tensor in map(tensor_name, asked) if nodes.has(tensor)]
    if not asked or len(outputs) < len(asked):  # so that a wrong name gets a suggestion
        outputs += _sinks(graph_def, nodes)
    if not outputs:
        raise MlcError("the graph computes nothing")
    given = {tensor_name(name) for name in context.options.input_shapes}
    needed = set(nodes.needed(outputs, given))
    inputs = [f"{name}:0" for name, node in nodes.items() if node.op in PLACEHOLDERS]
    inputs = [tensor for tensor in inputs if tensor in needed or tensor in given]
    return Source(graph_def, nodes, {t: t for t in inputs}, {t: t for t in outputs})


def _sinks(graph_def: Any, nodes: Nodes) -> list[str]:
    """The tensors of the nodes that nothing reads."""
    read = {node_name(tensor) for node in graph_def.node for tensor in node.input}
    ends = [nodes[node.name] for node in graph_def.node if node.name not in read]
    ends = [node for node in ends if node.op not in NOT_OUTPUTS] or ends
    return [f"{node.name}:{index}" for node in ends for index in range(_result_count(node))]


def _result_count(node: Node) -> int:
    """A batch norm's further results serve training, and a Merge's says which input came."""
    return 1 if node.op.startswith(("FusedBatchNorm", "Merge")) else len(node.dtypes)
