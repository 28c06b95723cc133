"""Casts to 8-bit floats, and of bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builder import Builder
from ..errors import MlcError
from ..graph import Value
from ..op import ELEMENTWISE, INLINE, composite, primitive
from ..types import Array, Type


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
    """`x` in the dtype of `like`. The attributes are those of `cast_float8`."""
    return convert(op, x, like.dtype, saturate=saturate, round_mode=round_mode)


def _bit_cast_type(x: Value, *, to: np.dtype[Any]) -> Type:
    if x.type.dtype is not None and x.dtype.itemsize != to.itemsize:
        raise MlcError(f"{x.dtype} and {to} differ in size")
    return Type(to, x.type.shape)


@primitive(ELEMENTWISE, infer=_bit_cast_type)
def bit_cast(x: Array, *, to: np.dtype[Any]) -> Array:
    """The same bits, read as the dtype `to`, which has the same size."""
    return x.view(np.uint8) != 0 if to.kind == "b" else x.view(to).copy()
