"""Operators outside the table: TensorFlow's own (Flex), a plugin's, and those that nobody has."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from flatbuffers import flexbuffers

from mlc import Builder, Context, MlcError, Value

from .model import Operator
from .quantisation import stated_type

DOMAIN = "tensorflow"


def flexbuffer_options(data: bytes) -> dict[str, Any]:
    """A custom operator may store anything, so what is no map of plain values is passed over."""
    try:
        root = flexbuffers.GetRoot(data)
        names = [key.AsKey for key in root.AsMap.Keys]
        items = {name: _plain(root.AsMap[name]) for name in names}
    except Exception:  # the library checks nothing, and so fails in any way
        return {}
    return {name: item for name, item in items.items() if item is not None}


def _plain(item: Any, is_inner: bool = False) -> Any:
    if item.IsBool or item.IsNumeric or item.IsString:
        return item.Value
    if is_inner or item.IsMap or not (item.IsVector or item.IsTypedVector):
        return None
    vector = item.AsVector if item.IsVector else item.AsTypedVector
    return tuple(_plain(vector[index], True) for index in range(len(vector)))


def emit_foreign(op: Builder, node: Operator, operands: list[Any], context: Context) -> list[Value]:
    """`operands` are as the file stores them. The host refuses an opaque node by name."""
    is_flex = node.kind.startswith("Flex")
    kind = node.kind.removeprefix("Flex") if is_flex else f"TFL_{node.kind}"
    operands = [value if isinstance(value, Value) else None for value in operands]
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor]
    if is_flex and node.outputs and all(tensor.dtype is not None for tensor in tensors):
        return _flex(op, node, operands, context)
    for known in context.ops.values():
        if known.onnx == f"{DOMAIN}.{kind}":
            return op.emit(known, operands, node.options)
    attrs = {"kind": kind, "domain": DOMAIN, "fields": node.options}
    return op.emit("opaque", operands, attrs, [stated_type(tensor) for tensor in node.outputs])


def _flex(op: Builder, node: Operator, operands: list[Value], context: Context) -> list[Value]:
    """The file holds a NodeDef, which goes to TensorFlow's importer as a graph of its own."""
    if not find_spec("tensorflow"):
        raise MlcError("it is an op of TensorFlow itself: pip install 'mlc[tensorflow]'")
    import tensorflow as tf

    try:
        stored = flexbuffers.GetRoot(node.custom).AsVector[1].AsStringBytes
        definition = tf.compat.v1.NodeDef.FromString(bytes(stored))
    except Exception as error:
        raise MlcError("its definition is damaged") from error
    with tf.Graph().as_default() as source:
        tensors = [
            tf.constant(value.const, name=f"x{index}")
            if value.const is not None
            else tf.compat.v1.placeholder(value.dtype, value.type.shape, f"x{index}")
            for index, value in enumerate(operands)
        ]
    definition.name, definition.input[:] = "y", [tensor.op.name for tensor in tensors]
    graph_def = source.as_graph_def()
    graph_def.node.append(definition)
    outputs = tuple(f"y:{index}" for index in range(len(node.outputs)))
    graph = context.fork(input_shapes={}, outputs=outputs, signature=None).load(graph_def)
    graph.set_outputs({name: graph.outputs[name] for name in outputs})
    for each in graph:
        each.name, each.sources = "", ()
    given = {tensor.name: value for tensor, value in zip(tensors, operands, strict=True)}
    inputs = [given[value.name] for value in graph.inputs]
    for value in graph.values():
        value.name = ""
    return op.inline(graph, inputs)
