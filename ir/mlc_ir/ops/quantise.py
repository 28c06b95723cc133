"""Quantisation. Integer products are summed in floats that are wide enough to be exact."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builder import Builder
from ..graph import Value
from ..op import composite
from ..types import Type, is_known, normal_axis
from .casts import convert
from .common import Ints, along, as_dtype, as_float, same_rank


def _spread(op: Builder, factor: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, in a shape that broadcasts against `x`."""
    if factor.size == 1:
        return op.reshape(factor, shape=())
    if block_size:
        return op.gather(factor, op.arange(0, x.shape[axis], 1) / block_size, axis=axis)
    return along(op, factor, normal_axis(axis, x.rank), x.rank) if factor.rank == 1 else factor


def _centred(op: Builder, x: Value, zero: Value | None, dtype: Any, *spread: int) -> Value:
    wide = as_dtype(op, x, dtype)
    return wide - _spread(op, as_dtype(op, zero, dtype), x, *spread) if zero else wide


def _quantised(op: Builder, x: Value, zero: Value | None, to: Any, saturate: bool = True) -> Value:
    x = op.round(x) if "int" in to.name else x
    x = x + as_dtype(op, zero, x.dtype) if zero else x
    if "int" in to.name:
        import ml_dtypes

        x = op.clip(x, ml_dtypes.iinfo(to).min, ml_dtypes.iinfo(to).max)
    return convert(op, x, to, saturate=saturate)


def _quantised_type(x: Value, scale: Value, zero: Value | None = None, **attrs: Any) -> Type:
    return Type(zero.type.dtype if zero else attrs["output_dtype"] or np.uint8, x.type.shape)


@composite(fallback=_quantised_type)
def quantize_linear(
    op: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: np.dtype[Any] | None = None,
    precision: np.dtype[Any] | None = None,
    saturate: bool = True,
) -> Value:
    """`round(x / scale) + zero`, saturated: by tensor, along `axis`, or in blocks along it."""
    to = _quantised_type(x, scale, zero, output_dtype=output_dtype).dtype
    is_usable = scale.dtype.itemsize > 1 and scale.dtype.kind != "i"
    precision = precision or (scale.dtype if is_usable else np.dtype(np.float32))
    scale = _spread(op, as_dtype(op, scale, precision), x, axis, block_size)
    zero = zero and _spread(op, as_float(op, zero), x, axis, block_size)
    return _quantised(op, as_float(op, as_dtype(op, x, precision) / scale), zero, to, saturate)


@composite(
    infer=lambda x: [Type(np.uint8, x.type.shape), Type(x.type.dtype, ()), Type(np.uint8, ())]
)
def dynamic_quantize_linear(op: Builder, x: Value) -> list[Value]:
    """The bytes, scale and zero point for the range of `x` and 0. Zeros alone get a scale of 1."""
    low = op.minimum(op.reduce_min(x, keepdims=False), 0)
    high = op.maximum(op.reduce_max(x, keepdims=False), 0)
    scale = op.where(op.equal(high, low), 1, (high - low) / 255)
    zero = _quantised(op, -low / scale, None, np.dtype(np.uint8))
    return [op.quantize_linear(x, scale, zero), scale, zero]


def _dequantised_type(x: Value, scale: Value, *_: Any, output_dtype: Any, **__: Any) -> Type:
    return Type(output_dtype or scale.type.dtype, x.type.shape)


@composite(fallback=_dequantised_type)
def dequantize_linear(
    op: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: np.dtype[Any] | None = None,
) -> Value:
    """`(x - zero) * scale`: by tensor, along `axis`, or in blocks along it."""
    factor = _spread(op, as_dtype(op, scale, np.float32), x, axis, block_size)
    y = _centred(op, x, zero, np.float32, axis, block_size) * factor
    return as_dtype(op, y, output_dtype or scale.dtype)


