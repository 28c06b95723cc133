"""An ONNX node on its way in or out, and the coding of its attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, defs, helper, numpy_helper

from mlc_ir import MlcError, Value

from .tensors import TensorReader, read_type

PLAIN_ATTRS = {
    AttributeProto.AttributeType.Value(f"{k}{s}")
    for k in ("INT", "FLOAT", "STRING")
    for s in ("", "S")
}
# Attributes of older opsets, and the position of the input that has since replaced each.
BECAME_INPUTS = {
    "Clip": {"min": 1, "max": 2},
    "Dropout": {"ratio": 1},
    "DFT": {"axis": 2},
    "Expand": {"shape": 1},
    "Pad": {"pads": 1, "value": 2},
    "Reshape": {"shape": 1},
    "Slice": {"starts": 1, "ends": 2, "axes": 3, "steps": 4},
    "Split": {"split": 1},
    "Squeeze": {"axes": 1},
    "TopK": {"k": 1},
    "Unsqueeze": {"axes": 1},
    "Upsample": {"scales": 1},
}


@dataclass
class Source:
    kind: str
    op: str  # ours, which an adapter may change
    opset: int
    inputs: list[Any]  # values, and None for those left out
    attrs: dict[str, Any]
    outputs: list[str]  # "" for those that are not wanted

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None


@cache
def find_schema(kind: str, opset: int, domain: str) -> defs.OpSchema | None:
    try:
        return defs.get_schema(kind, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


@cache
def declared_attrs(schema: defs.OpSchema) -> dict[str, Any]:
    return schema.attributes


def with_defaults(node: onnx.NodeProto, schema: defs.OpSchema) -> dict[str, AttributeProto]:
    """A node's attributes, checked against its schema, and the defaults of the others."""
    declared, given = declared_attrs(schema), {attr.name: attr for attr in node.attribute}
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise MlcError(f"it cannot take {len(node.input)} inputs")
    if not schema.min_output <= len(node.output) <= schema.max_output:
        raise MlcError(f"it cannot give {len(node.output)} outputs")
    for name, attr in given.items():
        if name not in declared:
            raise MlcError(f"it has no attribute {name!r} in this opset")
        if attr.type != declared[name].type.value:
            raise MlcError(f"its attribute {name!r} must be {declared[name].type.name}")
    for name in sorted(declared.keys() - given.keys()):
        if declared[name].required:
            raise MlcError(f"it needs the attribute {name!r}")
        if declared[name].default_value.type:
            given[name] = declared[name].default_value
    return given


def decode(attr: AttributeProto, tensors: TensorReader) -> Any:
    def plain(item: Any) -> Any:
        if isinstance(item, onnx.TensorProto | onnx.SparseTensorProto):
            return tensors.read(item)
        if isinstance(item, onnx.TypeProto):
            return read_type(item)
        if isinstance(item, list):
            return tuple(map(plain, item))
        return item.decode(errors="replace") if isinstance(item, bytes) else item

    return plain(helper.get_attribute_value(attr))


def decode_foreign(attr: AttributeProto, tensors: TensorReader) -> Any:
    """An opaque node's attribute: its value, or its bytes if the value would lose something."""
    if attr.type == AttributeProto.TENSOR and attr.t.data_type != onnx.TensorProto.STRING:
        return tensors.read(attr.t)
    if attr.type in PLAIN_ATTRS and [*encode({attr.name: decode(attr, tensors)}, {})] == [attr]:
        return decode(attr, tensors)
    return attr.SerializeToString()


def encode(attrs: Mapping[str, Any], declared: Mapping[str, Any]) -> Iterator[AttributeProto]:
    """Attributes at their default are left out, since an older opset may not have them."""
    for name, value in attrs.items():
        if isinstance(value, bytes):  # kept as it was read
            yield AttributeProto.FromString(value)
        elif value is not None and (value := _encodable(value)) != ():
            type = declared[name].type.value if name in declared else None
            value = float(value) if type == AttributeProto.FLOAT else value
            attr = helper.make_attribute(name, value, attr_type=type)
            if name not in declared or attr != declared[name].default_value:
                yield attr


def _encodable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return numpy_helper.from_array(value)
    return helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value


def move_to_inputs(node: Source, constant: Callable[[Any], Value]) -> None:
    """Turn the attributes that newer opsets take as inputs into constants."""
    moved = {"axes": 1} if node.kind.startswith("Reduce") else BECAME_INPUTS.get(node.kind, {})
    for name in moved.keys() & node.attrs.keys():
        value = [node.attrs.pop(name)] if name == "k" else node.attrs.pop(name)
        dtype = np.float32 if name == "scales" else np.int64
        if isinstance(value, float):
            dtype = node.inputs[0].type.dtype or np.float32
        node.inputs += [None] * (moved[name] + 1 - len(node.inputs))
        with np.errstate(over="ignore"):
            node.inputs[moved[name]] = constant(np.array(value, dtype))
