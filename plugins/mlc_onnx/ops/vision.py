"""Ops that sample images at computed positions, and the selection of boxes."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from mlc_ir import Array, Builder, Type, Value, composite, primitive

from .common import Ints, along, as_dtype, ints, require, same_rank
from .resize import cubic


def reflected(at: Array, size: int, align_corners: bool) -> Array:
    low, span = (0, size - 1) if align_corners else (-0.5, size)
    return span - np.abs((at - low) % (2 * span) - span) + low if span else at * 0


def sampled(image: Array, points: list[Array], mode: str, outside: str, align: bool) -> Array:
    """`image` [channels, *sizes] at the points, which come as one array for each axis."""
    choices = []
    for at, size in zip(points, image.shape[1:], strict=True):
        if mode != "cubic" and outside != "zeros":
            at = np.clip(reflected(at, size, align) if outside == "reflection" else at, 0, size - 1)
        taps = []
        for step in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
            index = np.rint(at) if mode == "nearest" else np.floor(at) + step
            weight = cubic(index - at, -0.75) if mode == "cubic" else 1 - np.abs(index - at)
            weight = np.ones_like(at) if mode == "nearest" else weight
            inside = (outside != "zeros") | ((index >= 0) & (index < size))
            index = reflected(index, size, align) if outside == "reflection" else index
            index = np.clip(np.nan_to_num(index), 0, size - 1).astype(int)
            taps.append((index, np.where(inside, weight, 0)))
        choices.append(taps)
    corners = (zip(*corner, strict=True) for corner in itertools.product(*choices))
    return np.asarray(sum(image[(..., *at)] * math.prod(weights) for at, weights in corners))


def _grid_sample_type(x: Value, grid: Value, **_: Any) -> Type:
    require(
        grid, x.dims[0] if isinstance(x.dims[0], int) else None, *[None] * (x.rank - 2), x.rank - 2
    )
    return Type(x.type.dtype, (*x.dims[:2], *grid.dims[1:-1]))


@primitive(infer=_grid_sample_type)
def grid_sample(
    x: Array,
    grid: Array,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Array:
    sizes, unit = np.array(x.shape[2:], np.float32), (grid[..., ::-1] + np.float32(1)) / 2
    points = np.moveaxis(unit * (sizes - 1) if align_corners else unit * sizes - 0.5, -1, 1)
    y = np.empty((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    for index, image in enumerate(x):
        y[index] = sampled(image, list(points[index]), mode, padding_mode, align_corners)
    return y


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
    """Samples what each tap of each window meets, and then multiplies by the weights."""
    (batch, channels, *sizes), kernel, out = x.shape, w.shape[2:], offset.shape[2:]
    rank, taps, count = len(sizes), math.prod(kernel), math.prod(out)

    def column(values: Any) -> Array:
        return np.reshape(values or [1] * rank, (rank, 1))

    starts = np.indices(out).reshape(rank, -1) * column(strides)
    starts = starts - column([pad[0] for pad in pads] if pads else [0] * rank)
    base = (np.indices(kernel).reshape(rank, -1) * column(dilations)).T[..., None] + starts
    at = op.reshape(offset, shape=(batch * offset_group, taps, rank, count))
    images = op.reshape(x, shape=(batch * offset_group, channels // offset_group, *sizes))
    seen = op.sample_points(images, op.transpose(at + base.astype(x.dtype), perm=(0, 2, 1, 3)))
    seen = seen * op.reshape(mask, shape=(batch * offset_group, 1, taps, count)) if mask else seen
    seen = op.reshape(seen, shape=(batch, groups, channels // groups * taps, count))
    y = op.reshape(w, shape=(groups, w.shape[0] // groups, -1)) @ seen
    y = op.reshape(y, shape=(batch, w.shape[0], *out))
    return y + along(op, as_dtype(op, bias, y.dtype), 1, y.rank) if bias else y


@primitive(infer=lambda x, points: Type(x.type.dtype, (*x.dims[:2], *points.dims[2:])))
def sample_points(x: Array, points: Array) -> Array:
    """Linear interpolation, with zeros around `x`. `points` is [batch, axis, ...], in pixels."""
    y = np.empty((*x.shape[:2], *points.shape[2:]), x.dtype)
    for index, image in enumerate(x):
        y[index] = sampled(image, list(points[index]), "linear", "zeros", False)
    return y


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
    shift, least = (0.5, -np.inf) if coordinate_transformation_mode == "half_pixel" else (0, 1)
    y = np.empty((len(rois), x.shape[1], output_height, output_width), x.dtype)
    for index, (box, image) in enumerate(zip(rois * spatial_scale - shift, images, strict=True)):
        width, height = np.maximum(box[2:] - box[:2], least)
        rows, down = roi_taps(box[1], height, output_height, sampling_ratio, x.shape[2])
        columns, across = roi_taps(box[0], width, output_width, sampling_ratio, x.shape[3])
        terms = x[image][:, rows][..., columns] * np.multiply.outer(down, across)
        y[index] = terms.max((2, 3, 5, 6)) if mode == "max" else terms.sum((3, 6)).mean((2, 4))
    return y


@primitive(infer=lambda *_, **__: Type(np.int64, (None, 3)))
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    overlap: Array | None = None,
    lowest: Array | None = None,
    *,
    center_point_box: bool = False,
) -> Array:
    a, b = boxes[..., :2], boxes[..., 2:]
    low, high = (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
    areas, chosen = (high - low).prod(-1), []
    for image, kind in np.ndindex(*scores.shape[:2]):
        row, starts, ends = scores[image, kind], low[image], high[image]
        left = np.argsort(-row, kind="stable")
        left = left if lowest is None else left[row[left] > lowest.item()]
        for _ in range(0 if most is None else min(most.item(), len(left))):
            if not len(left):
                break
            best, left = left[0], left[1:]
            chosen.append((image, kind, best))
            sides = np.minimum(ends[best], ends[left]) - np.maximum(starts[best], starts[left])
            shared = np.maximum(sides, 0).prod(-1)
            share = shared / (areas[image, best] + areas[image, left] - shared)
            left = left[~(share > (0 if overlap is None else overlap.item()))]
    return np.array(chosen, np.int64).reshape(-1, 3)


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
    """Adds each element to its place in the padded image, which is then cropped."""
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
