"""Products, convolutions, pools, resizes and normalisations. Images are channels-last."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, Value

from .common import DTypes, activated, as_dtype, ints, positions

Ints = Sequence[int]
PADS = {"SAME": "same_upper", "VALID": None}


def channels_first(op: Builder, x: Value) -> Value:
    return op.move_axis(x, source=-1, to=1)


def channels_last(op: Builder, x: Value) -> Value:
    return op.move_axis(x, source=1, to=-1)


def _transposed(op: Builder, w: Value, perm: Ints) -> Value:
    """Quantised weights are moved as they are stored, so that the layer reads them directly."""
    node = w.made_by("dequantize_linear")
    if not node or node.attrs["block_size"] or node.operands[0].const is None:
        return op.transpose(w, perm=perm)
    stored, *parameters = node.operands
    moved = np.ascontiguousarray(stored.array.transpose(perm))
    return op.dequantize_linear(moved, *parameters, axis=perm.index(node.attrs["axis"]))


def _fully_connected(
    op: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    fused_activation_function: str = "NONE",
    keep_num_dims: bool = False,
    weights_format: str = "DEFAULT",
) -> Value:
    if weights_format != "DEFAULT":
        raise MlcError(f"weights in the format {weights_format} are not supported")
    _, depth = w.shape
    if not keep_num_dims and (x.rank != 2 or x.dims[1] != depth):
        x = op.reshape(x, shape=(-1, depth))
    if bias and bias.rank != 1:
        bias = op.reshape(bias, shape=(-1,))
    y = op.gemm(x, as_dtype(op, w, x.dtype), bias and as_dtype(op, bias, x.dtype), trans_b=True)
    return activated(op, y, fused_activation_function)


def _batch_matmul(
    op: Builder, a: Value, b: Value, *, adj_x: bool = False, adj_y: bool = False
) -> Value:
    def flipped(x: Value) -> Value:
        return _transposed(op, x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))

    return op.matmul(flipped(a) if adj_x else a, flipped(b) if adj_y else b)


def _convolution(weight_axes: Ints) -> Callable[..., Value]:
    """`weight_axes` are where the file has the filters, the depth and the window."""
    spatial = len(weight_axes) - 2

    def entry(
        op: Builder,
        x: Value,
        w: Value,
        bias: Value | None = None,
        *,
        padding: str,
        stride_h: int,
        stride_w: int,
        dilation_h_factor: int,
        dilation_w_factor: int,
        stride_d: int = 1,
        dilation_d_factor: int = 1,
    ) -> Value:
        channels = x.dims[-1] if isinstance(x.dims[-1], int) else x.shape[-1]
        w = _transposed(op, as_dtype(op, w, x.dtype), weight_axes)
        y = op.conv(
            *(channels_first(op, x), w, bias and as_dtype(op, bias, x.dtype)),
            strides=(stride_d, stride_h, stride_w)[-spatial:],
            dilations=(dilation_d_factor, dilation_h_factor, dilation_w_factor)[-spatial:],
            pads=PADS[padding],
            groups=channels // w.shape[1],
        )
        return channels_last(op, y)

    return entry


def transposed_convolution(
    op: Builder,
    x: Value,
    w: Value,
    bias: Value | None,
    sizes: Ints,
    padding: str,
    strides: Ints,
    dilations: Ints,
) -> Value:
    """The gradient of the convolution that takes an image of these sizes to `x`."""
    w = _transposed(op, w, (3, 0, 1, 2) if w.rank == 4 else (4, 3, 0, 1, 2))
    pads = []
    for axis, (size, stride, dilation) in enumerate(zip(sizes, strides, dilations, strict=True)):
        span = (w.shape[2 + axis] - 1) * dilation + 1
        before = max(span - stride + -size % stride, 0) // 2 if PADS[padding] else 0
        pads.append((before, (x.shape[1 + axis] - 1) * stride + span - before - size))
    window = {"strides": strides, "pads": pads, "dilations": dilations}
    return channels_last(op, op.conv_transpose(channels_first(op, x), w, bias, **window))


def _transpose_conv(
    op: Builder,
    shape: Value,
    w: Value,
    x: Value,
    bias: Value | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    stride_d: int = 1,
    dilation_d_factor: int = 1,
    dilation_h_factor: int = 1,
    dilation_w_factor: int = 1,
) -> Value:
    sizes = ints(shape)[1:-1]
    strides = (stride_d, stride_h, stride_w)[-len(sizes) :]
    dilations = (dilation_d_factor, dilation_h_factor, dilation_w_factor)[-len(sizes) :]
    return transposed_convolution(op, x, w, bias, sizes, padding, strides, dilations)


def _pool(formula: Callable[..., Value]) -> Callable[..., Value]:
    def entry(
        op: Builder,
        x: Value,
        *,
        padding: str,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
    ) -> Value:
        window = {"kernel": (filter_height, filter_width), "strides": (stride_h, stride_w)}
        return channels_last(op, formula(op, channels_first(op, x), pads=PADS[padding], **window))

    return entry


def _resize_nearest(
    op: Builder,
    x: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    """The positions are the kernel's own, in float32: `resize` breaks ties in other places."""
    for axis, new in enumerate(ints(size), 1):
        old, ends = x.shape[axis], int(align_corners and new > 1)
        at = positions(new, 0, 1, np.float32) + np.float32(half_pixel_centers / 2)
        at = (at * (np.float32(old - ends) / np.float32(new - ends))).astype(np.float64)
        indices = np.floor(at + align_corners / 2).astype(np.int64)
        x = op.gather(x, np.minimum(indices, old - 1), axis=axis)
    return x


