"""Copies that swap the contiguous axis, a square of elements at a time."""

from __future__ import annotations

import math

from mlc_ir import same, varies

from ..codegen.code import BOOL, I32, Val
from ..codegen.kernel import Kernel, generator
from ..planning.schedule import Argument, Schedule, ceil_div
from ..planning.tensor import Tensor, coalesce


def transposed(lines: list[Val]) -> list[Val]:
    """A square of as many vectors as they have lanes."""
    side, half = len(lines), len(lines) // 2
    zips = [[n // 2 + start + n % 2 * side for n in range(side)] for start in (0, half)]
    for _ in range(side.bit_length() - 1):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [a.shuffle(order, b) for a, b in pairs for order in zips]
    return lines


@generator
def transpose(side: int, outer: int, may_be_thin: bool) -> Kernel:
    """An item is a row of squares. The last square in each direction overlaps the one before."""
    k = Kernel()
    with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
        rest, top = item // k["bands"], k.min(item % k["bands"] * side, k["rows"] - side)
        top = k.max(top, 0)
        source, to = k.pointer("source", I32) + top, k.pointer("to", I32) + top * k["to_step"]
        for axis in range(outer):
            rest, index = rest // k[f"size{axis}"], rest % k[f"size{axis}"]
            source, to = source + index * k[f"source{axis}"], to + index * k[f"to{axis}"]
        is_thin = k.min(k["rows"], k["columns"]) < side if may_be_thin else k.const(False, BOOL)
        with (
            k.when(is_thin),
            k.range(0, k.min(k["rows"], side)) as row,
            k.range(0, k["columns"]) as column,
        ):
            (to + column + k["to_step"] * row).store(
                (source + row + column * k["source_step"]).load()
            )
        with k.when(~is_thin), k.range(0, k["columns"], side, empty=False) as start:
            left = k.min(start, k["columns"] - side)
            lines = [(source + (left + i) * k["source_step"]).load(side) for i in range(side)]
            for i, line in enumerate(transposed(lines)):
                (to + left + k["to_step"] * i).store(line)
    return k


def by_squares(s: Schedule, source: Tensor, to: Tensor) -> bool:
    """Launch the copy, if it is of this kind."""
    loops = coalesce(to.shape, [source.strides, to.strides])
    rows, columns = ([loop for loop in loops if same(loop[1][i], 1)] for i in (0, 1))
    if to.dtype.itemsize != 4 or len(rows) != 1 or len(columns) != 1 or rows[0] is columns[0]:
        return False
    (height, (_, to_step)), (width, (source_step, _)) = rows[0], columns[0]
    fixed = [int(size) for size in (height, width) if not varies(size)]
    side = min(s.target.lanes, 1 << min(fixed, default=s.target.lanes).bit_length() - 1)
    if side < 4:
        return False
    outer = [loop for loop in reversed(loops) if loop is not rows[0] and loop is not columns[0]]
    bands = ceil_div(height, side)
    items = bands * math.prod(size for size, _ in outer)
    tasks = s.parts(4 * to.size / side, items)
    arguments: dict[str, Argument] = {"source": source, "source_step": source_step, "to": to}
    arguments.update(to_step=to_step, rows=height, columns=width, bands=bands, items=items)
    for axis, (size, steps) in enumerate(outer):
        arguments |= {f"size{axis}": size, f"source{axis}": steps[0], f"to{axis}": steps[1]}
    s.launch("copy", transpose(side, len(outer), len(fixed) < 2), tasks, 0, arguments)
    return True
