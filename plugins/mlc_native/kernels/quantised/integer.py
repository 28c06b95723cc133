"""Exact products of bytes with constant 8-bit weights, summed in 32 bits.

Weights lose their zero point when they are packed. Where one then does not fit a signed byte, or
would let a 16-bit sum overflow, it is clipped, and what was cut off is added in *extra* steps.
Trained weights need few of those, and any weights give the exact sum. Where they would need many,
the rows are trimmed too.

A panel is the sums of its columns and of what was cut off them, a line that says where the extra
steps of each of its vectors are, and its quads. An extra step is a place in the row, and a vector
of quads.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mlc import Node
from mlc_ir import Array

from ...codegen.code import I32, I64, Dtype, Val, Var
from ...codegen.kernel import generator
from ...planning.schedule import Schedule, ceil_div, round_up
from ...planning.tensor import Tensor
from ..elementwise import as_rows
from ..epilogue import Anchored
from .dots import I8, QUAD, TOP_BITS, U8, Dot, at
from .strips import LINE, Strip, Weights, multiply, padded, rows_in_place
from .trimming import HALF, Trimmed, base_of, spare_bytes

# A run is the quads that are added up in 16 bits. Cycles for a quad, by the length of the run.
RUN_CYCLES = {1: 1.0, 2: 0.84, 4: 0.74, 8: 0.68}
EXTRA_CYCLES = 1.3
TRIMMING_CYCLES, TRIMMED_CYCLES = 1.0, 0.08  # for a quad of a row; and for its vectors, on average
SAMPLED_PANELS = 8
AT_ONCE = 1 << 18  # weights that are packed together, within the cache


@dataclass(frozen=True)
class Method:
    run: int  # 0 where sums have 32 bits from the start
    trims: bool = False


def _clipped(weights: Array, method: Method) -> Array:
    """As much of int16 weights [depth, columns] as is safe."""
    if not (run := method.run):
        return weights.clip(-128, 127)
    terms = weights.reshape(-1, run, 2, 2, weights.shape[-1])
    kept = terms.clip(-128 + method.trims, 127)
    up = np.full_like(terms[:, 0, :, 0], (2**15 - 1) // (HALF if method.trims else 255))
    down = -up
    for quad, term in np.ndindex(run, 2):
        part = kept[:, quad, :, term]
        np.maximum(np.minimum(part, up, out=part), down, out=part)
        positive = np.maximum(part, 0)
        up -= positive
        down -= part - positive
    return kept.reshape(weights.shape)


def _words(quads: Array) -> Array:
    """[..., QUAD, columns] as a word for each column."""
    a, b, c, d = np.moveaxis(quads.astype(U8).astype(I32), -2, 0)
    return np.asarray(a | b << 8 | c << 16 | d << 24)


def _extras(rest: Array, dot: Dot) -> tuple[Array, Array]:
    """The steps that add weights [depth, columns], in the order of their vectors, and those."""
    quads = rest.reshape(-1, QUAD, rest.shape[1] // dot.lanes, dot.lanes)
    index, vector = np.nonzero(quads.any(1).any(-1))
    left, steps = quads[index, :, vector], [np.zeros((0, 2 + dot.lanes), I32)]
    while len(left):
        part = _clipped(left.reshape(-1, dot.lanes), Method(int(dot.in_pairs)))
        part = part.reshape(left.shape)
        steps.append(np.column_stack([vector, index * QUAD, _words(part)]).astype(I32))
        more = (left != part).any((1, 2))
        left, index, vector = (left - part)[more], index[more], vector[more]
    table = np.concatenate(steps)
    table = table[np.argsort(table[:, 0], kind="stable")]
    return table[:, 1:], table[:, 0]


def _centred(weights: Array, zero: Array, first: int, last: int, depth: int) -> Array:
    """Some columns without their zero point, padded with zeros."""
    part, result = weights[:, first:last], np.zeros((depth, last - first), np.int16)
    np.subtract(part, zero[first:last], out=result[: len(part), : part.shape[1]], dtype=np.int16)
    return result


def quad_cycles(weights: Array, zero: Array, dot: Dot) -> dict[Method, float]:
    """For each method that fits, what a quad takes with its share of the extra steps."""
    if not dot.in_pairs:
        return {Method(0): 0.5}
    depth, columns = weights.shape
    stride = ceil_div(columns, dot.width * SAMPLED_PANELS) * dot.width
    padded = round_up(depth, QUAD * max(RUN_CYCLES))
    parts = [_centred(weights, zero, i, i + dot.width, padded) for i in range(0, columns, stride)]
    sample = np.concatenate(parts)

    def cycles(method: Method) -> float:
        extras = (sample != _clipped(sample, method)).reshape(-1, QUAD, dot.vectors, dot.lanes)
        extras = extras.any(1).any(-1).mean()
        trimming = method.trims * (TRIMMED_CYCLES + TRIMMING_CYCLES * dot.lanes / columns)
        return float(RUN_CYCLES[method.run] + EXTRA_CYCLES * extras + trimming)

    runs = [run for run in RUN_CYCLES if run == 1 or depth % (QUAD * run) == 0]
    return {m: cycles(m) for run in runs for m in (Method(run), Method(run, trims=True))}


def _head(dot: Dot) -> int:
    """The bytes of a panel before its quads."""
    return round_up(8 * dot.width, LINE) + LINE


def _pack(
    s: Schedule, weights: Array, zero: Array, method: Method, shape: tuple[int, int]
) -> Array:
    dot, (count, size) = Dot.of(s.target), shape
    width, head = dot.width, _head(dot) // 4
    depth, panels = (size - head) // width * QUAD, np.zeros(shape, I32)
    extras, owners, step = [], [], max(AT_ONCE // (depth * width), 1)
    for first in range(0, count, step):
        some = panels[first : first + step]
        whole = _centred(weights, zero, first * width, (first + len(some)) * width, depth)
        kept = _clipped(whole, method)
        words = _words(kept.reshape(-1, QUAD, kept.shape[1])).reshape(-1, len(some), width)
        some[:, :width] = kept.sum(0, I32).reshape(-1, width)
        some[:, width : 2 * width] = whole.sum(0, I32).reshape(-1, width) - some[:, :width]
        some[:, head:] = words.swapaxes(0, 1).reshape(len(some), -1)
        table, owner = _extras(whole - kept, dot)
        extras.append(table.ravel())
        owners.append(owner + first * dot.vectors)
    index = np.arange(count)[:, None]
    before = np.searchsorted(np.concatenate(owners), index * dot.vectors + range(dot.vectors + 1))
    bounds = panels.size + (1 + dot.lanes) * before
    panels[:, 2 * width : 2 * width + dot.vectors + 1] = bounds - index * size
    result = s.context.cache.empty((bounds[-1, -1],), I32)
    return np.concatenate([panels.ravel(), *extras], out=result)


def _zero(k: Strip, is_signed: bool, row: Val | int) -> Val:
    return ((k.zero + k.zero_step * row).load() ^ 128 * is_signed).convert("zext", I32)


def _start(k: Strip, panel: Val, zero: Val, base: Val | int) -> Val:
    """What the zero point takes from a row's sums. But for extra steps, it counts from `base`."""
    kept, cut = (k.dot.row(panel + 4 * i * k.dot.width) for i in (0, 1))
    return kept * (base - zero) + cut * (k.dot.offset - zero)