def _resize_bilinear(
    op: Builder,
    x: Value,
    size: Value,
    *,
    dtypes: DTypes,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    if dtypes[0].kind != "i":
        mode = "half_pixel" if half_pixel_centers else "asymmetric"
        return op.resize(
            *(x, None, None, np.array(ints(size), np.int64)),
            axes=(1, 2),
            mode="linear",
            coordinate_transformation_mode="align_corners" if align_corners else mode,
        )
    # The signed kernels step in 1024ths of a pixel, which moves far pixels by many steps.
    y = as_dtype(op, x, np.float32)
    for axis, new in enumerate(ints(size), 1):
        old, ends = x.shape[axis], int(align_corners and new > 1)
        step = (1024 * (old - ends) + (new - ends) // 2) // (new - ends)
        at = positions(new, 0, 2) * step + (step // 2 - 512 if half_pixel_centers else 0)
        indices = np.clip(at // 1024 + [0, 1], 0, old - 1)
        weights = np.abs([1, 0] - at % 1024 / 1024).astype(np.float32)
        y = op.resample(y, indices, weights, axis=axis)
    return y if x.dtype.kind == "f" else op.cast(op.round(y), to=x.dtype)


def _log_softmax(op: Builder, x: Value) -> Value:
    x = x - op.reduce_max(x, axes=(-1,))
    return x - op.log(op.reduce_sum(op.exp(x), axes=(-1,)))


def _local_response(
    op: Builder, x: Value, *, radius: int, bias: float, alpha: float, beta: float
) -> Value:
    radius = min(radius, x.shape[-1])
    squares = op.reshape(x * x, shape=(-1, 1, x.shape[-1]))
    sums = op.sum_pool(squares, kernel=(2 * radius + 1,), pads=((radius, radius),))
    return x * (op.reshape(sums, shape=x.shape) * alpha + bias) ** -beta


OPERATORS: dict[str, Callable[..., Any]] = {
    "AVERAGE_POOL_2D": _pool(lambda op, x, **window: op.average_pool(x, **window)),
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _convolution((0, 3, 1, 2)),
    "CONV_3D": _convolution((4, 3, 0, 1, 2)),
    "CONV_3D_TRANSPOSE": _transpose_conv,
    "DEPTHWISE_CONV_2D": _convolution((3, 0, 1, 2)),
    "FULLY_CONNECTED": _fully_connected,
    "L2_NORMALIZATION": lambda op, x: x / op.maximum(op.reduce_l2(x, axes=(-1,)), 1e-6),
    "L2_POOL_2D": _pool(lambda op, x, **window: op.sqrt(op.average_pool(x * x, **window))),
    "LOCAL_RESPONSE_NORMALIZATION": _local_response,
    "LOG_SOFTMAX": _log_softmax,
    "MAX_POOL_2D": _pool(lambda op, x, **window: op.max_pool(x, **window)),
    "RESIZE_BILINEAR": _resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "SOFTMAX": lambda op, x, *, beta=0.0: op.softmax(x if beta == 1 else x * beta),
    "TRANSPOSE_CONV": _transpose_conv,
}
