"""What the debug ops record, laid out as in TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from mlc_ir import Array

CHUNK = 1 << 16  # elements, so that a summary needs no copy of its tensor
# By position: TensorFlow's DataType. Any other is 0, its DT_INVALID.
DTYPES = """- float32 float64 int32 uint8 int16 int8 object complex64 int64 bool - - - bfloat16 - -
    uint16 complex128 float16 - - uint32 uint64""".split()  # noqa: SIM905


def identity(array: Array) -> Array:
    """A copy in a dtype that plain NumPy can store, with no value changed."""
    if array.dtype.isbuiltin == 2:  # one of ml_dtypes
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32, order="C")
    return array.astype(str if array.dtype.kind == "O" else array.dtype, order="C")


def nan_count(array: Array) -> Array:
    return np.array([sum(np.count_nonzero(np.isnan(x)) for x in _chunks(array))], np.int64)


def is_finite(array: Array) -> bool:
    return array.dtype.kind in "biuO" or bool(np.isfinite(array).all())


@np.errstate(all="ignore")
def summary(array: Array, lower_bound: float = -math.inf, upper_bound: float = math.inf) -> Array:
    counts = np.zeros(6)  # NaN, -inf, negative, zero, positive, +inf
    least, most, seen, mean, variance = math.inf, -math.inf, 0, 0.0, 0.0
    for x in _chunks(array):
        low = x <= lower_bound
        high = (x >= upper_bound) & ~low
        between = ~(low | high)
        classes = np.isnan(x), low, (x < 0) & between, (x == 0) & between, (x > 0) & between, high
        counts += [np.count_nonzero(each) for each in classes]
        if (finite := x[np.isfinite(x)]).size:  # merged as Chan, Golub and LeVeque do
            least, most = min(least, finite.min()), max(most, finite.max())
            seen += finite.size
            share, gap = finite.size / seen, finite.mean() - mean
            variance = (1 - share) * (variance + share * gap * gap) + share * finite.var()
            mean += share * gap
    moments = (mean, variance) if seen else (math.nan, math.nan)
    code = DTYPES.index(array.dtype.name) if array.dtype.name in DTYPES else 0
    return np.array([1, array.size, *counts, least, most, *moments, code, array.ndim, *array.shape])


def describe(record: Array) -> str:
    """A summary in words."""
    _, size, nans, low, _, zeros, _, high, least, most, mean, variance, code, _, *shape = record
    words = [f"{DTYPES[int(code)].strip('-')}[{','.join(str(int(dim)) for dim in shape)}]"]
    if least <= most:
        words += [f"min {least:.6g}", f"max {most:.6g}", f"mean {mean:.6g}"]
        words += [f"std {math.sqrt(variance):.6g}"]
    counts = {"zero": zeros, "NaN": nans, "-inf": low, "+inf": high}
    found = ", ".join(f"{count:.0f} {kind}" for kind, count in counts.items() if count)
    return "  ".join(words + [f"({found} of {size:.0f})"] * bool(found))


def _chunks(array: Array) -> Iterator[Array]:
    """In float64. A complex number counts as its magnitude, and a string as nothing."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, 0 if array.dtype.kind == "O" else array.size, CHUNK):
        x = flat[start : start + CHUNK]
        yield (np.abs(x) if x.dtype.kind == "c" else x).astype(np.float64)
