"""Fourier transforms and mel filters. A last axis of 2 holds real and imaginary parts."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builder import Builder
from ..errors import MlcError
from ..graph import Value
from ..op import composite, primitive
from ..types import Array, Type, normal_axis
from .common import along, same_rank, scalar


def _dft_type(
    x: Value,
    length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: bool,
    onesided: bool,
) -> Type:
    if not x.type.is_static or any(value and value.const is None for value in (length, axis)):
        return same_rank(x)
    shape, at = list(x.shape), normal_axis(scalar(axis) if axis else -2, x.rank)
    if shape[-1] not in (1, 2) or at == x.rank - 1:
        raise MlcError(f"{x.type} holds no real or complex signal on axis {at}")
    is_real = inverse and onesided
    size = scalar(length) if length else 2 * (shape[at] - 1) if is_real else shape[at]
    if size < 1:
        raise MlcError("its length must be positive")
    shape[at], shape[-1] = size // 2 + 1 if onesided and not inverse else size, 1 if is_real else 2
    return Type(x.dtype, shape)


@primitive(infer=_dft_type)
def dft(
    x: Array,
    length: Array | None = None,
    axis: Array | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Array:
    """ONNX's DFT: the discrete Fourier transform. The last axis holds real and imaginary parts."""
    size, at = None if length is None else length.item(), -2 if axis is None else axis.item()
    parts: Array = x.astype(np.float64 if x.itemsize == 8 else np.float32)
    signal = parts[..., 0] + 1j * (parts[..., 1] if x.shape[-1] == 2 else 0)
    if inverse and onesided:
        return np.fft.irfft(signal, size, at % x.ndim)[..., None].astype(x.dtype)
    y = (np.fft.ifft if inverse else np.fft.fft)(signal, size, at % x.ndim)
    if x.shape[-1] == 1 and not inverse:
        # A negative sum has the phase +pi, but atan2 as PyTorch exports it gives -pi for an exact
        # zero, which distorts vocoders. Runtimes escape by rounding; this is far less than that.
        sums = np.moveaxis(y, at % x.ndim, 0)[:1]
        sums.imag = np.where(sums.real < 0, sums.real * -(2.0**-60), sums.imag)
        # Likewise a bin that cancels exactly, for which that atan2 gives NaN.
        y = np.where(y == 0, np.abs(y).max(at % x.ndim, keepdims=True) * 2.0**-60, y)
    y = np.take(y, np.arange(y.shape[at % x.ndim] // 2 + 1), at % x.ndim) if onesided else y
    return np.stack([y.real, y.imag], -1).astype(x.dtype)


@composite(fallback=lambda x, *_, **__: Type(x.type.dtype, [None] * 4))
def stft(
    op: Builder,
    x: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: bool = True,
) -> Value:
    """ONNX's STFT: the Fourier transform of each frame of a signal.

    A real signal may lack its last axis, as PyTorch exports it.
    """
    x = op.unsqueeze(x, axes=(2,)) if x.rank == 2 else x
    size = length.array.item() if length else window.size if window else x.shape[1]
    starts = op.arange(0, x.shape[1] - size + 1, step.array.item())
    frames = op.gather(x, along(op, starts, 0, 2) + op.arange(0, size, 1), axis=1)
    return op.dft(frames * along(op, window, 2, 4) if window else frames, onesided=onesided)


def _mel_type(bins: Value, length: Value, *_: Value, output_datatype: Any) -> Type:
    rows = None if length.const is None else max(scalar(length) // 2 + 1, 0)
    return Type(output_datatype, (rows, scalar(bins) and max(scalar(bins), 0)))


@primitive(infer=_mel_type)
def mel_weight_matrix(
    bins: Array, length: Array, rate: Array, low: Array, high: Array, *, output_datatype: Any
) -> Array:
    """ONNX's MelWeightMatrix.

    Triangles whose corners are evenly spaced in mels, and rounded down to whole bins.
    """
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bins.item() + 2, endpoint=False)
    corners = (length + 1) * 700 * np.expm1(mels.reshape(-1)) // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    at = np.arange(length.item() // 2 + 1)[:, None]
    slopes = np.where(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
    return np.where(at == peak, 1, np.fmax(slopes, 0)).astype(output_datatype)
