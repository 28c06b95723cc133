"""Elementwise ops. Each branch is written so that a NaN passes through."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from mlc_ir import (
    COMMUTATIVE,
    ELEMENTWISE,
    INLINE,
    Array,
    Builder,
    MlcError,
    Type,
    Value,
    composite,
    primitive,
)

from .common import as_dtype, as_float, shaped_like

elementwise = composite(ELEMENTWISE)
variadic = composite(ELEMENTWISE, COMMUTATIVE)


@variadic
def sum_of(op: Builder, first: Value, *rest: Value) -> Value:
    return reduce(op.add, rest, first)


@variadic
def mean_of(op: Builder, first: Value, *rest: Value) -> Value:
    return reduce(op.add, rest, first) / (1 + len(rest))


@variadic
def max_of(op: Builder, first: Value, *rest: Value) -> Value:
    return reduce(op.maximum, rest, first)


@variadic
def min_of(op: Builder, first: Value, *rest: Value) -> Value:
    return reduce(op.minimum, rest, first)


@elementwise
def prelu(op: Builder, x: Value, slope: Value) -> Value:
    return op.where(x < 0, x * slope, x)


@elementwise
def elu(op: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return op.where(x < 0, op.expm1(x) * alpha, x)


@elementwise
def selu(op: Builder, x: Value, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Value:
    return op.elu(x, alpha=alpha) * gamma


@elementwise
def celu(op: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return op.where(x < 0, op.expm1(x / alpha) * alpha, x)


@elementwise
def softsign(op: Builder, x: Value) -> Value:
    return x / (op.abs(x) + 1)


@elementwise
def swish(op: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return x * op.sigmoid(x * alpha)


@elementwise
def thresholded_relu(op: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return op.where(x > alpha, x, 0)


@elementwise
def shrink(op: Builder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    wide = as_float(op, x)
    y = op.where(wide < -lambd, wide + bias, op.where(wide > lambd, wide - bias, 0))
    return as_dtype(op, y, x.dtype)


@composite(ELEMENTWISE, infer=shaped_like(bool))
def is_inf(
    op: Builder, x: Value, *, detect_negative: bool = True, detect_positive: bool = True
) -> Value:
    x = as_float(op, x)
    if detect_negative == detect_positive:
        return op.equal(op.abs(x), float("inf" if detect_positive else "nan"))
    return op.equal(x, float("inf" if detect_positive else "-inf"))


@primitive(ELEMENTWISE, infer=lambda x, *, to, **_: Type(to, x.type.shape))
def cast_float8(
    x: Array, *, to: np.dtype[Any], saturate: bool = True, round_mode: str = "up"
) -> Array:
    """Cast to an 8-bit float. e8m0 holds only a biased exponent, and 255 for NaN."""
    wide = x.astype(np.float64)
    if "e8m0" not in to.name:
        every = np.arange(256, dtype=np.uint8).view(to).astype(np.float64)
        largest = every[np.isfinite(every)].max() if saturate else np.inf
        return np.asarray(np.clip(wide, -largest, largest)).astype(to)
    fraction, exponent = np.frexp(np.abs(wide))
    rounds_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    code = np.where(np.isinf(wide), 255, np.where(wide == 0, 0, exponent + rounds_up + 126))
    code = np.clip(code, 0, 254 if saturate else 255)
    return np.where(np.isnan(wide), 255, code).astype(np.uint8).view(to)


def convert(op: Builder, x: Value, to: np.dtype[Any], **rounding: Any) -> Value:
    """ONNX's Cast, as one node."""
    return op.cast_float8(x, to=to, **rounding) if "float8" in to.name else op.cast(x, to=to)


@composite(INLINE, fallback=lambda x, like, **_: Type(like.type.dtype, x.type.shape))
def cast_like(
    op: Builder, x: Value, like: Value, *, saturate: bool = True, round_mode: str = "up"
) -> Value:
    return convert(op, x, like.dtype, saturate=saturate, round_mode=round_mode)


def _bit_cast_type(x: Value, *, to: np.dtype[Any]) -> Type:
    if x.type.dtype is not None and x.dtype.itemsize != to.itemsize:
        raise MlcError(f"{x.dtype} and {to} differ in size")
    return Type(to, x.type.shape)


@primitive(ELEMENTWISE, infer=_bit_cast_type)
def bit_cast(x: Array, *, to: np.dtype[Any]) -> Array:
    return x.view(np.uint8) != 0 if to.kind == "b" else x.view(to).copy()