def _extra_steps(k: Strip, panel: Val, vector: int) -> Val:
    """Where those of a vector start, in words from the panel's start."""
    return (at(panel, I32) + (2 * k.dot.width + vector)).load().convert("sext", I64)


def _add_quads(k: Strip, sums: list[Var], rows: list[Val], d: Val, weights: list[Val]) -> None:
    """Add a short run, a row at a time."""
    dot = k.dot
    for total, row in zip(sums, rows, strict=True):
        partial = None if dot.in_pairs else total.value
        for i, quads in enumerate(weights):
            partial = dot.add(partial, dot.spread(row + d + QUAD * i), quads)
        assert partial is not None
        total.value = dot.pinned(total.value + dot.whole(partial)) if dot.in_pairs else partial


def _add_signed(k: Strip, sums: list[Var], rows: list[Val], d: Val, weights: list[Val]) -> None:
    """Add one quad, counted from 128. That needs no trimming."""
    for total, row in zip(sums, rows, strict=True):
        product = k.dot.signed(k.dot.spread(row + d) ^ TOP_BITS, weights[0])
        total.value = k.dot.pinned(total.value + product)


def _store_with_extras(k: Strip, sums: list[Val], top: Val | int, panel: Val, index: Any) -> None:
    lanes, rows = k.dot.lanes, [k.a + (top + i) * k.a_step for i in range(len(sums))]
    for vector in range(k.dot.vectors):
        some = [Var([*total][vector]) for total in sums]
        first, last = (_extra_steps(k, panel, vector + i) for i in (0, 1))
        with k.range(first, last, 1 + lanes) as word:
            step = at(panel, I32) + word
            _add_quads(k, some, rows, step.load().convert("sext", I64), [(step + 1).load(lanes)])
        for i, total in enumerate(some):
            [*k.sums(top + i, index)][vector].store(total.value)


