"""Keeps quantised weights narrow: a product takes them as they are, if the backend can."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import mlc
from mlc import Builder, Context, Graph, Node, Value
from mlc_ir import Array, interpret, normal_axis

F32 = np.dtype(np.float32)
BITS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8)}
MAX_DEPTH = 2**31 // 255**2  # a deeper sum might not fit int32


def fields_of(whole: Array, bits: int) -> Array:
    """Rows of small unsigned numbers as bytes, filled from the low bits up."""
    each = 8 // bits
    if each == 1:
        return whole
    whole = np.pad(whole, ((0, 0), (0, -whole.shape[1] % each)))
    return np.bitwise_or.reduce([whole[:, i::each] << bits * i for i in range(each)])  # type: ignore[no-any-return]


def _unsigned(array: Array) -> Array:
    """Narrow integers as bytes, counted from the least that their dtype holds."""
    bits, raw = BITS[array.dtype.name], array.view(np.uint8)
    raw = raw & 2**bits - 1 if bits < 8 else raw
    return raw if array.dtype.name.startswith("u") else raw ^ 2 ** (bits - 1)


@dataclass(frozen=True)
class Matrix:
    """Quantised weights [depth, columns]. Their scales and zeros are [blocks, columns]."""

    whole: Array
    scales: Array
    zeros: Array
    block_size: int

    @staticmethod
    def of(value: Value) -> Matrix | None:
        node = value.made_by("dequantize_linear")
        if not node or value.rank != 2 or any(v.const is None for v in node.operands):
            return None
        whole, scales, *given = (v.array for v in node.operands)
        zeros = given[0] if given else np.zeros(scales.shape, whole.dtype)
        if whole.dtype.name not in BITS or zeros.dtype != whole.dtype or not whole.size:
            return None
        (depth, columns), block_size = whole.shape, node.attrs["block_size"]
        by_depth = scales.size > 1 and normal_axis(node.attrs["axis"], 2) == 0
        if scales.size > 1 and (
            scales.ndim != 1 + bool(block_size) or by_depth != bool(block_size)
        ):
            return None
        block_size = block_size if by_depth else depth
        shape = (-(-depth // block_size), columns)
        scales, zeros = (
            np.broadcast_to(x.reshape(len(x) if by_depth else 1, -1), shape)
            for x in (scales, zeros)
        )
        return Matrix(whole, scales.astype(F32), zeros, block_size)


def _is_per_tensor(node: Node) -> bool:
    return all(value.size == 1 for value in node.operands[1:])


def _rearranged(op: Builder, node: Node, source: Node) -> Value | None:
    """A view of dequantised numbers, as the dequantised view."""
    (x, *factors), attrs = source.operands, dict(source.attrs)
    if not _is_per_tensor(source):
        if node.op.name != "transpose":
            return None
        perm = node.attrs["perm"]
        attrs["axis"] = perm.index(normal_axis(attrs["axis"], x.rank))
        factors = [op.transpose(f, perm=perm) if f.rank == x.rank else f for f in factors]
    return op.emit(source.op, [*op.emit(node.op, [x], node.attrs), *factors], attrs)[0]


def _gathered(op: Builder, node: Node, source: Node) -> Value | None:
    """Dequantise only the rows of a table that are looked up."""
    (table, *factors), indices, attrs = source.operands, node.operands[1], dict(source.attrs)
    if table.const is None or table.dtype.name not in BITS or table.rank != 2:
        return None
    if normal_axis(node.attrs["axis"], 2) != 0:
        return None
    at, block_size = op.reshape(indices, shape=(indices.size,)), attrs["block_size"]
    by_row = not _is_per_tensor(source) and normal_axis(attrs["axis"], 2) == 0
    if len(factors) == 1:
        factors.append(op.const(np.zeros(factors[0].shape, table.dtype)))
    if factors[1].const is None or factors[1].dtype != table.dtype or (by_row and block_size):
        return None
    factors[1] = op.const(_unsigned(factors[1].const))
    if by_row or (block_size and not _is_per_tensor(source)):
        factors = [op.gather(factor, at) for factor in factors]
    rows = _looked_up(op, table.const, at)
    return op.reshape(op.emit(source.op, [rows, *factors], attrs)[0], shape=node.output.shape)


def _looked_up(op: Builder, table: Array, at: Value) -> Value:
    """Rows of a table as unsigned bytes. A byte holds fields of far-apart columns: runs unpack."""
    bits, (count, width) = BITS[table.dtype.name], table.shape
    each = 8 // bits
    if each == 1:
        return op.gather(_unsigned(table), at)
    runs = np.pad(_unsigned(table), ((0, 0), (0, -width % each))).reshape(count, each, -1)
    rows = op.gather(fields_of(runs.swapaxes(1, 2).reshape(count, -1), bits), at)
    parts = [op.bitwise_and(rows / 2 ** (bits * i), 2**bits - 1) for i in range(each)]
    return op.slice(op.concat(*parts, axis=1), axis=1, stop=width)


def _widened(op: Builder, node: Node, source: Node) -> Value | None:
    """Weights with float16 scales that are cast to float32 need not be rounded on the way."""
    if node.attrs["to"] != F32 or source.operands[0].const is None:
        return None
    return op.emit(source.op, source.inputs, {**source.attrs, "output_dtype": F32})[0]


def _row_factors(op: Builder, source: Node) -> list[Any] | None:
    """The scale and zero point of bytes, if they are the same along each row."""
    x, *factors = source.operands
    if x.dtype.name not in ("int8", "uint8") or factors[0].dtype != F32:
        return None
    if _is_per_tensor(source):
        shape: tuple[int, ...] = ()
    elif all(f.shape == (*x.shape[:-1], 1) for f in factors):
        shape = factors[0].shape
    elif factors[0].rank == 1 and normal_axis(source.attrs["axis"], x.rank) == x.rank - 2:
        shape = (x.shape[-2], 1)
    else:
        return None
    return [*(op.reshape(factor, shape=shape) for factor in factors), None][:2]


def _integer_product(op: Builder, a: Value, b: Matrix) -> tuple[Value, Value] | None:
    source = a.made_by("dequantize_linear")
    if not source or len(b.scales) > 1 or len(b.whole) > MAX_DEPTH:
        return None
    if b.whole.dtype.name not in ("int8", "uint8") or not (factors := _row_factors(op, source)):
        return None
    scale, zero = factors
    sums = op.matmul_integer(source.operands[0], b.whole, zero, b.zeros[0].copy())
    real = op.cast(sums, to=F32)
    return sums, real * (scale * b.scales[0]) if scale.const is not None else real * b.scales[
        0
    ] * scale


def _packed_product(op: Builder, a: Value, b: Matrix) -> tuple[Value, Value]:
    bits = BITS[b.whole.dtype.name]
    fields, zeros = fields_of(_unsigned(b.whole.T), bits), _unsigned(b.zeros.T.copy())
    y = op.packed_matmul(a, fields, b.scales.T, zeros, bits=bits, block_size=b.block_size)
    return y, y


def _lower_product(graph: Graph, node: Node, context: Context) -> None:
    a, b = node.operands[0], Matrix.of(node.operands[1])
    if not b or a.dtype != F32:
        return
    for build in (_integer_product, _packed_product):
        with graph.recording() as added:
            found = build(graph.builder(node, fold=True), a, b)
        if found and found[0].producer and context.claims(found[0].producer):
            graph.replace(node, found[1])
            return
        graph.prune(added)


SINKS: dict[str, Callable[[Builder, Node, Node], Value | None]] = {
    **dict.fromkeys(("transpose", "reshape"), _rearranged),
    "gather": _gathered,
    "cast": _widened,
}


def _lower(graph: Graph, node: Node, context: Context) -> None:
    name = node.op.name
    if name not in ("gemm", "matmul", *SINKS):
        return
    source = node.operands[name not in SINKS].made_by("dequantize_linear")
    if not source or not all(v.type.is_static for v in (*node.operands, *source.operands)):
        return
    op = graph.builder(node, fold=True)
    if name == "matmul":
        _lower_product(graph, node, context)
    elif name == "gemm":
        with graph.recording() as added:
            graph.replace(node, op.expand(node.op, node.inputs, node.attrs) or node.outputs)
        for part in added:
            _lower(graph, part, context)
    elif not (name == "cast" and context.options.exact) and (new := SINKS[name](op, node, source)):
        graph.replace(node, new)


@mlc.graph_pass("lower", after=["recognise"], before=["decompose"])
def narrow_products(graph: Graph, context: Context) -> None:
    """Let products and gathers read quantised operands, not their dequantised copies."""
    for node in graph:
        _lower(graph, node, context)


@mlc.graph_pass("lower", after=["narrow_products"], before=["decompose"])
def widen_weights(graph: Graph, context: Context) -> None:
    """Dequantise, once and for all, the weights that no kernel takes narrow."""
    readers: set[Node] = set()
    for node in graph:
        if any(value.const is None for value in node.operands):
            continue
        if node.op.name == "dequantize_linear":
            alone = graph.extract([node], [], {"": node.output})
            results = [graph.constant(interpret(alone, [])[0])]
        elif node in readers:
            results = graph.builder(node, fold=True).emit(node.op, node.inputs, node.attrs)
        else:
            continue
        readers.update(reader for value in node.outputs for reader in value.consumers)
        graph.replace(node, results)
