"""Normalisations, and the pools and convolutions that the core ones do not cover."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mlc_ir import INLINE, Array, Builder, Type, Value, composite, normal_axis, primitive

from .common import Ints, along, as_dtype, as_float, same_rank, same_type

shape_keeping = composite(fallback=same_type)


@shape_keeping
def hardmax(op: Builder, x: Value, *, axis: int = -1) -> Value:
    """1 at the first maximum along `axis`, and 0 elsewhere."""
    positions = along(op, op.arange(0, x.shape[axis], 1), normal_axis(axis, x.rank), x.rank)
    return op.cast(op.equal(positions, op.arg_max(x, axis=axis)), to=x.dtype)


@shape_keeping
def lp_normalization(op: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    """`x`, divided by its L1 or L2 norm along `axis`."""
    (norm,) = op.emit(f"reduce_l{p}", [x], {"axes": (axis,)})
    return x / op.where(op.equal(norm, 0), 1, norm)


@shape_keeping
def group_norm(
    op: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    """Normalises each group of channels of each image.

    `scale` and `bias` hold a value for each channel or, as in opset 18, for each group.
    """
    rows = op.reshape(x, shape=(x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups))
    y = op.reshape(op.layer_norm(rows, epsilon=epsilon), shape=x.shape)
    if scale.size != x.shape[1]:
        groups = op.arange(0, x.shape[1], 1) / (x.shape[1] // num_groups)
        scale, bias = op.gather(scale, groups), op.gather(bias, groups)
    return y * along(op, scale, 1, x.rank) + along(op, bias, 1, x.rank)


@shape_keeping
def instance_norm(
    op: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    """Normalises each channel of each image, then scales and shifts it."""
    return op.group_norm(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@composite(infer=lambda x, scale, bias, mean, variance, **_: [x.type, mean.type, variance.type])
def batch_norm_training(
    op: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 1,
) -> list[Value]:
    """`batch_norm` by the batch's own statistics, and the updated mean and variance."""
    wide, over = as_float(op, x), {"axes": (0, *range(2, x.rank)), "keepdims": False}
    new_mean = op.reduce_mean(wide, **over)
    centred = wide - along(op, new_mean, 1, x.rank)
    new_variance = op.reduce_mean(centred * centred, **over)
    pairs = ((mean, new_mean), (variance, new_variance))
    moved = [old * momentum + as_dtype(op, new, old.dtype) * (1 - momentum) for old, new in pairs]
    return [op.batch_norm(x, scale, bias, new_mean, new_variance, epsilon=epsilon), *moved]


@composite(INLINE)
def global_pool(op: Builder, x: Value, *, kind: str) -> list[Value]:
    """The reduction named `kind`, over all but the first two axes."""
    return op.emit(kind, [x], {"axes": range(2, x.rank)})


@composite()
def global_lp_pool(op: Builder, x: Value, *, p: int = 2) -> Value:
    """The Lp norm over all but the first two axes."""
    total = op.global_pool(op.abs(as_float(op, x)) ** p, kind="reduce_sum")
    return as_dtype(op, total ** (1 / p), x.dtype)


@composite(fallback=same_rank)
def lp_pool(
    op: Builder,
    x: Value,
    *,
    kernel: Ints,
    strides: Ints | None = None,
    pads: Any = None,
    dilations: Ints | None = None,
    ceil_mode: bool = False,
    p: int = 2,
) -> Value:
    """The Lp norm of each window of [batch, channels, *spatial]."""
    window = {"kernel": kernel, "strides": strides, "pads": pads, "dilations": dilations}
    total = op.sum_pool(op.abs(as_float(op, x)) ** p, ceil_mode=ceil_mode, **window)
    return as_dtype(op, total ** (1 / p), x.dtype)


