"""Ops that round floats to the levels of an integer type, and back."""

from __future__ import annotations

import numpy as np

from mlc_ir import Builder, Value

from .common import trailing


def fake_quant(
    op: Builder,
    x: Value,
    *limits: Value,
    num_bits: int,
    narrow_range: bool,
    min: float = 0,
    max: float = 0,
) -> Value:
    """The range is first shifted so that zero falls on a level."""
    low, high = (np.asarray(v, np.float32) for v in [v.array for v in limits] or (min, max))
    if not low.ndim and low == high == 0:
        return op.expand_to(op.const(0, x.dtype), op.shape(x))
    first, last = np.float32(narrow_range), np.float32(2**num_bits - 1)
    with np.errstate(all="ignore"):
        step, density = (high - low) / (last - first), (last - first) / (high - low)
        zero = np.floor(np.clip(first - low / step, first, last) + 0.5)
    low, high = (first - zero) * step, (last - zero) * step
    return op.floor((op.clip(x, low, high) - low) * density + (first - zero) + 0.5) * step


def quantize_and_dequantize(
    op: Builder,
    x: Value,
    low: Value,
    high: Value,
    bits: Value | None = None,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
    num_bits: int = 8,
    round_mode: str = "HALF_TO_EVEN",
) -> Value:
    """Zero stays a level, and the side that needs the larger step decides it."""
    levels = 2 ** ((bits.array.item() if bits else num_bits) - signed_input)
    first, last = narrow_range - levels if signed_input else 0, levels - 1
    if not range_given:
        axes = [each for each in range(x.rank) if each != axis]
        low, high = op.reduce_min(x, axes=axes), op.reduce_max(x, axes=axes)
    elif axis != -1:
        low, high = (trailing(op, bound, x.rank - axis) for bound in (low, high))
    below, above = (
        op.where(bound * level > 0, level / bound, float(np.finfo(x.dtype).max))
        for bound, level in ((low, first), (high, last))
    )
    by_low = below < above
    step = op.where(by_low, low / first, high / last)
    if range_given:
        low, high = op.where(by_low, low, step * first), op.where(by_low, step * last, high)
        x = op.maximum(op.minimum(x, high), low)
    scaled = x * op.minimum(below, above)
    return (op.floor(scaled + 0.5) if round_mode == "HALF_UP" else op.round(scaled)) * step
