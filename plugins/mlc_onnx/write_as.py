"""Writes the nodes that do not map plainly onto one ONNX operator.

Each function edits the node on its way out and returns None. It may instead return values to
write in the node's place, or NotImplemented, to have the node decomposed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from mlc_ir import Builder, Type, Value

from .source import Source
from .tensors import write_type

FAR = 2**62  # a bound past the end of any axis
ONNX_ACTIVATIONS = "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid"
ONNX_ACTIVATIONS += " Elu Softsign Softplus"


def silu(op: Builder, node: Source) -> Value:
    return node.inputs[0] * op.sigmoid(*node.inputs)


def decomposed(op: Builder, node: Source) -> Any:
    return NotImplemented


def expm1(op: Builder, node: Source) -> Value:
    """Opset 29 has it, but few runtimes do. Near 0, this form does not cancel."""
    (x,) = node.inputs
    half = op.tanh(x * 0.5)
    return op.where(op.abs(x) < 0.5, (half + half) / (1 - half), op.exp(x) - 1)


def log1p(op: Builder, node: Source) -> Value:
    """Likewise. The quotient undoes the rounding of 1 + x."""
    (x,) = node.inputs
    y = x + 1
    near = op.where(op.equal(y, 1), x, op.log(y) * (x / (y - 1)))
    return op.where(op.abs(x) < 0.5, near, op.log(y))


def atan2(op: Builder, node: Source) -> Value:
    y, x = node.inputs
    angle = op.atan(op.where(op.equal(y, 0), y * op.abs(op.sign(x)), y / x))
    half_turn = op.where(y + 1 / y < 0, op.const(-np.pi, y.dtype), np.pi)
    return op.where(x + 1 / x < 0, angle + half_turn, angle)


def mod(op: Builder, node: Source) -> Value | None:
    """Floats can only take the divisor's sign from opset 28 on."""
    x, y = node.inputs
    if x.dtype.kind in "iu":
        return None
    rest = op.fmod(x, y)
    return op.where(op.sign(rest) * op.sign(y) < 0, rest + y, rest)


def shift(op: Builder, node: Source) -> None:
    node.attrs["direction"] = node.op.removeprefix("shift_").upper()


def reshape(op: Builder, node: Source) -> None:
    x, shape = node.inputs[0], node.attrs["shape"]
    node.attrs["allowzero"] = 0 in shape
    keep = x.shape if 0 in shape and None in shape else [0] * len(shape)
    node.attrs["shape"] = [keep[axis] if size is None else size for axis, size in enumerate(shape)]


def slice_(op: Builder, node: Source) -> None:
    axis, start, stop, step = (node.attrs[key] for key in ("axis", "start", "stop", "step"))
    first, last = (0, FAR) if step > 0 else (FAR, -FAR)
    start, stop = first if start is None else start, last if stop is None else stop
    if step < 0 and start < -1 and start < -_length(node.inputs[0], axis):
        start = stop = 0  # ONNX would take the first element
    node.attrs = {"starts": [start], "ends": [stop], "axes": [axis], "steps": [step]}


def _length(x: Value, axis: int) -> float:
    size = None if x.type.shape is None else x.dims[axis]
    return size if isinstance(size, int) else FAR


def _flat(pads: Any) -> list[int]:
    return [pad[side] for side in (0, 1) for pad in pads]


def pad(op: Builder, node: Source) -> Value | None:
    x, pads = node.inputs[0], node.attrs["pads"]
    if node.attrs["mode"] != "symmetric" and pads:
        node.inputs += [op.const(_flat(pads), np.int64), op.const(node.attrs["value"], x.dtype)]
        node.attrs = {"mode": node.attrs["mode"]}
        return None
    for axis, sides in enumerate(pads):
        if any(sides):
            x = op.gather(x, np.pad(np.arange(_length(x, axis)), sides, "symmetric"), axis=axis)
    return x


def split(op: Builder, node: Source) -> None:
    if node.input(1):
        del node.attrs["num_outputs"]


def squeeze(op: Builder, node: Source) -> Value | None:
    return node.inputs[0] if node.attrs["axes"] == () else None


def reduction(op: Builder, node: Source) -> None:
    node.attrs["noop_with_empty_axes"] = node.attrs["axes"] == ()


def reduce_by(op: Builder, node: Source) -> None:
    node.op = node.attrs.pop("kind")


def global_pool(op: Builder, node: Source) -> Any:
    kinds = {"reduce_max": "GlobalMaxPool", "reduce_mean": "GlobalAveragePool"}
    node.kind = kinds.get(node.attrs.pop("kind"), "")
    return None if node.kind else NotImplemented


def window(op: Builder, node: Source) -> None:
    pads = node.attrs.pop("pads")
    node.attrs |= (
        {"auto_pad": pads.upper()} if isinstance(pads, str) else {"pads": pads and _flat(pads)}
    )


def conv_transpose(op: Builder, node: Source) -> Any:
    """A negative pad after the end is output padding, which must be below the stride."""
    pads = node.attrs["pads"] or ()
    strides = node.attrs["strides"] or [1] * len(pads)
    if any(a < 0 or b <= -stride for (a, b), stride in zip(pads, strides, strict=False)):
        return NotImplemented
    node.attrs["output_padding"] = [max(-after, 0) for _, after in pads] or None
    node.attrs["pads"] = [(before, max(after, 0)) for before, after in pads] or None
    return window(op, node)


