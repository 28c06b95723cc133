"""Reads the ONNX nodes that do not map plainly onto one op.

Each function returns the node's results. It may instead edit the node and return None, to have it
mapped plainly, or return NotImplemented, to have ONNX's own definition of the operator used.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, Value

from .source import Source

BINARY = {"Sum": "add", "Max": "maximum", "Min": "minimum"}


def constant(op: Builder, node: Source) -> Value:
    if len(node.attrs) != 1:
        raise MlcError("it needs exactly one value")
    ((key, value),) = node.attrs.items()
    if "string" in key:
        raise MlcError("mlc does not support strings")
    return op.const(value, np.float32 if "float" in key else np.int64 if "int" in key else None)


def variadic(op: Builder, node: Source) -> list[Value] | None:
    is_binary = len(node.inputs) == 2 and node.kind in BINARY
    return op.emit(BINARY[node.kind], node.inputs) if is_binary else None


def swish(op: Builder, node: Source) -> Value | None:
    return op.silu(*node.inputs) if node.attrs["alpha"] == 1 else None


def mod(op: Builder, node: Source) -> list[Value]:
    return op.emit("fmod" if node.attrs["fmod"] else "mod", node.inputs)


def bit_shift(op: Builder, node: Source) -> list[Value]:
    return op.emit(f"shift_{node.attrs['direction'].lower()}", node.inputs)


def cast(op: Builder, node: Source) -> Value:
    x, to = node.inputs[0], node.attrs["to"] if node.kind == "Cast" else node.inputs[1].type.dtype
    return op.cast(x, to=to)


def shape(op: Builder, node: Source) -> Value | None:
    start, stop = node.attrs.get("start", 0), node.attrs.get("end")
    if start == 0 and stop is None:
        return None
    return op.slice(op.shape(*node.inputs), axis=0, start=start, stop=stop)


def transpose(op: Builder, node: Source) -> Value | None:
    return None if "perm" in node.attrs else op.reverse_axes(*node.inputs)


def split(op: Builder, node: Source) -> None:
    node.attrs["num_outputs"] = len(node.outputs)


def reduction(op: Builder, node: Source) -> list[Value] | None:
    x, axes = node.inputs[0], node.input(1)
    attrs = {"kind": f"reduce_{node.kind[6:].lower()}", **node.attrs}
    settled = (
        None if axes and axes.const is None else op.expand(op.lookup("reduce_by"), [x, axes], attrs)
    )
    return settled or op.emit("reduce_by", [x, axes], attrs)


def global_pool(op: Builder, node: Source) -> list[Value]:
    attrs = {"kind": "reduce_max" if "Max" in node.kind else "reduce_mean"}
    pool = op.lookup("global_pool")
    return op.expand(pool, node.inputs, attrs) or op.emit(pool, node.inputs, attrs)


def _pairs(pads: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def window(op: Builder, node: Source) -> None:
    mode, pads = node.attrs.pop("auto_pad"), node.attrs.pop("pads", ())
    choices = {"SAME_UPPER": "same_upper", "SAME_LOWER": "same_lower", "VALID": None}
    choices |= dict.fromkeys(("NOTSET", ""), _pairs(pads) or None)
    if mode not in choices:
        raise MlcError(f"there is no auto_pad {mode!r}")
    node.attrs["pads"] = choices[mode]


def softmax(op: Builder, node: Source) -> Value | None:
    """Before opset 13, `axis` and all later axes count as one."""
    x, axis = node.inputs[0], node.attrs["axis"]
    if node.opset >= 13 or axis == -1 or (x.type.shape is not None and axis == x.rank - 1):
        return None
    name = {"Softmax": "softmax", "LogSoftmax": "log_softmax", "Hardmax": "hardmax"}[node.kind]
    (rows,) = op.emit(name, [op.flatten(x, axis=axis)], {"axis": -1})
    return op.reshape_to(rows, op.shape(x), allowzero=True)


def layer_norm(op: Builder, node: Source) -> Any:
    return NotImplemented if any(node.outputs[1:]) else None


def batch_norm(op: Builder, node: Source) -> Value:
    return op.batch_norm(*node.inputs, epsilon=node.attrs["epsilon"])


def resize(op: Builder, node: Source) -> None:
    if node.opset < 11:
        node.inputs.insert(1, None)
        node.attrs |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
