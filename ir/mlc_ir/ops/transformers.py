"""The parts of transformers that several formats, and several operators of one, have in common."""

from __future__ import annotations

from ..builder import Builder
from ..errors import MlcError
from ..graph import Value
from ..op import composite
from ..types import normal_axis
from .common import same_type
from .linear import like, widened


@composite()
def rms_norm(
    op: Builder, x: Value, scale: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Value:
    """Divides by the root mean square over `axis` and all later axes. It has the scale's dtype."""
    axes, wide = range(normal_axis(axis, x.rank), x.rank), widened(op, x)
    y = like(op, wide / op.sqrt(op.reduce_mean(wide * wide, axes=axes) + epsilon), scale or x)
    return y if scale is None else y * scale


@composite(fallback=same_type)
def rotary(op: Builder, x: Value, cos: Value, sin: Value, *, interleaved: bool = False) -> Value:
    """Turns the first 2n elements of the last axis in pairs, by angles of shape [..., n].

    A pair is elements i and i + n or, if `interleaved`, 2i and 2i + 1.
    """
    n = cos.shape[-1]
    if 2 * n > x.shape[-1]:
        raise MlcError(f"it cannot turn {n} pairs of {x.shape[-1]} elements")
    bounds = [(0, 2 * n, 2), (1, 2 * n, 2)] if interleaved else [(0, n, 1), (n, 2 * n, 1)]
    a, b = (op.slice(x, axis=-1, start=i, stop=j, step=step) for i, j, step in bounds)
    parts = [a * cos - b * sin, a * sin + b * cos]
    if interleaved:
        pairs = op.concat(*[op.reshape(part, shape=(*a.shape, 1)) for part in parts], axis=-1)
        parts = [op.reshape(pairs, shape=(*a.shape[:-1], 2 * n))]
    if 2 * n < x.shape[-1]:
        parts.append(op.slice(x, axis=-1, start=2 * n))
    return op.concat(*parts, axis=-1) if parts[1:] else parts[0]
