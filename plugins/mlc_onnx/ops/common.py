"""Type rules and small helpers that the ops share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, Type, Value

Ints = tuple[int, ...]


def ints(value: Value) -> list[int]:
    """A constant operand that holds axes or sizes."""
    if value.array.dtype.kind not in "iu":
        raise MlcError(f"it needs integers, not {value.type}")
    return value.array.reshape(-1).tolist()


def same_type(x: Value, *_: Any, **__: Any) -> Type:
    return x.type


def same_rank(x: Value, *_: Any, **__: Any) -> Type:
    return Type(x.type.dtype, x.type.shape and [None] * x.rank)


def shaped_like(dtype: Any) -> Callable[..., Type]:
    """The rule for a result with this dtype and the first input's shape."""
    return lambda x, *_, **__: Type(dtype, x.type.shape)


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


def scalar(value: Value | None) -> Any:
    """The number in an operand, or None if it is not known yet."""
    return None if value is None or value.const is None else value.array.item()


def require(value: Value, *dims: Any) -> None:
    """Check an operand's shape, in which None stands for any size."""
    if not value.type.admits(Type(None, dims)):
        raise MlcError(f"it needs an operand like {Type(value.type.dtype, dims)}, not {value.type}")


def refuse(**settings: Any) -> None:
    """Name the first of these inputs or attributes that is set."""
    for name, setting in settings.items():
        if setting:
            raise MlcError(f"mlc does not support its {name}")
