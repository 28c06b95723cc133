"""Folds arithmetic on shapes whose sizes vary. The `sizes` op stands for such a small tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .graph import Value
from .inference import FEW_ELEMENTS
from .op import Op
from .size import later, varies
from .types import Type


def _divide(a: Any, b: Any) -> Any:
    """Toward zero."""
    if not b:
        return 0
    sign = (1 if a >= 0 else -1, 1 if b > 0 else -1)
    return sign[0] * a // (sign[1] * b) * math.prod(sign)


ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **{"less": operator.lt, "less_equal": operator.le, "equal": operator.eq},
    **{"greater": operator.gt, "greater_equal": operator.ge},
    "div": _divide,
    "mod": lambda a, b: a % b if b else 0,
    "maximum": lambda a, b: later(max, a, b),
    "minimum": lambda a, b: later(min, a, b),
    "where": lambda condition, a, b: a if condition else b,
    "cast": lambda a: a,
}
# These only move elements of their first operands; the number says of how many.
MOVES = {"reshape": 1, "transpose": 1, "slice": 1, "broadcast": 1, "gather": 1, "concat": None}
TOTALS: dict[str, Callable[[list[Any]], Any]] = {"reduce_sum": sum, "reduce_prod": math.prod}
FOLDED = ARITHMETIC.keys() | MOVES.keys() | TOTALS.keys()


def is_few_integers(type: Type) -> bool:
    """Whether it could be a shape, an index or a flag."""
    if not type.is_static or varies(type.shape) or type.dtype.kind not in "iub":  # type: ignore[union-attr]
        return False
    return type.nbytes <= FEW_ELEMENTS * type.dtype.itemsize  # type: ignore[union-attr]


def fold(op: Op, values: Sequence[Value], attrs: dict[str, Any], result: Type) -> list[Any] | None:
    """The elements of the result, for operands that are constants and `sizes`."""
    types = [result, *(value.type for value in values if not value.made_by("sizes"))]
    if op.name not in FOLDED or not all(map(is_few_integers, types)) or varies([*attrs.values()]):
        return None
    pool: list[Any] = []
    places = []  # of each operand's elements in the pool
    for value in values:
        places.append(np.arange(len(pool), len(pool) + value.size).reshape(value.shape))
        pool += value.elements
    if op.name in ARITHMETIC:
        columns = [[pool[i] for i in each.flat] for each in np.broadcast_arrays(*places)]
        return [_as(result, item) for item in map(ARITHMETIC[op.name], *columns)]
    if op.name in TOTALS:
        is_whole = math.prod(result.shape) == 1  # type: ignore[arg-type]
        return [_as(result, TOTALS[op.name](pool))] if is_whole else None
    moved = places[: MOVES[op.name]]
    others = [value.const for value in values[len(moved) :]]
    if any(other is None for other in others):
        return None
    return [pool[i] for i in np.ravel(op.evaluate(*moved, *others, **attrs))]  # type: ignore[misc]


def _as(type: Type, number: Any) -> Any:
    """With the wrapping of a narrow integer."""
    assert type.dtype is not None
    if type.dtype.kind == "b":
        return bool(number)
    limits = np.iinfo(type.dtype)
    if limits.min <= number <= limits.max:
        return number
    return (number - limits.min) % (1 << limits.bits) + limits.min
