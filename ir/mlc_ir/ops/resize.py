"""Resize, as one table of indices and weights for each axis that changes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..binding import map_sizes
from ..builder import Builder
from ..errors import MlcError
from ..graph import Value
from ..op import composite, primitive
from ..size import later, same, typical, varies
from ..types import Array, Type, normal_axis
from .common import along, as_dtype, as_float, ints, same_rank

MAX_TABLE = 1 << 24  # entries for one axis
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _given(value: Value | None) -> bool:
    return value is not None and value.size > 0


def _scaled(size: int, scale: float) -> int:
    """In float32, as runtimes do it."""
    if not varies(size):
        return math.floor(np.float32(size) * np.float32(scale))
    if scale == 1 or (scale.is_integer() and size * int(scale) <= MAX_TABLE):
        return size * int(scale)
    return later(_scaled, size, scale)  # type: ignore[no-any-return]


def _targets(
    old: list[int], scales: Value | None, sizes: Value | None, policy: str
) -> list[tuple[int, float]]:
    """The new size and the scale of each axis."""
    if sizes is None or not _given(sizes):
        if scales is None or not (scales.array > 0).all():
            raise MlcError("it needs sizes or positive scales")
        pairs = zip(old, scales.array.astype(np.float32).tolist(), strict=True)
        return [(_scaled(size, scale), scale) for size, scale in pairs]
    pairs = zip(ints(sizes), old, strict=True)
    ratios = [1 if same(new, size) or not size else new / size for new, size in pairs]
    if policy == "stretch":
        return list(zip(ints(sizes), ratios, strict=True))
    scale = {"not_larger": min, "not_smaller": max}[policy](ratios)
    return [(int(size * scale + 0.5), scale) for size in old]


def _positions(mode: str, at: Array, old: int, scale: float, roi: list[Any]) -> Array:
    """Where in the input each element of the result lies."""
    new, width, (start, end) = len(at), scale * old, roi
    centred = (at + 0.5) / scale - 0.5
    spread = at * (old - 1) / (new - 1) if new > 1 else at
    modes = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / width),
        "pytorch_half_pixel": centred if new > 1 else at,
        "tf_half_pixel_for_nn": centred + 0.5,
        "asymmetric": at / scale,
        "align_corners": spread,
        "tf_crop_and_resize": start * (old - 1)
        + (end - start) * (spread if new > 1 else at + (old - 1) / 2),
    }
    if mode not in modes:
        raise MlcError(f"there is no coordinate transformation {mode!r}")
    return modes[mode]


def cubic(distance: Array, a: float) -> Array:
    d = np.abs(distance)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def _reach(mode: str, stretch: float) -> int:
    return math.ceil({"linear": 1, "cubic": 2}[mode] * stretch)


def _table(at: Array, old: int, mode: str, stretch: float, a: float, exclude: bool) -> list[Array]:
    """Indices and weights, both [len(at), taps]. `stretch` widens the filter, to antialias."""
    if (reach := _reach(mode, stretch)) * len(at) > MAX_TABLE:
        raise MlcError("its result is too large")
    indices = np.floor(at)[:, None] + np.arange(1 - reach, 1 + reach)
    distance = (indices - at[:, None]) / stretch
    weights = cubic(distance, a) if mode == "cubic" else np.maximum(1 - np.abs(distance), 0)
    if exclude:
        weights = np.where((indices >= 0) & (indices < old), weights, 0)
    total = weights.sum(1, keepdims=True)
    return [np.clip(indices, 0, old - 1).astype(np.int64), weights / np.where(total, total, 1)]


def _saturated(op: Builder, x: Value, dtype: np.dtype[Any]) -> Value:
    """A cubic overshoots at edges, and a cast would wrap around."""
    return op.clip(op.round(x), float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))


def _taps_types(
    *, new: int, stretch: float, style: tuple[Any, ...], dtype: Any, **_: Any
) -> list[Type]:
    taps = () if style[0] == "nearest" else (2 * _reach(style[0], stretch),)
    return [
        Type(np.int64, (new, *taps)),
        Type(dtype, (new, *taps) if taps else ()),
        Type(bool, [new]),
    ]


@primitive(infer=_taps_types)
def resize_taps(
    *,
    old: int,
    new: int,
    scale: float,
    stretch: float,
    box: tuple[float, ...],
    style: tuple[Any, ...],
    dtype: np.dtype[Any],
) -> tuple[Array, ...]:
    """For one axis of a resize: indices, their weights, and which results lie outside the input."""
    mode, transformation, rounding, a, exclude = style
    # Runtimes work in float32, which decides the nearest element where two are equally near.
    at: Array = np.arange(new, dtype=np.float32 if mode == "nearest" else np.float64)
    at = _positions(transformation, at, old, scale, [*box])
    if mode == "nearest":
        indices, weights = np.clip(ROUNDINGS[rounding](at), 0, old - 1), np.ones(())
    else:
        indices, weights = _table(at, old, mode, stretch, a, exclude)
    return indices.astype(np.int64), weights.astype(dtype), (at < 0) | (at > old - 1)


@composite(fallback=same_rank)
def resize(
    op: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    antialias: bool = False,
    axes: tuple[int, ...] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    """ONNX's Resize: to `sizes` or by `scales`, in the `mode` "nearest", "linear" or "cubic"."""
    where = [normal_axis(axis, x.rank) for axis in axes or range(x.rank)]
    targets = _targets([x.shape[axis] for axis in where], scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    boxes = roi.array.reshape(2, -1).T.tolist() if crops and roi else [[0, 1]] * len(where)
    if not np.isfinite(boxes).all():
        raise MlcError("its region is not finite")
    y, masks = x if mode == "nearest" else as_float(op, x), []
    axes_in_turn = list(zip(where, targets, boxes, strict=True))
    # As in Pillow, an antialiased image of integers is rounded after each axis, the last first.
    is_integer = x.dtype.kind in "iu" and mode != "nearest"
    # Otherwise the last axis, along which it is slowest, is resized while the image is smallest.
    grows = all(typical(new) >= typical(x.shape[axis]) for axis, (new, _), _ in axes_in_turn)
    is_last_first = antialias if is_integer else grows
    for axis, (new, scale), box in axes_in_turn[:: -1 if is_last_first else 1]:
        old = x.shape[axis]
        if same((new, scale, box), (old, 1, [0, 1])):
            continue
        if not 0 <= new <= MAX_TABLE or not old:
            raise MlcError(f"it cannot resize {old} elements to {new}")
        stretch = max(1 / float(scale), 1) if antialias and new and mode != "nearest" else 1
        style = (mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a, exclude_outside)
        attrs: dict[str, Any] = {"old": old, "new": new, "scale": scale, "stretch": stretch}
        attrs |= {"box": box, "style": style, "dtype": y.dtype}
        if varies((old, new, scale)):
            indices, weights, outside = op.resize_taps(**attrs)
        else:
            indices, weights, outside = map(op.const, resize_taps.evaluate(**map_sizes(attrs, int)))  # type: ignore[misc]
        if mode == "nearest":
            y = op.gather(y, indices, axis=axis)
        else:
            y = op.resample(y, indices, weights, axis=axis)
            y = _saturated(op, y, x.dtype) if is_integer and antialias else y
        if crops:
            masks.append(along(op, outside, axis, x.rank))
    for outside in masks:
        y = op.where(outside, op.const(extrapolation_value, y.dtype), y)
    return as_dtype(
        op, _saturated(op, y, x.dtype) if is_integer and mode == "cubic" else y, x.dtype
    )
