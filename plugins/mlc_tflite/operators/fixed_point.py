"""LiteRT's sigmoid and tanh of int16, as tables. They are worked out in arrays of int64."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from mlc_ir import Array


def saturated(x: Any) -> Array:
    return np.clip(x, -(1 << 15), (1 << 15) - 1)


def shifted(x: Any, bits: Any) -> Array:
    """x / 2**bits, with ties away from zero."""
    return np.sign(x) * ((np.abs(x) + (1 << bits >> 1)) >> bits)


def times(x: Any, y: Any) -> Array:
    """The product of two fractions, with ties upward."""
    return saturated((x * y + (1 << 14)) >> 15)


def _exp(x: Array, whole_bits: int) -> Array:
    """Of x <= 0, in 15 bits: a series around -1/8, then a factor for each higher bit of x."""
    point, quarter = 15 - whole_bits, 1 << 13 - whole_bits
    low = (x & quarter - 1) - quarter
    d = (low << whole_bits) + (1 << 12)
    square = times(d, d)
    rest = times(shifted(times(square, square), 2) + times(square, d), round(2**15 / 3))
    centre = round(2**15 * math.exp(-1 / 8))
    y = saturated(centre + times(centre, d + shifted(rest + square, 1)))
    for power in range(-2, min(whole_bits, 5)):
        factor = round(2**15 * math.exp(-(2.0**power)))
        y = np.where((low - x) >> point + power & 1, times(y, factor), y)
    return np.where(x < -32 << point, 0, y)


def _twice_reciprocal(x: Array) -> Array:
    """2 / (1 + x), in 13 bits, by three of Newton's steps."""
    half = (x + 32768) >> 1
    y = round(2**13 * 48 / 17) + times(half, round(2**13 * -32 / 17))
    for _ in range(3):
        y = y + saturated(4 * times(y, 2**13 - times(half, y)))
    return y


def _every_int16() -> Array:
    """In such an order that a negative index finds its own value."""
    return np.arange(1 << 16).astype(np.int16).astype(np.int64)


@cache
def sigmoid_table() -> Array:
    """From 12 bits of fraction to 15."""
    x = _every_int16()
    y = saturated(2 * _twice_reciprocal(_exp(-np.abs(x), 3)))
    return np.where(x == 0, 1 << 14, np.where(x > 0, y, 32767 - y)).astype(np.int16)


@cache
def tanh_table(whole_bits: int) -> Array:
    x = _every_int16()
    y = saturated(4 * (_twice_reciprocal(_exp(-np.abs(x), whole_bits + 1)) - 2**13))
    return np.asarray(np.sign(x) * y, np.int16)
