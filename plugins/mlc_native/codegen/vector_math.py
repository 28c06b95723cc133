"""Transcendental functions of float32 vectors. tools/fit_math.py fits the coefficients."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .code import F32, I32, I64, Val, Var

EXP = (0.49999997, 0.16666543, 0.0416672, 0.008366514, 0.0013882522)
EXP2 = (0.693147, 0.24022242, 0.055507336, 0.009671513, 0.0013264727)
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
QUICK_ERF = (
    -1.6279086,
    -0.9184164,
    -0.1484816,
    0.02825368,
    -0.00077462924,
    -0.0014894418,
    0.0004455077,
    -4.5358604e-05,
)
COTH = (2.0, 0.16666584, -0.0027639307)
SIN = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(7))
ATANH = tuple(1 / (2 * n + 1) for n in range(7))
ATAN = tuple((-1) ** n / (2 * n + 1) for n in range(9))
PI_HIGH, PI_LOW = 3.1415926218032837, 3.178650954705639e-08  # the first has 25 bits
LN2_HIGH, LN2_LOW = 0.693359375, math.log(2) - 0.693359375  # multiples of the first are exact
ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in a float's low bits
LIFT = 25  # bits that raise the least denormal to a normal number
ROOT_HALF_BITS = 0x3F3504F3
WIDE_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    total = x.code.fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = x.code.fma(total, x, coefficient)
    return total


def _clamp(x: Val, low: float, high: float) -> Val:
    return x.code.min(x.code.max(x, low), high)


def _power_of_two(shifted: Val) -> Val:
    """From `ROUNDER` plus the bits of its exponent."""
    return (shifted.convert("bitcast", I32) << 23).convert("bitcast", F32)


def _reduced(x: Val, rounder: Val | float = ROUNDER + 126) -> tuple[Val, Val]:
    """(r, s) with exp(x) = 2 * s * exp(r). 2 * s itself could overflow, and s is 0 at -87.5.

    Each 1 that is added to `rounder` doubles s.
    """
    k = x.code
    shifted = k.fma(x, 1 / math.log(2), rounder)
    n = shifted - rounder
    r = k.fma(n, -LN2_LOW, k.fma(n, -LN2_HIGH, x))
    return r, _power_of_two(shifted)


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


def lifted_exp(x: Val) -> Val:
    """`exp(x) * 2**LIFT` for x <= 0, which is quicker than `exp` and never denormal."""
    k, rounder = x.code, ROUNDER + 127 + LIFT
    x = k.max(x, -(127 + LIFT) * math.log(2))
    shifted = k.fma(x, 1 / math.log(2), rounder)
    r = k.fma(x, 1 / math.log(2), rounder - shifted)
    return _polynomial(r, (1, *EXP2)) * _power_of_two(shifted)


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


def silu(x: Val) -> Val:
    """exp(r) is (even + r) / (even - r), which shares the one division. Zero below -88."""
    r, scale = _reduced(-_clamp(x, -89.0, 87.0), ROUNDER + 127)
    even = _polynomial(r * r, COTH)
    below = even - r
    return x * (below / x.code.fma(even + r, scale, below))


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
    """As 1 - erfc, which keeps its last digits near 1."""
    size = x.code.min(x.code.intrinsic("fabs", x), 4)
    return x.code.intrinsic("copysign", _half_expm1(size * _polynomial(size, ERF)) * 2, x)


def quick_erf(x: Val) -> Val:
    """With the precision of a term that is added to 1, as in GELU."""
    k, rounder = x.code, ROUNDER + 127
    size = k.min(k.intrinsic("fabs", x), 4)
    rate = _polynomial(size, QUICK_ERF)
    shifted = k.fma(size, rate, rounder)
    fraction = _polynomial(k.fma(size, rate, rounder - shifted), [-c for c in (1, *EXP2)])
    return k.intrinsic("copysign", k.fma(fraction, _power_of_two(shifted), 1), x)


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


def tan(x: Val) -> Val:
    return sin(x) / cos(x)


def _widened(x: Val) -> Val:
    return x.convert("fpext", "float64")


def _wide_log(x: Val) -> Val:
    """Of a float64 that is positive and finite, to twelve digits."""
    bits = x.convert("bitcast", I64) - WIDE_ROOT_HALF_BITS
    exponent = ((bits >> 32).convert("trunc", I32) >> 20).convert("sitofp", x.dtype)
    m = ((bits & (1 << 52) - 1) + WIDE_ROOT_HALF_BITS).convert("bitcast", x.dtype)
    s = (m - 1) / (m + 1)
    return x.code.fma(exponent, math.log(2), s * 2 * _polynomial(s * s, ATANH))


def power(x: Val, y: Val) -> Val:
    """With the special cases of C. `y` is a float64, since the logarithm has to be."""
    k, size = x.code, _widened(x.code.intrinsic("fabs", x))
    logarithm = k.select(size.eq(0), -math.inf, k.select(size < math.inf, _wide_log(size), size))
    whole = _clamp(k.select(y.eq(0) | size.eq(1), 0, logarithm * y), -200, 200)
    high = whole.convert("fptrunc", F32)
    result = exp(high)
    rest = (whole - _widened(high)).convert("fptrunc", F32)
    result = k.select(result < math.inf, k.fma(result, rest, result), result)
    is_whole, is_even = (n.eq(k.intrinsic("floor", n)) for n in (y, y * 0.5))
    result = k.select(is_whole & ~is_even, k.intrinsic("copysign", result, x), result)
    return k.select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)


def atan2(y: Val, x: Val) -> Val:
    """The angle is brought below pi / 8, where the series is quick."""
    k = x.code
    up, across = (k.intrinsic("fabs", side) for side in (y, x))
    is_steep = up > across
    ratio = k.select(is_steep, across, up) / k.select(is_steep, up, across)
    ratio = k.select(up.eq(across), k.select(up.eq(0), up, 1), ratio)  # 0 / 0, and inf / inf
    is_far = ratio > math.sqrt(2) - 1
    t = k.select(is_far, (ratio - 1) / (ratio + 1), ratio)
    angle = k.fma(t, _polynomial(t * t, ATAN), k.select(is_far, k.const(math.pi / 4, F32), t - t))
    angle = k.select(is_steep, math.pi / 2 - angle, angle)
    angle = k.select(x.convert("bitcast", I32) < 0, math.pi - angle, angle)
    return k.intrinsic("copysign", angle, y)


def atan(x: Val) -> Val:
    return atan2(x, x.code.const(1, F32, x.lanes))


def _other_leg(x: Val) -> Val:
    return x.code.intrinsic("sqrt", (1 - x) * (1 + x))


def asin(x: Val) -> Val:
    return atan2(x, _other_leg(x))


def acos(x: Val) -> Val:
    return atan2(_other_leg(x), x)


def cosh(x: Val) -> Val:
    root = exp(x.code.intrinsic("fabs", x) * 0.5)  # its square may overflow where half does not
    return root * 0.5 * root + 0.5 / root / root


def sinh(x: Val) -> Val:
    k, size = x.code, x.code.intrinsic("fabs", x)
    half = _half_expm1(k.min(size, 10))
    small = half + half / (half * 2 + 1)
    return k.intrinsic("copysign", k.select(size > 10, cosh(x), small), x)


def _area(size: Val, excess: Val) -> Val:
    """log1p(excess). For a large `size`, whose square would overflow, that is log(2 * size)."""
    k, is_large = size.code, size > 2.0**30
    value = log1p(k.select(is_large, size, excess))
    return k.select(is_large, value + math.log(2), value)


def asinh(x: Val) -> Val:
    k, size = x.code, x.code.intrinsic("fabs", x)
    excess = size + x * x / (k.intrinsic("sqrt", x * x + 1) + 1)
    return k.intrinsic("copysign", _area(size, excess), x)


def acosh(x: Val) -> Val:
    excess = x - 1 + x.code.intrinsic("sqrt", (x - 1) * (x + 1))
    return x.code.select(x < 1, math.nan, _area(x, excess))


def atanh(x: Val) -> Val:
    size = x.code.intrinsic("fabs", x)
    return x.code.intrinsic("copysign", log1p(size * 2 / (1 - size)) * 0.5, x)
