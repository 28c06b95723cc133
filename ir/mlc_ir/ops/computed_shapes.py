"""Ops whose axes or sizes are operands. Each becomes a plain one once those are constant."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..builder import Builder
from ..errors import MlcError, NotStatic
from ..graph import Value
from ..op import INLINE, composite, primitive
from ..size import later, typical
from ..types import Array, Type, is_known, normal_axis
from .common import distinct_axes, ints, same_rank, scalar, unknown_dims

rank_keeping = composite(INLINE, fallback=same_rank)


@composite(INLINE, fallback=lambda x, shape, **_: Type(x.type.dtype, unknown_dims(shape)))
def reshape_to(op: Builder, x: Value, shape: Value, *, allowzero: bool = False) -> Value:
    """`reshape`, with the shape as an operand. A 0 keeps the input's size, unless `allowzero`."""
    return op.reshape(x, shape=[size if size or allowzero else None for size in ints(shape)])


def _expand_type(x: Value, shape: Value) -> Type:
    dims = unknown_dims(shape)
    unknown = dims is None or x.type.shape is None
    return Type(x.type.dtype, None if unknown else [None] * max(x.rank, shape.size))


@composite(INLINE, fallback=_expand_type)
def expand_to(op: Builder, x: Value, shape: Value) -> Value:
    """`broadcast`, with the shape as an operand."""
    return op.broadcast(x, shape=ints(shape))


def _filled_type(shape: Value, *, value: Array | None) -> Type:
    return Type(np.float32 if value is None else value.dtype, unknown_dims(shape))


@composite(INLINE, fallback=_filled_type)
def constant_of_shape(op: Builder, shape: Value, *, value: Array | None = None) -> Value:
    """A tensor of that shape, filled with `value` (default: a float32 zero)."""
    sizes = ints(shape)
    return op.broadcast(np.float32(0) if value is None else value.reshape(()), shape=sizes)


def _ranked(x: Value, axes: Value | None, sign: int) -> Type:
    if axes is None or x.type.shape is None or unknown_dims(axes) is None:
        return Type(x.type.dtype)
    return Type(x.type.dtype, [None] * (x.rank + sign * axes.size))


@composite(INLINE, fallback=lambda x, axes=None: _ranked(x, axes, -1))
def squeeze_by(op: Builder, x: Value, axes: Value | None = None) -> Value:
    """`squeeze`, with the axes as an operand."""
    return op.squeeze(x, axes=distinct_axes(x, axes) or None)


@composite(INLINE, fallback=lambda x, axes: _ranked(x, axes, 1))
def unsqueeze_by(op: Builder, x: Value, axes: Value) -> Value:
    """`unsqueeze`, with the axes as an operand."""
    return op.unsqueeze(x, axes=ints(axes))


