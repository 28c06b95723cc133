"""Elementwise ops. Each branch is written so that a NaN passes through."""

from __future__ import annotations

from functools import reduce

from mlc_ir import (
    COMMUTATIVE,
    ELEMENTWISE,
    Builder,
    Value,
    composite,
)

from .common import as_dtype, as_float, shaped_like

elementwise = composite(ELEMENTWISE)
variadic = composite(ELEMENTWISE, COMMUTATIVE)


@variadic
def sum_of(op: Builder, first: Value, *rest: Value) -> Value:
    """The sum of the operands."""
    return reduce(op.add, rest, first)


@variadic
def mean_of(op: Builder, first: Value, *rest: Value) -> Value:
    """The mean of the operands."""
    return reduce(op.add, rest, first) / (1 + len(rest))


@variadic
def max_of(op: Builder, first: Value, *rest: Value) -> Value:
    """The largest of the operands."""
    return reduce(op.maximum, rest, first)


@variadic
def min_of(op: Builder, first: Value, *rest: Value) -> Value:
    """The smallest of the operands."""
    return reduce(op.minimum, rest, first)


@elementwise
def celu(op: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    """`x`, or `alpha * (exp(x / alpha) - 1)` where it is negative."""
    return op.where(x < 0, op.expm1(x / alpha) * alpha, x)


@elementwise
def swish(op: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    """`x * sigmoid(alpha * x)`."""
    return x * op.sigmoid(x * alpha)


@elementwise
def thresholded_relu(op: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    """`x` where it is above `alpha`, and 0 elsewhere."""
    return op.where(x > alpha, x, 0)


@elementwise
def shrink(op: Builder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    """0 within `lambd` of zero. Beyond that, `x` moved toward zero by `bias`."""
    wide = as_float(op, x)
    y = op.where(wide < -lambd, wide + bias, op.where(wide > lambd, wide - bias, 0))
    return as_dtype(op, y, x.dtype)


@composite(ELEMENTWISE, infer=shaped_like(bool))
def is_inf(
    op: Builder, x: Value, *, detect_negative: bool = True, detect_positive: bool = True
) -> Value:
    """Whether an element is an infinity of a sign that is asked for."""
    x = as_float(op, x)
    if detect_negative == detect_positive:
        return op.equal(op.abs(x), float("inf" if detect_positive else "nan"))
    return op.equal(x, float("inf" if detect_positive else "-inf"))
