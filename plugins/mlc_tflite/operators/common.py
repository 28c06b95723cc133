"""What the operators share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, Value, normal_axis

DTypes = Sequence[np.dtype[Any]]
CLAMPS = {
    "RELU": lambda op, x: op.relu(x),
    "RELU6": lambda op, x: op.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda op, x: op.clip(x, -1, 1),
}
ACTIVATIONS = CLAMPS | {
    "NONE": lambda op, x: x,
    "TANH": lambda op, x: op.tanh(x),
    "SIGN_BIT": lambda op, x: op.cast(op.logical_or(x < 0, 1 / x < 0), to=x.dtype),
}


def activated(op: Builder, x: Value, activation: str) -> Value:
    return ACTIVATIONS[activation](op, x)


def ints(value: Value) -> list[int]:
    """An operand that holds axes or sizes."""
    if value.array.dtype.kind not in "iu":
        raise MlcError(f"it needs integers, not {value.type}")
    return value.array.reshape(-1).tolist()


def integer(value: Value) -> int:
    if len(numbers := ints(value)) != 1:
        raise MlcError(f"it needs one integer, not {len(numbers)}")
    return numbers[0]


def axis_of(axis: Value, x: Value) -> int:
    return normal_axis(integer(axis), x.rank)


def as_dtype(op: Builder, x: Value, dtype: Any) -> Value:
    return x if x.dtype == dtype else op.cast(x, to=np.dtype(dtype))


def filled(op: Builder, shape: Sequence[int], value: Any, dtype: Any) -> Value:
    return op.broadcast(op.const(value, dtype), shape=tuple(shape))


def part(op: Builder, x: Value, start: int | None, stop: int | None, axis: int = -1) -> Value:
    return op.slice(x, axis=axis, start=start, stop=stop)


def stack(op: Builder, *parts: Value, axis: int = 0) -> Value:
    return op.concat(*[op.unsqueeze(each, axes=(axis,)) for each in parts], axis=axis)


def positions(size: int, axis: int, rank: int, dtype: Any = np.int64) -> Any:
    """0, 1, ... along one axis."""
    if size > 1 << 27:
        raise MlcError(f"an axis of {size:,} elements is too long")
    return np.arange(size, dtype=dtype).reshape(-1, *[1] * (rank - 1 - axis))
