"""Blocks of narrow weights times rows of floats. Weights are widened in registers or in L1."""

from __future__ import annotations

from collections.abc import Iterator

from ...codegen.code import F32, I32, Val, Var
from ...codegen.kernel import generator
from .blocks import Chunk, Format
from .dots import QUAD, U8, at, recast
from .strips import Strip

PIECE = 16 << 10  # bytes of a panel that are widened at a time, for L1
UNROLLED = 4


def _centred(chunk: Chunk) -> Iterator[tuple[int, Val]]:
    """Each term's number in its chunk, and its weights less their zero point."""
    size, zeros, order = QUAD * chunk.form.dot.lanes, chunk.zeros(), iter(chunk.form.order)
    nothing = zeros.code.const(0, U8, size)
    for quads in (recast(quad, U8) for word in chunk.words for quad in chunk.quads(word)):
        for term in range(QUAD):
            alone = quads.shuffle([size if i % QUAD else i + term for i in range(size)], nothing)
            yield next(order), recast(alone, I32).convert("sitofp", F32) - zeros


@generator
def widened_row(form: Format) -> Strip:
    k, dot = Strip(form.dot), form.dot
    with k.side_by_side(form) as (index, chunk, place):
        row = at(k.a, F32) + index * form.chunk
        chains: list[Val] = []  # two, to hide an addition's latency
        for term, weights in _centred(chunk):
            x = dot.spread(row + term, F32)
            chains.append(
                dot.pinned(k.fma(x, weights, chains.pop(0)) if chains[1:] else x * weights)
            )
        place.store(k.fma(chains[0] + chains[1], chunk.scales(), place.load(dot.lanes)))
    return k


@generator
def widened_rows(form: Format) -> Strip:
    k, dot = Strip(form.dot), form.dot
    most = PIECE // (4 * form.chunk * dot.width)
    widened = k.stack(f"[{PIECE} x i8]", F32)

    def unpack(number: Val, chunk: Chunk) -> None:
        scales, start = chunk.scales(), widened + number * (form.chunk * dot.width)
        for term, weights in _centred(chunk):
            (start + term * dot.width + dot.offsets(k)).store(weights * scales)

    def tile(top: Val, rows: list[Val]) -> None:
        places = [k.sums(top + i, panel, F32) for i in range(len(rows))]
        sums = [Var(place.load(dot.lanes)) for place in places]
        rows = [(at(row, F32) + first * form.chunk).opaque() for row in rows]
        with k.range(0, count * form.chunk, UNROLLED, empty=False) as start:
            fetch()
            for d in (start + i for i in range(UNROLLED)):
                weights = dot.row(widened + d * dot.width, F32)
                for total, row in zip(sums, rows, strict=True):
                    total.value = k.fma(dot.spread(row + d, F32), weights, total.value)
        for place, total in zip(places, sums, strict=True):
            place.store(total.value)

    height = min((dot.registers - 1) // dot.vectors - 1, 8)
    with k.pieces(form, most, height, unpack, form.chunk // UNROLLED) as (
        panel,
        first,
        count,
        fetch,
    ):
        k.tiles(height, tile)
    return k
