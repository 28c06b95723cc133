"""ONNX Runtime's weights that are quantised in blocks, several to a byte."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlc_ir import Array, Builder, MlcError, Type, Value, composite, normal_axis

from .common import along, as_dtype, refuse, require

FP4 = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4], np.float32)
# Quantiles of the normal distribution, from the QLoRA paper.
NF4 = np.array(
    [
        *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
    ],
    np.float32,
)
CODEBOOKS = (np.concatenate([FP4, -FP4]), NF4)


def _shifts(bits: int) -> Array:
    if bits not in (2, 4, 8):
        raise MlcError(f"its weights must have 2, 4 or 8 bits, not {bits}")
    return np.arange(0, 8, bits, dtype=np.uint8)


def _unpacked(op: Builder, x: Value, bits: int) -> Value:
    """Bytes, with each field of the last axis in a byte of its own."""
    fields = op.shift_right(op.reshape(x, shape=(*x.shape, 1)), _shifts(bits))
    shape = (*x.shape[:-1], x.shape[-1] * 8 // bits)
    return op.reshape(op.bitwise_and(fields, 2**bits - 1), shape=shape)


def _product_type(a: Value, *_: Any, K: int, N: int, **__: Any) -> Type:
    if a.type.shape is None:
        return Type(a.type.dtype)
    require(a, *[None] * (a.rank - 1), K)
    if N < 1:
        raise MlcError(f"it cannot have {N} columns")
    return Type(a.type.dtype, (*a.dims[:-1], N))


@composite(infer=_product_type, onnx="com.microsoft.MatMulNBits")
def matmul_nbits(
    op: Builder,
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    block_of: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """ONNX Runtime's MatMulNBits: `a` times weights that are quantised in blocks.

    `accuracy_level` allows a kernel to round `a`: 2 to float16, 3 to bfloat16, 4 to int8.
    """
    refuse(weight_prepacked=weight_prepacked)
    blocks = -(-K // block_size)
    if b.type.nbytes * len(_shifts(bits)) != N * blocks * block_size:
        raise MlcError(f"{b.type} is not {N} rows of {blocks} blocks of {bits} bits")
    b, scales, zeros = (x and op.reshape(x, shape=(N, -1)) for x in (b, scales, zeros))  # type: ignore[assignment]
    if zeros and zeros.dtype == np.uint8:
        zeros = op.slice(_unpacked(op, zeros, bits), axis=1, stop=blocks)
    if block_of:  # each weight names its block
        at, block_size = op.slice(block_of, axis=0, stop=K), 1
        scales, zeros = (x and op.gather(x, at, axis=1) for x in (scales, zeros))  # type: ignore[assignment]
    may_round = accuracy_level == 4 and not block_of
    y = op.packed_matmul(a, b, scales, zeros, bits=bits, block_size=block_size, may_round=may_round)
    return y + bias if bias else y


@composite(infer=_product_type, onnx="com.microsoft.MatMulBnb4")
def matmul_bnb4(
    op: Builder,
    a: Value,
    b: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: bool = True,
    training_mode: bool = False,
) -> Value:
    """ONNX Runtime's MatMulBnb4: `a` times weights of 4 bits.

    Each half of a byte, the high one first, picks a number from a codebook.
    """
    refuse(transB=not transB)
    codes = (b.array.reshape(-1, 1) >> _shifts(4)[::-1] & 15).reshape(-1)[: N * K]
    weights = CODEBOOKS[quant_type][codes] * scales.array.repeat(min(block_size, N * K))[: N * K]
    return a @ op.const(np.ascontiguousarray(weights.reshape(N, K).T), a.dtype)


def _gathered_type(x: Value, indices: Value, scales: Value, *_: Any, **attrs: Any) -> Type:
    if not x.type.is_static or indices.type.shape is None:
        return Type(scales.type.dtype)
    axis, dims = normal_axis(attrs["gather_axis"], x.rank), list(x.shape)
    dims[-1] *= len(_shifts(attrs["bits"])) if x.dtype == np.uint8 else 1
    return Type(scales.type.dtype, (*dims[:axis], *indices.dims, *dims[axis + 1 :]))


@composite(fallback=_gathered_type, onnx="com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    op: Builder,
    x: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    """ONNX Runtime's GatherBlockQuantized.

    Only what is gathered is dequantised. An index out of range gives zeros.
    """
    axis, blocked = normal_axis(gather_axis, x.rank), normal_axis(quantize_axis, x.rank)
    count, is_packed = x.shape[axis], x.dtype == np.uint8
    given = op.reshape(as_dtype(op, indices, np.int64), shape=(indices.size,))
    given = op.where(given < 0, given + count, given)
    at = op.clip(given, 0, count - 1)

    def picked(table: Value, at: Value) -> Value:
        rows = op.gather(table, at, axis=axis) if table.shape[axis] > 1 or table is x else table
        return _unpacked(op, rows, bits) if table.dtype == np.uint8 else rows

    rows = picked(x, at)
    block_size = block_size or (count if axis == blocked else rows.shape[blocked])

    def spread(table: Value) -> Value:
        if axis == blocked:
            return as_dtype(op, picked(table, at / block_size), np.float32)
        blocks = op.arange(0, rows.shape[blocked], 1) / block_size
        return op.gather(as_dtype(op, picked(table, at), np.float32), blocks, axis=blocked)

    zero = spread(zeros) if zeros else 2 ** (bits - 1) if is_packed else 0
    y = (as_dtype(op, rows, np.float32) - zero) * spread(scales)
    y = op.where(along(op, op.equal(given, at), axis, x.rank), y, 0)
    shape = (*y.shape[:axis], *indices.shape, *y.shape[axis + 1 :])
    return op.reshape(as_dtype(op, y, scales.dtype), shape=shape)
