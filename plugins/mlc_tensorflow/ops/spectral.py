"""Complex numbers and Fourier transforms.

Rules compute on real and imaginary parts. Where one rule reads another's result, joining and
parting cancel, so a complex tensor is rarely made.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from mlc_ir import Builder, Value

from .common import Rule, cast, ints, size_of
from .shapes import pack, unpack


def parts(op: Builder, z: Value) -> list[Value]:
    if node := z.made_by("tf_complex"):
        return node.operands
    return op.tf_complex_parts(z)


def by_parts(rule: Rule) -> Rule:
    """Lets a rule that only moves or adds elements take complex ones."""

    @functools.wraps(rule)
    def extended(op: Builder, *operands: Value, **attrs: Any) -> Any:
        if all(x.dtype.kind != "c" for x in operands):
            return rule(op, *operands, **attrs)
        pairs = [parts(op, x) if x.dtype.kind == "c" else (x, x) for x in operands]
        halves = [rule(op, *half, **attrs) for half in zip(*pairs, strict=True)]
        halves = [[half] if isinstance(half, Value) else half for half in halves]
        results = zip(*halves, strict=True)
        return [op.tf_complex(a, b) if a.dtype.kind == "f" else a for a, b in results]

    return extended


def join(op: Builder, real: Value, imaginary: Value) -> Value:
    return op.tf_complex(
        op.expand_to(real, op.shape(imaginary)), op.expand_to(imaginary, op.shape(real))
    )


def of_parts(formula: Rule) -> Rule:
    return lambda op, z: formula(op, *parts(op, z))


@of_parts
def magnitude(op: Builder, a: Value, b: Value) -> Value:
    """The squares of large or small float32 parts need float64's range."""
    a, b = cast(op, a, np.float64), cast(op, b, np.float64)
    return op.sqrt(a * a + b * b)


def multiply(op: Builder, x: Value, y: Value) -> Value:
    if x.dtype.kind != "c":
        return x * y
    (a, b), (c, d) = parts(op, x), parts(op, y)
    return op.tf_complex(a * c - b * d, a * d + b * c)


def convert(op: Builder, x: Value, *, DstT: str) -> Value:
    """The complex side of Cast. Every rule's result is cast to its declared dtype anyway."""
    pair = parts(op, x) if x.dtype.kind == "c" else [x]
    if not DstT.startswith("complex"):
        return pair[0]
    real = np.finfo(DstT).dtype
    zeros = op.expand_to(op.const(0, real), op.shape(x))
    return op.tf_complex(*[cast(op, part, real) for part in (*pair, zeros)[:2]])


def _fitted(op: Builder, x: Value, axis: int, size: int) -> Value:
    """Cut or filled up with zeros to this size."""
    if (missing := size - size_of(x, axis)) <= 0:
        return op.slice(x, axis=axis, stop=size) if missing else x
    return op.pad(x, pads=[(0, missing * (each == x.rank + axis)) for each in range(x.rank)])


def _joined(op: Builder, pairs: Value) -> Value:
    return op.tf_complex(*unpack(op, pairs, num=2, axis=-1))


def transform(inverse: bool) -> Rule:
    return lambda op, z: _joined(op, op.dft(pack(op, *parts(op, z), axis=-1), inverse=inverse))


def real_transform(op: Builder, x: Value, lengths: Value) -> Value:
    """Over the last axis, or the last two."""
    y, sizes = op.unsqueeze(x, axes=(-1,)), ints(lengths)
    for axis, size in zip((-2, -3), sizes[::-1], strict=False):
        y = op.dft(y, op.const(size), op.const(axis), onesided=axis == -2)
    return _joined(op, y)


def inverse_real_transform(op: Builder, z: Value, lengths: Value) -> Value:
    (size,) = ints(lengths)
    pairs = _fitted(op, pack(op, *parts(op, z), axis=-1), -2, size // 2 + 1)
    return op.squeeze(op.dft(pairs, op.const(size), inverse=True, onesided=True), axes=(-1,))
