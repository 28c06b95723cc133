"""The code of Winograd's three transforms: of inputs, of outputs and of weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mlc_ir import Array

from ...codegen.code import F32, I64, Code, Val
from ...codegen.kernel import generator
from ...planning.schedule import ceil_div
from ..products.tile import LINE, Tile
from .toom_cook import Scheme

CHUNK = 32  # channels, whose taps stay in L1


def combine(matrix: Array, values: Sequence[Val]) -> list[Val]:
    """matrix @ values, starting each sum from a term that needs no product."""
    results = []
    for row in matrix.tolist():
        terms = sorted(
            ((c, v) for c, v in zip(row, values, strict=True) if c), key=lambda t: t[0] != 1
        )
        total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
        for c, value in terms[1:]:
            total = total + value if c == 1 else total - value if c == -1 else total + value * c
        results.append(total)
    return results


@generator
def transform_input(scheme: Scheme, lanes: int, ragged: bool) -> Code:
    """(pixels, channels, to, step, ahead): a patch, given as pointers, to a row at each position.

    It prefetches what is new in the next patch, which lies `ahead`.
    """
    k, n, matrix = Code("pipii"), scheme.side, scheme.matrices()[0]
    table, channels, to, step, ahead = k.parameters
    with k.range(0, channels, lanes, empty=False) as c:
        mask = k.first(channels - c, lanes) if ragged else None

        def pixel(y: int, x: int) -> Val:
            pointer = (replace(table, dtype=I64) + (y * n + x)).load().convert("inttoptr", F32) + c
            if x >= scheme.taps - scheme.stride:
                k.prefetch(pointer + ahead, level=1)
            return pointer.load(lanes, mask)

        columns = [combine(matrix, [pixel(y, x) for y in range(n)]) for x in range(n)]
        target = to + c
        for row in zip(*columns, strict=True):
            for value in combine(matrix, row):
                target.store(value)
                target += step
    return k


@generator
def transform_output(scheme: Scheme, lanes: int) -> Code:
    """(source, step, width, to): a row at each position, to m x m rows of a panel."""
    k, n, matrix = Code("piip"), scheme.side, scheme.matrices()[2]
    source, step, width, to = k.parameters
    with k.range(0, width, lanes, empty=False) as c:
        rows = [
            combine(matrix, [(source + c + step * (y * n + x)).load(lanes) for x in range(n)])
            for y in range(n)
        ]
        for x, column in enumerate(zip(*rows, strict=True)):
            for y, value in enumerate(combine(matrix, column)):
                (to + c + width * (y * scheme.m + x)).store(value)
    return k


@generator
def lazy_products(scheme: Scheme, patches: int, lanes: int, a_step: int, a_position: int) -> Code:
    """(a, b, depth, c, c_position): every position's product with a panel of plain taps.

    For a few patches, transforming the taps in registers is quicker than reading transformed ones
    from memory. Each pass over a chunk does one row of positions, and prefetches a share of the
    next chunk.
    """
    k, n, matrix = Code("ppipi"), scheme.side, scheme.matrices()[1]
    a, b, depth, c, c_position = k.parameters
    size, column = scheme.taps**2 * lanes, Tile(patches, 1, lanes)
    pace = ceil_div(size, n)

    def add_row(y: int, start: Val) -> None:
        sums = [column.zeros(k) for _ in range(n)]
        with k.when(start > 0):
            for x, own in enumerate(sums):
                column.load(own, c + c_position * (y * n + x))
        ahead = b + (start + CHUNK) * size + y * CHUNK * pace
        with k.range(start, k.min(start + CHUNK, depth), empty=False) as d:
            for line in range(0, pace, LINE):
                k.prefetch(ahead + (d - start) * pace + line, level=1)
            taps = [(b + d * size + lanes * tap).load(lanes) for tap in range(scheme.taps**2)]
            row = [combine(matrix[[y]], taps[x :: scheme.taps])[0] for x in range(scheme.taps)]
            for x, own in enumerate(sums):
                (weight,) = combine(matrix[[x]], row)
                for patch, total in enumerate(own):
                    value = (a + d + ((y * n + x) * a_position + patch * a_step)).load_in_order()
                    total.value = k.fma(value, weight, total.value)
        for x, own in enumerate(sums):
            column.store(own, c + c_position * (y * n + x))

    with k.range(0, depth, CHUNK, empty=False) as start:
        for y in range(n):
            add_row(y, start.opaque())
    return k
