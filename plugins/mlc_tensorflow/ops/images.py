"""Resizing, cropping and colours. Positions are worked out in float32, as TensorFlow does."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mlc_ir import Array, Builder, MlcError, Value

from .common import Rule, cast, i64, ints, length, size_of, trailing

MAX_SIZE = 1 << 24  # beyond it, float32 cannot tell two positions apart
CUBIC_STEPS = 1024  # TensorFlow reads cubic weights from a table of this many fractions
# From the result's positions, the scale, the input's size and half_pixel_centers.
Taps = Callable[[Array, np.float32, int, bool], tuple[Array, Array]]


def _source(at: Array, scale: np.float32, centred: bool) -> tuple[Array, Array]:
    """The pixel at or before each position, as a column, and the distance from it."""
    position = (at + 0.5) * scale - 0.5 if centred else at * scale
    return np.floor(position)[:, None], (position - np.floor(position))[:, None]


def linear(at: Array, scale: np.float32, size: int, centred: bool) -> tuple[Array, Array]:
    before, fraction = _source(at, scale, centred)
    return np.hstack([before, before + (fraction > 0)]), np.hstack([1 - fraction, fraction])


def cubic(at: Array, scale: np.float32, size: int, centred: bool) -> tuple[Array, Array]:
    (before, fraction), taps = _source(at, scale, centred), np.arange(-1, 3)
    d, a = abs(taps - np.rint(fraction * CUBIC_STEPS) / CUBIC_STEPS), -0.5 if centred else -0.75
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    if centred:  # pixels outside take no part, where the other form repeats the edge
        weights *= (before + taps >= 0) & (before + taps < size)
        weights /= weights.sum(1, keepdims=True)
    return before + taps, weights


def area(at: Array, scale: np.float32, size: int, centred: bool) -> tuple[Array, Array]:
    if not scale:  # one pixel, with aligned corners
        return np.zeros((len(at), 1)), np.ones((len(at), 1))
    start, end = at[:, None] * scale, (at[:, None] + 1) * scale
    pixels = np.floor(start) + np.arange((np.ceil(end) - np.floor(start)).max())
    covered = np.maximum(np.minimum(pixels + 1, end) - np.maximum(pixels, start), 0)
    return np.minimum(pixels, np.ceil(end) - 1), covered / scale


def _axes(x: Value, size: Value, corners: bool) -> list[tuple[int, Array, np.float32, int]]:
    """For each axis that changes: itself, the result's positions, the scale and the old size."""
    changes = []
    for axis, new in zip((1, 2), ints(size), strict=True):
        old, ends = size_of(x, axis), int(corners and new > 1)
        if not (0 < new <= MAX_SIZE and old):
            raise MlcError(f"it cannot resize {old} pixels to {new}")
        if new != old:
            scale = np.float32(old - ends) / np.float32(new - ends)
            changes.append((axis, np.arange(new, dtype=np.float32), scale, old))
    return changes


def resize(taps: Taps) -> Rule:
    def rule(
        op: Builder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool = False
    ) -> Value:
        x = cast(op, x, np.float32)
        for axis, at, scale, old in _axes(x, size, align_corners):
            pixels, weights = taps(at, scale, old, half_pixel_centers)
            pixels = np.clip(pixels, 0, old - 1).astype(np.int64)
            x = op.resample(x, pixels, weights.astype(np.float32), axis=axis)
        return x

    return rule


def resize_nearest(
    op: Builder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    for axis, at, scale, old in _axes(x, size, align_corners):
        position = ((at + 0.5) * scale if half_pixel_centers else at * scale).astype(np.float64)
        pixels = np.floor(position + 0.5 * align_corners).astype(np.int64)
        x = op.gather(x, np.minimum(pixels, old - 1), axis=axis)
    return x


def _product(op: Builder, a: Value, b: Value) -> Value:
    """Rounded by itself. Fused with the next sum, it could put a box's edge outside the image."""
    return cast(op, cast(op, a, np.float64) * cast(op, b, np.float64), np.float32)


def _crop_positions(op: Builder, boxes: Value, axis: int, last: Value, count: int) -> Value:
    """[boxes, count]"""
    low, high = (op.slice(boxes, axis=1, start=i, stop=i + 1) for i in (axis, axis + 2))
    if count == 1:
        return _product(op, (low + high) * 0.5, last)
    step = cast(op, cast(op, (high - low) * last, np.float64) / (count - 1), np.float32)
    return _product(op, low, last) + _product(op, op.const(np.arange(count)), step)


def crop_and_resize(
    op: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    size: Value,
    *,
    method: str,
    extrapolation_value: float,
) -> Value:
    sizes, inside, places = [length(op, x, axis) for axis in range(4)], op.const(True), []
    for axis, count in enumerate(ints(size)):
        last = cast(op, sizes[axis + 1] - 1, np.float32)
        at = op.unsqueeze(_crop_positions(op, boxes, axis, last, count), axes=(2 - axis,))
        fits = op.logical_and(at >= 0, at <= last)
        inside = op.logical_and(inside, fits)
        places.append(op.where(fits, at, 0))
    shape = op.concat(op.const([-1]), op.slice(op.shape(x), axis=0, start=3), axis=0)
    pixels, first = op.reshape_to(x, shape), trailing(op, i64(op, images), 3) * sizes[1]

    def read(row: Value, column: Value) -> Value:
        flat = (first + i64(op, row)) * sizes[2] + i64(op, column)
        return cast(op, op.gather(pixels, flat), np.float32)

    def blend(at: Value, sample: Callable[[Value], Value]) -> Value:
        before, fraction = op.floor(at), at - op.floor(at)
        if method == "nearest":
            return sample(op.where(fraction < 0.5, before, before + 1))
        near = sample(before)
        return near + (sample(op.ceil(at)) - near) * trailing(op, fraction, 4)

    y = blend(places[0], lambda row: blend(places[1], lambda column: read(row, column)))
    return op.where(trailing(op, inside, 4), y, extrapolation_value)


def adjust_contrast(op: Builder, x: Value, factor: Value) -> Value:
    mean = op.reduce_mean(x, axes=(-3, -2))
    return (x - mean) * factor + mean


def _brightest_and_spread(op: Builder, x: Value) -> tuple[Value, Value]:
    top = op.reduce_max(x, axes=(-1,))
    return top, top - op.reduce_min(x, axes=(-1,))


def adjust_saturation(op: Builder, x: Value, factor: Value) -> Value:
    top, spread = _brightest_and_spread(op, x)
    saturation = op.clip(op.where(top > 0, spread / top, 0) * factor, 0, 1)
    return top - op.where(spread > 0, (top - x) / spread, 0) * saturation * top


def adjust_hue(op: Builder, x: Value, turn: Value) -> Value:
    """The hue runs from 0 to 6, with red at 0, green at 2 and blue at 4."""
    (top, spread), (r, g, b) = _brightest_and_spread(op, x), op.split(x, axis=-1, sizes=(1, 1, 1))
    others = op.where(op.equal(g, top), b - r + spread * 2, r - g + spread * 4)
    hue = op.where(spread > 0, op.where(op.equal(r, top), g - b, others) / spread, 0) + turn * 6
    distance = op.abs(op.mod(hue + np.array([0, 4, 2], x.dtype), 6) - 3)
    return top - spread * op.clip(2 - distance, 0, 1)
