"""Reads the ONNX nodes that do not map plainly onto one op.

Each function returns the node's results. It may instead edit the node and return None, to have it
mapped plainly, or return NotImplemented, to have ONNX's own definition of the operator used.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, Type, Value

from .ops.common import scalar
from .source import Source

BINARY = {"sum_of": "add", "max_of": "maximum", "min_of": "minimum"}


def constant(op: Builder, node: Source) -> Value:
    if len(node.attrs) != 1:
        raise MlcError("it needs exactly one value")
    ((key, value),) = node.attrs.items()
    if "string" in key:
        raise MlcError("mlc does not support strings")
    return op.const(value, np.float32 if "float" in key else np.int64 if "int" in key else None)


def variadic(op: Builder, node: Source) -> None:
    if len(node.inputs) == 2:
        node.op = BINARY.get(node.op, node.op)


def swish(op: Builder, node: Source) -> Value | None:
    return op.silu(*node.inputs) if node.attrs["alpha"] == 1 else None


def clip(op: Builder, node: Source) -> None:
    """A missing bound is the largest finite number, so an infinity does not pass."""
    x, *bounds = node.inputs
    if x.type.shape == ():  # a bound of shape [1] must not broadcast it
        node.inputs[1:] = [v and (op.reshape(v, shape=()) if v.type.shape else v) for v in bounds]
    if x.type.dtype in (np.float16, np.float32, np.float64):
        limits = np.finfo(x.dtype)
        node.inputs = [
            x,
            node.input(1) or op.const(limits.min),
            node.input(2) or op.const(limits.max),
        ]


def mod(op: Builder, node: Source) -> None:
    node.op = "fmod" if node.attrs.pop("fmod") else "mod"


def bit_shift(op: Builder, node: Source) -> None:
    node.op = f"shift_{node.attrs.pop('direction').lower()}"


def cast(op: Builder, node: Source) -> Value | None:
    to = node.attrs.pop("to") if node.kind == "Cast" else node.inputs[1].type.dtype
    if to is None and node.kind == "CastLike":
        return None
    if "float8" in to.name:
        return op.cast_float8(node.inputs[0], to=to, **node.attrs)
    return op.cast(node.inputs[0], to=to)


def shape(op: Builder, node: Source) -> Value:
    start, stop, sizes = node.attrs.get("start", 0), node.attrs.get("end"), op.shape(*node.inputs)
    return sizes if start == 0 and stop is None else op.slice(sizes, axis=0, start=start, stop=stop)


def transpose(op: Builder, node: Source) -> None:
    if "perm" not in node.attrs:
        node.op = "reverse_axes"


def split(op: Builder, node: Source) -> None:
    node.attrs["num_outputs"] = len(node.outputs)


def reduction(op: Builder, node: Source) -> None:
    node.op, node.attrs["kind"] = "reduce_by", node.op


def global_pool(op: Builder, node: Source) -> None:
    node.attrs["kind"] = "reduce_max" if node.kind == "GlobalMaxPool" else "reduce_mean"


def pop_pads(attrs: dict[str, Any]) -> Any:
    mode, pads = attrs.pop("auto_pad", "NOTSET"), attrs.pop("pads", ())
    pairs = tuple(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True)) or None
    choices = {"SAME_UPPER": "same_upper", "SAME_LOWER": "same_lower", "VALID": None}
    if mode not in (*choices, "NOTSET", ""):
        raise MlcError(f"there is no auto_pad {mode!r}")
    return choices.get(mode, pairs)


def window(op: Builder, node: Source) -> None:
    node.attrs["pads"] = pop_pads(node.attrs)


def conv(op: Builder, node: Source) -> None:
    window(op, node)
    kernel, w = node.attrs.get("kernel_shape"), node.inputs[3 if node.kind == "QLinearConv" else 1]
    if kernel and not w.type.admits(Type(None, (None, None, *kernel))):
        raise MlcError(f"its kernel_shape {list(kernel)} is not that of its weights, {w.type}")


def max_pool(op: Builder, node: Source) -> None:
    window(op, node)
    if any(node.outputs[1:]):
        node.op = "max_pool_with_indices"
    else:
        node.attrs.pop("storage_order", None)


def softmax(op: Builder, node: Source) -> Value | None:
    """Before opset 13, `axis` and all later axes count as one."""
    x, axis = node.inputs[0], node.attrs["axis"]
    if node.opset >= 13 or axis == -1 or (x.type.shape is not None and axis == x.rank - 1):
        return None
    (rows,) = op.emit(node.op, [op.flatten(x, axis=axis)])
    return op.reshape_to(rows, op.shape(x), allowzero=True)


def layer_norm(op: Builder, node: Source) -> Any:
    """Before opset 17, the scale could have another dtype than the input, and gave the result's."""
    (x, scale, *_), dtype = node.inputs, node.inputs[1].type.dtype
    if not x.type.admits(Type(dtype)) and not any(node.outputs[1:]):
        node.inputs[0] = op.cast(x, to=scale.dtype)
    return NotImplemented if any(node.outputs[1:]) else None


def batch_norm(op: Builder, node: Source) -> Value | None:
    x, *statistics = node.inputs
    if node.attrs.get("training_mode"):
        node.op = "batch_norm_training"
        return None
    if node.attrs.get("spatial", 1):
        return op.batch_norm(x, *statistics, epsilon=node.attrs["epsilon"])
    flat = [op.flatten(x), *[op.reshape(value, shape=(-1,)) for value in statistics]]
    return op.reshape_to(op.batch_norm(*flat, epsilon=node.attrs["epsilon"]), op.shape(x))


def dropout(op: Builder, node: Source) -> list[Value] | None:
    x, training = node.inputs[0], node.input(2)
    if training and scalar(training) is not False:
        return None
    mask = op.const(1, bool if node.opset >= 10 else x.type.dtype)
    return [op.identity(x), *([op.expand_to(mask, op.shape(x))] if any(node.outputs[1:]) else [])]


def random(op: Builder, node: Source) -> None:
    node.inputs = [op.broadcast(np.float32(0), shape=node.attrs.pop("shape"))]


def optional(op: Builder, node: Source) -> None:
    if type := node.attrs.pop("type", None):
        node.attrs = {"dtype": type.dtype, "sequence": bool(type.container)}


def resize(op: Builder, node: Source) -> Value | None:
    """Before opset 11, nearest rounds down on an axis that grows, and up on one that shrinks."""
    if node.opset >= 11:
        return None
    (x, scales), mode = node.inputs, node.attrs["mode"].replace("bilinear", "linear")
    old = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    is_known = scales.const is not None
    if mode != "nearest" or node.kind == "Upsample" or (is_known and (scales.array >= 1).all()):
        return op.resize(x, None, scales, nearest_mode="floor", **old)
    if is_known and (scales.array <= 1).all():
        return op.resize(x, None, scales, nearest_mode="ceil", **old)
    x = op.resize(x, None, op.minimum(scales, 1), nearest_mode="ceil", **old)
    return op.resize(x, None, op.maximum(scales, 1), nearest_mode="floor", **old)


def grid_sample(op: Builder, node: Source) -> None:
    node.attrs["mode"] = node.attrs["mode"].removeprefix("bi")


def roi_align(op: Builder, node: Source) -> None:
    node.attrs.setdefault("coordinate_transformation_mode", "output_half_pixel")
