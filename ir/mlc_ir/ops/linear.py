"""Matrix products, reductions, and the normalisations that are made of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..builder import Builder
from ..errors import MlcError
from ..graph import Value
from ..op import composite, primitive
from ..types import Array, Type, broadcast_shapes, is_known, normal_axis
from .elementwise import FLOATS, INTEGERS, NUMBERS, common_dtype
from .shapes import Ints, normal_axes, with_dim


def _matmul_type(a: Value, b: Value) -> Type:
    dtype = common_dtype(a, b, kinds=NUMBERS)
    inner = (a.dims[-1], b.dims[-min(2, b.rank)]) if a.rank and b.rank else (0, 1)
    if all(map(is_known, inner)) and inner[0] != inner[1]:
        raise MlcError(f"cannot multiply {a.type} by {b.type}")
    batch = broadcast_shapes([a.dims[:-2], b.dims[:-2]]) or ()
    return Type(dtype, (*batch, *a.dims[-2:-1], *b.dims[1:][-1:]))


@primitive(infer=_matmul_type)
def matmul(a: Array, b: Array) -> Array:
    """NumPy's `a @ b`: matrix products, whose leading axes broadcast."""
    if a.dtype.kind in "fV" and a.itemsize < 4:
        return np.matmul(a.astype(np.float32), b.astype(np.float32)).astype(a.dtype)
    return np.matmul(a, b)