@composite(INLINE, fallback=lambda x, *, axis: Type(x.type.dtype, (None, None)))
def flatten(op: Builder, x: Value, *, axis: int = 1) -> Value:
    """A matrix: the axes before `axis` make its rows, and the others its columns."""
    axis = axis if axis == x.rank else normal_axis(axis, x.rank)
    return op.reshape(x, shape=(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@composite(INLINE, infer=lambda x: Type(np.int64, ()))
def size(op: Builder, x: Value) -> Value:
    """The number of elements, as an int64."""
    return op.const(x.size, np.int64)


@composite(INLINE)
def reverse_axes(op: Builder, x: Value) -> Value:
    """`x` with its axes in reverse order."""
    return op.transpose(x, perm=range(x.rank)[::-1])


@composite(INLINE)
def move_axis(op: Builder, x: Value, *, source: int, to: int) -> Value:
    """NumPy's moveaxis."""
    perm = list(range(x.rank))
    perm.insert(normal_axis(to, x.rank), perm.pop(normal_axis(source, x.rank)))
    return op.transpose(x, perm=perm)


def _bounds(x: Value, axis: int, start: int, stop: int, step: int) -> dict[str, Any]:
    if step < 0 and start < -1:  # before the first element, ONNX starts at it; Python takes none
        length = x.dims[normal_axis(axis, x.rank)]
        if not is_known(length):
            raise NotStatic
        start = later(max, start, -length)
    return {"axis": axis, "start": start, "stop": stop, "step": step}


@rank_keeping
def slice_by(
    op: Builder,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    """ONNX's Slice: `slice` on several axes, with the bounds as operands."""
    count = len(ints(starts))
    where, strides = ints(axes) if axes else range(count), ints(steps) if steps else [1] * count
    for bounds in [
        _bounds(x, *b) for b in zip(where, ints(starts), ints(ends), strides, strict=True)
    ]:
        x = op.slice(x, **bounds)
    return x


@rank_keeping
def pad_by(
    op: Builder,
    x: Value,
    pads: Value,
    value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    """ONNX's Pad: `pad`, with all the befores and then all the afters as an operand.

    A negative pad crops.
    """
    sizes, fill = ints(pads), value.array.item() if value and value.array.size else 0
    half = len(sizes) // 2
    where = [normal_axis(axis, x.rank) for axis in ints(axes)] if axes else range(half)
    given = dict(zip(where, zip(sizes[:half], sizes[half:], strict=True), strict=True))
    pairs = [given.get(axis, (0, 0)) for axis in range(x.rank if axes else half)]

    def cropped(x: Value) -> Value:
        for axis, (before, after) in enumerate(pairs):
            if before < 0 or after < 0:
                x = op.slice(x, axis=axis, start=max(-before, 0), stop=min(after, 0) or None)
        return x

    grow = [(max(before, 0), max(after, 0)) for before, after in pairs]
    if mode == "constant":
        return cropped(op.pad(x, pads=grow, value=fill))
    return op.pad(cropped(x), pads=grow, mode=mode)


@composite(INLINE, fallback=lambda x, *_, axis, num_outputs: [same_rank(x)] * num_outputs)
def split_by(
    op: Builder, x: Value, sizes: Value | None = None, *, axis: int = 0, num_outputs: int
) -> Any:
    """`split`, with the sizes as an operand, or else into `num_outputs` equal parts."""
    if sizes is not None and sizes.array.size:
        if sizes.size != num_outputs:
            raise MlcError(f"it has {sizes.size} sizes for {num_outputs} outputs")
        return op.split(x, axis=axis, sizes=ints(sizes))
    length = x.dims[normal_axis(axis, x.rank)]
    if not is_known(length):
        raise NotStatic
    each = -(-length // num_outputs)
    return op.split(
        x, axis=axis, sizes=[each] * (num_outputs - 1) + [length - each * (num_outputs - 1)]
    )


@rank_keeping
def tile(op: Builder, x: Value, repeats: Value) -> Value:
    """`x`, repeated `repeats[i]` times along each axis `i`."""
    pairs = list(zip(ints(repeats), x.shape, strict=True))
    x = op.reshape(x, shape=[n for _, size in pairs for n in (1, size)])
    x = op.broadcast(x, shape=[n for pair in pairs for n in pair])
    return op.reshape(x, shape=[times * size for times, size in pairs])


def _range_type(start: Value, limit: Value, delta: Value, **_: Any) -> Type:
    first, last, step = map(scalar, (start, limit, delta))
    if first is None or last is None or step is None:
        return Type(start.type.dtype, [None])
    is_whole = isinstance(typical(step), int)
    count = -((first - last) // step) if is_whole else math.ceil((last - first) / step)
    return Type(start.dtype, [count if count >= 0 else 0])


@primitive(infer=_range_type)
def arange(start: Array, limit: Array, delta: Array) -> Array:
    """The numbers from `start` in steps of `delta`, up to but without `limit`."""
    return np.arange(start.item(), limit.item(), delta.item()).astype(start.dtype)


@composite(fallback=same_rank)
def depth_to_space(op: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    """ONNX's DepthToSpace: channels become blocks of pixels. `mode` is "DCR" or "CRD"."""
    (n, c, h, w), b = x.shape, blocksize
    depth = c // b**2
    shape, perm = {
        "DCR": ((n, b, b, depth, h, w), (0, 3, 4, 1, 5, 2)),
        "CRD": ((n, depth, b, b, h, w), (0, 1, 4, 2, 5, 3)),
    }[mode]
    blocks = op.transpose(op.reshape(x, shape=shape), perm=perm)
    return op.reshape(blocks, shape=(n, depth, h * b, w * b))


@composite(fallback=same_rank)
def space_to_depth(op: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    """The inverse of `depth_to_space`."""
    (n, c, h, w), b = x.shape, blocksize
    perm = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode]
    blocks = op.transpose(op.reshape(x, shape=(n, c, h // b, b, w // b, b)), perm=perm)
    return op.reshape(blocks, shape=(n, c * b * b, h // b, w // b))
