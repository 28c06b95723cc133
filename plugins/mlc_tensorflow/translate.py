"""Builds IR for TensorFlow's nodes, one at a time, by the table of ops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from mlc import Builder, Graph, MlcError, Type, Value
from mlc_ir import NotStatic

from . import control, protos, single_node
from .nodes import COPIES, VARIABLES, Function, Node, NodeError, position
from .ops.defined import apply_rule
from .ops.table import ALL, ANY, INTEGERS, NO_EFFECT, TABLE

DOMAIN = "tensorflow"


@dataclass
class Translator:
    op: Builder
    in_loop: bool = False

    def inside(self, graph: Graph, is_loop: bool = False) -> Translator:
        return Translator(graph.builder(fold=True), self.in_loop or is_loop)

    def call(self, function: Function, arguments: Sequence[Any]) -> list[Value]:
        """Add what the function's results need."""
        nodes, values = function.nodes, dict(zip(function.parameters, arguments, strict=True))
        for tensor in nodes.needed(function.results, values):
            if tensor in values:
                continue
            node, reads = nodes.of(tensor), nodes.reads(tensor)
            if not all(edge in values for edge in reads):
                raise NodeError(node, "it depends on its own result")
            if node.op in COPIES:
                values[tensor] = values[reads[0]]
                continue
            with node.blamed():
                results = self._node(node, [values[edge] for edge in reads])
            if position(tensor) >= len(results):
                raise NodeError(node, f"it has no result {position(tensor)}")
            for index, value in enumerate(results):
                value.name = value.name or f"{node.name}:{index}"
                values.setdefault(f"{node.name}:{index}", value)
        return [values[tensor] for tensor in function.results]

    def label(self, node: Node) -> Builder:
        """The builder, ready to add this node's work."""
        self.op.name, self.op.sources, self.op.graph.cursor = node.name, (node.name,), self.op
        return self.op

    def _node(self, node: Node, inputs: list[Value]) -> list[Value]:
        op = self.label(node)
        if node.bodies:
            return (control.loop if node.op.endswith("While") else control.case)(self, node, inputs)
        if "string" in node.dtypes:
            raise MlcError("it gives strings, which mlc does not compute on")
        if node.op in VARIABLES:
            raise MlcError(
                f"the variable {node.name!r} has no stored value: freeze the graph first"
            )
        if node.op.endswith("HashTableV2"):
            raise MlcError("the model does not hold the table's keys and values")
        if node.op.startswith("Placeholder"):
            raise MlcError("it is needed, but is no input of the model")
        attrs = _attributes(node, inputs)
        if node.op == "Const":
            if attrs["dtype"] != protos.dtype_name(node.attr["value"].tensor.dtype):
                raise MlcError("it has no value of its own dtype")
            return [op.const(attrs["value"])]
        for custom in op.graph.ops.values():
            if custom.onnx == f"{DOMAIN}.{node.op}":
                return op.emit(custom, inputs, _stated(node, attrs) | _among(attrs, custom.attrs))
        fault = _unhandled(node, attrs) if node.op in TABLE else None
        if node.op in TABLE and not fault:
            return self._by_rule(node, inputs, _among(attrs, TABLE[node.op].passed))
        is_plain = not protos.definition(node.op).is_stateful and {*node.dtypes} <= {*ALL}
        if is_plain and inputs and all(value.const is not None for value in inputs):
            return [op.const(array) for array in single_node.constant_results(node, inputs)]
        if fault:
            raise MlcError(f"mlc does not handle {fault}")
        types = map(Type, map(_numpy_dtype, node.dtypes), single_node.shapes(node, inputs))
        fields = {"kind": node.op, "domain": DOMAIN, "fields": _stated(node, attrs)}
        return op.emit("opaque", inputs, fields, list(types))

    def _by_rule(self, node: Node, inputs: list[Value], attrs: dict[str, Any]) -> list[Value]:
        if self.in_loop and "seed" in attrs:  # a seed would give every step the same numbers
            attrs |= {"seed": 0, "seed2": 0}
        dtypes = [_numpy_dtype(name) for name in node.dtypes]
        if node.op.startswith("TensorArray") and node.op != "TensorArraySizeV3":
            dtypes = [None] * len(dtypes)  # a flow is declared as a float
        if node.op == "RaggedTensorToVariant":
            dtypes = [np.dtype(object)]
        return self.build(node.op, inputs, attrs, dtypes, node)

    def build(
        self,
        kind: str,
        inputs: Sequence[Value],
        attrs: Mapping[str, Any],
        dtypes: Sequence[Any],
        node: Node | None = None,
    ) -> list[Value]:
        """Apply an op's rule now, or leave a node that does so once more is known."""
        try:
            return apply_rule(self.op, kind, inputs, attrs, dtypes)
        except NotStatic:
            pass
        shapes = single_node.shapes(node, inputs) if node else [None] * len(dtypes)
        # A result with no dtype of its own is a list, or an item of one.
        items = inputs[-1 if kind.startswith("TensorArray") else 0].type.dtype
        dtypes = [items if dtype is None else dtype for dtype in dtypes]
        fields = {"kind": kind, "fields": dict(attrs), "dtypes": dtypes, "shapes": shapes}
        return self.op.emit("tf_op", inputs, fields)


def _numpy_dtype(name: str) -> np.dtype[Any] | None:
    return np.dtype(tf.as_dtype(name).as_numpy_dtype) if name in ALL else None


def _among(attrs: dict[str, Any], keys: Any) -> dict[str, Any]:
    return {key: attrs[key] for key in keys if key in attrs}


def _attributes(node: Node, inputs: list[Value]) -> dict[str, Any]:
    """Every attribute that the op declares, once the node is found to match the declaration."""
    known = protos.definition(node.op)
    attrs = {declared.name: node[declared.name] for declared in known.attr}
    if unknown := [key for key in node.attr if key not in attrs and not key.startswith("_")]:
        raise MlcError(f"mlc does not handle the attribute {min(unknown)}")
    wanted = [
        None if argument.name.startswith("flow") else dtype
        for argument in known.input_arg
        for dtype in protos.argument_dtypes(node.op, node.attr, argument)
    ]
    if len(wanted) != len(inputs):
        raise MlcError(f"it takes {len(wanted)} inputs, not {len(inputs)}")
    for dtype, value in zip(wanted, inputs, strict=True):
        if dtype in ALL and value.type.dtype is not None and value.dtype.name != dtype:
            raise MlcError(f"it is given {value.dtype} where it declares {dtype}")
    return attrs


def _stated(node: Node, attrs: dict[str, Any]) -> dict[str, Any]:
    """The attributes that are neither dtypes nor at their defaults."""
    return {
        each.name: attrs[each.name]
        for each in protos.definition(node.op).attr
        if "type" not in each.type and node.attr.get(each.name) not in (None, each.default_value)
    }


def _unhandled(node: Node, attrs: dict[str, Any]) -> str | None:
    """The first attribute whose value the table does not allow."""
    listed, stated = TABLE[node.op].attrs, _stated(node, attrs)
    for declared in protos.definition(node.op).attr:
        key, value = declared.name, attrs[declared.name]
        if key in listed:
            is_handled = listed[key] is ANY or value in listed[key]
        elif declared.type == "type":
            is_handled = value in INTEGERS
        else:
            is_handled = key in NO_EFFECT or key not in stated
        if not is_handled:
            return f"{key}={value!r}"
    return None
