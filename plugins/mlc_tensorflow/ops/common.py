"""Small helpers for the rules.

A rule takes a builder, the operands, and attributes by name. It may ask for any size or value:
if that is not known yet, NotStatic puts the rule off until it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlc_ir import Builder, NotStatic, Value

Rule = Callable[..., Any]
Ints = Sequence[int]
# Of each float dtype. A rule's operand may have been widened, and so cannot tell.
LARGEST = {"bfloat16": 2.0**127 * (2 - 2.0**-7)}
LARGEST |= {name: float(np.finfo(name).max) for name in ("float16", "float32", "float64")}


def ints(value: Value) -> list[int]:
    return value.array.ravel().tolist()


def cast(op: Builder, x: Value, dtype: Any) -> Value:
    return x if x.dtype == dtype else op.cast(x, to=np.dtype(dtype))


def i64(op: Builder, x: Value) -> Value:
    return cast(op, x, np.int64)


def vector(op: Builder, *parts: Value | int) -> Value:
    """Numbers, scalars and vectors, joined to one vector of int64."""
    values = [i64(op, p) if isinstance(p, Value) else op.const(p, np.int64) for p in parts]
    flat = [op.reshape(value, shape=(-1,)) for value in values]
    return op.concat(*flat, axis=0) if flat[1:] else flat[0]


def filled(op: Builder, number: Any, dtype: Any, shape: Value) -> Value:
    return op.expand_to(op.const(number, dtype), shape)


def size_of(x: Value, axis: int) -> int:
    """One size, which may be known where the others are not."""
    if not isinstance(size := x.dims[axis], int):
        raise NotStatic
    return size


def length(op: Builder, x: Value, axis: int = 0) -> Value:
    """One size, as a scalar that is a constant if the size is known."""
    size = x.type.shape and x.dims[axis]
    return op.const(size, np.int64) if isinstance(size, int) else op.gather(op.shape(x), axis)


def entries(value: Value) -> list[int | None]:
    """What is known of the elements of a computed shape."""
    if value.const is not None:
        return list(ints(value))
    if node := value.made_by("shape"):
        return [dim if isinstance(dim, int) else None for dim in node.operands[0].dims]
    if node := value.made_by("concat"):
        return [entry for part in node.operands for entry in entries(part)]
    if (node := value.made_by("cast")) and node.operands[0].made_by("shape"):
        return entries(node.operands[0])
    return [None] * value.size


def move_axis(op: Builder, x: Value, source: int, to: int) -> Value:
    perm = list(range(x.rank))
    perm.insert(to % x.rank, perm.pop(source))
    return x if perm == sorted(perm) else op.transpose(x, perm=perm)


def trailing(op: Builder, x: Value, rank: int) -> Value:
    """`x` with axes of size 1 at its end, up to this rank."""
    return op.unsqueeze(x, axes=range(x.rank, rank)) if rank > x.rank else x


def zero_like(op: Builder, x: Value) -> Value:
    return op.const(0, x.dtype)


def plain(name: str) -> Rule:
    """The rule for an op that the IR has as it is."""
    return lambda op, *operands: op.emit(name, operands)


def same(op: Builder, x: Value) -> Value:
    return x


def on_arrays(function: Callable[..., Any]) -> Rule:
    """A rule in NumPy, for an op whose steps depend on its data. It waits for the run."""

    @functools.wraps(function)
    def rule(op: Builder, *operands: Value, **attrs: Any) -> list[Value]:
        with np.errstate(all="ignore"):
            results = function(*[value.array for value in operands], **attrs)
        return list(map(op.graph.constant, results if isinstance(results, tuple) else [results]))

    return rule
