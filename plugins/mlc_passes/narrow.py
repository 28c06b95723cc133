"""Keeps quantised weights narrow: a product takes them as they are, if the backend can."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import mlc
from mlc import Builder, Context, Graph, Node, Value
from mlc_ir import Array, interpret, normal_axis

from .decompose import CHANGING_INPUTS, is_for_later

F32 = np.dtype(np.float32)
BITS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8)}
SHORT_FLOATS = ("float16", "bfloat16")
LARGE_TABLE = 1 << 20
MAX_DEPTH = 2**31 // 255**2  # a deeper sum might not fit int32


def fields_of(whole: Array, bits: int) -> Array:
    """Rows of small unsigned numbers as bytes, filled from the low bits up."""
    each = 8 // bits
    if each == 1:
        return whole
    whole = np.pad(whole, ((0, 0), (0, -whole.shape[1] % each)))
    return np.bitwise_or.reduce([whole[:, i::each] << bits * i for i in range(each)])  # type: ignore[no-any-return]


def short_weights(value: Value) -> Value | None:
    """The constant of 16-bit floats that this is widened from."""
    cast = value.made_by("cast") if value.type.dtype == F32 else None
    if not cast or (source := cast.operands[0]).const is None:
        return None
    return source if source.dtype.name in SHORT_FLOATS else None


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
        (depth, columns), shape = whole.shape, _factor_shape(node)
        block_size = node.attrs["block_size"] if shape is None else depth
        if (shape[0] != 1) if shape else normal_axis(node.attrs["axis"], 2) != 0:
            return None
        scales, zeros = (
            np.broadcast_to(x.reshape(shape or x.shape), (-(-depth // block_size), columns))
            for x in (scales, zeros)
        )
        return Matrix(whole, scales.astype(F32), zeros, block_size)


def _factor_shape(source: Node) -> tuple[int, ...] | None:
    """The shape in which the scale and the zero point broadcast, unless they are by block."""
    x, scale = source.operands[:2]
    if scale.size == 1:
        return (1,) * x.rank
    if source.attrs["block_size"]:
        return None
    after = x.rank - 1 - normal_axis(source.attrs["axis"], x.rank) if scale.rank == 1 else 0
    return (1,) * (x.rank - scale.rank - after) + scale.shape + (1,) * after


def _dequantised(op: Builder, source: Node, x: Value, factors: list[Value], axis: int = 0) -> Value:
    return op.emit(source.op, [x, *factors], {**source.attrs, "axis": axis})[0]


def _transposed(op: Builder, node: Node, source: Node) -> Value:
    (x, *factors), perm, shape = source.operands, node.attrs["perm"], _factor_shape(source)
    axis = perm.index(normal_axis(source.attrs["axis"], x.rank)) if shape is None else 0
    factors = factors if shape is None else [op.reshape(f, shape=shape) for f in factors]
    x, *factors = (op.transpose(each, perm=perm) for each in (x, *factors))
    return _dequantised(op, source, x, factors, axis)


def _sliced(op: Builder, node: Node, source: Node) -> Value | None:
    (x, *factors), shape = source.operands, _factor_shape(source)
    if shape is None or x.const is None:
        return None
    factors = [op.reshape(f, shape=shape) for f in factors]
    if shape[node.attrs["axis"]] > 1:
        factors = [op.slice(f, **node.attrs) for f in factors]
    return _dequantised(op, source, op.slice(x, **node.attrs), factors)


def _reshaped(op: Builder, node: Node, source: Node) -> Value | None:
    (x, *factors), old, new = source.operands, _factor_shape(source), node.output.shape
    if old is None:
        return None
    if factors[0].size == 1:
        shape: tuple[int, ...] = ()
    elif old == (*x.shape[:-1], 1) and new[-1] == x.shape[-1]:
        shape = (*new[:-1], 1)
    elif [n for n in x.shape if n != 1] == [n for n in new if n != 1]:
        kept = (size for size, n in zip(old, x.shape, strict=True) if n != 1)
        shape = tuple(next(kept) if n != 1 else 1 for n in new)
    else:
        return None
    factors = [op.reshape(f, shape=shape) for f in factors]
    return _dequantised(op, source, op.reshape(x, shape=new), factors)


def _gathered(op: Builder, node: Node, source: Node) -> Value | None:
    """Dequantise only the rows of a table that are looked up."""
    (table, *factors), indices, shape = source.operands, node.operands[1], _factor_shape(source)
    if table.const is None or table.rank != 2 or normal_axis(node.attrs["axis"], 2) != 0:
        return None
    if shape is None and normal_axis(source.attrs["axis"], 2) == 0:
        return None
    at = op.reshape(indices, shape=(indices.size,))
    factors = [op.reshape(f, shape=shape or f.shape) for f in factors]
    factors = [op.gather(f, at) if f.shape[0] > 1 else f for f in factors]
    rows = _dequantised(op, source, op.gather(table, at), factors, axis=1)
    return op.reshape(rows, shape=node.output.shape)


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
    shape = _factor_shape(source)
    if not shape or shape[-1] != 1:
        return None
    factors = [op.reshape(f, shape=() if f.size == 1 else shape) for f in factors]
    return [*factors, None][:2]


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


# Each gives a node's result anew, with the dequantisation of its first operand moved after it.
SINKS: dict[str, Callable[[Builder, Node, Node], Value | None]] = {
    "transpose": _transposed,
    "reshape": _reshaped,
    "slice": _sliced,
    "gather": _gathered,
    "cast": _widened,
}
HOLD_PRODUCTS = ("gemm", "lstm", "gru", "rnn")


def _widens_weights(node: Node) -> bool:
    if node.op.name == "dequantize_linear":
        return all(value.const is not None for value in node.operands)
    return any(map(short_weights, node.outputs))


def _widen_inside(graph: Graph, node: Node) -> None:
    """Move the widening of a loop's or a branch's weights into its bodies, to their readers."""
    fixed = node.inputs[CHANGING_INPUTS[node.op.name](node.attrs) :]
    makers = {i - len(fixed): value.producer for i, value in enumerate(fixed) if value}
    sources = {i: maker for i, maker in makers.items() if maker and _widens_weights(maker)}
    if not sources:
        return
    bodies = {key: body.copy() for key, body in node.attrs.items() if isinstance(body, Graph)}
    for body in bodies.values():
        for inner, source in [(body.inputs[i], source) for i, source in sources.items()]:
            op = body.builder(next(iter(body), None))
            constants = [op.const(value.array) for value in source.operands]
            body.replace_uses(inner, op.emit(source.op, constants, source.attrs)[0])
            body.inputs.remove(inner)
    inputs = [value for i, value in enumerate(node.inputs, -len(node.inputs)) if i not in sources]
    op, types = graph.builder(node), [value.type for value in node.outputs]
    graph.replace(node, op.emit(node.op, inputs, {**node.attrs, **bodies}, types))


def _lower(graph: Graph, node: Node, context: Context) -> None:
    name = node.op.name
    if name in CHANGING_INPUTS and node.graph is graph:
        _widen_inside(graph, node)
    if node.graph is not graph or name not in ("matmul", *HOLD_PRODUCTS, *SINKS):
        return
    if name == "gather" and (table := short_weights(node.operands[0])):
        op = graph.builder(node)
        graph.replace(node, op.cast(op.gather(table, node.operands[1], **node.attrs), to=F32))
        return
    source = node.operands[name not in SINKS].made_by("dequantize_linear")
    if not source or not all(v.type.is_static for v in (*node.operands, *source.operands)):
        return
    if any(zero.size != source.operands[1].size for zero in source.operands[2:]):
        return
    op = graph.builder(node, fold=True)
    if name == "matmul":
        _lower_product(graph, node, context)
    elif name in HOLD_PRODUCTS:
        with graph.recording() as added:
            parts = op.expand(node.op, node.inputs, node.attrs)
        graph.replace(node, parts or node.outputs)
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
    """Widen, once and for all, the weights that no kernel takes narrow."""
    readers: set[Node] = set()
    for node in graph:
        if any(value.const is None for value in node.operands) or is_for_later(node):
            continue
        if _widens_weights(node):
            alone = graph.extract([node], [], {"": node.output})
            results = [graph.constant(interpret(alone, [])[0])]
        elif node in readers:
            results = graph.builder(node, fold=True).emit(node.op, node.inputs, node.attrs)
        else:
            continue
        readers.update(reader for value in node.outputs for reader in value.consumers)
        graph.replace(node, results)


def _looked_up(op: Builder, table: Array, at: Value) -> Value:
    """Rows of a table as int8. A byte holds fields of far-apart columns, so runs unpack at once."""
    bits, (count, width) = BITS[table.dtype.name], table.shape
    each = 8 // bits
    runs = np.pad(_unsigned(table), ((0, 0), (0, -width % each))).reshape(count, each, -1)
    rows = op.gather(fields_of(runs.swapaxes(1, 2).reshape(count, -1), bits), at)
    least = 0 if table.dtype.name.startswith("u") else -(2 ** (bits - 1))
    parts = (op.bitwise_and(op.shift_right(rows, bits * i), 2**bits - 1) for i in range(each))
    whole = op.concat(*(op.cast(part, to=np.dtype(np.int8)) + least for part in parts), axis=-1)
    return op.slice(whole, axis=-1, stop=width)


def _halve_table(graph: Graph, node: Node) -> None:
    """Of a large float32 table whose numbers are all bfloat16, keep only the upper halves."""
    table, at = node.operands
    if table.const is None or table.dtype != F32 or table.size < LARGE_TABLE:
        return
    if sum(reader.op.name == "gather" for reader in table.consumers) > 1:
        return
    halves = np.ascontiguousarray(table.const, "<f4").view("<u2").reshape(-1, 2)
    if not (halves[:LARGE_TABLE, 0].any() or halves[:, 0].any()):
        op = graph.builder(node)
        rows = op.gather(halves[:, 1].copy().reshape(table.shape), at, **node.attrs)
        graph.replace(node, op.bit_cast(op.cast(rows, to=np.dtype(np.uint32)) * 2**16, to=F32))


@mlc.graph_pass("lower", after=["decompose"], before=["sink_views"])
def pack_tables(graph: Graph, context: Context) -> None:
    """Keep tables in as few bits as their numbers need, and unpack what is looked up."""
    for node in graph:
        if node.op.name == "gather" and node.output.type.is_static:
            _halve_table(graph, node)
        gather = node.operands[0].made_by("gather") if node.op.name == "cast" else None
        if not gather or not gather.output.type.is_static:
            continue
        table, at = gather.operands
        is_small = table.const is not None and BITS.get(table.dtype.name, 8) < 8
        if is_small and table.rank == 2 and table.size and gather.attrs["axis"] in (0, -2):
            op = graph.builder(node)
            graph.replace(node, op.cast(_looked_up(op, table.array, at), **node.attrs))
