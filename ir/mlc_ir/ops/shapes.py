"""Ops that move elements about without computing on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ..builder import Builder
from ..errors import MlcError
from ..graph import Value
from ..op import INLINE, VIEW, composite, primitive
from ..size import varies
from ..types import Array, Dim, Type, broadcast_shapes, is_known, normal_axis
from .elementwise import INTEGERS, common_dtype

Ints = tuple[int, ...]
PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def with_dim(x: Value, axis: int, *dims: Dim) -> Type:
    """The type of `x` with these dimensions in the place of one."""
    axis = normal_axis(axis, x.rank)
    return Type(x.type.dtype, (*x.dims[:axis], *dims, *x.dims[axis + 1 :]))


def normal_axes(axes: Sequence[int], rank: int) -> Ints:
    result = tuple(sorted(normal_axis(axis, rank) for axis in axes))
    if len(set(result)) < len(result):
        raise MlcError(f"the axes {list(axes)} repeat")
    return result


def _shape_type(x: Value) -> Type:
    return Type(np.int64, [None if x.type.shape is None else x.rank])


@composite(INLINE, infer=_shape_type)
def shape(op: Builder, x: Value) -> Value:
    """The sizes of `x`, as a vector of int64."""
    return op.const(x.shape, np.int64)


@primitive(infer=lambda *, values, shape, dtype: Type(dtype, shape))
def sizes(*, values: Ints, shape: Ints, dtype: np.dtype[Any]) -> Array:
    """A few integers that depend only on the sizes of a call, in a plan that serves many."""
    return np.array(values, dtype).reshape(shape)


def _reshape_type(x: Value, *, shape: tuple[int | None, ...]) -> Type:
    if shape.count(-1) > 1 or any(dim is not None and dim < -1 for dim in shape):
        raise MlcError(f"{list(shape)} is not a shape")
    if not x.type.is_static:
        return Type(x.type.dtype, [None if dim == -1 else dim for dim in shape])
    dims = [x.shape[axis] if dim is None else dim for axis, dim in enumerate(shape)]
    if -1 in dims and all(dims):
        dims[dims.index(-1)] = x.size // -math.prod(dims)
    if math.prod(dims) != x.size or -1 in dims:
        raise MlcError(f"cannot reshape {x.type} to {list(shape)}")
    return Type(x.dtype, dims)


@primitive(VIEW, infer=_reshape_type)
def reshape(x: Array, *, shape: tuple[int | None, ...]) -> Array:
    """The same elements in another shape.

    One size may be -1, for what is left. None keeps the input's size at that position.
    """
    return x.reshape([x.shape[axis] if dim is None else dim for axis, dim in enumerate(shape)])


def _transpose_type(x: Value, *, perm: Ints) -> Type:
    dims = (None,) * len(perm) if x.type.shape is None else x.dims
    if sorted(perm) != list(range(len(dims))):
        raise MlcError(f"{list(perm)} is not a permutation of {len(dims)} axes")
    return Type(x.type.dtype, [dims[axis] for axis in perm])


@primitive(VIEW, infer=_transpose_type)
def transpose(x: Array, *, perm: Ints) -> Array:
    """Axis `i` of the result is axis `perm[i]` of `x`."""
    return x.transpose(perm)


def slice_range(size: int, start: int | None, stop: int | None, step: int) -> tuple[int, int]:
    """The first position of a slice, and its length. Sizes may vary."""
    if not varies((size, start, stop, step)):
        picked = range(size)[start:stop:step]
        return picked.start, len(picked)
    step = int(step)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(index: int | None, default: int) -> int:
        if index is None:
            return default
        index = index + size if index < 0 else index
        return index if low <= index <= high else low if index < low else high

    first, end = bound(start, low if step > 0 else high), bound(stop, high if step > 0 else low)
    count = (end - first + step - (1 if step > 0 else -1)) // step
    return first, count if count >= 0 else 0


def _slice_type(x: Value, *, axis: int, start: int | None, stop: int | None, step: int) -> Type:
    size = x.dims[normal_axis(axis, x.rank)]
    return with_dim(x, axis, slice_range(size, start, stop, step)[1] if is_known(size) else None)


@primitive(VIEW, infer=_slice_type)
def slice_(
    x: Array, *, axis: int, start: int | None = None, stop: int | None = None, step: int = 1
) -> Array:
    """Python's `start:stop:step` along one axis."""
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop, step),)]


def _broadcast_type(x: Value, *, shape: Ints) -> Type:
    if any(size < 0 for size in shape):
        raise MlcError(f"{list(shape)} is not a shape")
    return Type(x.type.dtype, broadcast_shapes([x.type.shape, shape]))


