"""Blocks of narrow weights times rows that are rounded to int8, with a scale for each block.

A rounded chunk is its bytes, then its scale and the negative of its sum, as floats. The sum
takes care of the weights' zero point.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ...codegen.code import F32, I32, Val, Var
from ...codegen.kernel import generator
from .blocks import Chunk, Format
from .dots import I8, QUAD, TOP_BITS, at, recast
from .strips import Gather, Strip

WHOLE = 0x4B400000  # the bits of 1.5 * 2^23: adding that rounds a float into its low bits
SMALLEST = 2.0**-120  # a block below this is taken to be zero
PIECE = 24 << 10  # bytes of a panel that are unpacked at a time, for L1


def chunk_bytes(form: Format) -> int:
    return form.chunk + 8


def _would_saturate(form: Format) -> bool:
    """If so, weights are made signed, and each one's sign moves over to the row's byte."""
    return form.bits == 8 and form.dot.in_pairs


def _offset(form: Format) -> int:
    return 128 if _would_saturate(form) else form.dot.offset


@generator
def round_rows(form: Format, ragged: bool) -> Gather:
    """A NaN or an infinity spoils its block's scale, and so its row's results."""
    k, size = Gather(), form.chunk
    k.contract = False

    def terms(d: Val) -> Val:
        return (source + d).load(size, k.first(k.depth - d, size) if ragged else None)

    def across(how: str, x: Val) -> Val:
        return k.call(f"llvm.vector.reduce.{how}.{x.suffix}", k.const(0, I32), x)

    with k.rows(F32) as (source, room), k.range(0, k.depth, form.block, empty=False) as start:
        end, peak = k.min(start + form.block, k.depth), Var(k.const(0, I32))
        with k.range(start, end, size, empty=False) as d:
            peak.value = k.max(peak.value, across("smax", recast(terms(d), I32) & 0x7FFFFFFF))
        largest = peak.value.convert("bitcast", F32)
        factor = k.select(largest > SMALLEST, 127 / largest, 0)
        with k.range(start, end, size, empty=False) as d:
            whole = recast(terms(d) * factor + 1.5 * 2**23, I32) - WHOLE
            place = room + (d >> size.bit_length() - 1) * chunk_bytes(form)
            place.store(whole.convert("trunc", I8).shuffle(form.order))
            at(place + size, F32).store(largest / 127)
            at(place + size + 4, F32).store((-across("add", whole)).convert("sitofp", F32))
    return k


def _sums(form: Format, rows: list[Val], quads: Iterable[Val]) -> list[Val]:
    """One chunk of each row, times its weights."""
    dot, sums = form.dot, list[Any]([None] * len(rows))
    for i, weights in enumerate(quads):
        for r, row in enumerate(rows):
            x = dot.spread(row + QUAD * i)
            if _would_saturate(form):
                four = dot.signed(weights, x)
                sums[r] = dot.pinned(sums[r] + four) if i else four
            else:
                sums[r] = dot.add(sums[r], weights, x)
    return sums


def _add_scaled(k: Strip, place: Val, sums: Val, factors: Val, scales: Val, zeros: Val) -> None:
    dot = k.dot
    centred = k.fma(zeros, dot.spread(factors + 4, F32), dot.whole(sums).convert("sitofp", F32))
    place.store(k.fma(centred, scales * dot.spread(factors, F32), place.load_in_order(dot.lanes)))


def _weights(chunk: Chunk) -> Iterable[Val]:
    quads = (quad for word in chunk.words for quad in chunk.quads(word))
    return (quad ^ TOP_BITS for quad in quads) if _offset(chunk.form) else quads


def _zeros(chunk: Chunk) -> Val:
    return chunk.zeros() - offset if (offset := _offset(chunk.form)) else chunk.zeros()


@generator
def rounded_row(form: Format) -> Strip:
    k = Strip(form.dot)
    with k.side_by_side(form) as (index, chunk, place):
        row = k.a + index * chunk_bytes(form)
        (partial,) = _sums(form, [row], _weights(chunk))
        _add_scaled(k, place, partial, row + form.chunk, chunk.scales(), _zeros(chunk))
    return k


@generator
def rounded_rows(form: Format) -> Strip:
    """A piece of a panel is unpacked to bytes, once for all the rows."""
    k, dot, quads = Strip(form.dot), form.dot, form.chunk // QUAD
    size = (quads + 2) * dot.width  # the words of an unpacked chunk
    most = PIECE // (4 * size)
    unpacked = k.stack(f"[{most * size} x i32]", I32)

    def unpack(number: Val, chunk: Chunk) -> None:
        for i, value in enumerate([*_weights(chunk), chunk.scales(), _zeros(chunk)]):
            (unpacked + number * size + i * dot.width + dot.offsets(k)).store(value)

    def tile(top: Val, rows: list[Val]) -> None:
        with k.range(0, count, empty=False) as number:
            fetch()
            b = unpacked + number * size
            here = [row + (first + number) * chunk_bytes(form) for row in rows]
            partials = _sums(form, here, (dot.row(b + i * dot.width) for i in range(quads)))
            scales, zeros = (dot.row(b + (quads + i) * dot.width, F32) for i in (0, 1))
            for i, (partial, row) in enumerate(zip(partials, here, strict=True)):
                _add_scaled(
                    k, k.sums(top + i, panel, F32), partial, row + form.chunk, scales, zeros
                )

    height = 4 if dot.registers == 16 else 16 // dot.vectors
    with k.pieces(form, most, height, unpack) as (panel, first, count, fetch):
        k.tiles(height, tile)
    return k
