"""Casts between float32 and the floats of 16 bits, in integers, which every CPU has."""

from __future__ import annotations

import numpy as np

from .code import F16, F32, Dtype, Val

U16, U32 = np.dtype(np.uint16), np.dtype(np.uint32)
INFINITY = 0x7F800000
REBIAS = 112 << 23  # between the exponents of float16 and float32
LEAST_NORMAL, TOO_LARGE = 113 << 23, 143 << 23  # for float16, as bits of float32


def is_short(dtype: Dtype) -> bool:
    return dtype.itemsize == 2 and dtype.name in ("float16", "bfloat16")


def widened(x: Val) -> Val:
    k, bits = x.code, x.convert("bitcast", U16).convert("zext", U32)
    if x.dtype != F16:
        return (bits << 16).convert("bitcast", F32)
    size = ((bits & 0x7FFF) << 13) + REBIAS
    tiny = ((bits & 0x3FF).convert("sitofp", F32) * 2.0**-24).convert("bitcast", U32)
    size = k.select(size < LEAST_NORMAL, tiny, k.select(size < TOO_LARGE, size, size + REBIAS))
    return (size | (bits & 0x8000) << 16).convert("bitcast", F32)


def _without(bits: Val, count: int) -> Val:
    """The lowest bits rounded off, with ties to even."""
    return bits + ((1 << count - 1) - 1) + (bits >> count & 1) >> count


def narrowed(x: Val, to: Dtype) -> Val:
    k, bits = x.code, x.convert("bitcast", U32)
    size = bits & 0x7FFFFFFF
    if to == F16:
        # The last place of 0.5 is 2^-24, so adding that rounds what is less than a normal float16.
        tiny = (size.convert("bitcast", F32) + 0.5).convert("bitcast", U32) - 0x3F000000
        short = k.select(size < LEAST_NORMAL, tiny, k.min(_without(size - REBIAS, 13), 0x7C00))
    else:
        short = _without(size, 16)
    short = k.select(size > INFINITY, 0x7E00 if to == F16 else 0x7FC0, short) | bits >> 16 & 0x8000
    return short.convert("trunc", U16).convert("bitcast", to)