@primitive(VIEW, infer=_broadcast_type)
def broadcast(x: Array, *, shape: Ints) -> Array:
    """`x`, repeated to fill `shape`.

    Broadcasts both ways: a size of 1 in `shape` keeps the input's.
    """
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, shape))


def _concat_type(first: Value, *rest: Value, axis: int) -> Type:
    parts, axis = (first, *rest), normal_axis(axis, first.rank)
    if not all(with_dim(first, axis, None).admits(part.type) for part in rest):
        raise MlcError(f"cannot join {', '.join(str(p.type) for p in parts)} on axis {axis}")
    sizes: list[Any] = [part.dims[axis] for part in parts]
    return with_dim(first, axis, sum(sizes) if all(map(is_known, sizes)) else None)


@primitive(infer=_concat_type)
def concat(first: Array, *rest: Array, axis: int) -> Array:
    """The operands, joined along `axis`."""
    return np.concatenate((first, *rest), axis)


def _pad_type(x: Value, *, pads: tuple[Ints, ...], mode: str, value: float) -> Type:
    if mode not in PAD_MODES or any(before < 0 or after < 0 for before, after in pads):
        raise MlcError(f"cannot pad by {list(pads)} in mode {mode!r}")
    dims = []
    for dim, pad in zip(x.dims, pads, strict=True):
        if mode != "constant" and any(pad) and dim == 0:
            raise MlcError(f"an empty axis cannot be padded in mode {mode!r}")
        dims.append(dim + sum(pad) if is_known(dim) else None if any(pad) else dim)
    return Type(x.type.dtype, dims)


@primitive(infer=_pad_type)
def pad(x: Array, *, pads: tuple[Ints, ...], mode: str = "constant", value: float = 0) -> Array:
    """`x` with a border. `pads` holds (before, after) for every axis.

    `mode` is NumPy's: "constant" (with `value`), "edge", "reflect", "symmetric" or "wrap".
    """
    fill: dict[str, Any] = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, pads, mode, **fill) if x.ndim else x  # type: ignore[call-overload]


def _gather_type(x: Value, indices: Value, *, axis: int) -> Type:
    common_dtype(indices, kinds=INTEGERS)
    return with_dim(x, axis, *indices.dims)


@primitive(infer=_gather_type)
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    """NumPy's `take`: the slices of `x` at `indices` along `axis`.

    Negative indices count from the end. One that is out of range is an error.
    """
    return np.take(x, indices, axis)


def _squeeze_type(x: Value, *, axes: Ints | None) -> Type:
    ones = [axis for axis, dim in enumerate(x.shape) if dim == 1] if axes is None else axes
    dropped = normal_axes(ones, x.rank)
    if any(is_known(x.dims[axis]) and x.dims[axis] != 1 for axis in dropped):
        raise MlcError(f"cannot squeeze the axes {list(ones)} of {x.type}")
    return Type(x.type.dtype, [dim for axis, dim in enumerate(x.dims) if axis not in dropped])


@composite(INLINE, infer=_squeeze_type)
def squeeze(op: Builder, x: Value, *, axes: Ints | None = None) -> Value:
    """`x` without these axes of size 1, by default all of them."""
    return op.reshape(x, shape=Value(op.graph, _squeeze_type(x, axes=axes)).shape)


def _unsqueeze_type(x: Value, *, axes: Ints) -> Type:
    dims = list(x.dims)
    for axis in normal_axes(axes, x.rank + len(axes)):
        dims.insert(axis, 1)
    return Type(x.type.dtype, dims)


@composite(INLINE, infer=_unsqueeze_type)
def unsqueeze(op: Builder, x: Value, *, axes: Ints) -> Value:
    """`x` with new axes of size 1, at these places of the result."""
    return op.reshape(x, shape=Value(op.graph, _unsqueeze_type(x, axes=axes)).shape)


@composite(INLINE, fallback=lambda x, *, axis, sizes: [Type(x.type.dtype)] * len(sizes))
def split(op: Builder, x: Value, *, axis: int, sizes: Ints) -> list[Value]:
    """One result for each of `sizes`: consecutive slices along `axis`."""
    size = x.dims[normal_axis(axis, x.rank)]
    if any(n < 0 for n in sizes) or (is_known(size) and size != sum(sizes)):
        raise MlcError(f"cannot split a size of {size} into {list(sizes)}")
    ends = zip(accumulate(sizes), sizes, strict=True)
    return [op.slice(x, axis=axis, start=end - size, stop=end) for end, size in ends]
