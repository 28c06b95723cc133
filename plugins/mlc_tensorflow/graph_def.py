"""Frozen GraphDefs, whose inputs and outputs have to be found."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from mlc import Context, Graph, MlcError

from .frozen import import_graph_def, read_proto
from .screen import ancestors, node_name, tensor_name

# Such a node is left over from building the graph when nothing reads it.
NOT_OUTPUTS = ("Const", "Placeholder", "PlaceholderWithDefault", "Switch", "Exit")


def load(source: Any, context: Context) -> Graph:
    graph_def = tf.compat.v1.GraphDef()
    if isinstance(source, Path):
        graph_def = read_proto(source, graph_def)
    else:
        graph_def.CopyFrom(source)
    nodes = {node.name: node for node in graph_def.node}
    given = [node_name(name) for name in context.options.input_shapes if node_name(name) in nodes]
    asked = context.options.outputs or ()
    outputs = [tensor_name(name) for name in asked if node_name(name) in nodes]
    if not asked or len(outputs) < len(asked):  # the others may be names that conversion makes
        outputs += _sinks(graph_def)
    if not outputs:
        raise MlcError("the graph computes nothing")
    needed = ancestors(nodes, outputs, stop=given)
    placeholders = [name for name, node in nodes.items() if node.op == "Placeholder"]
    inputs = [tensor_name(name) for name in placeholders if name in needed] + [
        tensor_name(name) for name in given
    ]
    return import_graph_def(graph_def, {t: t for t in inputs}, {t: t for t in outputs}, context)


def _sinks(graph_def: Any) -> list[str]:
    """The tensors of the nodes that nothing reads."""
    read = {node_name(tensor) for node in graph_def.node for tensor in node.input}
    ends = [node for node in graph_def.node if node.name not in read]
    ends = [node for node in ends if node.op not in NOT_OUTPUTS] or ends
    return [f"{node.name}:{index}" for node in ends for index in range(_result_count(node))]


def _result_count(node: Any) -> int:
    if (definition := op_def_registry.get(node.op)) is None:
        return 1
    if node.op.startswith("FusedBatchNorm"):
        return 1  # the others are statistics for training

    def count(result: Any) -> int:
        if result.type_list_attr:
            return len(node.attr[result.type_list_attr].list.type)
        return node.attr[result.number_attr].i if result.number_attr else 1

    return sum(map(count, definition.output_arg))
