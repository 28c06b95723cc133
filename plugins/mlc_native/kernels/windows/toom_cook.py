"""The matrices of Winograd's convolution, along one axis."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from mlc_ir import Array

# Where polynomials are evaluated, besides infinity. These err less than 0, ±1, ±2 do.
POINTS = [(), (0,), (0, 1), (0, 1, -1), (0, -1, 1 / 2, 2), (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)]
MAX_POINTS = len(POINTS)  # for a square, whose two axes multiply their errors
POINTS += [(0, 1, -1, 1 / 2, -2, -1 / 2), (0, 1, -1, 1 / 2, -1 / 2, 2, -2)]
MAX_SIDE = 9


@dataclass(frozen=True)
class Scheme:
    """`m` outputs from `side` inputs: after @ ((weights @ taps) * (before @ inputs))."""

    m: int
    taps: int
    stride: int
    is_lazy: bool = False  # whether the weights are transformed as they are used, not when packed

    @property
    def side(self) -> int:
        return (self.m - 1) * self.stride + self.taps

    @property
    def exists(self) -> bool:
        points = self.m + len(range(0, self.taps, self.stride)) - 2
        return self.stride < self.taps and points < MAX_POINTS and self.side <= MAX_SIDE

    def matrices(self) -> tuple[Array, Array, Array]:
        """(before, weights, after). With a stride, each phase of the taps is its own filter."""
        side, stride = self.side, self.stride
        before, weights = np.zeros((side, side)), np.zeros((side, self.taps))
        after = np.zeros((self.m, side))
        for phase in range(stride):
            own, count = slice(phase, None, stride), len(range(phase, self.taps, stride))
            before[own, own], weights[own, own], after[:, own] = _toom_cook(self.m, count)
        if self.is_lazy:  # a row that starts with a 1 saves a product
            scale = np.array([row[row != 0][0] for row in weights])
            return before, weights / scale[:, None], after * scale
        return before, weights, after


@cache
def _toom_cook(m: int, taps: int) -> tuple[Array, Array, Array]:
    if taps == 1:
        return np.eye(m), np.ones((m, 1)), np.eye(m)
    points = np.array(POINTS[m + taps - 2], float)
    others = [np.delete(points, i) for i in range(len(points))]
    rows = [np.r_[np.poly(roots)[::-1], 0] for roots in others] + [np.poly(points)[::-1]]
    scale = np.r_[[np.prod(p - roots) for p, roots in zip(points, others, strict=True)], 1]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, True), np.eye(count)[-1]])

    return np.array(rows), powers(taps) / scale[:, None], powers(m).T
