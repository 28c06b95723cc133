"""The operators that ONNX Runtime's quantiser writes.

A quantised operand comes as three inputs: its integers, its scale, and a zero point or None.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mlc_ir import Builder, Value

from ..ops.common import as_dtype
from ..read_as import pop_pads
from ..table import standard
from .fused import attend, channels_last_if, embed_layer_norm, plus


def _real(op: Builder, *inputs: Any) -> list[Value]:
    return [op.dequantize_linear(*inputs[i : i + 3]) for i in range(0, len(inputs), 3)]


def _quantised(
    op: Builder, y: Value, like: Value, scale: Value, zero: Value | None = None
) -> Value:
    return op.quantize_linear(y, scale, zero or op.const(0, like.dtype))


def qlinear(
    kind: str, count: int, op: Builder, *inputs: Any, channels_last: int = 0, **attrs: Any
) -> Value:
    """The standard operator `kind` on `count` operands. The result's scale and zero follow them."""
    x, *rest = _real(op, *inputs[: 3 * count])
    y = channels_last_if(op, channels_last, x, lambda x: standard(op, kind, x, *rest, **attrs))
    return _quantised(op, y, inputs[0], *inputs[3 * count :])


def qlinear_average_pool(op: Builder, *inputs: Any, channels_last: int = 0, **window: Any) -> Value:
    """Unlike AveragePool, it counts the overhang of `ceil_mode` wherever it counts pads."""
    if not (window.get("ceil_mode") and window.get("count_include_pad")):
        return qlinear("AveragePool", 1, op, *inputs, channels_last=channels_last, **window)
    del window["count_include_pad"]
    kernel, window["pads"] = window.pop("kernel_shape"), pop_pads(window)
    (x,) = _real(op, *inputs[:3])
    y = channels_last_if(op, channels_last, x, partial(op.sum_pool, kernel=kernel, **window))
    return _quantised(op, y / math.prod(kernel), inputs[0], *inputs[3:])


def qlinear_softmax(op: Builder, *inputs: Any, opset: int, axis: int = -1) -> Value:
    return qlinear("Softmax", 1, op, *inputs, opset=opset, axis=axis)


def qlinear_where(op: Builder, condition: Value, *inputs: Any) -> Value:
    return _quantised(op, op.where(condition, *_real(op, *inputs[:6])), inputs[0], *inputs[6:])


def qlinear_concat(op: Builder, scale: Value, zero: Value, *inputs: Any, axis: int) -> Value:
    return _quantised(op, op.concat(*_real(op, *inputs), axis=axis), inputs[0], scale, zero)


def qlinear_conv(op: Builder, x: Value, *rest: Any, channels_last: int = 0, **window: Any) -> Value:
    return channels_last_if(
        op, channels_last, x, lambda x: standard(op, "QLinearConv", x, *rest, **window)
    )


def matmul_integer_to_float(
    op: Builder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = as_dtype(op, op.matmul_integer(a, b, a_zero, b_zero), np.float32)
    factor = as_dtype(op, a_scale, np.float32) * as_dtype(op, b_scale, np.float32)
    return plus(as_dtype(op, sums * factor, a_scale.dtype), bias)


def dynamic_quantize_matmul(
    op: Builder,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    a, a_scale, a_zero = op.dynamic_quantize_linear(a)
    return matmul_integer_to_float(op, a, b, a_scale, b_scale, a_zero, b_zero, bias)


def qgemm(
    op: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """Without a scale for the result, it stays in floats."""
    a, b = (op.transpose(x, perm=(1, 0)) if flip else x for x, flip in ((a, transA), (b, transB)))
    sums = as_dtype(op, plus(op.matmul_integer(a, b, a_zero, b_zero), bias), np.float32)
    y = sums * (a_scale * b_scale * alpha)
    return _quantised(op, y, a, y_scale, y_zero) if y_scale else y


def qattention(
    op: Builder,
    x: Value,
    w: Value,
    bias: Value,
    x_scale: Value,
    w_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    **attrs: Any,
) -> list[Value]:
    qkv = matmul_integer_to_float(op, x, w, x_scale, w_scale, x_zero, w_zero, bias)
    return attend(op, qkv, mask, past, **attrs)


def qembed_layer_norm(
    op: Builder, ids: Value, segment_ids: Value | None, *inputs: Any, epsilon: float = 1e-12
) -> list[Value]:
    """Three tables, gamma and beta; the mask; then their five scales and five zero points."""
    tables = zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    real = [table and op.dequantize_linear(table, scale, zero) for table, scale, zero in tables]
    return embed_layer_norm(op, ids, segment_ids, *real, inputs[5], epsilon=epsilon)[:2]  # type: ignore[misc,arg-type,call-arg]


def dynamic_quantize_lstm(
    op: Builder, x: Value, w: Value, r: Value, *rest: Any, **attrs: Any
) -> Any:
    """The weights come transposed. ONNX Runtime also rounds the state to 8 bits; this does not."""
    *others, w_scale, w_zero, r_scale, r_zero = rest

    def real(weights: Value, *factors: Value) -> Value:
        scale, zero = (op.reshape(factor, shape=(None, -1, 1)) for factor in factors)
        return op.dequantize_linear(op.transpose(weights, perm=(0, 2, 1)), scale, zero)

    x = op.dequantize_linear(*op.dynamic_quantize_linear(x))
    return op.lstm(x, real(w, w_scale, w_zero), real(r, r_scale, r_zero), *others, **attrs)


UNARY = "GlobalAveragePool LeakyRelu ReduceMean Sigmoid"
SPELLINGS: dict[str, Callable[..., Any]] = {
    **{f"QLinear{kind}": partial(qlinear, kind, 1) for kind in UNARY.split()},
    **{f"QLinear{kind}": partial(qlinear, kind, 2) for kind in ("Add", "Mul")},
    "DynamicQuantizeLSTM": dynamic_quantize_lstm,
    "DynamicQuantizeMatMul": dynamic_quantize_matmul,
    "MatMulIntegerToFloat": matmul_integer_to_float,
    "QAttention": qattention,
    "QEmbedLayerNormalization": qembed_layer_norm,
    "QGemm": qgemm,
    "QLinearAveragePool": qlinear_average_pool,
    "QLinearConcat": qlinear_concat,
    "QLinearConv": qlinear_conv,
    "QLinearSoftmax": qlinear_softmax,
    "QLinearWhere": qlinear_where,
}
