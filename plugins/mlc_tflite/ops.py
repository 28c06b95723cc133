"""The ops that only TFLite needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlc_ir import INLINE, Array, Builder, Type, Value, composite, primitive


def _stated_types(*_: Any, results: tuple[Any, ...], **__: Any) -> list[Type]:
    return [Type(dtype, dims) for dtype, dims in results]


@composite(INLINE, fallback=_stated_types)
def tflite_operator(
    op: Builder, *inputs: Value, kind: str, options: dict[str, Any], results: tuple[Any, ...]
) -> list[Value]:
    """A TFLite operator that waits for sizes or constants. `results` are dtypes and shapes."""
    from .operators import translate

    return translate(op, kind, inputs, options)


@composite(INLINE, infer=lambda x, **_: x.type)
def dynamic_range(op: Builder, x: Value, *, width: int = 0, asymmetric: bool = False) -> Value:
    """`x` rounded to 8 bits, with a scale for each run of `width` elements, or each batch item."""
    if not x.size:
        return x
    rows = op.reshape(x, shape=(-1, width) if width else (x.shape[0], -1))
    if asymmetric:
        low = op.minimum(op.reduce_min(rows, axes=(1,)), 0)
        scale = (op.relu(op.reduce_max(rows, axes=(1,))) - low) / 255
    else:
        scale = op.reduce_max(op.abs(rows), axes=(1,)) / 127
    scale = op.where(op.equal(scale, 0), 1, scale)
    steps, zero, int8 = op.round(rows / scale), None, np.dtype(np.int8)
    if asymmetric:
        zero = -128 - op.round(low / scale)
        steps, zero = op.clip(steps + zero, -128, 127), op.cast(zero, to=int8)
    factors = [each and op.reshape(each, shape=(-1,)) for each in (scale, zero)]
    rounded = op.dequantize_linear(op.cast(steps, to=int8), *factors, axis=0)
    return op.reshape(rounded, shape=x.shape)


def _spectrum_type(x: Value, *, lengths: tuple[int, int]) -> Type:
    dims = x.type.shape and (*x.dims[:-2], lengths[0], lengths[1] // 2 + 1)
    return Type(np.complex64, dims)


@primitive(infer=_spectrum_type)
def rfft2d(x: Array, *, lengths: tuple[int, int]) -> Array:
    """The Fourier transform over the last two axes, which are cropped or padded to `lengths`."""
    return np.fft.rfft2(x.astype(np.float64), lengths).astype(np.complex64)


@primitive(infer=lambda x: [Type(np.zeros((), x.dtype).real.dtype, x.type.shape)] * 3)
def complex_parts(x: Array) -> tuple[Array, Array, Array]:
    """The real part, the imaginary part and the magnitude."""
    return x.real.copy(), x.imag.copy(), np.abs(x)


def _kept_types(*_: Value, most: int) -> list[Type]:
    return [Type(np.int32, (most,)), Type(np.float32, (most,)), Type(np.int32, ())]


@primitive(infer=_kept_types)
def padded_suppression(
    boxes: Array, scores: Array, overlap: Array, lowest: Array, sigma: Array, *, most: int
) -> tuple[Array, Array, Array]:
    """The indices and scores of the boxes that stay, padded with zeros to `most`, and their count.

    A box goes if it overlaps a better one by `overlap`. Otherwise a `sigma` lowers its score.
    """
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, scores = (high - low).prod(1), scores.copy()
    kept, kept_scores, count = np.zeros(most, np.int32), np.zeros(most, np.float32), 0
    left = np.flatnonzero(scores > lowest.item())
    while count < most and len(left):
        best = left[scores[left].argmax()]
        kept[count], kept_scores[count], count = best, scores[best], count + 1
        sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
        shared = np.maximum(sides, 0).prod(1)
        share = np.nan_to_num(shared / (areas[best] + areas[left] - shared))
        if sigma.item() > 0:
            scores[left] *= np.exp(-0.5 / sigma.item() * share * share)
        left = left[(left != best) & (share < overlap.item()) & (scores[left] > lowest.item())]
    return kept, kept_scores, np.array(count, np.int32)