@composite(fallback=lambda *_: Type(np.int32))
def matmul_integer(
    op: Builder, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    """`(a - a_zero) @ (b - b_zero)`, in int32."""
    depth, int32 = a.dims[-1], np.dtype(np.int32)
    has_bytes = a.dtype.itemsize == b.dtype.itemsize == 1
    exact = np.float32 if has_bytes and is_known(depth) and depth * 16 * 255 < 2**24 else np.float64
    a, b = _centred(op, a, a_zero, exact, -2), _centred(op, b, b_zero, exact, -1)
    if exact is np.float64 or (isinstance(depth, int) and depth * 255**2 < 2**24):
        return op.cast(a @ b, to=int32)
    high = op.floor(a * (1 / 16))  # by nibbles, sixteen times as many terms fit float32
    return op.cast(high @ b, to=int32) * 16 + op.cast((a - high * 16) @ b, to=int32)


@composite(fallback=lambda *inputs: Type(inputs[7].type.dtype))
def qlinear_matmul(op: Builder, *inputs: Value) -> Value:
    """A product of quantised matrices, quantised again.

    The inputs are a, a_scale, a_zero, b, b_scale, b_zero, y_scale and y_zero.
    """
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    if {a.dtype.kind, b.dtype.kind} <= {"i", "u"}:
        y = op.matmul_integer(a, b, a_zero, b_zero)
    else:
        y = _centred(op, a, a_zero, np.float64, -2) @ _centred(op, b, b_zero, np.float64, -1)
    factor = _spread(op, as_float(op, a_scale), a, -2) * _spread(op, as_float(op, b_scale), b, -1)
    y = as_dtype(op, y, np.float32) * (factor / _spread(op, as_float(op, y_scale), y, -2))
    return _quantised(op, y, _spread(op, y_zero, y, -2), y_zero.dtype)


@composite(fallback=lambda x, *_, **__: Type(np.int32, same_rank(x).shape))
def conv_integer(
    op: Builder,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    strides: Ints | None = None,
    pads: Any = None,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Value:
    """`conv(x - x_zero, w - w_zero)`, in int32."""
    x, w = _centred(op, x, x_zero, np.float64, 1), _centred(op, w, w_zero, np.float64, 0)
    y = op.conv(x, w, strides=strides, pads=pads, dilations=dilations, groups=groups)
    return op.cast(op.round(y), to=np.dtype(np.int32))


@composite(fallback=lambda x, *_, **__: Type(np.int32, same_rank(x).shape))
def convolve_integer(
    op: Builder,
    x: Value,
    w: Value,
    x_zero: Value,
    w_zero: Value,
    *,
    strides: Ints,
    pads: tuple[Ints, ...],
    dilations: Ints,
    groups: int = 1,
) -> Value:
    """`convolve(x - x_zero, w - w_zero)`, in int32. Zero points may be by image, and by filter."""
    x, w = _centred(op, x, x_zero, np.float64, 0), _centred(op, w, w_zero, np.float64, -1)
    window = {"strides": strides, "pads": pads, "dilations": dilations, "groups": groups}
    return op.cast(op.convolve(x, w, **window, exact=True), to=np.dtype(np.int32))


@composite(fallback=lambda *inputs, **_: Type(inputs[7].type.dtype, same_rank(inputs[0]).shape))
def qlinear_conv(
    op: Builder,
    *inputs: Value,
    strides: Ints | None = None,
    pads: Any = None,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Value:
    """A convolution of quantised tensors, quantised again.

    The inputs are x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero and perhaps a bias.
    """
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    window = {"strides": strides, "pads": pads, "dilations": dilations, "groups": groups}
    y = op.conv_integer(x, w, x_zero, w_zero, **window)
    y = y + along(op, bias[0], 1, y.rank) if bias else y
    y = as_dtype(op, y, np.float32) * _spread(op, x_scale * w_scale / y_scale, y, 1)
    return _quantised(op, y, _spread(op, y_zero, y, 1), y_zero.dtype)
