"""Convolutions and pools."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, NotStatic, Value

from .common import LARGEST, Ints, Rule, entries, ints, move_axis, size_of


@dataclass
class Window:
    """A node's attributes, each with one entry for every axis of the input."""

    strides: Ints
    padding: str
    data_format: str = "NHWC"
    dilations: Ints = ()
    explicit_paddings: Ints = ()

    @property
    def channels(self) -> int:
        return self.data_format.index("C")

    def spatial(self, items: Any) -> list[Any]:
        return [item for axis, item in enumerate(items) if axis not in (0, self.channels)]

    def steps(self) -> dict[str, Any]:
        result = {}
        for key in ("strides", "dilations"):
            given = getattr(self, key) or [1] * len(self.strides)
            if len(given) != len(self.data_format) or (given[0], given[self.channels]) != (1, 1):
                raise MlcError(f"mlc does not handle {key}={list(given)} in {self.data_format}")
            result[key] = self.spatial(given)
        return result

    def spans(self, kernel: Ints) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(kernel, self.steps()["dilations"], strict=True)]

    def pads(self, dims: Any, kernel: Ints) -> Any:
        """(before, after) for each spatial axis, or "same_upper" while a size is not known."""
        if self.padding != "SAME":
            flat = self.explicit_paddings or [0, 0] * len(self.strides)
            pairs = list(zip(flat[::2], flat[1::2], strict=True))
            if any(pairs[0] + pairs[self.channels]):
                raise MlcError(f"mlc does not handle explicit_paddings={list(flat)}")
            return self.spatial(pairs)
        if dims is None or not all(isinstance(size, int) for size in self.spatial(dims)):
            return "same_upper"
        axes = zip(self.spatial(dims), self.spans(kernel), self.steps()["strides"], strict=True)
        totals = [max(span - step + -size % step, 0) for size, span, step in axes]
        return [(total // 2, total - total // 2) for total in totals]

    def apply(self, op: Builder, name: str, x: Value, *rest: Value, **attrs: Any) -> Value:
        """Run one of the IR's ops, which keep channels first."""
        (y,) = op.emit(name, [move_axis(op, x, self.channels, 1), *rest], self.steps() | attrs)
        return move_axis(op, y, 1, self.channels)


def _filters_first(op: Builder, w: Value) -> Value:
    return op.transpose(w, perm=(w.rank - 1, w.rank - 2, *range(w.rank - 2)))


def conv(op: Builder, x: Value, w: Value, **attrs: Any) -> Value:
    window = Window(**attrs)
    groups = size_of(x, window.channels) // w.shape[-2]
    pads = window.pads(x.dims, w.shape[:-2])
    return window.apply(op, "conv", x, _filters_first(op, w), pads=pads, groups=groups)


def depthwise_conv(op: Builder, x: Value, w: Value, **attrs: Any) -> Value:
    window, (*kernel, channels, copies) = Window(**attrs), w.shape
    w = _filters_first(op, op.reshape(w, shape=(*kernel, 1, channels * copies)))
    return window.apply(op, "conv", x, w, pads=window.pads(x.dims, kernel), groups=channels)


def conv_transpose(op: Builder, shape: Value, w: Value, x: Value, **attrs: Any) -> Value:
    """The gradient of a convolution of an input of this shape, which alone decides the padding."""
    window, dims, kernel = Window(**attrs), entries(shape), w.shape[:-2]
    if len(dims) == len(kernel):  # only the spatial sizes
        dims.insert(0, None)
        dims.insert(window.channels, w.shape[-2])
    if None in dims[1:]:
        raise NotStatic
    sizes: list[Any] = dims
    reached = [size_of(x, axis) for axis in window.spatial(range(x.rank))]
    pads = []
    for size, count, span, step, (before, after) in zip(
        window.spatial(sizes),
        reached,
        window.spans(kernel),
        window.steps()["strides"],
        window.pads(sizes, kernel),
        strict=True,
    ):
        if count != (size + before + after - span) // step + 1:
            raise MlcError(f"a convolution of the sizes {sizes[1:]} does not give {x.type}")
        pads.append((before, (count - 1) * step + span - before - size))
    groups = sizes[window.channels] // w.shape[-2]
    return window.apply(op, "conv_transpose", x, _filters_first(op, w), pads=pads, groups=groups)


def pool(name: str) -> Rule:
    def rule(op: Builder, x: Value, *, ksize: Ints, **attrs: Any) -> Value:
        window = Window(**attrs)
        kernel, depth = window.spatial(ksize), ksize[window.channels]
        if name == "max_pool" and math.prod(ksize) == depth > 1 and window.strides == ksize:
            x = move_axis(op, x, window.channels, -1)
            x = op.reshape(x, shape=(*[None] * (x.rank - 1), size_of(x, -1) // depth, depth))
            return move_axis(op, op.reduce_max(x, axes=(-1,), keepdims=False), -1, window.channels)
        if (ksize[0], depth) != (1, 1):
            raise MlcError(f"mlc does not handle ksize={list(ksize)} with {window.strides=}")
        return window.apply(op, name, x, kernel=kernel, pads=window.pads(x.dims, kernel))

    return rule


def max_pool(op: Builder, x: Value, *sizes: Value, T: str, **attrs: Any) -> Value:
    """`sizes` are ksize and strides, as operands. TensorFlow starts at the lowest float."""
    attrs |= dict(zip(("ksize", "strides"), map(ints, sizes), strict=False))
    y = pool("max_pool")(op, x, **attrs)
    is_over_channels = attrs["ksize"][attrs["data_format"].index("C")] > 1
    if T not in LARGEST or is_over_channels or _is_bounded_below(x):
        return y
    return op.maximum(y, -LARGEST[T])


def _is_bounded_below(x: Value) -> bool:
    if (node := x.made_by("pad")) and node.attrs["value"] == 0:
        x = node.operands[0]
    return bool(x.made_by("relu", "sigmoid", "tanh"))


def _taps(op: Builder, x: Value, window: Window, ksize: Ints, fill: Any) -> list[Value]:
    """For each position in the window, the pixels that it meets."""
    kernel, steps = window.spatial(ksize), window.steps()
    pads = window.pads((1, size_of(x, 1), size_of(x, 2), 1), kernel)
    x, taps = op.pad(x, pads=[(0, 0), *pads, (0, 0)], value=fill), []
    for tap in itertools.product(*map(range, kernel)):
        seen = x
        for axis, (at, size, step, gap) in enumerate(
            zip(tap, kernel, *steps.values(), strict=True)
        ):
            stop = (at + 1 - size) * gap or None
            seen = op.slice(seen, axis=axis + 1, start=at * gap, stop=stop, step=step)
        taps.append(seen)
    return taps


def patches(op: Builder, x: Value, *, ksizes: Ints, rates: Ints, **attrs: Any) -> Value:
    return op.concat(*_taps(op, x, Window(dilations=rates, **attrs), ksizes, 0), axis=3)


def max_pool_with_argmax(
    op: Builder,
    x: Value,
    *,
    ksize: Ints,
    include_batch_in_index: bool,
    T: str,
    **attrs: Any,
) -> list[Value]:
    """Of equal elements, the first is named."""
    shape = x.shape if include_batch_in_index else (1, *x.shape[1:])
    places = op.reshape(op.arange(0, math.prod(shape), 1), shape=shape)
    y, window, end = pool("max_pool")(op, x, ksize=ksize, **attrs), Window(**attrs), 2**62
    first = op.const(end, np.int64)
    for value, at in zip(
        _taps(op, x, window, ksize, 0), _taps(op, places, window, ksize, end), strict=True
    ):
        first = op.minimum(first, op.where(op.equal(value, y), at, end))
    return [op.maximum(y, -LARGEST[T]) if T in LARGEST else y, first]
