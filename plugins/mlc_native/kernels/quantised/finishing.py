"""Runs an epilogue along rows of integer sums, in vectors whose bytes fill a register."""

from __future__ import annotations

from ...codegen.code import Val
from ...codegen.kernel import Kernel
from ..epilogue import Epilogue
from .strips import STRIP


def finish_strip(
    k: Kernel,
    epilogue: Epilogue,
    sizes: tuple[int, int],
    sums: Val,
    place: tuple[Val | int, Val, Val],
    count: Val,
) -> None:
    """For `count` rows of a strip. `sizes` are a vector's lanes and all the columns.

    `place` is the group, the first row and the first column.
    """
    (lanes, columns), (group, top, left) = sizes, place
    widest = min(4 * lanes, STRIP)

    def write(row: Val, column: Val, width: int, mask: Val | None = None) -> None:
        value = (sums + row * STRIP + column).load(width)
        epilogue.write(k, value, group, top + row, left + column, mask)

    def rows(size: int) -> None:
        done = size - size % widest
        with k.range(0, count, empty=False) as row:
            if done:
                with k.range(0, done, widest, empty=False) as column:
                    write(row, column, widest)
            for width in (2 * lanes, lanes):
                if size - done >= width:
                    write(row, k.const(done), width)
                    done += width
            if done < size and size > lanes:  # AVX2 has no mask for bytes, so do some again
                write(row, k.const(size - lanes), lanes)
            elif done < size:
                write(row, k.const(0), lanes, k.first(k.const(size), lanes))

    is_whole = left + STRIP <= columns
    if columns >= STRIP:
        with k.when(is_whole):
            rows(STRIP)
    if columns % STRIP:
        with k.when(~is_whole):
            rows(columns % STRIP)
