"""Copies that swap the contiguous axis: a square of elements at a time, or a few lines."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from mlc_ir import same, typical, varies

from ..codegen.code import BOOL, I32, Val
from ..codegen.kernel import Kernel, generator
from ..planning.schedule import Argument, Schedule, ceil_div
from ..planning.tensor import Tensor, coalesce

Loop = tuple[int, tuple[int, ...]]  # its size, and its steps in the source and the target
MAX_WOVEN = 3  # lines. More make a square.
RUN = 1024  # elements of each, in an item


def transposed(lines: list[Val]) -> list[Val]:
    """A square of as many vectors as they have lanes."""
    side, half = len(lines), len(lines) // 2
    zips = [[n // 2 + start + n % 2 * side for n in range(side)] for start in (0, half)]
    for _ in range(side.bit_length() - 1):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [a.shuffle(order, b) for a, b in pairs for order in zips]
    return lines


def _planes(k: Kernel, outer: int, rest: Val) -> tuple[Val, Val]:
    """The source and the target of one round of the outer loops."""
    source, to = k.pointer("source", I32), k.pointer("to", I32)
    for axis in range(outer):
        rest, index = rest // k[f"size{axis}"], rest % k[f"size{axis}"]
        source, to = source + index * k[f"source{axis}"], to + index * k[f"to{axis}"]
    return source, to


def _outer_loops(source: Tensor, to: Tensor, loops: Sequence[Loop]) -> dict[str, Argument]:
    arguments: dict[str, Argument] = {"source": source, "to": to}
    for axis, (size, steps) in enumerate(loops):
        arguments |= {f"size{axis}": size, f"source{axis}": steps[0], f"to{axis}": steps[1]}
    return arguments


@generator
def transpose(side: int, outer: int, may_be_thin: bool) -> Kernel:
    """An item is a row of squares. The last square in each direction overlaps the one before."""
    k = Kernel()
    with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
        rest, top = item // k["bands"], k.min(item % k["bands"] * side, k["rows"] - side)
        top = k.max(top, 0)
        source, to = _planes(k, outer, rest)
        source, to = source + top, to + top * k["to_step"]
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
    arguments = _outer_loops(source, to, outer) | {"source_step": source_step}
    arguments.update(to_step=to_step, rows=height, columns=width, bands=bands, items=items)
    s.launch("copy", transpose(side, len(outer), len(fixed) < 2), tasks, 0, arguments)
    return True


@generator
def weave(count: int, lanes: int, outer: int, joins: bool) -> Kernel:
    """If it `joins`, a few lines become one in which they take turns. Or else one becomes a few."""
    k = Kernel()

    def move(at: Val, lanes: int) -> None:
        lines = [planar + k["apart"] * line + at for line in range(count)]
        spots = range(count * lanes)
        if joins:
            mixed, *rest = (line.load(lanes).shuffle([i // count for i in spots]) for line in lines)
            for turn, row in enumerate(rest, 1):
                mixed = mixed.shuffle([i + len(spots) * (i % count == turn) for i in spots], row)
            (woven + at * count).store(mixed)
        else:
            mixed = (woven + at * count).load(len(spots))
            for first, line in enumerate(lines):
                line.store(mixed.shuffle(spots[first::count]))

    with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
        planar, woven = _planes(k, outer, item // k["runs"])[:: 1 if joins else -1]
        start = item % k["runs"] * RUN
        stop = k.min(start + RUN, k["length"])
        with k.range(start, stop & -lanes, lanes) as at:
            move(at, lanes)
        with k.range(stop & -lanes, stop) as at:
            move(at, 1)
    return k


def by_weaving(s: Schedule, source: Tensor, to: Tensor) -> bool:
    """Likewise, between planes and pixels of two or three channels."""
    if to.dtype.itemsize != 4:
        return False
    loops, lanes = coalesce(to.shape, [source.strides, to.strides]), s.target.lanes
    for few, many in itertools.permutations(loops, 2):
        if varies(few[0]) or few[0] > MAX_WOVEN or typical(many[0]) < lanes:
            continue
        for side, other in ((1, 0), (0, 1)):
            if same((few[1][side], many[1][side], many[1][other]), (1, few[0], 1)):
                outer = [loop for loop in reversed(loops) if loop is not few and loop is not many]
                runs = ceil_div(many[0], RUN)
                items = runs * math.prod(size for size, _ in outer)
                kernel = weave(int(few[0]), lanes, len(outer), side == 1)
                sizes = {"length": many[0], "apart": few[1][other], "runs": runs, "items": items}
                tasks = s.parts(4 * to.size / lanes, items)
                s.launch("copy", kernel, tasks, 0, _outer_loops(source, to, outer), sizes)
                return True
    return False
