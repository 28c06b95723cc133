"""Elementwise ops."""

from __future__ import annotations

import functools
import math

import numpy as np

from mlc_ir import Builder, Value

from .common import Rule, cast, trailing


def rounding(name: str) -> Rule:
    return lambda op, x: op.emit(name, [x]) if x.dtype.kind == "f" else x


def rsqrt(op: Builder, x: Value) -> Value:
    return op.reciprocal(op.sqrt(x))


def square(op: Builder, x: Value) -> Value:
    return x * x


def squared_difference(op: Builder, x: Value, y: Value) -> Value:
    return square(op, x - y)


def add_all(op: Builder, *terms: Value) -> Value:
    return functools.reduce(op.add, terms)


def bias_add(op: Builder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return x + (trailing(op, bias, x.rank - 1) if data_format == "NCHW" else bias)


def floor_div(op: Builder, x: Value, y: Value) -> Value:
    quotient = x / y
    if x.dtype.kind == "f":
        return op.floor(quotient)
    return op.where(op.equal(op.mod(x, y), op.fmod(x, y)), quotient, quotient - 1)


def truncate_div(op: Builder, x: Value, y: Value) -> Value:
    quotient = x / y
    if x.dtype.kind != "f":
        return quotient
    return op.where(quotient < 0, op.ceil(quotient), op.floor(quotient))


def zero_where_zero(operand: int, formula: Rule) -> Rule:
    """`formula`, but 0 wherever this operand is, even if the other is not finite."""
    return lambda op, *xy: op.where(op.equal(xy[operand], 0), 0, formula(op, *xy))


def clip(op: Builder, x: Value, low: Value, high: Value) -> Value:
    if low.const is not None and high.const is not None and (low.const <= high.const).all():
        return op.clip(x, low, high)
    return op.maximum(op.minimum(x, high), low)


def leaky_relu(op: Builder, x: Value, *, alpha: float) -> Value:
    return op.leaky_relu(x, alpha=alpha)


def selu(op: Builder, x: Value) -> Value:
    return op.selu(x, alpha=1.6732632423543772, gamma=1.0507009873554805)


def is_finite(op: Builder, x: Value) -> Value:
    return op.abs(x) < math.inf


def is_inf(op: Builder, x: Value) -> Value:
    return op.equal(op.abs(x), math.inf)


def equal(op: Builder, x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    """Python's `==` gives one False for shapes that do not broadcast."""
    if not incompatible_shape_error and () not in (x.type.shape, y.type.shape):
        pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
        if any(a != b and 1 not in (a, b) for a, b in pairs):
            return op.const(False)
    return op.equal(x, y)


def not_equal(op: Builder, x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    return op.logical_not(equal(op, x, y, incompatible_shape_error=incompatible_shape_error))


def approximate_equal(op: Builder, x: Value, y: Value, *, tolerance: float) -> Value:
    return op.abs(x - y) < tolerance


def shift(name: str) -> Rule:
    """The count is clamped to the width of the dtype."""
    return lambda op, x, y: op.emit(name, [x, op.clip(y, 0, 8 * x.dtype.itemsize - 1)])


def select_rows(op: Builder, condition: Value, x: Value, y: Value) -> Value:
    """A condition of rank 1 chooses whole rows."""
    return op.where(trailing(op, condition, x.rank) if condition.rank == 1 else condition, x, y)


def bucketize(op: Builder, x: Value, *, boundaries: tuple[float, ...]) -> Value:
    x = x if x.dtype.kind == "f" else cast(op, x, np.float32)
    below = op.unsqueeze(x, axes=(-1,)) < np.array(boundaries, x.dtype)
    return op.reduce_sum(cast(op, op.logical_not(below), np.int32), axes=(-1,), keepdims=False)


def cross(op: Builder, a: Value, b: Value) -> Value:
    def turned(x: Value, by: int) -> Value:
        return op.gather(x, np.roll(np.arange(3), -by), axis=-1)

    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)
