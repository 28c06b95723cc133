"""Runs a model in TensorFlow, only to compare with it. Nothing runs that importing would refuse."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

import tensorflow as tf

from mlc import Context, MlcError

from .importing import Source, cut
from .nodes import node_name
from .screen import is_safe

v1 = tf.compat.v1
MESSAGES = {"Assert": "NoOp", "PrintV2": "NoOp", "Print": "Identity"}  # some can write to files


def run_source(
    source: Source, feed: Mapping[str, Any], names: Sequence[str], context: Context
) -> dict[str, Any]:
    nodes, (inputs, outputs) = source.nodes, cut(source, context)
    own = {node.name for node in source.graph_def.node}
    fetches = {name: outputs[name] for name in names if node_name(outputs.get(name, "")) in own}
    needed = nodes.needed([*fetches.values(), *inputs.values()], controls=True)
    running = set(nodes.needed(fetches.values(), set(inputs.values()), controls=True))
    idle = {node_name(t) for t in needed} - {node_name(t) for t in running - {*inputs.values()}}
    graph_def = _safe_part(source.graph_def, set(map(node_name, needed)), idle)
    fed = {tensor: feed[name] for name, tensor in inputs.items()}
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    stored = {tensor: source.stored[tensor]() for tensor in running & source.stored.keys()}
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        held = {}
        for tensor, array in stored.items():
            if nodes.dtype(tensor) != "resource":
                fed[tensor] = array
            elif nodes.of(tensor).op in ("VarHandleOp", "Placeholder"):
                fed[start := v1.placeholder(array.dtype, array.shape)] = array
                held[tensor] = tf.Variable(start, name="mlc/variable").handle
        session.run(v1.global_variables_initializer(), {k: fed[k] for k in fed if tf.is_tensor(k)})
        tf.import_graph_def(graph_def, held, name="model")
        fed = {f"model/{tensor}": array for tensor, array in fed.items() if isinstance(tensor, str)}
        return session.run({name: f"model/{tensor}" for name, tensor in fetches.items()}, fed)


def _safe_part(graph_def: Any, needed: Container[str], idle: Container[str]) -> Any:
    """These nodes, and the functions that they call, of which TensorFlow may run any node."""
    result = v1.GraphDef(versions=graph_def.versions)
    result.node.extend(node for node in graph_def.node if node.name in needed)
    library = {function.signature.name: function for function in graph_def.library.function}
    functions, pending = set(library), [(node, node.name in idle) for node in result.node]
    while pending:
        node, is_idle = pending.pop()
        node.ClearField("device")
        node.attr.pop("_class", None)
        if node.op in MESSAGES:
            _silence(node)
        if not (is_idle or node.op in functions or is_safe(node.op)):
            raise MlcError(f"node {node.name!r} ({node.op}) may have outside effects")
        named = [f.name for attr in node.attr.values() for f in (attr.func, *attr.list.func)]
        for name in library.keys() & {node.op, *named}:
            result.library.function.append(library.pop(name))
            pending += [(inner, False) for inner in result.library.function[-1].node_def]
    return result


def _silence(node: Any) -> None:
    node.op = MESSAGES[node.op]
    kept = int(node.op == "Identity")
    node.input[kept:] = [edge for edge in node.input if edge.startswith("^")]
    for key in set(node.attr) - ({"T"} if kept else set()):
        del node.attr[key]
