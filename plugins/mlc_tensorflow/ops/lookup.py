"""Lookup tables with integer keys. A table is one constant: sorted keys, and their values' bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlc_ir import Array, Builder, MlcError, Value

from .common import i64


def _wide(dtype: np.dtype[Any]) -> type:
    return np.float64 if dtype.kind == "f" else np.int64


def encode(keys: Array, values: Array) -> Array:
    if keys.size != values.size:
        raise MlcError("a lookup table must hold one number for each key")
    keys, first = np.unique(keys, return_index=True)
    bits: Array = values.ravel()[first].astype(_wide(values.dtype)).view(np.int64)
    return np.stack([keys.astype(np.int64), bits], 1)


def find(op: Builder, table: Value, wanted: Value, default: Value) -> Value:
    """A binary search, unrolled."""
    keys, bits = table.array.T.copy()
    if not len(keys):
        return op.expand_to(default, op.shape(wanted))
    values, wanted = bits.view(_wide(default.dtype)).astype(default.dtype), i64(op, wanted)
    at, held = op.expand_to(op.const(0, np.int64), op.shape(wanted)), op.const(keys)
    for power in reversed(range((len(keys) - 1).bit_length())):
        further = op.minimum(at + 2**power, len(keys) - 1)
        at = op.where(op.gather(held, further) <= wanted, further, at)
    return op.where(op.equal(op.gather(held, at), wanted), op.gather(values, at), default)
