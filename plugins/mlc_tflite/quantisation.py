"""Writes a quantised operator as dequantize_linear, the float operator, and quantize_linear.

The scales are those that LiteRT's kernel uses, which are not always those of the file.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, Type, Value

from .model import Operator, Quantisation, Tensor
from .operators import emit
from .operators.recurrent import STATES

# These work on the stored integers, whatever they stand for.
VERBATIM = frozenset(
    """ARG_MAX ARG_MIN BATCH_TO_SPACE_ND BITCAST BITWISE_XOR BROADCAST_TO CAST DENSIFY
    DEPTH_TO_SPACE DILATE DYNAMIC_UPDATE_SLICE EXPAND_DIMS FILL FLOOR_DIV FLOOR_MOD GATHER GATHER_ND
    HASHTABLE_LOOKUP MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MINIMUM MIRROR_PAD ONE_HOT PACK RANK
    REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 RIGHT_SHIFT
    SCATTER_ND SELECT SELECT_V2 SHAPE SLICE SPACE_TO_DEPTH SPARSE_TO_DENSE SPLIT SPLIT_V SQUEEZE
    STABLEHLO_GATHER STABLEHLO_PAD STABLEHLO_REDUCE_WINDOW STABLEHLO_SCATTER
    STRIDED_SLICE TILE TOPK_V2 TRANSPOSE UNIQUE UNPACK WHERE ZEROS_LIKE""".split()  # noqa: SIM905
)
# These take their input to be quantised as their result is.
UNSCALED = frozenset(
    {"AVERAGE_POOL_2D", "MAX_POOL_2D", "PAD", "PADV2", "RESIZE_BILINEAR", "SPACE_TO_BATCH_ND"}
)
# Where the data and the weights are among the operands, and then any bias.
PRODUCTS = {
    "BATCH_MATMUL": (0, 1),
    "CONV_2D": (0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2),
    "FULLY_CONNECTED": (0, 1, 2),
    "TRANSPOSE_CONV": (2, 1, 3),
}


def emit_operator(op: Builder, node: Operator, operands: list[Any]) -> list[Value]:
    """The operator's results, and then its new states, as the file stores them."""
    results = [*node.outputs, *(node.inputs[i] for i in STATES.get(node.kind, ()))]
    options = {**node.options, "dtypes": tuple(tensor.dtype for tensor in node.outputs)}
    if node.kind in STATES and node.kind != "SVDF" and _of(node.inputs[0]):
        options["integer"] = _integer_lstm(node)
    if node.kind in VERBATIM or "integer" in options or _is_plain_concatenation(node):
        return emit(op, node.kind, operands, options, [stated_type(t) for t in results])
    is_wide = node.kind in ("QUANTIZE", "DEQUANTIZE", *PRODUCTS)  # these alone rescale an int32
    inputs = [_of(tensor, is_wide) for tensor in node.inputs]
    outputs = [_of(tensor, is_wide) for tensor in results]
    if node.kind in UNSCALED:
        inputs = [each and outputs[0] for each in inputs]
    if _is_dynamic_range(node):
        operands, inputs = _dynamic_range(op, node, operands, inputs, options)
    elif node.kind in PRODUCTS and inputs[PRODUCTS[node.kind][0]]:
        _scale_product(node, inputs, outputs)
    elif node.kind == "SVDF" and inputs[0]:
        options["grid"] = _scale_svdf(node, inputs)
    reals = [_dequantised(op, v, q) if q else v for v, q in zip(operands, inputs, strict=True)]
    pairs = list(zip(results, outputs, strict=True))
    types = [Type(np.float32 if q else t.dtype, stated_type(t).shape) for t, q in pairs]
    values = emit(op, node.kind, reals, options, types)
    if len(values) != len(pairs):
        raise MlcError(f"it gives {len(values)} results, but the file lists {len(pairs)}")
    return [_quantised(op, v, q, t) if q else v for v, (t, q) in zip(values, pairs, strict=True)]


def stated_type(tensor: Tensor) -> Type:
    """What can be trusted of a result's type. Some converters write 1 or [] for unknown sizes."""
    if not tensor.dims or None in tensor.dims:
        return Type(tensor.dtype, tensor.dims or None)
    return Type(tensor.dtype, [None] * len(tensor.dims))


def _of(tensor: Tensor | None, is_wide: bool = False) -> Quantisation | None:
    if tensor is None or tensor.dtype is None or "int" not in tensor.dtype.name:
        return None
    return tensor.quantisation if is_wide or tensor.dtype.itemsize <= 2 else None


def _parameters(op: Builder, q: Quantisation, dtype: Any) -> list[Value]:
    return [op.const(q.scale, np.float32), op.const(q.zero.astype(dtype))]


def _dequantised(op: Builder, x: Value, q: Quantisation) -> Value:
    return op.dequantize_linear(
        x, *_parameters(op, q, x.dtype), axis=q.axis, block_size=q.block_size
    )


def _quantised(op: Builder, x: Value, q: Quantisation, tensor: Tensor) -> Value:
    return op.quantize_linear(x, *_parameters(op, q, tensor.dtype), axis=q.axis)


def _is_plain_concatenation(node: Operator) -> bool:
    if node.kind != "CONCATENATION":
        return False
    found = [_of(tensor) for tensor in (*node.inputs, *node.outputs)]
    return len({q and (q.scale.tobytes(), q.zero.tobytes()) for q in found}) == 1


