"""An ONNX node on its way in: its attributes decoded, checked and brought up to date."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, defs, helper

from mlc_ir import MlcError, Value

from .tensors import TensorReader, read_dtype, read_type

DTYPE_ATTRS = {"to", "dtype", "output_dtype", "output_datatype", "precision"}
# Attributes of older opsets, and the position of the input that has since replaced each.
BECAME_INPUTS = {
    "Clip": {"min": 1, "max": 2},
    "Dropout": {"ratio": 1},
    "DFT": {"axis": 2},
    "Pad": {"pads": 1, "value": 2},
    "Slice": {"starts": 1, "ends": 2, "axes": 3},
    "Split": {"split": 1},
    "Squeeze": {"axes": 1},
    "TopK": {"k": 1},
    "Unsqueeze": {"axes": 1},
    "Upsample": {"scales": 1},
}


@dataclass
class Source:
    kind: str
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
def declared_attrs(schema: defs.OpSchema) -> dict[str, defs.OpSchema.Attribute]:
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


def modernise(node: Source, constant: Any) -> None:
    """Spell a standard node as the newest opset does, with NumPy's dtypes."""
    for name in DTYPE_ATTRS & node.attrs.keys():
        node.attrs[name] = read_dtype(node.attrs[name])
    moved = {"axes": 1} if node.kind.startswith("Reduce") else BECAME_INPUTS.get(node.kind, {})
    for name in moved.keys() & node.attrs.keys():
        value = node.attrs.pop(name)
        is_float = isinstance(value, float) or name == "scales"
        dtype = node.inputs[0].type.dtype if isinstance(value, float) else None
        node.inputs += [None] * (moved[name] + 1 - len(node.inputs))
        with np.errstate(over="ignore"):
            array = np.array(value, np.float32 if is_float else np.int64)
            node.inputs[moved[name]] = constant(array.astype(dtype or array.dtype))
