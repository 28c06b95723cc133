"""Fourier transforms as matrix products. A long one is two shorter ones, after Cooley and Tukey.

A signal is [rows, parts, length] here, with a real part and perhaps an imaginary one.
"""

from __future__ import annotations

import math

import numpy as np

from mlc import Builder, Node, Value
from mlc_ir import Array, varies

MAX_DIRECT = 256  # a longer transform is split, if its length has factors
MAX_PRIME = 1024  # beyond this, a product loses to the interpreter's transform
MAX_LENGTH = 1 << 20


def _factor(length: int) -> int:
    """The one nearest to its root, or 1 if it is not to be split."""
    near = range(math.isqrt(length), 0, -1)
    return next(n for n in near if length % n == 0) if length > MAX_DIRECT else 1


def _longest_product(length: int) -> int:
    factor = _factor(length)
    return length if factor == 1 else max(factor, _longest_product(length // factor))


def _roots(rows: int, columns: int, length: int, sign: int) -> Array:
    """exp(sign * 2 pi i * row * column / length). Those on the axes are exact."""
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    return np.exp(sign * 2j * np.pi * turns).round(15)  # type: ignore[no-any-return]


def _product(op: Builder, x: Value, matrix: Array) -> Value:
    rows, parts, length = x.shape
    blocks = np.block([[matrix.real, matrix.imag], [-matrix.imag, matrix.real]])
    y = op.reshape(x, shape=(rows, parts * length)) @ blocks[: parts * length].astype(np.float32)
    return op.reshape(y, shape=(rows, 2, matrix.shape[1]))


def _parts(op: Builder, x: Value) -> list[Value]:
    return [op.slice(x, axis=1, start=part, stop=part + 1) for part in range(x.shape[1])]


def _transform(op: Builder, x: Value, sign: int, kept: int) -> Value:
    """The first `kept` terms."""
    rows, parts, length = x.shape
    if (short := _factor(length)) == 1:
        return _product(op, x, _roots(length, kept, length, sign))
    long = length // short
    x = op.transpose(op.reshape(x, shape=(rows, parts, long, short)), perm=(0, 3, 1, 2))
    x = _transform(op, op.reshape(x, shape=(rows * short, parts, long)), sign, long)
    x = op.transpose(op.reshape(x, shape=(rows, short, 2, long)), perm=(0, 2, 1, 3))
    (a, b), twiddles = _parts(op, x), _roots(short, long, length, sign)
    cos, sin = twiddles.real.astype(np.float32), twiddles.imag.astype(np.float32)
    x = op.transpose(op.concat(a * cos - b * sin, a * sin + b * cos, axis=1), perm=(0, 3, 1, 2))
    runs = -(-kept // long)
    x = _product(op, op.reshape(x, shape=(-1, 2, short)), _roots(short, runs, short, sign))
    x = op.transpose(op.reshape(x, shape=(rows, long, 2, runs)), perm=(0, 2, 3, 1))
    return op.slice(op.reshape(x, shape=(rows, 2, runs * long)), axis=2, stop=kept)


def _fitted(op: Builder, x: Value, length: int) -> Value:
    missing = length - x.shape[2]
    if missing > 0:
        return op.pad(x, pads=((0, 0), (0, 0), (0, missing)))
    return op.slice(x, axis=2, stop=length) if missing else x


def _real_inverse(op: Builder, x: Value, length: int) -> Value:
    """A term stands for its mirror image too, unless it is that."""
    terms = np.arange(length // 2 + 1)
    weights = np.where(2 * terms % length, 2, 1) / length
    x = _fitted(op, _fitted(op, x, len(terms)) * weights.astype(np.float32), length)
    return _parts(op, _transform(op, x, 1, length))[0]


def _with_phases(op: Builder, y: Value) -> Value:
    """As in the op's definition, a negative sum and a bin that cancels get a tiny part."""
    (real, imaginary), is_sum = _parts(op, y), np.arange(y.shape[2]) == 0
    nudged = op.where(op.logical_and(real < 0, is_sum), real * -(2.0**-60), imaginary)
    sizes = op.maximum(op.abs(real), op.abs(imaginary))
    tiny = op.reduce_max(sizes, axes=(2,), keepdims=True) * 2.0**-60
    return op.concat(op.where(op.equal(sizes, 0), tiny, real), nudged, axis=1)


def dft(op: Builder, node: Node) -> Value | None:
    """None if the length varies or is a large prime. Any other size may vary."""
    x, given, chosen = (*node.inputs, None, None)[:3]
    assert x is not None
    inverse, onesided = node.attrs["inverse"], node.attrs["onesided"]
    axis = (chosen.array.item() if chosen else -2) % x.rank
    kept, is_real = node.output.shape[axis], inverse and onesided
    if x.dtype != np.float32 or varies((x.shape[axis], x.shape[-1])):
        return None
    length = given.array.item() if given else kept if is_real else x.shape[axis]
    if length > MAX_LENGTH or _longest_product(length) > MAX_PRIME:
        return None
    others = [other for other in range(x.rank - 1) if other != axis]
    outer, perm = [x.shape[other] for other in others], (*others, x.rank - 1, axis)
    y = op.reshape(op.transpose(x, perm=perm), shape=(-1, x.shape[-1], x.shape[axis]))
    if is_real:
        y = _real_inverse(op, y, length)
    else:
        y = _transform(op, _fitted(op, y, length), 1 if inverse else -1, kept)
        y = y / length if inverse else _with_phases(op, y) if x.shape[-1] == 1 else y
    y = op.reshape(y, shape=(*outer, *y.shape[1:]))
    return op.transpose(y, perm=np.argsort(perm).tolist())
