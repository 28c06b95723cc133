"""Picks slices by index along one axis: gather, and with weights, one axis of a resize."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mlc import Node
from mlc_ir import varies

from ..codegen.code import F32, I64, Dtype, Val, Var
from ..codegen.formula import CODE
from ..codegen.kernel import ERROR_SLOT, Kernel, generator
from ..planning.schedule import Argument, Schedule, ceil_div, is_ragged, strided
from ..planning.tensor import Tensor
from .elementwise import as_rows

MAX_TAPS = 16
BLOCK = 7  # lines, which fit the ways of one cache set however far apart they lie


def checked_index(k: Kernel, given: Val, length: Val) -> Val:
    """From 0 up. One that is out of range gives 0, and sets the launch's `error`."""
    index = Var(CODE["cast"](given, I64))
    with k.when(~index.value.within(length)):
        wrapped = index.value + length if given.dtype.kind == "i" else index.value
        is_inside = wrapped.within(length)
        index.value = k.select(is_inside, wrapped, 0)
        with k.when(~is_inside):
            (k.bases + ERROR_SLOT).store(k["error"])
    return index.value


def index_error(s: Schedule, node: Node, x: Tensor, axes: Sequence[int]) -> int:
    """The number of a new message, for an index along one of these axes."""
    message: list[str | int] = [f"node {node.label!r} ({node.op.name}): an index is out of bounds"]
    for axis in axes:
        message += [f"{' or' * (axis != axes[0])} for axis {axis} with size ", x.shape[axis]]
    s.errors.append(tuple(message))
    return len(s.errors)


@generator
def take(dtype: Dtype, index_dtype: Dtype, taps: int, lanes: int, ragged: bool) -> Kernel:
    """[outer, length, inner] to [outer, count, inner]. With no taps, it copies.

    With no `lanes`, an item spans a block of `outer`, which shares the work on its indices.
    """
    k, block = Kernel(), 1 if lanes else BLOCK

    def source(number: Val) -> Val:
        index = checked_index(k, (k.pointer("indices", index_dtype) + number).load(), k["length"])
        return k.pointer("x", dtype) + outer.value * block * k["x_outer"] + index * k["x_step"]

    def move(i: Val, mask: Val | None, to: Val | None = None) -> None:
        values = [(row + i).load(lanes, mask) for row in rows]
        total = values[0] * weights[0] if weights else values[0]
        for value, weight in zip(values[1:], weights[1:], strict=True):
            total = k.fma(value, weight, total)
        (out + (to or i)).store(total, mask)

    first, last = k.share(k.task, k["tasks"], k["items"])
    outer, position = Var(first // k["count"]), Var(first % k["count"])
    with k.range(first, last):
        numbers = [position.value * max(taps, 1) + tap for tap in range(max(taps, 1))]
        rows = [source(number) for number in numbers]
        weights = [(k.pointer("weights") + n).load().splat(lanes) for n in numbers[:taps]]
        out = k.pointer("out", dtype) + position.value * k["out_step"]
        out += outer.value * block * k["out_outer"]
        if lanes:
            k.vectors(k["inner"], lanes, ragged, move)
        else:
            lines = k.min(k["outer"] - outer.value * block, block)
            with k.range(0, k["inner"], empty=False) as i, k.range(0, lines, empty=False) as line:
                move(i + line * k["x_outer"], None, i + line * k["out_outer"])
        wraps = (position.value + 1).eq(k["count"])
        position.value = k.select(wraps, 0, position.value + 1)
        outer.value += wraps.convert("zext", I64)
    return k


def gather(s: Schedule, node: Node) -> None:
    x, indices, *weights = map(s.tensor, node.operands)
    axis, taps = node.attrs["axis"] % len(x.shape), weights[0].shape[1] if weights else 0
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    count = indices.size // max(taps, 1)
    tables = zip(("indices", "weights"), (indices, *weights), strict=False)
    arguments: dict[str, Argument] = {name: as_rows(s, t, (t.size,)) for name, t in tables}
    arguments["error"] = index_error(s, node, x, [axis])
    x = as_rows(s, x, (outer, length, inner))
    out = s.result(node.output, lambda tensor: tensor.rows((outer, count, inner)))
    lanes = s.target.lanes if varies(inner) or inner > 3 else 0
    items = (outer if lanes else ceil_div(outer, BLOCK)) * count
    tasks = s.parts(8 * items + outer * count * ceil_div(inner, lanes or 1) * (3 + taps), items)
    arguments |= strided("x", x, "outer", "step") | strided("out", out, "outer", "step")
    arguments.update(length=length, inner=inner, outer=outer, count=count, items=items)
    moved = F32 if weights else np.dtype(f"u{x.dtype.itemsize}")
    kernel = take(moved, indices.dtype, taps, lanes, is_ragged(inner, lanes or 1))
    s.launch(node.op.name, kernel, tasks, 0, arguments)
