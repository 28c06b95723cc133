"""Elementwise operators and reductions."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, Value, normal_axis

from .common import CLAMPS, DTypes, as_dtype, axis_of, filled, ints

# As `OPERATOR=op`, or just the op where the names agree.
PLAIN = """abs add atan2 bitwise_xor ceil cos div elu equal exp floor FLOOR_MOD=mod greater
    greater_equal hard_swish less less_equal log logical_and logical_not logical_or LOGISTIC=sigmoid
    maximum minimum mul neg pow prelu round SELECT_V2=where sign sin sqrt sub tanh
    STABLEHLO_ADD=add STABLEHLO_MULTIPLY=mul STABLEHLO_MAXIMUM=maximum STABLEHLO_MINIMUM=minimum
    STABLEHLO_SHIFT_LEFT=shift_left"""


def _plain(name: str) -> Callable[..., Any]:
    return lambda op, *operands: op.emit(name, operands)


def _cast(op: Builder, x: Value, *, dtypes: DTypes) -> Value:
    if x.dtype.kind == "c" and dtypes[0].kind != "c":
        x = op.complex_parts(x)[0]
    return as_dtype(op, x, dtypes[0])


def _floor_div(op: Builder, x: Value, y: Value) -> Value:
    if x.dtype.kind not in "iu":
        return op.floor(x / y)
    # Integers divide toward zero: one too high where the two kinds of remainder differ.
    return op.where(op.equal(op.mod(x, y), op.fmod(x, y)), x / y, x / y - 1)


def _select(op: Builder, condition: Value, x: Value, y: Value) -> Value:
    """A vector of conditions chooses along the first axis."""
    if condition.rank == 1 and x.rank > 1:
        condition = op.reshape(condition, shape=(-1, *[1] * (x.rank - 1)))
    return op.where(condition, x, y)


def _fake_quant(
    op: Builder, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Value:
    if not (min < max and 0 < num_bits <= 32) or narrow_range:
        raise MlcError("it needs a range, 1 to 32 bits, and no narrow_range")
    top = np.float32(2**num_bits - 1)
    scale = (np.float32(max) - np.float32(min)) / top
    zero = np.clip(np.floor(0.5 - min / scale), 0, top)
    low, high = -zero * scale, (top - zero) * scale
    return op.floor((op.clip(x, low, high) - low) * (1 / scale) + 0.5) * scale + low


def _bucketize(op: Builder, x: Value, *, boundaries: tuple[float, ...] = ()) -> Value:
    wide = op.unsqueeze(as_dtype(op, x, np.float64 if x.dtype == np.float64 else "f4"), axes=(-1,))
    passed = op.logical_not(wide < np.array(boundaries, wide.dtype))
    return op.reduce_sum(as_dtype(op, passed, np.int32), axes=(-1,), keepdims=False)


def _bitcast(op: Builder, x: Value, *, dtypes: DTypes) -> Value:
    """A wider element is made of, or cut into, the narrower ones along a last axis."""
    old, new = (np.dtype(f"u{dtype.itemsize}") for dtype in (x.dtype, dtypes[0]))
    bits = op.bit_cast(x, to=old)
    narrow, wide = sorted((old, new), key=lambda dtype: dtype.itemsize)
    shifts = np.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize).astype(wide)
    if old != wide:
        bits = op.shift_left(op.cast(bits, to=wide), shifts)
        bits = op.reduce_sum(bits, axes=(-1,), keepdims=False)
    elif new != wide:
        bits = op.cast(op.shift_right(op.unsqueeze(bits, axes=(-1,)), shifts), to=narrow)
    return op.bit_cast(bits, to=dtypes[0])


def _reduction(name: str) -> Callable[..., Value]:
    def entry(op: Builder, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        listed = sorted({normal_axis(axis, x.rank) for axis in ints(axes)}) if x.rank else []
        if not listed:
            return x
        is_mean_of_integers = name == "reduce_mean" and x.dtype.kind in "iu"
        wide = as_dtype(op, x, np.int64) if is_mean_of_integers else x
        y = op.emit(name, [wide], {"axes": listed, "keepdims": keep_dims})[0]
        return as_dtype(op, y, x.dtype)

    return entry


def _arg(name: str) -> Callable[..., Value]:
    def entry(op: Builder, x: Value, axis: Value, *, dtypes: DTypes) -> Value:
        at = op.emit(name, [x], {"axis": axis_of(axis, x), "keepdims": False})[0]
        return as_dtype(op, at, dtypes[0])

    return entry


def _random(name: str) -> Callable[..., Any]:
    def entry(op: Builder, shape: Value, *, seed: int = 0, seed2: int = 0) -> list[Value]:
        like = filled(op, ints(shape), 0, np.float32)
        return op.emit(name, [like], {"seed": _seed(seed, seed2)})

    return entry


def _seed(first: int, second: int) -> int | None:
    return (first * 65599 + second) % 2**31 if first or second else None


def _multinomial(
    op: Builder, logits: Value, count: Value, *, dtypes: DTypes, seed: int = 0, seed2: int = 0
) -> Value:
    size = ints(count)[0]
    return op.multinomial(logits, dtype=dtypes[0], sample_size=size, seed=_seed(seed, seed2))


OPERATORS: dict[str, Callable[..., Any]] = {
    **{entry.split("=")[0].upper(): _plain(entry.split("=")[-1]) for entry in PLAIN.split()},
    **CLAMPS,
    "ADD_N": lambda op, *terms: reduce(op.add, terms),
    "BITCAST": _bitcast,
    "BUCKETIZE": _bucketize,
    "CAST": _cast,
    "FAKE_QUANT": _fake_quant,
    "FLOOR_DIV": _floor_div,
    "GELU": lambda op, x, *, approximate=False: op.gelu(
        x, approximate="tanh" if approximate else "none"
    ),
    "LEAKY_RELU": lambda op, x, *, alpha=0.0: op.leaky_relu(x, alpha=alpha),
    "NOT_EQUAL": lambda op, x, y: op.logical_not(op.equal(x, y)),
    "RELU_0_TO_1": lambda op, x: op.clip(x, 0, 1),
    "RIGHT_SHIFT": lambda op, x, y: op.shift_right(x, op.clip(y, 0, 8 * x.dtype.itemsize - 1)),
    "RSQRT": lambda op, x: 1 / op.sqrt(x),
    "SELECT": _select,
    "SQUARE": lambda op, x: x * x,
    "SQUARED_DIFFERENCE": lambda op, x, y: (difference := x - y) * difference,
    "STABLEHLO_AND": lambda op, x, y: (op.logical_and if x.dtype == bool else op.bitwise_and)(x, y),
    # Their work is done around them, or when the file is read.
    "QUANTIZE": lambda op, x: x,
    "DEQUANTIZE": lambda op, x, *, dtypes: as_dtype(op, x, dtypes[0]),
    "DENSIFY": lambda op, x: x,
    "REAL": lambda op, x: op.complex_parts(x)[0],
    "IMAG": lambda op, x: op.complex_parts(x)[1],
    "COMPLEX_ABS": lambda op, x: op.complex_parts(x)[2],
    "RFFT2D": lambda op, x, lengths: op.rfft2d(x, lengths=ints(lengths)),
    "ARG_MAX": _arg("arg_max"),
    "ARG_MIN": _arg("arg_min"),
    "CUMSUM": lambda op, x, axis, *, exclusive=False, reverse=False: op.cum_sum(
        x, axis, exclusive=exclusive, reverse=reverse
    ),
    "MEAN": _reduction("reduce_mean"),
    "REDUCE_ALL": _reduction("reduce_min"),
    "REDUCE_ANY": _reduction("reduce_max"),
    "REDUCE_MAX": _reduction("reduce_max"),
    "REDUCE_MIN": _reduction("reduce_min"),
    "REDUCE_PROD": _reduction("reduce_prod"),
    "SUM": _reduction("reduce_sum"),
    "MULTINOMIAL": _multinomial,
    "RANDOM_STANDARD_NORMAL": _random("random_normal_like"),
    "RANDOM_UNIFORM": _random("random_uniform_like"),
}
