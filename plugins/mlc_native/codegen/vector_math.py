"""Transcendental functions of float32 vectors. tools/fit_math.py fits the coefficients."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .code import F32, I32, Val, Var

EXP = (0.49999997, 0.16666543, 0.0416672, 0.008366514, 0.0013882522)
LOG = (
    -0.4999999,
    0.3333395,
    -0.25001755,
    0.19962072,
    -0.16570508,
    0.14917974,
    -0.14307521,
    0.08734841,
)
ERF = (
    -1.1283792,
    -0.6366198,
    -0.10277128,
    0.019117707,
    0.00025303094,
    -0.0017993146,
    0.00074065593,
    -0.00016746776,
    2.1351505e-05,
    -1.1930022e-06,
)
SIN = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(7))
PI_HIGH, PI_LOW = 3.1415926218032837, 3.178650954705639e-08  # the first has 25 bits
LN2_HIGH, LN2_LOW = 0.693359375, math.log(2) - 0.693359375  # multiples of the first are exact
ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in a float's low bits
ROOT_HALF_BITS = 0x3F3504F3


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    total = x.code.fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = x.code.fma(total, x, coefficient)
    return total


def _clamp(x: Val, low: float, high: float) -> Val:
    return x.code.min(x.code.max(x, low), high)


def _reduced(x: Val, rounder: Val | float = ROUNDER + 126) -> tuple[Val, Val]:
    """(r, s) with exp(x) = 2 * s * exp(r). 2 * s itself could overflow, and s is 0 at -87.5.

    Each 1 that is added to `rounder` doubles s.
    """
    k = x.code
    shifted = k.fma(x, 1 / math.log(2), rounder)
    n = shifted - rounder
    r = k.fma(n, -LN2_LOW, k.fma(n, -LN2_HIGH, x))
    return r, (shifted.convert("bitcast", I32) << 23).convert("bitcast", F32)


def _expanded(r: Val, scale: Val) -> Val:
    return _polynomial(r, [2 * c for c in (1, 1, *EXP)]) * scale


def exp(x: Val) -> Val:
    """Results that may be denormal are made 2^32 times too large, and then scaled down."""
    k, tiny = x.code, x < -64
    rounder = k.select(tiny, k.const(ROUNDER + 126 + 32, F32, x.lanes), ROUNDER + 126)
    result = _expanded(*_reduced(_clamp(x, -109.5, 89.0), rounder))
    return result * k.select(tiny, k.const(2.0**-32, F32, x.lanes), 1)


def quick_exp(x: Val, high: float = 89.0) -> Val:
    """Zero below -87, which is enough for a term that is added to 1."""
    return _expanded(*_reduced(_clamp(x, -87.5, high)))


def _half_expm1(x: Val) -> Val:
    r, scale = _reduced(x)
    return x.code.fma(x.code.fma(_polynomial(r, EXP), r * r, r), scale, scale - 0.5)


def expm1(x: Val) -> Val:
    return x.code.intrinsic("copysign", _half_expm1(_clamp(x, -87.5, 89.0)) * 2, x)


def tanh(x: Val) -> Val:
    k = x.code
    half = _half_expm1(k.min(k.intrinsic("fabs", x), 10) * 2)
    return k.intrinsic("copysign", half / (half + 1), x)


def sigmoid(x: Val) -> Val:
    return 1 / (1 + quick_exp(-x))


def mish(x: Val) -> Val:
    e = quick_exp(x, high=20)
    n = e * (e + 2)
    return x * (n / (n + 2))


def log(x: Val) -> Val:
    k = x.code
    tiny = x < 2.0**-126
    bits = k.select(tiny, x * 2.0**23, x).convert("bitcast", I32) - ROOT_HALF_BITS
    exponent = (bits >> 23).convert("sitofp", F32)
    exponent = k.select(tiny, exponent - 23, exponent)
    f = ((bits & 0x7FFFFF) + ROOT_HALF_BITS).convert("bitcast", F32) - 1
    small = k.fma(_polynomial(f, LOG), f * f, exponent * LN2_LOW) + f
    finite = k.select(x < math.inf, k.fma(exponent, LN2_HIGH, small), x)
    return k.select(x.eq(0), -math.inf, k.select(x < 0, math.nan, finite))


def log1p(x: Val) -> Val:
    """log(1 + x), corrected by what rounding the sum lost."""
    k, total = x.code, x + 1
    lost = k.select((total > 0) & (total < math.inf), (x - (total - 1)) / total, 0)
    return k.select(total.eq(1), x, log(total) + lost)


def erf(x: Val) -> Val:
    """As 1 - erfc, so that the 1 + erf of a GELU keeps its last digits."""
    size = x.code.min(x.code.intrinsic("fabs", x), 4)
    return x.code.intrinsic("copysign", _half_expm1(size * _polynomial(size, ERF)) * 2, x)


def _wave(x: Val, name: str, phase: float) -> Val:
    """sin(x + phase * pi), reduced in float64. The C library does very large arguments."""
    k, wide = x.code, x.convert("fpext", "float64")
    turns = k.intrinsic("rint", wide * (1 / math.pi) + phase)
    r = k.fma(turns - phase, -PI_LOW, k.fma(turns - phase, -PI_HIGH, wide))
    value = (r * _polynomial(r * r, SIN)).convert("fptrunc", F32)
    is_odd = (turns * 0.5).ne(k.intrinsic("floor", turns * 0.5))
    result, size = Var(k.select(is_odd, -value, value)), k.intrinsic("fabs", x)
    with k.when(k.any(size > 2.0**20)):
        result.value = k.select(size > 2.0**20, k.intrinsic(name, x), result.value)
    return result.value


def sin(x: Val) -> Val:
    return x.code.select(x.eq(0), x, _wave(x, "sin", 0))


def cos(x: Val) -> Val:
    return _wave(x, "cos", 0.5)
