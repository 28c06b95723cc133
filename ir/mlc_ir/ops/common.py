"""Type rules and small helpers that the ops share."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builder import Builder
from ..errors import MlcError
from ..graph import Value
from ..types import Type, normal_axis

Ints = tuple[int, ...]


def ints(value: Value) -> list[int]:
    """A constant operand that holds axes or sizes."""
    elements = value.elements
    if value.dtype.kind not in "iu":
        raise MlcError(f"it needs integers, not {value.type}")
    return elements


def distinct_axes(x: Value, axes: Value | None) -> list[int]:
    """Constant axes of `x`, of which runtimes let some repeat."""
    rank = 0 if x.type.shape is None else x.rank
    return list({axis + rank * (axis < 0): axis for axis in ints(axes)}.values()) if axes else []


def same_type(x: Value, *_: Any, **__: Any) -> Type:
    return x.type


def same_rank(x: Value, *_: Any, **__: Any) -> Type:
    return Type(x.type.dtype, x.type.shape and [None] * x.rank)


def unknown_dims(shape: Value) -> list[None] | None:
    """What is known of a shape that is yet to be computed."""
    return [None] * shape.size if shape.type.is_static and shape.size <= 64 else None


def as_dtype(op: Builder, x: Value, dtype: Any) -> Value:
    return x if x.dtype == dtype else op.cast(x, to=np.dtype(dtype))


def wide_float(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The float type to compute in: narrow ones overflow, and lose small terms."""
    is_wide = dtype.itemsize == 8 or (dtype.kind in "iu" and dtype.itemsize == 4)
    return np.dtype(np.float64 if is_wide else np.float32)


def as_float(op: Builder, x: Value) -> Value:
    return as_dtype(op, x, wide_float(x.dtype))


def along(op: Builder, x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis."""
    return op.reshape(x, shape=(-1, *[1] * (rank - 1 - axis)))


def with_size(x: Value, axis: int, size: Any) -> Type:
    """The type of `x`, with another size on one axis."""
    if x.type.shape is None:
        return x.type
    axis = normal_axis(axis, x.rank)
    return Type(x.type.dtype, (*x.dims[:axis], size, *x.dims[axis + 1 :]))


def scalar(value: Value | None) -> Any:
    """The number in an operand, or None if it is not known yet."""
    if value is None or (value.const is None and not value.made_by("sizes")):
        return None
    (number,) = value.elements
    return number


def require(value: Value, *dims: Any) -> None:
    """Check an operand's shape, in which None stands for any size."""
    if not value.type.admits(Type(None, dims)):
        raise MlcError(f"it needs an operand like {Type(value.type.dtype, dims)}, not {value.type}")
