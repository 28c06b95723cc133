"""How a NodeDef is held in an opaque node, and how passes read and make such nodes.

The node's `fields` are "attrs" (each AttrValue, packed), "rest" (the NodeDef's other fields,
packed), "position" in the file, and "controls": how many trailing inputs are control edges.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlc import MlcError, Node, Type, Value

DOMAIN = "tfdata"
MAX_TEXT_BYTES = 1 << 16  # a larger message is data, and too slow as text


def message(module: str, name: str) -> Any:
    """A new, empty protocol buffer of TensorFlow's."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # or its import prints a notice
    try:
        return getattr(importlib.import_module(f"tensorflow.core.framework.{module}_pb2"), name)()
    except ImportError:
        raise MlcError("tf.data graphs need TensorFlow: pip install 'mlc[tensorflow]'") from None


def pack(proto: Any) -> Any:
    """The message as an IR attribute: readable text, unless it is large."""
    from google.protobuf import text_format

    if proto.ByteSize() > MAX_TEXT_BYTES:
        return np.frombuffer(proto.SerializeToString(), np.uint8)
    return text_format.MessageToString(proto, as_one_line=True, as_utf8=False)


def unpack(packed: Any, into: Any) -> Any:
    from google.protobuf import text_format

    if isinstance(packed, str):
        return text_format.Merge(packed, into)
    into.MergeFromString(packed.tobytes())
    return into


def kind(node: Node | None) -> str:
    """The TensorFlow op, or "" for a node of another sort."""
    is_ours = node and node.op.name == "opaque" and node.attrs["domain"] == DOMAIN
    return node.attrs["kind"] if node and is_ours else ""


def attrs(node: Node, *names: str) -> dict[str, Any]:
    """The packed attributes: those of these names that the node has, or all."""
    return {k: v for k, v in node.attrs["fields"]["attrs"].items() if k in names or not names}


def attr(node: Node, name: str) -> Any:
    """An AttrValue, which is empty if the node has none of that name."""
    return unpack(attrs(node).get(name, ""), message("attr_value", "AttrValue"))


def data_inputs(node: Node) -> list[Value]:
    return node.operands[: len(node.inputs) - node.attrs["fields"]["controls"]]


def control_inputs(node: Node) -> list[Value]:
    return node.operands[len(data_inputs(node)) :]


def upstream(node: Node) -> Node:
    """The node that gives this one its elements."""
    if not data_inputs(node) or not (producer := node.operands[0].producer):
        raise MlcError(f"node {node.name!r} ({kind(node)}) has no input")
    return producer


def add_node(
    before: Node,
    op_name: str,
    inputs: Sequence[Value],
    attributes: Mapping[str, Any],
    controls: Sequence[Value] = (),
    rest: Any = "",
) -> Value:
    """Insert a node under a name of its own."""
    graph = before.graph
    assert graph is not None
    op, taken = graph.builder(before), {node.name for node in graph}
    op.name = next(name for i in range(len(taken) + 1) if (name := f"{op_name}/_{i}") not in taken)
    fields = {"attrs": dict(attributes), "rest": rest, "controls": len(controls)}
    fields["position"] = before.attrs["fields"]["position"]
    settings = {"kind": op_name, "domain": DOMAIN, "fields": fields}
    result = op.emit("opaque", [*inputs, *controls], settings, [Type()])[0]
    result.name = op.name
    return result


def add_int64(before: Node, number: int) -> Value:
    tensor = f"tensor {{ dtype: DT_INT64 tensor_shape {{ }} int64_val: {number} }}"
    return add_node(before, "Const", [], {"dtype": "type: DT_INT64", "value": tensor})


def int64_of(value: Value) -> int | None:
    """The number, if the value is a constant."""
    if not value.producer or kind(value.producer) != "Const":
        return None
    tensor = attr(value.producer, "value").tensor
    return next(
        iter(tensor.int64_val), int.from_bytes(tensor.tensor_content, "little", signed=True)
    )
