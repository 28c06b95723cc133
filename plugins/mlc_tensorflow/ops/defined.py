"""The ops that this plugin adds to the IR. Every compilation loads them, so the rules load late."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlc_ir import ELEMENTWISE, INLINE, Array, Builder, Type, Value, composite, primitive

from .common import cast


def apply_rule(
    op: Builder, kind: str, inputs: Sequence[Value], attrs: Mapping[str, Any], dtypes: Sequence[Any]
) -> list[Value]:
    """Build one TensorFlow op. A dtype of None leaves that result as the rule gives it."""
    from .table import TABLE

    row = TABLE[kind]
    is_narrow = [row.widens and x.dtype.kind in "fV" and x.dtype.itemsize < 4 for x in inputs]
    wide = [cast(op, x, np.float32) if n else x for x, n in zip(inputs, is_narrow, strict=True)]
    results = row.rule(op, *wide, **attrs)
    pairs = zip([results] if isinstance(results, Value) else results, dtypes, strict=True)
    return [y if dtype is None else cast(op, y, dtype) for y, dtype in pairs]


def _declared(*_: Value, dtypes: Any, shapes: Any, **__: Any) -> list[Type]:
    return [Type(dtype, shape) for dtype, shape in zip(dtypes, shapes, strict=True)]


@composite(INLINE, fallback=_declared)
def tf_op(
    op: Builder, *inputs: Value, kind: str, fields: Any, dtypes: Any, shapes: Any
) -> list[Value]:
    """A TensorFlow op that waits for sizes or values. Until then its results have these types."""
    return apply_rule(op, kind, inputs, fields, dtypes)


@composite(ELEMENTWISE)
def tf_erfc(op: Builder, x: Value) -> Value:
    """1 - erf(x). That cancels as x grows, so Laplace's continued fraction takes over."""
    start, terms = (2, 60) if x.dtype == np.float64 else (1.5, 20)
    fraction = tail = op.maximum(x, start)
    for term in range(terms, 0, -1):
        fraction = tail + (term / 2) / fraction
    return op.where(x < start, 1 - op.erf(x), op.exp(-(x * x)) / (fraction * math.sqrt(math.pi)))


@primitive(infer=lambda a, b: Type(np.promote_types(a.dtype, np.complex64), a.type.shape))
def tf_complex(real: Array, imaginary: Array) -> Array:
    """A complex tensor, from two parts of one shape."""
    z = real.astype(np.promote_types(real.dtype, np.complex64))
    z.imag = imaginary
    return z


@primitive(infer=lambda z: [Type(np.finfo(z.dtype).dtype, z.type.shape)] * 2)
def tf_complex_parts(z: Array) -> tuple[Array, Array]:
    """The real and the imaginary part."""
    return z.real.copy(), z.imag.copy()
