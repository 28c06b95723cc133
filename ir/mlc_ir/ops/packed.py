"""Products with weights of a few bits, which stay packed."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builder import Builder
from ..errors import MlcError, NotStatic
from ..graph import Value
from ..op import composite
from ..types import Type, parse_dtype
from .common import as_dtype


def _packed_type(
    a: Value, fields: Value, *factors: Value | None, bits: int, block_size: int, **_: Any
) -> Type:
    if bits not in (2, 4, 8):
        raise MlcError(f"its weights must have 2, 4 or 8 bits, not {bits}")
    if block_size < 1:
        raise MlcError(f"it cannot have blocks of {block_size} weights")
    if fields.dtype != np.uint8 or fields.rank != 2 or not a.rank:
        raise MlcError(f"cannot multiply {a.type} by weights packed as {fields.type}")
    (columns, size), depth = fields.shape, a.dims[-1]
    if isinstance(depth, int):
        shape = (columns, -(-depth // block_size))
        if size * 8 < depth * bits or any(x and x.shape != shape for x in factors):
            raise MlcError(f"{a.type} needs {depth} weights a row, and {list(shape)} scales")
    return Type(a.type.dtype, (*a.dims[:-1], columns))


@composite(infer=_packed_type)
def packed_matmul(
    op: Builder,
    a: Value,
    fields: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int,
    block_size: int,
    may_round: bool = False,
) -> Value:
    """`a` times weights that are (field - zero) * scale, given as a row for each column.

    `fields` is bytes, filled from the low bits up. `scales` and `zeros` are [columns, blocks], and
    the default zero is 2^(bits - 1). `may_round` lets a kernel round each block of `a` to int8.
    """
    if not isinstance(depth := a.dims[-1], int):
        raise NotStatic
    shifts, mask = np.arange(0, 8, bits, dtype=np.uint8), np.uint8(2**bits - 1)
    zeros = zeros or op.const(np.full(scales.shape, 2 ** (bits - 1), np.uint8))
    if fields.const is None:
        whole = op.bitwise_and(
            op.shift_right(op.reshape(fields, shape=(None, -1, 1)), shifts), mask
        )
        whole = op.slice(op.reshape(whole, shape=(None, -1)), axis=1, stop=depth)
    else:  # too many for the builder to fold; and in their own dtype, they are exported narrow
        array = (fields.const[..., None] >> shifts & mask).reshape(fields.shape[0], -1)[:, :depth]
        if zeros.const is not None and zeros.dtype == np.uint8 and (zeros.const <= mask).all():
            narrow = parse_dtype("u8" if bits == 8 else f"uint{bits}")
            array, zeros = array.view(narrow), op.const(zeros.const.view(narrow))
        whole = op.const(array)

    def turned(x: Value) -> Value:
        return op.transpose(x, perm=(1, 0)) if x.const is None else op.const(x.const.T.copy())

    operands = map(turned, (whole, scales, zeros))
    return a @ as_dtype(op, op.dequantize_linear(*operands, axis=0, block_size=block_size), a.dtype)