def _symmetric(scale: Any, axis: int = 0) -> Quantisation:
    return Quantisation(np.asarray(scale), np.zeros(np.shape(scale), np.int8), axis)


def _scale_product(node: Operator, inputs: list[Any], outputs: list[Any]) -> None:
    """A bias, and a result of plain integers, count in steps of the sum of products."""
    x, w, *bias = PRODUCTS[node.kind]
    if not inputs[w]:
        raise MlcError("its input is quantised, but its weights are not")
    steps = _symmetric(inputs[x].scale * inputs[w].scale)
    if bias and any(node.inputs[bias[0] :]) and node.inputs[bias[0]].dtype.kind == "i":
        inputs[bias[0]] = steps
    if not outputs[0] and node.outputs[0].dtype == np.int32:
        outputs[0] = replace(steps, axis=-1)


def _is_dynamic_range(node: Operator) -> bool:
    """Whether the data is float, and the weights are not."""
    if node.kind == "EMBEDDING_LOOKUP":
        return node.outputs[0].dtype == np.float32 and bool(_of(node.inputs[1]))
    if node.kind not in PRODUCTS and node.kind not in STATES:
        return False
    x = node.inputs[PRODUCTS.get(node.kind, [0])[0]]
    return x.dtype == np.float32 and any(map(_of, node.inputs))


def _dynamic_range(
    op: Builder, node: Operator, operands: list[Any], inputs: list[Any], options: dict[str, Any]
) -> tuple[list[Any], list[Any]]:
    """Such a kernel rounds its data to 8 bits as it goes. Its weights are signed and symmetric."""
    inputs = [q and replace(q, zero=np.zeros(q.zero.shape, np.int8)) for q in inputs]
    operands = [
        op.bit_cast(v, to=np.dtype(np.int8)) if q and v.dtype == np.uint8 else v
        for v, q in zip(operands, inputs, strict=True)
    ]
    asymmetric = bool(options.get("asymmetric_quantize_inputs"))
    if node.kind not in PRODUCTS:
        options["dynamic"] = "asymmetric" if asymmetric else "symmetric"
        return operands, inputs
    x, w, *_ = PRODUCTS[node.kind]
    shape, width = node.inputs[w].shape, 0
    if node.kind == "FULLY_CONNECTED":
        width, asymmetric = shape[-1], asymmetric or inputs[w].block_size > 0
    elif node.kind == "BATCH_MATMUL":
        width = shape[-1 if options.get("adj_y") else -2]
        if options.pop("adj_x", False):
            operands[x] = op.move_axis(operands[x], source=-1, to=-2)
    else:
        is_grouped = node.inputs[x].shape[-1] != shape[-1]
        asymmetric = node.kind != "CONV_2D" or is_grouped or bool(np.ptp(inputs[w].scale))
    operands[x] = op.dynamic_range(operands[x], width=width, asymmetric=asymmetric)
    return operands, inputs


def _scalars(tensor: Tensor) -> tuple[np.float32, int]:
    if not (q := tensor.quantisation):
        raise MlcError(f"the tensor {tensor.name!r} has no scale")
    return np.float32(q.scale.item()), int(q.zero.item())


def _scale_svdf(node: Operator, inputs: list[Any]) -> tuple[float, int, int]:
    """Returns the grid of its state."""
    if node.inputs[3]:
        inputs[3] = _symmetric(inputs[2].scale * inputs[4].scale)
    (scale, zero), limits = _scalars(node.inputs[4]), np.iinfo(node.inputs[4].dtype)
    return float(scale), limits.min - zero, limits.max - zero


def _integer_lstm(node: Operator) -> dict[str, Any]:
    """The fields of `IntegerLstm`. Its factors are worked out in float32."""
    if "LSTM" not in node.kind or node.inputs[0].dtype != np.int8 or len(node.intermediates) != 5:
        raise MlcError("of the integer recurrent kernels, only the int8 LSTM 8x8_16 is supported")
    inputs = node.inputs + [None] * (24 - len(node.inputs))
    *sums, between = node.intermediates
    (x, x_zero), (h, h_zero), (c, _) = (_scalars(inputs[i]) for i in (0, 18, 19))
    hidden, hidden_zero = _scalars(between)
    if not 9 <= (cell_bits := -round(np.log2(c))) <= 15:
        raise MlcError(f"its cell has the scale {c}, which is not from 2**-15 to 2**-9")
    scales = [0.0] * 21 + [float(np.float32(2**-30 / float(hidden)))]
    for gate, peephole in enumerate((8, 9, None, 10)):
        step = _scalars(sums[gate])[0] if inputs[20 + gate] else np.float32(2**-12)
        for i, data in ((gate, x), (4 + gate, h), (peephole, np.float32(2**-cell_bits))):
            if i is not None and inputs[1 + i]:
                scales[i] = float(_scalars(inputs[1 + i])[0] * data / step)
        scales[17 + gate] = float(_scalars(inputs[20 + gate])[0]) if inputs[20 + gate] else 0.0
    scales[15] = float(_scalars(inputs[16])[0] * hidden / h) if inputs[16] else 0.0
    return {
        "scales": tuple(scales),
        "zeros": (x_zero, h_zero, hidden_zero),
        "cell_bits": cell_bits,
        "cell_clip": int(min(node.options["cell_clip"] / c, 32767)),
        "proj_clip": int(min(node.options["proj_clip"] / _scalars(node.outputs[0])[0], 127)),
    }
