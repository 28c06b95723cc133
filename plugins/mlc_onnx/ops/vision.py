"""Deformable convolutions, regions of images, and windows put back together."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mlc_ir import Array, Builder, Type, Value, composite, primitive

from .common import Ints, along, as_dtype, ints, require, same_rank


@composite(fallback=same_rank)
def deform_conv(
    op: Builder,
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    strides: Ints | None = None,
    pads: Any = None,
    dilations: Ints | None = None,
    groups: int = 1,
    offset_group: int = 1,
) -> Value:
    """ONNX's DeformConv.

    Samples what each tap of each window meets, and then multiplies by the weights.
    """
    (batch, channels, *sizes), kernel, out = x.shape, w.shape[2:], offset.shape[2:]
    rank, taps, count = len(sizes), math.prod(kernel), math.prod(out)

    def column(values: Any) -> Array:
        return np.reshape(values or [1] * rank, (rank, 1))

    starts = np.indices(out).reshape(rank, -1) * column(strides)
    starts = starts - column([pad[0] for pad in pads] if pads else [0] * rank)
    base = (np.indices(kernel).reshape(rank, -1) * column(dilations)).T[..., None] + starts
    at = op.reshape(offset, shape=(batch * offset_group, taps, rank, count))
    images = op.reshape(x, shape=(batch * offset_group, channels // offset_group, *sizes))
    at = op.transpose(as_dtype(op, at, np.float64) + base.astype(float), perm=(0, 2, 1, 3))
    seen = op.sample_points(images, at)
    seen = seen * op.reshape(mask, shape=(batch * offset_group, 1, taps, count)) if mask else seen
    seen = op.reshape(seen, shape=(batch, groups, channels // groups * taps, count))
    y = op.reshape(w, shape=(groups, w.shape[0] // groups, -1)) @ seen
    y = op.reshape(y, shape=(batch, w.shape[0], *out))
    return y + along(op, as_dtype(op, bias, y.dtype), 1, y.rank) if bias else y


@composite(infer=lambda x, points: Type(x.type.dtype, (*x.dims[:2], *points.dims[2:])))
def sample_points(op: Builder, x: Value, points: Value) -> Value:
    """Linear interpolation, with zeros around `x`. `points` is [batch, axis, ...], in pixels."""
    (batch, channels, *sizes), rank = x.shape, x.rank - 2
    at = op.reshape(as_dtype(op, points, np.float64), shape=(batch, rank, -1))
    grid = (op.transpose(at, perm=(0, 2, 1)) * 2 + 1) / np.array(sizes, np.float64) - 1
    grid = op.reshape(op.slice(grid, axis=-1, step=-1), shape=(batch, -1, *[1] * (rank - 1), rank))
    return op.reshape(op.grid_sample(x, grid), shape=(batch, channels, *points.shape[2:]))


def _roi_type(x: Value, rois: Value, images: Value, **attrs: Any) -> Type:
    require(x, None, None, None, None)
    require(rois, None, 4)
    sizes = (max(attrs[name], 0) for name in ("output_height", "output_width"))
    return Type(x.type.dtype, (rois.dims[0], x.dims[1], *sizes))


def roi_taps(start: float, extent: float, bins: int, ratio: int, size: int) -> tuple[Array, Array]:
    """Indices and weights, both [bins, samples, 2], along one axis of a region."""
    samples = ratio if ratio > 0 else max(math.ceil(extent / bins), 1)
    if samples > 1024 + size:
        raise ValueError("a region is far larger than its image")
    at = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples) * extent / bins
    inside, at = (at >= -1) & (at <= size) & (ratio > 0 or extent > 0), np.clip(at, 0, size - 1)
    indices = np.minimum(at.astype(int)[..., None] + [0, 1], size - 1)
    return indices, np.stack([1 - at % 1, at % 1], -1) * inside[..., None]


@primitive(infer=_roi_type)
def roi_align(
    x: Array,
    rois: Array,
    images: Array,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Array:
    """ONNX's RoiAlign: each region of an image, sampled and pooled to a fixed size."""
    shift, least = (0.5, -np.inf) if coordinate_transformation_mode == "half_pixel" else (0, 1)
    y = np.empty((len(rois), x.shape[1], output_height, output_width), x.dtype)
    for index, (box, image) in enumerate(zip(rois * spatial_scale - shift, images, strict=True)):
        width, height = np.maximum(box[2:] - box[:2], least)
        rows, down = roi_taps(box[1], height, output_height, sampling_ratio, x.shape[2])
        columns, across = roi_taps(box[0], width, output_width, sampling_ratio, x.shape[3])
        terms = x[image][:, rows][..., columns] * np.multiply.outer(down, across)
        y[index] = terms.max((2, 3, 5, 6)) if mode == "max" else terms.sum((3, 6)).mean((2, 4))
    return y


@composite(fallback=lambda x, *_, **__: Type(x.type.dtype))
def col2im(
    op: Builder,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    strides: Ints | None = None,
    pads: Any = None,
    dilations: Ints | None = None,
) -> Value:
    """ONNX's Col2Im. Adds each element to its place in the padded image, which is then cropped."""
    sizes, block = ints(image_shape), ints(block_shape)
    rank, planes = len(sizes), x.shape[1] // math.prod(block)
    pads, ones = pads or [(0, 0)] * rank, [1] * rank
    padded = [size + sum(pad) for size, pad in zip(sizes, pads, strict=True)]
    at = op.const(0)
    for axis, (size, k, s, d) in enumerate(
        zip(padded, block, strides or ones, dilations or ones, strict=True)
    ):
        taps = along(op, op.arange(0, k * d, d), axis, 2 * rank)
        at = at * size + taps + along(op, op.arange(0, size - (k - 1) * d, s), axis, rank)
    columns = op.reshape(x, shape=(x.shape[0], planes, at.size))
    at = op.broadcast(op.reshape(at, shape=(-1,)), shape=columns.shape)
    zeros = op.broadcast(op.const(0, x.dtype), shape=(x.shape[0], planes, math.prod(padded)))
    y = op.scatter_elements(zeros, at, columns, axis=2, reduction="add")
    y = op.reshape(y, shape=(x.shape[0], planes, *padded))
    for axis, (size, pad) in enumerate(zip(sizes, pads, strict=True)):
        y = op.slice(y, axis=2 + axis, start=pad[0], stop=pad[0] + size)
    return y
