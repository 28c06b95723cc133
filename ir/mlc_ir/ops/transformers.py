"""The parts of transformers that several formats, and several operators of one, have in common."""

from __future__ import annotations

import numpy as np

from ..builder import Builder
from ..errors import MlcError
from ..graph import Value
from ..op import IMPURE, composite, primitive
from ..types import Array, Type, normal_axis
from .common import along, as_dtype, require, same_type
from .elementwise import common_dtype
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


def _extended_type(past: Value, new: Value, starts: Value, *, length: int) -> Type:
    batch, heads, _, size = new.dims
    require(past, batch, heads, None, size)
    if past.shape[2] > length:
        raise MlcError(f"a cache of {past.shape[2]} entries does not fit in {length}")
    return Type(common_dtype(past, new), (batch, heads, length, size))


@composite(infer=_extended_type)
def extend_cache(op: Builder, past: Value, new: Value, starts: Value, *, length: int) -> Value:
    """Along axis 2: `past` up to each batch entry's start, then `new`, then zeros to `length`."""
    (batch, heads, steps, size), zero = new.shape, op.const(0, new.dtype)
    offsets = along(op, op.arange(0, length, 1), 2, 4) - along(
        op, as_dtype(op, starts, np.int64), 0, 4
    )
    if steps > 1:
        planes = op.reshape(op.arange(0, batch * heads, 1), shape=(batch, heads, 1))
        rows = op.reshape(op.clip(offsets, 0, steps - 1), shape=(batch, 1, length))
        new = op.gather(op.reshape(new, shape=(batch * heads * steps, size)), planes * steps + rows)
    y = op.where(offsets < steps, new, zero)
    room = ((0, 0), (0, 0), (0, length - past.shape[2]), (0, 0))
    return op.where(offsets < 0, op.pad(past, pads=room) if past.shape[2] else zero, y)


@primitive(IMPURE, infer=lambda buffer, x, *, axis: x.type)
def store(buffer: Array, x: Array, *, axis: int) -> Array:
    """Writes `x` over the start of `buffer`, along an axis. Only streams add it."""
    part = buffer[(slice(None),) * axis + (slice(x.shape[axis]),)]
    part[...] = x
    return part