def channels_last(op: Builder, node: Source) -> Value:
    """`convolve` and `pool`, through the ops that keep channels first."""
    (x, *w), rank = node.inputs, len(node.attrs["strides"]) + 2
    x = op.transpose(x, perm=(0, rank - 1, *range(1, rank - 1)))
    if w:
        del node.attrs["exact"]
        y = op.conv(x, op.transpose(*w, perm=(rank - 1, rank - 2, *range(rank - 2))), **node.attrs)
    elif node.attrs.pop("kind") == "max":
        y = op.max_pool(x, **node.attrs)
    else:
        y = op.average_pool(x, count_include_pad=True, **node.attrs)
        y = y * int(np.prod(node.attrs["kernel"]))
    return op.transpose(y, perm=(0, *range(2, rank), 1))


def resample(op: Builder, node: Source) -> Value:
    (x, indices, weights), axis = node.inputs, node.attrs["axis"] % node.inputs[0].rank
    weights = op.reshape(weights, shape=(None, None, *[1] * (x.rank - 1 - axis)))
    terms = op.gather(x, indices, axis=axis) * weights
    return op.reduce_sum(terms, axes=(axis + 1,), keepdims=False)


def fused(op: Builder, node: Source) -> list[Value]:
    return op.inline(node.attrs["body"], node.inputs)


def layer_norm(op: Builder, node: Source) -> Any:
    return None if node.input(1) else NotImplemented


def group_norm(op: Builder, node: Source) -> Value | None:
    """Opset 21 wants a scale and a bias for each channel. Opset 18 had them for each group."""
    x, groups = node.inputs[0], node.attrs["num_groups"]
    if node.inputs[1].type.shape == (groups,):
        each = op.slice(op.shape(x), axis=0, start=1, stop=2) / groups
        columns = (op.reshape(value, shape=(-1, 1)) for value in node.inputs[1:])
        node.inputs[1:] = [op.reshape(op.expand_to(c, each), shape=(-1,)) for c in columns]
    return None


def rotary_embedding(op: Builder, node: Source) -> Any:
    """It came with opset 23, so it stays whole only to keep sizes free."""
    return NotImplemented if all(v.type.is_static for v in node.inputs if v) else None


def scatter(op: Builder, node: Source) -> None:
    node.opset = 29 if node.attrs["reduction"] == "mean" else node.opset


def resize(op: Builder, node: Source) -> Any:
    is_retired = node.attrs["coordinate_transformation_mode"] == "tf_half_pixel_for_nn"
    node.inputs[1:] = [None if v and v.type.shape == (0,) else v for v in node.inputs[1:]]
    if is_retired:
        return NotImplemented
    _over_all_axes(op, node)
    return None


def _over_all_axes(op: Builder, node: Source) -> None:
    """ONNX Runtime's optimiser fails on a Resize with `axes` that is next to a Transpose."""
    inputs: list[Any] = [*node.inputs, None, None, None]
    x, roi, scales, sizes = inputs[:4]
    axes, shape = node.attrs["axes"], x.type.shape
    if not axes or shape is None or roi or node.attrs["keep_aspect_ratio_policy"] != "stretch":
        return
    unchanged = op.shape(x) if sizes else np.ones(len(shape), scales.dtype)
    whole = op.scatter_elements(unchanged, np.mod(axes, len(shape)), sizes or scales, axis=0)
    node.inputs[1:], node.attrs["axes"] = [None, None, whole] if sizes else [None, whole], None


def stft(op: Builder, node: Source) -> None:
    if len(node.inputs[0].type.shape or ()) == 2:
        node.inputs[0] = op.unsqueeze(node.inputs[0], axes=(2,))


def optional(op: Builder, node: Source) -> None:
    type = Type(node.attrs["dtype"], None, "sequence" if node.attrs["sequence"] else "")
    node.attrs = {} if node.input(0) else {"type": write_type(type)}


def recurrent(op: Builder, node: Source) -> Any:
    attrs, spelling = node.attrs, {name.lower(): name for name in ONNX_ACTIVATIONS.split()}
    names = [spelling.get(name.lower()) for name in attrs["activations"] or ()]
    extras = [attrs.get(key) for key in ("cifg", "cell_clip", "proj_clip")]
    if len(node.inputs) > 8 or any(extras) or None in names:
        return NotImplemented
    if attrs["layout"]:  # which ONNX Runtime refuses

        def swapped(x: Value | None) -> Value | None:
            return x and op.transpose(x, perm=(1, 0, 2))

        inputs = [swapped(x) if index in (0, 5, 6) else x for index, x in enumerate(node.inputs)]
        y, *states = op.emit(node.op, inputs, attrs | {"layout": 0})
        return [op.transpose(y, perm=(2, 0, 1, 3)), *map(swapped, states)]
    attrs |= {"activations": names or None, "cifg": None, "clip": attrs["clip"] or None}
    attrs |= {"cell_clip": None, "proj_clip": None}
    attrs["hidden_size"] = attrs["hidden_size"] or node.inputs[2].shape[2]
    return None