@generator
def integer_row(dot: Dot, method: Method, is_signed: bool) -> Strip:
    """One row is bound by memory, which gives the most to several streams at once."""
    k, head, quads = Strip(dot), _head(dot), 1 if method.trims else max(method.run, 1)
    panels, zero = k.all_panels(), _zero(k, is_signed, 0)
    sums = [Var(_start(k, panel, zero, HALF if method.trims else dot.offset)) for panel in panels]
    for panel in panels:
        k.prefetch_beside(panel, 8 * LINE)  # the CPU follows a stream faster than prefetches do
        k.prefetch(at(panel, I32) + _extra_steps(k, panel, 0))
    with k.range(0, k.depth, QUAD * quads, empty=False) as d:
        places = [panel + head + d * dot.width for panel in panels]
        if method.trims:
            x = dot.spread(k.a + d) ^ TOP_BITS
        for total, b in zip(sums, places, strict=True):
            weights = [dot.row(b + QUAD * i * dot.width) for i in range(quads)]
            if method.trims:
                total.value = dot.pinned(total.value + dot.signed(x, *weights))
            else:
                _add_quads(k, [total], [k.a], d, weights)
    for index, (total, panel) in enumerate(zip(sums, panels, strict=True)):
        _store_with_extras(k, [total.value], 0, panel, index)
    return k


def _height(dot: Dot, run: int) -> int:
    if dot.registers > 16:
        return 16 // dot.vectors
    return {0: 6, 1: 5, 2: 4}.get(run, 5)


def _add_long_run(k: Strip, places: list[Val], rows: list[Val], d: Val, b: Val, run: int) -> None:
    """It keeps its 16-bit sums in registers, and the 32-bit ones in memory."""
    dot, partials = k.dot, list[Any]([None] * len(rows))
    for i in range(run):
        weights = dot.row(b + QUAD * dot.width * i)
        for r, row in enumerate(rows):
            partials[r] = dot.add(partials[r], dot.spread(row + d + QUAD * i), weights)
    for place, some in zip(places, partials, strict=True):
        place.store(place.load_in_order(dot.lanes) + dot.whole(some))


@generator
def integer_rows(dot: Dot, method: Method, is_signed: bool, by_row: bool) -> Strip:
    """`by_row` says whether the rows differ in their zero points."""
    k, size = Strip(dot), QUAD * dot.width
    zero_of = partial(_zero, k, is_signed)

    def multiply_panel(
        run: int,
        add: Callable[..., None],
        base: Callable[[Val], Val | int],
        source: tuple[Val, Val] | None = None,
    ) -> None:
        height, quads = _height(dot, run), run or 1
        steps = (k.rows + (height - 1)) // height * (k.depth // (QUAD * quads))
        fetch = k.fetcher(index, steps, ceil_div(quads * size, 4 * LINE))

        def start(row: Val | int) -> Val:
            return _start(k, panel, zero := zero_of(row), base(zero))

        def tile(top: Val, rows: list[Val]) -> None:
            places = [k.sums(top + i, index) for i in range(len(rows))]
            sums = [Var(start(top + i) if by_row else common) for i in range(len(rows))]
            for place, total in zip(places, sums, strict=True) if run > 2 else ():
                place.store(total.value)
            with k.range(0, k.depth, QUAD * quads, empty=False) as d:
                b = panel + _head(dot) + d * dot.width
                fetch()
                if run > 2:
                    _add_long_run(k, places, rows, d, b, run)
                else:
                    add(k, sums, rows, d, [dot.row(b + size * i) for i in range(quads)])
            totals = [p.load(dot.lanes) for p in places] if run > 2 else [t.value for t in sums]
            _store_with_extras(k, totals, top, panel, index)

        common = start(0)
        k.tiles(height, tile, source)

    trimmed = Trimmed(k, zero_of) if method.trims else None
    with k.range(0, k.panels, empty=False) as index:
        panel = k.b + index * k.b_panel
        k.prefetch(at(panel, I32) + _extra_steps(k, panel, 0))
        if not trimmed:
            multiply_panel(method.run, _add_quads, lambda zero: dot.offset)
        else:
            with k.when(is_wild := trimmed.is_wild):
                multiply_panel(1, _add_signed, lambda zero: HALF)
            with k.when(~is_wild):
                multiply_panel(method.run, _add_quads, base_of, (trimmed.rows, trimmed.step))
                trimmed.add_rest(index, panel + _head(dot))
    return k


