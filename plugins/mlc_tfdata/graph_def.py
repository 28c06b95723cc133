"""The GraphDef of a serialised tf.data pipeline, to a graph and back."""

from __future__ import annotations

import graphlib
import sys
from pathlib import Path
from typing import Any

from mlc import Context, Graph, MlcError, Node, Type, Value

from . import nodes
from .nodes import DOMAIN, message, pack, unpack


def accepts(source: Any) -> bool:
    """A GraphDef object that ends as no model does. The TensorFlow plugin reads files into one."""
    module = sys.modules.get("tensorflow.core.framework.graph_pb2")
    is_graph_def = isinstance(source, getattr(module, "GraphDef", ()))
    return is_graph_def and any(node.op == "_Retval" for node in source.node)


def load(graph_def: Any, context: Context) -> Graph:
    defs = {node.name: (position, node) for position, node in enumerate(graph_def.node)}
    edges = {name: [_edge(text) for text in node.input] for name, (_, node) in defs.items()}
    if len(defs) < len(graph_def.node):
        raise MlcError("two nodes of the pipeline have the same name")
    counts = dict.fromkeys(defs, 1)  # a control edge reads result 0, so every node has one
    for name, index in (edge for each in edges.values() for edge in each):
        if name not in defs or index > 1 << 16:
            raise MlcError(f"the pipeline has no tensor {name}:{index}")
        counts[name] = max(counts[name], index + 1)
    graph = Graph(ops=context.ops)
    graph.attrs[DOMAIN] = pack(_without(graph_def, "node"))
    op = graph.builder()
    results: dict[str, list[Value]] = {}
    for name in _in_order(edges):
        position, node = defs[name]
        op.name, op.sources = name, (name,)
        settings = {"kind": node.op, "domain": DOMAIN, "fields": _fields(node, position)}
        inputs = [results[producer][index] for producer, index in edges[name]]
        results[name] = op.emit("opaque", inputs, settings, [Type()] * counts[name])
        for index, value in enumerate(results[name]):
            value.name = f"{name}:{index}" if index else name
    # What nothing reads is a fetch, and so outlives every pass.
    graph.set_outputs({n: r[0] for n, r in results.items() if not any(v.uses for v in r)})
    return graph


def _edge(text: str) -> tuple[str, int]:
    name, _, index = text.removeprefix("^").rpartition(":")
    return (name, int(index)) if name and index.isdecimal() else (text.removeprefix("^"), 0)


def _in_order(edges: dict[str, list[tuple[str, int]]]) -> list[str]:
    needs = {name: [producer for producer, _ in each] for name, each in edges.items()}
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise MlcError(f"the pipeline has a cycle through {error.args[1][0]!r}") from None


def _without(proto: Any, *fields: str) -> Any:
    return type(proto)(**{f.name: value for f, value in proto.ListFields() if f.name not in fields})


def _fields(node: Any, position: int) -> dict[str, Any]:
    is_control = [text.startswith("^") for text in node.input]
    if is_control != sorted(is_control):
        raise MlcError(f"node {node.name!r} has a control input ahead of a data input")
    return {
        "attrs": {key: pack(node.attr[key]) for key in sorted(node.attr)},
        "rest": pack(_without(node, "name", "op", "input", "attr")),
        "controls": sum(is_control),
        "position": position,
    }


def save(graph: Graph, path: Path, context: Context) -> None:
    if DOMAIN not in graph.attrs or not all(map(nodes.kind, graph)):
        raise MlcError("only a tf.data pipeline can be written as a GraphDef: try .onnx or .mlcir")
    graph_def = unpack(graph.attrs[DOMAIN], message("graph", "GraphDef"))
    for node in sorted(graph, key=lambda node: node.attrs["fields"]["position"]):
        node_def = graph_def.node.add(name=node.name, op=nodes.kind(node), input=_inputs(node))
        unpack(node.attrs["fields"]["rest"], node_def)
        for key, packed in nodes.attrs(node).items():
            unpack(packed, node_def.attr[key])
    if path.suffix.lower() == ".pbtxt":
        path.write_text(str(graph_def), "utf-8")
    else:
        path.write_bytes(graph_def.SerializeToString(deterministic=True))


def _inputs(node: Node) -> list[str]:
    def tensor(value: Value) -> str:
        assert value.producer is not None
        index = value.producer.outputs.index(value)
        return f"{value.producer.name}:{index}" if index else value.producer.name

    controls = dict.fromkeys(f"^{tensor(value)}" for value in nodes.control_inputs(node))
    return [*map(tensor, nodes.data_inputs(node)), *controls]
