"""Elementwise composites."""

from __future__ import annotations

import math

from ..builder import Builder
from ..graph import Value
from ..op import ELEMENTWISE, INLINE, composite
from .elementwise import FLOATS, NUMBERS, broadcasting

activation = composite(ELEMENTWISE, infer=broadcasting(FLOATS))


@composite(INLINE, infer=lambda x: x.type, evaluate=lambda x: x)
def identity(op: Builder, x: Value) -> Value:
    """`x` itself."""
    return x


@composite(ELEMENTWISE, infer=broadcasting(NUMBERS))
def relu(op: Builder, x: Value) -> Value:
    """`max(x, 0)`."""
    return op.maximum(x, 0)


@composite(ELEMENTWISE, infer=broadcasting(NUMBERS))
def clip(op: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """`x`, held between `low` and `high`."""
    x = x if low is None else op.maximum(x, low)
    return x if high is None else op.minimum(x, high)


@activation
def reciprocal(op: Builder, x: Value) -> Value:
    """`1 / x`."""
    return 1 / x


@activation
def leaky_relu(op: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    """`x`, or `alpha * x` where it is negative."""
    return op.maximum(x, x * alpha) if 0 < alpha <= 1 else op.where(x < 0, x * alpha, x)


@activation
def softplus(op: Builder, x: Value) -> Value:
    """`log(1 + exp(x))`."""
    return op.maximum(x, 0) + op.log1p(op.exp(-op.abs(x)))


@activation
def mish(op: Builder, x: Value) -> Value:
    """`x * tanh(softplus(x))`, from one exponential. Past the bound the factor rounds to 1."""
    e = op.exp(op.minimum(x, 20 if x.dtype.itemsize > 2 else 5))
    n = e * (e + 2)
    return x * (n / (n + 2))


@activation
def silu(op: Builder, x: Value) -> Value:
    """`x * sigmoid(x)`."""
    return x / (1 + op.exp(-x))


@activation
def hard_sigmoid(op: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    """`clip(alpha * x + beta, 0, 1)`."""
    return op.clip(x * alpha + beta, 0, 1)


@activation
def hard_swish(op: Builder, x: Value) -> Value:
    """`x * clip(x / 6 + 0.5, 0, 1)`."""
    return x * op.hard_sigmoid(x, alpha=1 / 6)


@activation
def gelu(op: Builder, x: Value, *, approximate: str = "none") -> Value:
    """`x * (1 + erf(x / sqrt(2))) / 2`, or with `approximate="tanh"` its usual approximation."""
    if approximate != "tanh":
        return x * 0.5 * (op.erf(x * math.sqrt(0.5)) + 1)
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
    scale = -2 * math.sqrt(2 / math.pi)
    return x / (1 + op.exp(x * (x * x * (0.044715 * scale) + scale)))


@composite(ELEMENTWISE)
def prelu(op: Builder, x: Value, slope: Value) -> Value:
    """`x`, or `slope * x` where it is negative."""
    return op.where(x < 0, x * slope, x)


@composite(ELEMENTWISE)
def elu(op: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    """`x`, or `alpha * (exp(x) - 1)` where it is negative."""
    return op.where(x < 0, op.expm1(x) * alpha, x)


@composite(ELEMENTWISE)
def selu(op: Builder, x: Value, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Value:
    """`gamma * elu(x, alpha)`."""
    return op.elu(x, alpha=alpha) * gamma


@composite(ELEMENTWISE)
def softsign(op: Builder, x: Value) -> Value:
    """`x / (abs(x) + 1)`."""
    return x / (op.abs(x) + 1)