def flip(dot: Dot, dtype: Dtype) -> int:
    """What each byte of a row must be xor-ed with, to be as the instruction takes it."""
    return 128 * (dtype == I8) ^ dot.offset


def integer_weights(
    s: Schedule, weights: Array, zero: Array, dtype: Dtype, is_one_row: bool, by_row: bool
) -> Weights:
    """Weights [depth, columns] and their zero points, for rows of `dtype` after their `flip`."""
    dot, (depth, columns) = Dot.of(s.target), weights.shape
    each = np.broadcast_to(zero.reshape(-1), columns)
    costs, depth = quad_cycles(weights, each, dot), round_up(depth, QUAD)
    method = min(costs, key=costs.__getitem__)
    shape = (ceil_div(columns, dot.width), (_head(dot) + depth * dot.width) // 4)
    key = ("integer weights", method.run, method.trims, dot.width, weights, zero)
    data = s.context.cache.array(key, partial(_pack, s, weights, each, method, shape))
    tensor = Tensor.of(data).sliced(0, 0, math.prod(shape)).split(shape)
    if is_one_row:
        strip = integer_row(dot, Method(min(method.run, 2), method.trims), dtype == I8)
    else:
        strip = integer_rows(dot, method, dtype == I8, by_row)
    spare = spare_bytes(depth) * (method.trims and not is_one_row)
    return Weights(tensor, depth, strip, speed=5 * dot.lanes, shared_rows=24, spare=spare)


def is_plain(node: Node) -> bool:
    """Whether `matmul_integer` has rows of bytes, and constant weights with a zero by column."""
    a, b, a_zero, b_zero = (*node.inputs, None, None)[:4]
    assert a is not None and b is not None
    if {a.dtype, b.dtype} - {U8, I8} or b.const is None or b.rank != 2:
        return False
    if b_zero and (
        b_zero.const is None or b_zero.shape not in ((), (1,), (1, 1), b.shape[1:], (1, b.shape[1]))
    ):
        return False
    if not a_zero or a_zero.size == 1:
        return not a_zero or a_zero.dtype == a.dtype
    is_by_row = a_zero.shape == a.shape[-2:-1] if a_zero.rank == 1 else a_zero.shape[-1] == 1
    return is_by_row and a_zero.dtype == a.dtype and a_zero.shape[:-2] in ((), a.shape[:-2])


def matmul_integer(s: Schedule, region: Anchored) -> None:
    left, right, a_zero, b_zero = (*region.anchor.inputs, None, None)[:4]
    assert left is not None and right is not None
    (depth, columns), count = right.shape, math.prod(left.shape[:-1])
    zero = b_zero.array if b_zero else np.zeros(1, right.dtype)
    by_row = bool(a_zero and a_zero.size != 1)
    weights = integer_weights(s, right.array, zero, left.dtype, count == 1, by_row)
    rows = rows_in_place(as_rows(s, s.tensor(left), (count, depth)))
    if (bits := flip(Dot.of(s.target), left.dtype)) or depth < weights.depth:
        rows |= padded(s, U8, weights.depth, bits)
    zeros = s.tensor(a_zero) if a_zero else Tensor.of(np.zeros(1, U8))
    if a_zero and by_row:
        zeros = zeros.split((*zeros.shape, 1)) if a_zero.rank == 1 else zeros
        zeros = as_rows(s, zeros.broadcast((*left.shape[:-1], 1)), (count,))
    rows |= {"zero": zeros, "zero_step": zeros.strides[0] if zeros.size != 1 else 0}
    multiply(
        s, "int8 matmul", region, lambda t: t.reshaped((1, count, columns)), weights, count, rows
    )
