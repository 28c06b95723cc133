"""Sampling images at computed positions."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from ..graph import Value
from ..op import primitive
from ..types import Array, Type, is_known
from .common import require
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
            taps.append((index, inside, np.where(inside, weight, 0)))
        choices.append(taps)
    total: Any = 0
    for corner in itertools.product(*choices):
        indices, insides, weights = zip(*corner, strict=True)
        total += np.where(np.all(insides, 0), image[(..., *indices)], 0) * math.prod(weights)
    return np.asarray(total)


def _grid_sample_type(x: Value, grid: Value, **_: Any) -> Type:
    require(grid, x.dims[0] if is_known(x.dims[0]) else None, *[None] * (x.rank - 2), x.rank - 2)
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
    """ONNX's GridSample: images, sampled at the points of `grid`, which run from -1 to 1."""
    sizes, unit = np.array(x.shape[2:], np.float32), (grid[..., ::-1] + np.float32(1)) / 2
    points = np.moveaxis(unit * (sizes - 1) if align_corners else unit * sizes - 0.5, -1, 1)
    y = np.empty((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    for index, image in enumerate(x):
        y[index] = sampled(image, list(points[index]), mode, padding_mode, align_corners)
    return y
