"""Elementwise primitives. Operands broadcast, and must share a dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import MlcError
from ..graph import Value
from ..op import ASSOCIATIVE, COMMUTATIVE, ELEMENTWISE, Function, Op, primitive
from ..types import Array, Type, broadcast_shapes, dtype_name

# NumPy files the narrow types of ml_dtypes under "V".
FLOATS, INTEGERS, NUMBERS, ANY = "fV", "iu", "fiuV", "fiubVO"


def common_dtype(*values: Value | None, kinds: str = ANY) -> np.dtype[Any] | None:
    dtypes = {v.type.dtype: None for v in values if v and v.type.dtype is not None}
    if len(dtypes) > 1:
        raise MlcError(f"its operands differ in dtype: {' and '.join(map(dtype_name, dtypes))}")
    dtype = next(iter(dtypes), None)
    if dtype is not None and dtype.kind not in kinds:
        raise MlcError(f"it is not defined for {dtype}")
    return dtype


def broadcasting(kinds: str = ANY, result: Any = None) -> Function:
    """The type rule of an elementwise op on dtypes of these kinds."""

    def infer(*values: Value | None, **_: Any) -> Type:
        dtype = common_dtype(*values, kinds=kinds)
        return Type(result or dtype, broadcast_shapes([v.type.shape for v in values if v]))

    return infer


def _ufuncs(names: str, kinds: str, *traits: str, result: Any = None) -> list[Op]:
    """Ops that are NumPy ufuncs, given as `name` or `name=ufunc`."""
    pairs = [(entry.split("=")[0], getattr(np, entry.split("=")[-1])) for entry in names.split()]
    infer, marks = broadcasting(kinds, result), frozenset({ELEMENTWISE, *traits})
    return [
        Op(name, marks, (f.nin, f.nin), {}, infer, f, doc=f"NumPy's `{f.__name__}`.")
        for name, f in pairs
    ]


OPS = [
    *_ufuncs("add mul=multiply maximum minimum", NUMBERS, COMMUTATIVE, ASSOCIATIVE),
    *_ufuncs("sub=subtract mod fmod neg=negative abs sign", NUMBERS),
    *_ufuncs("floor ceil round=rint sqrt exp expm1 log log1p tanh sin cos tan sinh cosh", FLOATS),
    *_ufuncs("asin=arcsin acos=arccos atan=arctan atan2=arctan2", FLOATS),
    *_ufuncs("asinh=arcsinh acosh=arccosh atanh=arctanh", FLOATS),
    *_ufuncs("equal", ANY, COMMUTATIVE, result=bool),
    *_ufuncs("less less_equal greater greater_equal", NUMBERS, result=bool),
    *_ufuncs("is_nan=isnan", FLOATS, result=bool),
    *_ufuncs("logical_and logical_or logical_xor", "b", COMMUTATIVE, ASSOCIATIVE),
    *_ufuncs("logical_not", "b"),
    *_ufuncs("bitwise_and bitwise_or bitwise_xor", INTEGERS, COMMUTATIVE, ASSOCIATIVE),
    *_ufuncs("bitwise_not=invert shift_left=left_shift shift_right=right_shift", INTEGERS),
]


@primitive(ELEMENTWISE, infer=broadcasting(NUMBERS))
def div(x: Array, y: Array) -> Array:
    """`x / y`. Integers round toward zero, and give 0 when divided by zero."""
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _pow_type(x: Value, y: Value) -> Type:
    return Type(common_dtype(x, kinds=NUMBERS), broadcast_shapes([x.type.shape, y.type.shape]))


@primitive(ELEMENTWISE, infer=_pow_type)
def pow_(x: Array, y: Array) -> Array:
    """`x ** y`, in the dtype of `x`. The exponent may have another dtype."""
    if x.dtype.kind in "iu" and y.dtype.kind in "iu" and (y < 0).any():
        y = y.astype(np.float64)
    return np.asarray(np.power(x, y)).astype(x.dtype, copy=False)


@primitive(ELEMENTWISE, infer=broadcasting(FLOATS))
def sigmoid(x: Array) -> Array:
    """`1 / (1 + exp(-x))`."""
    return (1 / (1 + np.exp(-x))).astype(x.dtype, copy=False)


@primitive(ELEMENTWISE, infer=broadcasting(NUMBERS))
def erf(x: Array) -> Array:
    """The error function."""
    # NumPy has none. Every term of this series is positive, and erf(6) rounds to 1.
    z = np.clip(x.astype(np.float64), *((-6, 6) if x.itemsize == 8 else (-4, 4)))
    square, total = z * z, np.ones_like(z)
    for n in range(100 if x.itemsize == 8 else 44, 0, -1):
        total *= square
        total *= 2 / (2 * n + 1)
        total += 1
    return np.clip(2 / np.sqrt(np.pi) * z * np.exp(-square) * total, -1, 1).astype(x.dtype)


def _where_type(condition: Value, x: Value, y: Value) -> Type:
    common_dtype(condition, kinds="b")
    return Type(common_dtype(x, y), broadcast_shapes([v.type.shape for v in (condition, x, y)]))


@primitive(ELEMENTWISE, infer=_where_type)
def where(condition: Array, x: Array, y: Array) -> Array:
    """`x` where the boolean `condition` holds, and `y` elsewhere."""
    return np.where(condition, x, y)


@primitive(ELEMENTWISE, infer=lambda x, *, to: Type(to, x.type.shape))
def cast(x: Array, *, to: np.dtype[Any]) -> Array:
    """`x` in the dtype `to`. A float becomes an integer by rounding toward zero."""
    return x.astype(to)
