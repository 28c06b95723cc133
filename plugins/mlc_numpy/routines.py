"""What generated kernels call to compute one block. Exported models hold a copy."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .runtime import Array, Block, Ints, scratch

ONE = np.ones((), np.float32)  # converting 1.0 would double the time of a small addition


def windows(
    x: Array, at: Block, kernel: Ints, strides: Ints, before: Ints, dilations: Ints
) -> Array:
    """What the result's block `at` reads of `x`, as a view [batch, *position, *tap, channel]."""
    band = read_band(x, at, kernel, strides, before, dilations, fill=0)
    outer, *spatial, inner = band.strides
    steps = [a * b for a, b in zip(spatial * 2, strides + dilations, strict=True)]
    counts = [cut.stop - cut.start for cut in at[:-1]]
    return as_strided(band, (*counts, *kernel, x.shape[-1]), (outer, *steps, inner))


def read_band(
    x: Array, at: Block, kernel: Ints, strides: Ints, before: Ints, dilations: Ints, fill: float
) -> Array:
    """The part of `x` that the windows of block `at` cover, with `fill` where they overhang."""
    source, target, sizes = [at[0]], [slice(None)], []
    for axis, taps in enumerate(kernel):
        cut, size = at[axis + 1], x.shape[axis + 1]
        start = cut.start * strides[axis] - before[axis]
        stop = (cut.stop - 1) * strides[axis] - before[axis] + (taps - 1) * dilations[axis] + 1
        low, high = min(max(start, 0), size), min(max(stop, 0), size)
        source.append(slice(low, high))
        target.append(slice(low - start, high - start))
        sizes.append(stop - start)
    inside = x[tuple(source)]
    if list(inside.shape[1:-1]) == sizes:
        return inside
    band = scratch("band", (len(inside), *sizes, x.shape[-1]), x.dtype)
    band.fill(fill)
    band[tuple(target)] = inside
    return band


def multiply_rows(a: Array, b: Array, out: Array) -> None:
    """`a @ b` for a matrix `b`, as one product where `np.matmul` would make one per batch."""
    np.matmul(a.reshape(-1, a.shape[-1]), b, out=out.reshape(-1, out.shape[-1]))


def convolve_dense(seen: Array, w: Array, out: Array) -> None:
    patches = scratch("patches", seen.shape, seen.dtype)
    patches[...] = seen
    w = w.reshape(-1, w.shape[-1])
    multiply_rows(patches.reshape(-1, len(w)), w, out)


def convolve_groups(seen: Array, w: Array, groups: int, out: Array) -> None:
    seen = np.moveaxis(seen.reshape(*seen.shape[:-1], groups, -1), -2, 0)
    patches = scratch("patches", seen.shape, seen.dtype)
    patches[...] = seen
    w = w.reshape(-1, groups, w.shape[-1] // groups).swapaxes(0, 1)
    result = out.reshape(-1, groups, w.shape[-1]).swapaxes(0, 1)
    np.matmul(patches.reshape(groups, -1, w.shape[1]), w, out=result)


def convolve_channels(seen: Array, w: Array, out: Array) -> None:
    """One filter per channel. `w` is [*tap, 1, channel], or repeated along a row of `out`."""
    rank = out.ndim
    taps = list(range(rank - 2))
    seen = seen.transpose(*range(rank - 1, seen.ndim - 1), *range(rank - 1), -1)
    if w.shape[-2] > 1:  # a row is one run of memory, so the inner loop is long
        seen, out = seen.reshape(*seen.shape[:-2], -1), out.reshape(*out.shape[:-2], -1)
    w = w.reshape(*w.shape[:-2], -1)
    np.einsum(seen, [*taps, ..., rank], w, [*taps, rank], [..., rank], out=out)


def pool_axes(
    combine: Any,
    x: Array,
    at: Block,
    kernel: Ints,
    strides: Ints,
    before: Ints,
    dilations: Ints,
    out: Array,
) -> None:
    """One axis at a time, so that 5 x 5 taps cost 5 + 5."""
    x = read_band(x, at, kernel, strides, before, dilations, 0 if combine is np.add else -np.inf)
    for axis, (taps, stride, gap) in enumerate(zip(kernel, strides, dilations, strict=True), 1):
        span, lead = (out.shape[axis] - 1) * stride + 1, (slice(None),) * axis
        total, *rest = (x[(*lead, slice(i * gap, i * gap + span, stride))] for i in range(taps))
        for part in rest:
            total = combine(total, part, out=scratch(f"pool{axis}", part.shape, x.dtype))
        x = total
    out[...] = x


def sum_axes(x: Array, runs: tuple[tuple[int, int], ...], out: Array) -> None:
    """The sum over these ranges of axes. BLAS is several times as fast as `np.sum`."""
    for start, stop in runs:
        before, count, after = x.shape[:start], math.prod(x.shape[start:stop]), x.shape[stop:]
        x, ones = x.reshape(math.prod(before), count, -1), np.ones(count, x.dtype)
        x = x[..., 0] @ ones if x.shape[-1] == 1 else ones @ x
        x = x.reshape(*before, *[1] * (stop - start), *after)
    out[...] = x.reshape(out.shape)


# A least-squares fit of atanh(erf(x)) / x in x * x on [0, 4], weighted by the effect on erf.
ERF_TERMS = (
    5.685349e-9,
    2.2261718e-8,
    -4.7555686e-6,
    8.4465566e-5,
    -6.14632e-4,
    -1.9542807e-4,
    0.1027699,
    1.1283792,
)


def erf_float32(x: Array, out: Array) -> None:
    """NumPy has no erf. This errs by under 3e-7."""
    z, square = (scratch(name, out.shape, out.dtype) for name in ("erf", "erf_square"))
    x.clip(-4, 4, out=z)
    np.multiply(z, z, out=square)
    out.fill(ERF_TERMS[0])
    for term in ERF_TERMS[1:]:
        np.multiply(out, square, out=out)
        np.add(out, term, out=out)
    np.tanh(np.multiply(out, z, out=out), out=out)
