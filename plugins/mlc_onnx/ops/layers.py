"""Reductions and the layers that are made of them."""

from __future__ import annotations

from typing import Any

from mlc_ir import INLINE, Builder, Type, Value, composite

from .common import ints, same_rank


def _reduced_type(x: Value, *_: Any, keepdims: bool, **__: Any) -> Type:
    return same_rank(x) if keepdims else Type(x.type.dtype)


@composite(INLINE, fallback=_reduced_type)
def reduce_by(
    op: Builder,
    x: Value,
    axes: Value | None = None,
    *,
    kind: str,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> list[Value]:
    """The reduction named `kind`, with its axes as an operand."""
    listed = (axes and ints(axes)) or (() if noop_with_empty_axes else None)
    return op.emit(kind, [x], {"axes": listed, "keepdims": bool(keepdims)})


@composite(INLINE)
def global_pool(op: Builder, x: Value, *, kind: str) -> list[Value]:
    """The reduction named `kind`, over all but the first two axes."""
    return op.emit(kind, [x], {"axes": range(2, x.rank)})
