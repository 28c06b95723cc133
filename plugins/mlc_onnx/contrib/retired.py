"""ONNX's early experiments, which it dropped and ONNX Runtime still runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mlc_ir import Builder, Value


def image_scaler(op: Builder, x: Value, *, scale: float = 1.0, bias: Any = (0,)) -> Value:
    return x * scale + op.reshape(op.const(bias, x.dtype), shape=(-1, 1, 1))


def crop(op: Builder, x: Value, *, border: tuple[int, ...], scale: Any = None) -> Value:
    """`border` is left, top, right and bottom. `scale`, if given, is the height and the width."""
    left, top, right, bottom = border
    stops = (top + scale[0], left + scale[1]) if scale else (-bottom or None, -right or None)
    rows = op.slice(x, axis=2, start=top, stop=stops[0])
    return op.slice(rows, axis=3, start=left, stop=stops[1])


def standardise(
    op: Builder, x: Value, *, across_channels: int = 0, normalize_variance: int = 1
) -> Value:
    axes = (1, 2, 3) if across_channels else (2, 3)
    x = x - op.reduce_mean(x, axes=axes)
    return x / op.sqrt(op.reduce_mean(x * x, axes=axes)) if normalize_variance else x


SPELLINGS: dict[str, Callable[..., Any]] = {
    "Affine": lambda op, x, *, alpha=1.0, beta=0.0: x * alpha + beta,
    "Crop": crop,
    "DynamicSlice": lambda op, x, starts, ends, axes=None: op.slice_by(x, starts, ends, axes),
    "ImageScaler": image_scaler,
    "MeanVarianceNormalization": standardise,
    "ParametricSoftplus": lambda op, x, *, alpha, beta: op.softplus(x * beta) * alpha,
    "Scale": lambda op, x, *, scale=1.0: x * scale,
    "ScaledTanh": lambda op, x, *, alpha, beta: op.tanh(x * beta) * alpha,
}