@composite()
def gemm(
    op: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    """`alpha * a @ b + beta * c`, where `a` and `b` may be transposed first."""
    if trans_a and a.rank > 1:
        a = op.transpose(a, perm=(*range(a.rank - 2), a.rank - 1, a.rank - 2))
    y = a @ (op.transpose(b, perm=(1, 0)) if trans_b else b)
    y = _scaled(op, y, alpha)
    return y if c is None or beta == 0 else y + _scaled(op, c, beta)


def _scaled(op: Builder, x: Value, factor: float) -> Value:
    if x.dtype.kind in INTEGERS and factor % 1:
        return like(op, op.cast(x, to=np.dtype(np.float64)) * factor, x)
    return x if factor == 1 else x * factor


def reduced_type(x: Value, *, axes: Ints | None, keepdims: bool) -> Type:
    """`axes=None` reduces every axis, and `axes=()` none."""
    gone = range(x.rank) if axes is None else normal_axes(axes, x.rank)
    dims = [
        1 if axis in gone else d for axis, d in enumerate(x.dims) if keepdims or axis not in gone
    ]
    return Type(x.type.dtype, dims)


reduction = primitive(infer=reduced_type)


@reduction
def reduce_sum(x: Array, *, axes: Ints | None = None, keepdims: bool = True) -> Array:
    """The sum over `axes`: `None` is all of them, and `()` none. `keepdims` leaves sizes of 1."""
    wide = np.float64 if x.dtype.kind in "fV" else x.dtype
    return np.asarray(np.sum(x, axes, wide, keepdims=bool(keepdims))).astype(x.dtype)


@reduction
def reduce_prod(x: Array, *, axes: Ints | None = None, keepdims: bool = True) -> Array:
    """The product over `axes`, which are as for `reduce_sum`."""
    wide = np.float32 if x.dtype.kind in "fV" and x.itemsize < 4 else x.dtype
    return np.asarray(np.prod(x, axes, wide, keepdims=bool(keepdims))).astype(x.dtype)


def extreme(dtype: np.dtype[Any], sign: int) -> Any:
    """The lowest (-1) or highest (1) value of a dtype."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min
    return sign > 0 if dtype.kind == "b" else sign * np.inf


@reduction
def reduce_max(x: Array, *, axes: Ints | None = None, keepdims: bool = True) -> Array:
    """The maximum over `axes`, which are as for `reduce_sum`."""
    return np.max(x, axes, keepdims=bool(keepdims), initial=extreme(x.dtype, -1))


@reduction
def reduce_min(x: Array, *, axes: Ints | None = None, keepdims: bool = True) -> Array:
    """The minimum over `axes`, which are as for `reduce_sum`."""
    return np.min(x, axes, keepdims=bool(keepdims), initial=extreme(x.dtype, 1))


def widened(op: Builder, x: Value) -> Value:
    """`x` in at least float32, if it is a float: sums of float16 overflow."""
    narrow = x.dtype.kind in FLOATS and x.dtype.itemsize < 4
    return op.cast(x, to=np.dtype(np.float32)) if narrow else x


def like(op: Builder, x: Value, model: Value) -> Value:
    """`x` in the dtype of `model`."""
    return x if x.dtype == model.dtype else op.cast(x, to=model.dtype)


@composite(infer=reduced_type)
def reduce_mean(op: Builder, x: Value, *, axes: Ints | None = None, keepdims: bool = True) -> Value:
    """The mean over `axes`, which are as for `reduce_sum`."""
    count = x.size if axes is None else math.prod(x.shape[axis] for axis in axes)
    return like(op, op.reduce_sum(widened(op, x), axes=axes, keepdims=keepdims) / count, x)


def _softmax_type(x: Value, *, axis: int) -> Type:
    common_dtype(x, kinds=FLOATS)
    normal_axis(axis, x.rank)
    return x.type


@composite(infer=_softmax_type)
def softmax(op: Builder, x: Value, *, axis: int = -1) -> Value:
    """`exp(x)`, divided by its sum along `axis`."""
    wide = widened(op, x)
    e = op.exp(wide - op.reduce_max(wide, axes=(axis,)))
    return like(op, e / op.reduce_sum(e, axes=(axis,)), x)


@composite()
def layer_norm(
    op: Builder,
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Value:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, over `axis` and all later axes."""
    axes, wide = range(normal_axis(axis, x.rank), x.rank), widened(op, x)
    centred = wide - op.reduce_mean(wide, axes=axes)
    y = like(op, centred / op.sqrt(op.reduce_mean(centred * centred, axes=axes) + epsilon), x)
    y = y if scale is None else y * scale
    return y if bias is None else y + bias


@composite(infer=lambda x, *_, epsilon: x.type)
def batch_norm(
    op: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
) -> Value:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, with channels on axis 1."""
    wide, shape = widened(op, x), (-1, *[1] * (x.rank - 2))
    scale, bias, mean, variance = (
        op.reshape(like(op, v, wide), shape=shape) for v in (scale, bias, mean, variance)
    )
    factor = scale / op.sqrt(variance + epsilon)
    return like(op, wide * factor + (bias - mean * factor), x)


@composite()
def attention(
    op: Builder,
    q: Value,
    kt: Value,
    v: Value,
    mask: Value | None = None,
    *,
    scale: float = 1.0,
    nan_as_zero: bool = False,
) -> Value:
    """`softmax(q @ kt * scale + mask) @ v`. The keys come transposed: [..., depth, keys].

    With `nan_as_zero`, a query that may see no key gives zeros.
    """
    scores = q @ kt if scale == 1 else q @ kt * scale
    weights = op.softmax(scores if mask is None else scores + mask)
    return (op.where(op.is_nan(weights), 0, weights) if nan_as_zero else weights) @ v


@composite()
def attention_where(
    op: Builder,
    q: Value,
    kt: Value,
    v: Value,
    mask: Value,
    keep: Value,
    *,
    scale: float = 1.0,
    nan_as_zero: bool = False,
    hidden_as_zero: bool = False,
) -> Value:
    """`attention` in which a score is `mask` alone where `keep` is false.

    With `hidden_as_zero`, those keys get no weight, even from a query that sees no other.
    """
    weights = op.softmax(op.where(keep, q @ kt * scale, 0) + mask)
    weights = op.where(keep, weights, 0) if hidden_as_zero else weights
    return (op.where(op.is_nan(weights), 0, weights) if nan_as_zero else weights) @ v


def _resample_type(x: Value, indices: Value, weights: Value, *, axis: int) -> Type:
    common_dtype(indices, kinds=INTEGERS)
    common_dtype(x, weights, kinds=FLOATS)
    if indices.rank != 2 or indices.dims != weights.dims:
        raise MlcError("indices and weights must both have the shape [size, taps]")
    return with_dim(x, axis, indices.dims[0])


@primitive(infer=_resample_type)
def resample(x: Array, indices: Array, weights: Array, *, axis: int) -> Array:
    """One axis of a resize: `result[i]` is the sum of `x[indices[i, t]] * weights[i, t]`."""
    shape = (-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    taps = zip(indices.T, weights.T, strict=True)
    return np.asarray(sum(np.take(x, i, axis) * w.reshape(shape) for i, w in taps), x.dtype)
