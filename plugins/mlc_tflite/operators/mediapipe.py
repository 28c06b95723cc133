"""MediaPipe's custom operators."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, Value

from .common import as_dtype, filled, part, positions, stack
from .layers import channels_first, channels_last, transposed_convolution

# These keep their options as the bytes of a C struct of 32-bit integers.
POOL = "padding stride_w stride_h filter_width filter_height fused_activation_function"
STRUCTS = {
    "Convolution2DTransposeBias": "padding stride_w stride_h",
    "MaxPoolingWithArgmax2D": POOL,
    "MaxUnpooling2D": POOL,
}
ENUMS = {
    "padding": {1: "SAME", 2: "VALID"},
    "fused_activation_function": dict(enumerate(["NONE", "RELU", "RELU_N1_TO_1", "RELU6"])),
}


def struct_options(kind: str, data: bytes) -> dict[str, Any]:
    names = STRUCTS[kind].split()
    if len(data) < 4 * len(names):
        raise MlcError("its options are cut short")
    pairs = zip(names, struct.unpack_from(f"<{len(names)}i", data), strict=True)
    return {name: ENUMS[name][number] if name in ENUMS else number for name, number in pairs}


def _transpose_bias(
    op: Builder, x: Value, w: Value, bias: Value, *, padding: str, stride_h: int, stride_w: int
) -> Value:
    strides = (stride_h, stride_w)
    axes = zip(x.shape[1:3], w.shape[1:3], strides, strict=True)
    sizes = [n * s if padding == "SAME" else (n - 1) * s + k for n, k, s in axes]
    return transposed_convolution(op, x, w, bias, sizes, padding, strides, (1, 1))


def _pool_with_argmax(
    op: Builder,
    x: Value,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
) -> list[Value]:
    """The second result is the place of the maximum in its window, plus 0.1."""
    for axis, (span, stride) in enumerate([(filter_height, stride_h), (filter_width, stride_w)]):
        size = x.shape[1 + 2 * axis]
        total = max(span - stride + -size % stride, 0) if padding == "SAME" else 0
        pads = [(0, 0)] * x.rank
        pads[1 + 2 * axis] = (total // 2, total - total // 2)
        at = positions((size + total - span) // stride + 1, 0, 2) * stride + positions(span, 1, 2)
        x = op.gather(op.pad(x, pads=pads, value=-np.inf), at, axis=1 + 2 * axis)
    x = op.transpose(x, perm=(0, 1, 3, 5, 2, 4))
    x = op.reshape(x, shape=(*x.shape[:4], filter_height * filter_width))
    places = as_dtype(op, op.arg_max(x, axis=4, keepdims=False), np.float32)
    return [op.reduce_max(x, axes=(4,), keepdims=False), places + 0.1]


def _unpool(
    op: Builder,
    x: Value,
    places: Value,
    *,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    fused_activation_function: str = "NONE",  # the kernel ignores it
) -> Value:
    if (stride_h, stride_w) != (filter_height, filter_width):
        raise MlcError("its strides must equal its window")
    batch, height, width, depth = x.shape
    window = positions(filter_height * filter_width, 0, 1, np.float32)
    x, places = (op.unsqueeze(value, axes=(2, 4)) for value in (x, op.floor(places)))
    y = op.where(op.equal(places, window.reshape(filter_height, 1, filter_width, 1)), x, 0)
    return op.reshape(y, shape=(batch, height * filter_height, width * filter_width, depth))


def _sampled(op: Builder, image: Value, points: Value) -> Value:
    """Bilinear, at points (x, y) in pixels, with zeros outside the image."""
    sizes = np.array(image.shape[2:0:-1], np.float32)
    grid = (points * 2 + 1) / sizes - 1
    return channels_last(op, op.grid_sample(channels_first(op, image), grid))


def _moved(op: Builder, points: Any, matrix: Value) -> Value:
    """Points (x, y), through the first two rows of a 4 x 4 matrix."""
    rows = part(op, op.reshape(matrix, shape=(4, 4)), 0, 2, axis=0)
    return op.gemm(points, part(op, rows, 0, 2), op.gather(rows, 3, axis=1), trans_b=True)


def _transform_tensor(
    op: Builder, image: Value, matrix: Value, *, output_height: int, output_width: int
) -> Value:
    columns, rows = (positions(int(n), 0, 1, np.float32) for n in (output_width, output_height))
    centres = np.stack(np.meshgrid(columns, rows), axis=-1)[None] + np.float32(0.5)
    points = _moved(op, centres, matrix) - 0.5
    last = np.array(image.shape[2:0:-1], np.float32) - 1
    beyond = op.reduce_max(op.maximum(-points, points - last), axes=(3,))
    return op.where(beyond > 0, 0, _sampled(op, image, points))


def _transform_landmarks(op: Builder, landmarks: Value, matrix: Value) -> Value:
    if landmarks.rank != 3:
        raise MlcError("only its version 2 is supported, with landmarks of rank 3")
    moved = _moved(op, part(op, landmarks, 0, 2), matrix)
    return op.concat(moved, part(op, landmarks, 2, None), axis=-1)


def _landmarks_to_matrix(
    op: Builder,
    landmarks: Value,
    *,
    subset_idxs: Sequence[int],
    left_rotation_idx: int,
    right_rotation_idx: int,
    target_rotation_radians: float,
    output_height: int,
    output_width: int,
    scale_x: float = 1.0,
    scale_y: float = 1.0,
) -> Value:
    """The map from the pixels of an upright crop around some landmarks to those of the image."""
    points = part(op, op.reshape(landmarks, shape=(-1, 3)), 0, 2)
    line = op.gather(points, int(right_rotation_idx)) - op.gather(points, int(left_rotation_idx))
    angle = float(target_rotation_radians) - op.atan2(op.gather(line, 1), op.gather(line, 0))
    cos, sin = op.cos(angle), op.sin(angle)
    back = op.reshape(stack(op, cos, sin, -sin, cos), shape=(2, 2))
    upright = op.gather(points, np.array(subset_idxs, np.int64)) @ back
    low, high = (end(upright, axes=(0,), keepdims=False) for end in (op.reduce_min, op.reduce_max))
    sizes = np.array([output_width, output_height], np.float32)
    linear = back * ((high - low) * (np.array([scale_x, scale_y], np.float32) / sizes))
    shift = op.reduce_sum((back * (low + high) - linear * sizes) / 2, axes=(1,))
    top = op.concat(linear, filled(op, (2, 1), 0, np.float32), shift, axis=1)
    return op.reshape(op.concat(top, np.eye(4, dtype=np.float32)[2:], axis=0), shape=(1, 4, 4))


OPERATORS: dict[str, Callable[..., Any]] = {
    "Convolution2DTransposeBias": _transpose_bias,
    "Landmarks2TransformMatrix": _landmarks_to_matrix,
    "MaxPoolingWithArgmax2D": _pool_with_argmax,
    "MaxUnpooling2D": _unpool,
    "Resampler": _sampled,
    "TransformLandmarks": _transform_landmarks,
    "TransformTensorBilinear": _transform_tensor,
}
