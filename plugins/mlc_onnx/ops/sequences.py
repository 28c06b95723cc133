"""Sequences, which are lists of arrays, and optionals, which are their content or None."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlc_ir import Array, Type, Value, primitive


def _sequence_type(first: Value, *_: Any, **__: Any) -> Type:
    return Type(first.type.dtype, None, "sequence")


def _tensor_type(sequence: Value, *_: Any, **__: Any) -> Type:
    return Type(sequence.type.dtype)


@primitive(infer=lambda *, dtype: Type(dtype or np.float32, None, "sequence"))
def sequence_empty(*, dtype: np.dtype[Any] | None = None) -> list[Array]:
    """A sequence of no tensors."""
    return []


@primitive(infer=_sequence_type)
def sequence_construct(first: Array, *rest: Array) -> list[Array]:
    """The sequence of the operands."""
    return [first, *rest]


@primitive(infer=lambda sequence, x, *_: _sequence_type(x))
def sequence_insert(sequence: list[Array], x: Array, at: Array | None = None) -> list[Array]:
    """The sequence with `x` inserted at `at`, by default at its end."""
    index = len(sequence) if at is None else at.item()
    if abs(index) > len(sequence):
        raise IndexError(f"position {index} is outside a sequence of {len(sequence)}")
    return [*sequence[:index], x, *sequence[index:]]


@primitive(infer=_sequence_type)
def sequence_erase(sequence: list[Array], at: Array | None = None) -> list[Array]:
    """The sequence without its tensor at `at`, by default the last."""
    rest = list(sequence)
    del rest[-1 if at is None else at.item()]
    return rest


@primitive(infer=_tensor_type)
def sequence_at(sequence: list[Array], at: Array) -> Array:
    """The tensor at a position."""
    return sequence[at.item()]


@primitive(infer=lambda sequence: Type(np.int64, ()))
def sequence_length(sequence: list[Array]) -> Array:
    """The number of tensors."""
    return np.array(len(sequence), np.int64)


@primitive(infer=_tensor_type)
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: bool = False) -> Array:
    """The tensors, joined along `axis`, or with `new_axis` stacked there."""
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@primitive(infer=_sequence_type)
def split_to_sequence(
    x: Array, sizes: Array | None = None, *, axis: int = 0, keepdims: bool = True
) -> list[Array]:
    """Slices along `axis`: of these `sizes`, of one size, or by default of size 1."""
    length = x.shape[axis]
    if sizes is not None and sizes.ndim:
        if (sizes < 0).any() or sizes.sum() != length:
            raise ValueError(f"cannot split a size of {length} into {sizes.tolist()}")
        return np.split(x, np.cumsum(sizes)[:-1], axis)
    step = 1 if sizes is None else max(sizes.item(), 0)
    parts = np.split(x, range(0, length, step), axis)[1:]
    return parts if keepdims or sizes is not None else [part.squeeze(axis) for part in parts]


def _optional_type(x: Value | None = None, *, dtype: Any, sequence: bool) -> Type:
    inner = x.type if x else Type(dtype, None, "sequence" if sequence else "")
    return Type(inner.dtype, inner.shape, "optional_sequence" if inner.container else "optional")


@primitive(infer=_optional_type)
def optional(x: Any = None, *, dtype: np.dtype[Any] | None = None, sequence: bool = False) -> Any:
    """An optional that holds `x`, or nothing. The attributes say what an empty one would hold."""
    return x


@primitive(infer=lambda x=None: Type(bool, ()))
def optional_has_element(x: Any = None) -> Array:
    """Whether an optional holds something."""
    return np.array(x is not None)


@primitive(infer=lambda x: Type(x.type.dtype, None, "sequence" * ("sequence" in x.type.container)))
def optional_get_element(x: Any) -> Any:
    """What an optional holds."""
    if x is None:
        raise ValueError("the optional is empty")
    return x
