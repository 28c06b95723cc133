"""Brings a node of opsets 1 to 6 up to opset 7."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from mlc_ir import Builder, MlcError, Type, Value

from .source import Source

OPSET = 7
# Hints, and flags for training that no runtime heeds.
DROPPED = ("consumed_inputs", "is_test", "output_sequence")


def _aligned(op: Builder, x: Value, y: Value, axis: int) -> Value:
    """`y`, shaped so that its first axis meets this axis of `x`."""
    if x.type.shape is None or y.type.shape is None:
        raise MlcError(f"before opset {OPSET}, broadcasting needs the ranks of the inputs")
    rank = x.rank - (axis + x.rank if axis < 0 else axis)
    return op.unsqueeze(y, axes=range(y.rank, rank)) if y.rank < rank else y


def upgrade(op: Builder, node: Source) -> None:
    attrs, inputs = node.attrs, node.inputs
    for name in DROPPED:
        attrs.pop(name, None)
    if "broadcast" in attrs:
        broadcasts, axis = attrs.pop("broadcast"), attrs.pop("axis", None)
        if broadcasts and axis is not None:
            inputs[1] = _aligned(op, inputs[0], inputs[1], axis)
    match node.kind:
        case "PRelu" if _is_per_channel(*inputs):
            inputs[1] = _aligned(op, inputs[0], inputs[1], 1)
        case "Cast" if isinstance(attrs["to"], str):
            attrs["to"] = TensorProto.DataType.Value(attrs["to"].upper())
        case "Concat":
            attrs.setdefault("axis", 1)
        case "BatchNormalization":
            attrs["spatial"] = attrs["spatial"] or inputs[1].type.admits(Type(None, [None]))
        case "Pad" if "paddings" in attrs:
            attrs["pads"] = attrs.pop("paddings")
        case "Split" if node.input(1):
            inputs[1] = op.cast(inputs[1], to=np.dtype(np.int64))
        case "Upsample":
            attrs["scales"] = (1, 1, attrs.pop("height_scale"), attrs.pop("width_scale"))
        case "Tile" if len(inputs) == 3:
            times, axis = (op.cast(value, to=np.dtype(np.int64)) for value in inputs[1:])
            inputs[1:] = [op.where(op.equal(np.arange(inputs[0].rank), axis), times, 1)]
        case "LpPool" | "GlobalLpPool" if attrs["p"] % 1 == 0:
            attrs["p"] = int(attrs["p"])


def _is_per_channel(x: Value, slope: Value) -> bool:
    if x.type.shape is None or slope.type.shape is None or x.rank < 3 or slope.rank != 1:
        return False
    return Type(None, x.dims[1:2]).admits(slope.type)
