"""Convolution and pooling, in any number of dimensions.

The primitives `convolve` and `pool` keep channels last and spell everything out. The composites
keep channels first, as ONNX does, and work out their padding once sizes are known.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..builder import Builder
from ..errors import MlcError
from ..graph import Value
from ..op import composite, primitive
from ..size import later, varies
from ..types import Array, Type, is_known
from .elementwise import NUMBERS, common_dtype
from .linear import extreme, like, widened
from .shapes import Ints

Pads: TypeAlias = tuple[Ints, ...]  # (before, after) for each spatial axis
Padding: TypeAlias = Pads | str | None  # or "same_upper", "same_lower"; None is no padding
MAX_WINDOW, MAX_AXIS = 1 << 20, 1 << 27
MAX_PHASES = 64  # of a transposed convolution, that get a kernel each


def _spans(kernel: Sequence[int], dilations: Sequence[int]) -> list[int]:
    return [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]


def _check_limits(sizes: Sequence[Any], *extents: int) -> None:
    """Tables are made that grow with these."""
    if any(abs(extent) > MAX_WINDOW for extent in extents):
        raise MlcError(f"a window, a stride or a pad is over the limit of {MAX_WINDOW:,}")
    if any(is_known(size) and size > MAX_AXIS for size in sizes):
        raise MlcError(f"an axis is longer than the limit of {MAX_AXIS:,}")


def _output_sizes(x: Value, kernel: Ints, strides: Ints, pads: Pads, dilations: Ints) -> list[Any]:
    if min(*kernel, *strides, *dilations) < 1 or any(a < 0 or b < 0 for a, b in pads):
        raise MlcError(
            "window sizes, strides and dilations must be positive, and pads not negative"
        )
    _check_limits(x.dims[1:-1], *_spans(kernel, dilations), *strides, *itertools.chain(*pads))
    axes = zip(x.dims[1:-1], _spans(kernel, dilations), strides, pads, strict=True)
    sizes = [(n + sum(p) - w) // s + 1 if is_known(n) else None for n, w, s, p in axes]
    if any(size is not None and size < 0 for size in sizes):
        raise MlcError(f"a window of {list(kernel)} does not fit in {list(x.dims[1:-1])}")
    return sizes


def taps(
    x: Array, kernel: Ints, strides: Ints, pads: Pads, dilations: Ints, fill: Any
) -> Iterator[tuple[Ints, Array]]:
    """For each position in the window, the input elements that it meets."""
    x = np.pad(x, ((0, 0), *pads, (0, 0)), constant_values=fill)
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(tap, kernel, x.shape[1:-1], strides, dilations, strict=True)
        at = [slice(t * d, max(n - (k - 1 - t) * d, 0), s) for t, k, n, s, d in axes]
        yield tap, x[(slice(None), *at)]


def _convolve_type(
    x: Value, w: Value, *, strides: Ints, pads: Pads, dilations: Ints, groups: int, exact: bool
) -> Type:
    *kernel, depth, filters = w.shape
    channels = x.dims[-1]
    if groups < 1 or filters % groups or (is_known(channels) and channels != depth * groups):
        fit = f"{filters} filters of depth {depth} in {groups} groups"
        raise MlcError(f"an input with {channels} channels does not fit {fit}")
    sizes = _output_sizes(x, tuple(kernel), strides, pads, dilations)
    return Type(common_dtype(x, w, kinds=NUMBERS), (x.dims[0], *sizes, filters))


@primitive(infer=_convolve_type)
def convolve(
    x: Array,
    w: Array,
    *,
    strides: Ints,
    pads: Pads,
    dilations: Ints,
    groups: int = 1,
    exact: bool = False,
) -> Array:
    """A convolution with channels last, which `conv` is lowered to.

    `x` is [batch, *spatial, channels] and `w` is [*kernel, channels / groups, filters].

    With `exact`, a backend must add up the terms themselves, as Winograd's method does not.
    """
    *kernel, depth, filters = w.shape
    wide = np.float32 if x.dtype.kind in "fV" and x.itemsize < 4 else x.dtype
    weights = np.ascontiguousarray(w, wide).reshape(*kernel, depth, groups, filters // groups)
    total: Any = 0
    for tap, seen in taps(x.astype(wide, copy=False), tuple(kernel), strides, pads, dilations, 0):
        rows = seen.reshape(math.prod(seen.shape[:-1]), groups, depth)
        if depth == 1:
            total += rows * weights[tap]
        else:
            total += (rows.swapaxes(0, 1) @ weights[tap].swapaxes(0, 1)).swapaxes(0, 1)
    return total.reshape(*seen.shape[:-1], filters).astype(x.dtype, copy=False)


def _pool_type(
    x: Value, *, kind: str, kernel: Ints, strides: Ints, pads: Pads, dilations: Ints
) -> Type:
    if kind not in ("max", "sum"):
        raise MlcError(f"there is no pooling of kind {kind!r}")
    sizes = _output_sizes(x, kernel, strides, pads, dilations)
    return Type(x.type.dtype, (x.dims[0], *sizes, x.dims[-1]))


@primitive(infer=_pool_type)
def pool(x: Array, *, kind: str, kernel: Ints, strides: Ints, pads: Pads, dilations: Ints) -> Array:
    """The "max" or "sum" of each window, channels last. Padding takes no part."""
    combine, fill = (np.maximum, extreme(x.dtype, -1)) if kind == "max" else (np.add, 0)
    total = None
    for _, seen in taps(x, kernel, strides, pads, dilations, fill):
        total = seen.copy() if total is None else combine(total, seen, out=total)
    return np.asarray(total)


def channels_last(op: Builder, x: Value) -> Value:
    return op.transpose(x, perm=(0, *range(2, x.rank), 1))


def channels_first(op: Builder, x: Value) -> Value:
    return op.transpose(x, perm=(0, x.rank - 1, *range(1, x.rank - 1)))


def window_attrs(
    x: Value,
    kernel: Ints,
    strides: Ints | None,
    pads: Padding,
    dilations: Ints | None,
    ceil_mode: bool = False,
) -> dict[str, Any]:
    """Explicit strides, pads and dilations for a window over a channels-first input."""
    if x.type.shape is not None and x.rank != len(kernel) + 2:
        raise MlcError(f"a window of {list(kernel)} needs {len(kernel) + 2} axes, not {x.type}")
    strides, dilations = strides or (1,) * len(kernel), dilations or (1,) * len(kernel)
    spans, explicit = _spans(kernel, dilations), []
    for axis, (span, stride) in enumerate(zip(spans, strides, strict=True)):
        if isinstance(pads, str):
            total = span - stride + -x.shape[2 + axis] % stride
            total = total if span >= stride else later(max, total, 0)
            before = {"same_upper": total // 2, "same_lower": total - total // 2}[pads]
            explicit.append((before, total - before))
            continue
        before, after = pads[axis] if pads else (0, 0)
        if ceil_mode:
            # The last window may overhang, but not start in the padding.
            size = x.shape[2 + axis]
            lasts = (-(-(size + before + after - span) // stride), (size + before - 1) // stride)
            after = later(max, later(min, *lasts) * stride + span - size - before, 0)
        explicit.append((before, after))
    return {"strides": strides, "pads": tuple(explicit), "dilations": dilations}


def _same_rank(x: Value, *_: Value, **__: Any) -> Type:
    return Type(x.type.dtype, x.type.shape and (x.dims[0], *[None] * (x.rank - 1)))


windowed = composite(fallback=_same_rank)


@windowed
def conv(
    op: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    strides: Ints | None = None,
    pads: Padding = None,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Value:
    """ONNX's Conv.

    `x` is [batch, channels, *spatial] and `w` is [filters, channels / groups, *kernel].
    """
    window = window_attrs(x, w.shape[2:], strides, pads, dilations)
    w = op.transpose(w, perm=(*range(2, w.rank), 1, 0))
    y = op.convolve(channels_last(op, x), w, groups=groups, **window)
    return channels_first(op, y if bias is None else y + bias)


@windowed
def conv_transpose(
    op: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    strides: Ints | None = None,
    pads: Pads | None = None,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Value:
    """ONNX's ConvTranspose.

    `w` is [channels, filters / groups, *kernel]. `pads` crop the result; negative ones grow it.

    Outputs whose positions are equal modulo the stride form one ordinary convolution. Those phases
    come as the channels [groups, *strides, width], and are then interleaved.
    """
    (batch, channels, *sizes), (_, width, *kernel) = x.shape, w.shape
    n = len(sizes)
    strides, dilations, pads = strides or (1,) * n, dilations or (1,) * n, pads or ((0, 0),) * n
    spans = _spans(kernel, dilations)
    _check_limits(sizes, *spans, *strides, *itertools.chain(*pads))
    if min(*kernel, *strides, *dilations) < 1:
        raise MlcError("window sizes, strides and dilations must be positive")
    is_even = all(k % s == 0 and d == 1 for k, s, d in zip(kernel, strides, dilations, strict=True))
    together = is_even or math.prod(strides) > MAX_PHASES
    phases = _phases_together if together else _phases_apart
    w = op.reshape(w, shape=(groups, channels // groups, width, *kernel))
    y = phases(op, channels_last(op, x), w, strides, dilations)
    coarse = y.shape[1:-1]
    y = op.reshape(y, shape=(batch, *coarse, groups, *strides, width))
    pairs = [axis for i in range(n) for axis in (1 + i, n + 2 + i)]
    y = op.transpose(y, perm=(0, *pairs, n + 1, 2 * n + 2))
    fine = [size * stride for size, stride in zip(coarse, strides, strict=True)]
    y = op.reshape(y, shape=(batch, *fine, groups * width))
    for axis, (before, after) in enumerate(pads):
        stop = (sizes[axis] - 1) * strides[axis] + spans[axis] - after
        y = _window_of(op, y, axis + 1, before, stop)
    return channels_first(op, y if bias is None else y + bias)


def _phases_together(op: Builder, x: Value, w: Value, strides: Ints, dilations: Ints) -> Value:
    """One convolution. A phase with fewer taps gets zeros, which turn an infinity into NaN."""
    (groups, depth, width, *kernel), n = w.shape, len(strides)
    spans = _spans(kernel, dilations)
    reach = [-(-span // stride) for span, stride in zip(spans, strides, strict=True)]
    w = op.pad(w, pads=(*[(0, 0)] * 3, *[(0, 1)] * n))  # the last tap is now a zero
    for axis in range(n):
        at = np.arange(reach[axis] * strides[axis]).reshape(reach[axis], -1)[::-1]
        tap, between = np.divmod(at, dilations[axis])
        tap = np.where((between == 0) & (at < spans[axis]), tap, kernel[axis])
        w = op.gather(w, tap, axis=3 + 2 * axis)
    # [groups, depth, width, reach 0, phase 0, ...] -> [*reach, depth, groups, *phases, width]
    w = op.transpose(w, perm=(*range(3, 3 + 2 * n, 2), 1, 0, *range(4, 4 + 2 * n, 2), 2))
    w = op.reshape(w, shape=(*reach, depth, groups * math.prod(strides) * width))
    window = {"strides": (1,) * n, "dilations": (1,) * n, "pads": [(r - 1, r - 1) for r in reach]}
    return op.convolve(x, w, groups=groups, **window)


def _phases_apart(op: Builder, x: Value, w: Value, strides: Ints, dilations: Ints) -> Value:
    """One convolution for each phase, over just its own taps."""
    (groups, depth, width, *kernel), n = w.shape, len(strides)
    axes = list(zip(kernel, strides, dilations, strict=True))
    reach = [(k - 1) * d // s for k, s, d in axes]
    rows = (x.shape[0], *[size + r for size, r in zip(x.shape[1:-1], reach, strict=True)])
    window = {"strides": (1,) * n, "dilations": [d // math.gcd(s, d) for _, s, d in axes]}
    w, parts = op.transpose(w, perm=(*range(3, 3 + n), 1, 0, 2)), []
    for phase in np.ndindex(*strides):
        own, pads = w, []
        for axis, (k, s, d) in enumerate(axes):
            if (taps := np.flatnonzero(np.arange(k) * d % s == phase[axis])[::-1]).size:
                own = op.gather(own, taps, axis=axis)
                pads.append((taps[0] * d // s, reach[axis] - taps[-1] * d // s))
        if len(pads) < n:
            y = op.broadcast(op.const(0, x.dtype), shape=(*rows, groups * width))
        else:
            own = op.reshape(own, shape=(*own.shape[:n], depth, groups * width))
            y = op.convolve(x, own, groups=groups, pads=pads, **window)
        parts.append(y if groups == 1 else op.reshape(y, shape=(*rows, groups, width)))
    filters = groups * len(parts) * width
    return op.reshape(op.concat(*parts, axis=-1), shape=(*rows, filters))


def _window_of(op: Builder, x: Value, axis: int, start: int, stop: int) -> Value:
    """Positions `start` to `stop` of an axis, with zeros where they lie outside it."""
    grow = (max(-start, 0), max(stop - x.shape[axis], 0))
    if any(grow):
        x = op.pad(x, pads=[grow if a == axis else (0, 0) for a in range(x.rank)])
    if stop < start:
        raise MlcError("its pads are larger than its result")
    whole = stop - start == x.shape[axis]
    return x if whole else op.slice(x, axis=axis, start=start + grow[0], stop=stop + grow[0])


@windowed
def max_pool(
    op: Builder,
    x: Value,
    *,
    kernel: Ints,
    strides: Ints | None = None,
    pads: Padding = None,
    dilations: Ints | None = None,
    ceil_mode: bool = False,
) -> Value:
    """The maximum of each window of [batch, channels, *spatial]."""
    window = window_attrs(x, kernel, strides, pads, dilations, ceil_mode)
    return channels_first(op, op.pool(channels_last(op, x), kind="max", kernel=kernel, **window))


@windowed
def sum_pool(
    op: Builder,
    x: Value,
    *,
    kernel: Ints,
    strides: Ints | None = None,
    pads: Padding = None,
    dilations: Ints | None = None,
    ceil_mode: bool = False,
) -> Value:
    """The sum of each window of [batch, channels, *spatial]."""
    window = window_attrs(x, kernel, strides, pads, dilations, ceil_mode)
    return channels_first(op, op.pool(channels_last(op, x), kind="sum", kernel=kernel, **window))


@windowed
def average_pool(
    op: Builder,
    x: Value,
    *,
    kernel: Ints,
    strides: Ints | None = None,
    pads: Padding = None,
    dilations: Ints | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Value:
    """The mean of each window of [batch, channels, *spatial], as ONNX's AveragePool."""
    window = window_attrs(x, kernel, strides, pads, dilations, ceil_mode)
    total = op.pool(channels_last(op, widened(op, x)), kind="sum", kernel=kernel, **window)
    # The overhang of ceil_mode never counts, even where the pads do.
    stated = window_attrs(x, kernel, strides, pads, dilations)["pads"]
    count = op.const(1, total.dtype)
    for axis, size in enumerate(x.shape[2:]):
        (before, after), dilation = stated[axis], window["dilations"][axis]
        stride, length = window["strides"][axis], total.shape[axis + 1]
        bounds = (-before, size + after) if count_include_pad else (0, size)
        if varies(size) and dilation == 1:
            if not ceil_mode and (count_include_pad or not (before or after)):
                count = count * kernel[axis]
                continue
            at = op.arange(0, length, 1) * stride - before
            taken = op.minimum(at + kernel[axis], bounds[1]) - op.maximum(at, bounds[0])
            taken = op.reshape(op.maximum(taken, 0), shape=(-1, *[1] * (x.rank - 2 - axis)))
            count = count * op.cast(taken, to=total.dtype)
            continue
        starts = np.arange(length) * stride - int(before)
        bounds = (int(bounds[0]), int(bounds[1]))
        first, end = (np.clip(-((starts - bound) // dilation), 0, kernel[axis]) for bound in bounds)
        if count_include_pad and dilation > 1 and (end < kernel[axis]).any():
            raise MlcError(
                "ONNX and its runtimes disagree on the divisor of a dilated window that overhangs "
                "its pads: state the padding instead of using ceil_mode"
            )
        inside = (end - first).reshape(-1, *[1] * (x.rank - 2 - axis))
        is_even = inside.size and (inside == inside.flat[0]).all()
        count = count * op.const(inside.flat[0] if is_even else inside, total.dtype)
    return channels_first(op, like(op, total / count, x))