@primitive(infer=lambda x, y, **_: Type(np.int64, y.type.shape))
def pool_positions(
    x: Array, y: Array, *, kernel: Ints, strides: Ints, before: Ints, dilations: Ints, order: str
) -> Array:
    """The flat index in `x` of each window's maximum `y`. `order` is that of the spatial axes."""
    found, sizes = np.full(y.shape, -1, np.int64), x.shape[2:]
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(sizes))
    for tap in np.ndindex(*kernel):
        axes = zip(np.indices(y.shape[2:]), strides, tap, dilations, before, strict=True)
        at = [grid * stride + t * dilation - pad for grid, stride, t, dilation, pad in axes]
        inside = np.all([(i >= 0) & (i < size) for i, size in zip(at, sizes, strict=True)], 0)
        seen = x[(..., *[i * inside for i in at])]
        flat = np.ravel_multi_index(at, sizes, "clip", order)  # type: ignore[call-overload]
        is_first = inside & (found < 0) & ((seen == y) | (seen != seen))
        found = np.where(is_first, planes * math.prod(sizes) + flat, found)
    return found


@composite(fallback=lambda x, **_: [same_rank(x), Type(np.int64, same_rank(x).shape)])
def max_pool_with_indices(
    op: Builder,
    x: Value,
    *,
    kernel: Ints,
    strides: Ints | None = None,
    pads: Any = None,
    dilations: Ints | None = None,
    ceil_mode: bool = False,
    storage_order: int = 0,
) -> list[Value]:
    """`max_pool`, and the flat index in `x` of each maximum."""
    ones = (1,) * len(kernel)
    window = {"kernel": kernel, "strides": strides or ones, "dilations": dilations or ones}
    y = op.max_pool(x, pads=pads, ceil_mode=ceil_mode, **window)
    if isinstance(pads, str):
        axes = zip(x.shape[2:], y.shape[2:], *window.values(), strict=True)
        totals = [max((out - 1) * s + (k - 1) * d + 1 - size, 0) for size, out, k, s, d in axes]
        before = [(total + (pads == "same_lower")) // 2 for total in totals]
    else:
        before = [pad[0] for pad in pads] if pads else [0] * len(kernel)
    return [y, op.pool_positions(x, y, before=before, order="CF"[storage_order], **window)]


@composite(fallback=same_rank)
def max_unpool(
    op: Builder,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel: Ints,
    strides: Ints | None = None,
    pads: Any = None,
) -> Value:
    """Zeros, with `x` at the `indices` that `max_pool_with_indices` gave."""
    rank = len(kernel)
    axes = zip(x.shape[2:], kernel, strides or [1] * rank, pads or [()] * rank, strict=True)
    shape = [*x.shape[:2], *[(size - 1) * s + k - sum(pad) for size, k, s, pad in axes]]
    shape = output_shape.array.tolist() if output_shape else shape
    zeros = op.broadcast(op.const(0, x.dtype), shape=(math.prod(shape),))
    flat = (op.reshape(value, shape=(-1,)) for value in (indices, x))
    return op.reshape(op.scatter_elements(zeros, *flat), shape=shape)


@composite(INLINE, fallback=same_rank)
def conv_transpose_to(
    op: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    strides: Ints | None = None,
    pads: Any = None,
    dilations: Ints | None = None,
    groups: int = 1,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
) -> Value:
    """ConvTranspose, whose pads may follow from the size that its result must have."""
    rank = len(output_padding or strides or w.dims[2:])
    extra, steps = output_padding or (0,) * rank, strides or (1,) * rank
    if output_shape or isinstance(pads, str):
        sizes = x.shape[2:]
        wanted = output_shape or [size * step for size, step in zip(sizes, steps, strict=True)]
        axes = zip(
            sizes, steps, w.shape[2:], dilations or [1] * rank, extra, wanted[-rank:], strict=True
        )
        totals = [(size - 1) * s + (k - 1) * d + 1 + e - out for size, s, k, d, e, out in axes]
        befores = [max(total + (pads != "same_upper"), 0) // 2 for total in totals]
        pads = [(before, total - before) for before, total in zip(befores, totals, strict=True)]
    pads = [(a, b - e) for (a, b), e in zip(pads or [(0, 0)] * rank, extra, strict=True)]
    window = {"strides": strides, "pads": pads, "dilations": dilations, "groups": groups}
    return op.conv_transpose(x, w, bias, **window)
