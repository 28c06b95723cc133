"""The logarithm of a softmax, and local response normalisation."""

from __future__ import annotations

import math

from ..builder import Builder
from ..graph import Value
from ..op import composite
from .common import as_dtype, as_float, same_type


@composite(fallback=same_type)
def log_softmax(op: Builder, x: Value, *, axis: int = -1) -> Value:
    """`log(softmax(x))`.

    The largest term is exactly 1. Leaving it out of the sum keeps the small ones.
    """
    shifted = as_float(op, x) - as_float(op, op.reduce_max(x, axes=(axis,)))
    top = op.cast(op.equal(shifted, 0), to=shifted.dtype)
    ties, rest = (op.reduce_sum(terms, axes=(axis,)) for terms in (top, op.exp(shifted) - top))
    return as_dtype(op, shifted - op.log1p(ties - 1 + rest), x.dtype)


@composite(fallback=same_type)
def lrn(
    op: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    """`x / (bias + alpha * s) ** beta`, where `s` is the mean square of `size` nearby channels."""
    wide = as_float(op, x)
    squares = op.reshape(wide * wide, shape=(*x.shape[:2], math.prod(x.shape[2:])))
    window = {"strides": (1,), "dilations": (1,), "pads": (((size - 1) // 2, size // 2),)}
    total = op.reshape(op.pool(squares, kind="sum", kernel=(size,), **window), shape=x.shape)
    return as_dtype(op, wide / (total * (alpha / size) + bias) ** beta, x.dtype)
