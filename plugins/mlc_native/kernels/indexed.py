"""Gathers and scatters whose indices are coordinates: of single elements, or of slices.

One kernel walks the items. Each has a place in `near`, which is the result or the updates, and a
place in `far`, to which its coordinates add.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from mlc import Node
from mlc_ir import same, varies

from ..codegen.code import BOOL, Dtype, Val, Var
from ..codegen.formula import CODE
from ..codegen.kernel import Kernel, generator
from ..planning.schedule import Argument, Schedule, ceil_div, is_ragged
from ..planning.tensor import Tensor, coalesce
from .elementwise import copy
from .take import checked_index, index_error

# How a scatter joins an update to what is there. "none" overwrites it.
JOINS = {"none": "", "add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}
WALKED = ("near", "far", "indices")


@generator
def indexed(
    dtypes: tuple[Dtype, Dtype], join: str | None, depth: int, loops: int, lanes: int, ragged: bool
) -> Kernel:
    """With no `join` it gathers. An item is `inner` neighbours, or with no `lanes` one element."""
    k = Kernel()

    def move(i: Val | int, mask: Val | None) -> None:
        source, to = (far + i, near + i) if join is None else (near + i, far + i)
        value = source.load(lanes, mask)
        to.store(CODE[join](to.load(lanes, mask), value) if join else value, mask)

    first, last = k.share(k.task, k["tasks"], k["items"])
    position = Var(first)
    with k.repeat() as leave_if:
        leave_if(position.value >= last)
        rest, top = position.value // k["size0"], position.value % k["size0"]
        count = k.min(k["size0"] - top, last - position.value)
        position.value += count
        starts = {name: k.pointer(name, dtypes[name == "indices"]) for name in WALKED}
        for loop in range(1, loops):
            rest, index = rest // k[f"size{loop}"], rest % k[f"size{loop}"]
            starts = {name: at + index * k[f"{name}{loop}"] for name, at in starts.items()}
        with k.range(top, top + count, empty=False) as item:
            near, far, indices = (at + item * k[f"{name}0"] for name, at in starts.items())
            for axis in range(depth):
                index = (indices + k["coordinate"] * axis).load()
                far += checked_index(k, index, k[f"length{axis}"]) * k[f"step{axis}"]
            if lanes:
                k.vectors(k["inner"], lanes, ragged, move)
            else:
                move(0, None)
    return k


def _launch(
    s: Schedule, node: Node, walked: Sequence[Tensor], axes: Sequence[int], coordinate: int
) -> None:
    """`walked` have one shape. The coordinates run along these `axes` of the indexed tensor."""
    near, _, indices = walked
    join = JOINS[node.attrs["reduction"]] if "reduction" in node.attrs else None
    whole = s.tensor(node.operands[0] if join is None else node.output)
    loops, inner, lanes = coalesce(near.shape, [t.strides for t in walked]), 1, 0
    if loops and same(loops[-1][1], (1, 1, 0)) and (varies(loops[-1][0]) or loops[-1][0] > 2):
        inner, lanes = loops.pop()[0], s.target.lanes
    loops = loops or [(1, (0, 0, 0))]
    items = math.prod(size for size, _ in loops)
    arguments: dict[str, Argument] = dict(zip(WALKED, walked, strict=True))
    for loop, (size, steps) in enumerate(reversed(loops)):
        arguments[f"size{loop}"] = size
        arguments |= {f"{name}{loop}": step for name, step in zip(WALKED, steps, strict=True)}
    for i, axis in enumerate(axes):
        arguments |= {f"length{i}": whole.shape[axis], f"step{i}": whole.strides[axis]}
    arguments.update(items=items, inner=inner, coordinate=coordinate)
    arguments["error"] = index_error(s, node, whole, axes)
    # Updates may meet at one place, so one thread makes them, in order.
    cycles = items * (3 * len(axes) + 2 * ceil_div(inner, lanes or 1))
    tasks = s.parts(cycles, items) if join is None else 1
    ragged = is_ragged(inner, lanes or 1)
    kernel = indexed((near.dtype, indices.dtype), join, len(axes), len(loops), lanes, ragged)
    s.launch(node.op.name, kernel, tasks, 0, arguments)


def _ends(s: Schedule, node: Node) -> tuple[Tensor, Tensor, Tensor]:
    """Near, far and the indices. A scatter's result starts as a copy."""
    x, indices, *updates = map(s.tensor, node.operands)
    if not updates:
        return s.result(node.output), x, indices
    return updates[0], copy(s, x, s.result(node.output)), indices


def elements(s: Schedule, node: Node) -> None:
    near, far, indices = _ends(s, node)
    axis = node.attrs["axis"] % len(far.shape)
    strides = (*far.strides[:axis], 0, *far.strides[axis + 1 :])
    far = replace(far, shape=indices.shape, strides=strides)
    _launch(s, node, (near.broadcast(indices.shape), far, indices), [axis], 0)


def slices(s: Schedule, node: Node) -> None:
    near, far, indices = _ends(s, node)
    batch, (*outer, depth) = node.attrs.get("batch_dims", 0), indices.shape
    axes = range(batch, batch + depth)
    shape = (*outer, *far.shape[axes.stop :])
    strides = (*far.strides[:batch], *[0] * (len(outer) - batch), *far.strides[axes.stop :])
    steps = (*indices.strides[:-1], *[0] * (len(shape) - len(outer)))
    far, places = (
        replace(t, shape=shape, strides=n) for t, n in ((far, strides), (indices, steps))
    )
    _launch(s, node, (near.broadcast(shape), far, places), axes, indices.strides[-1])


def _is_plain(node: Node, shape: Sequence[int]) -> bool:
    """A scatter's type rule checks nothing. What is amiss is left for the interpreter to report."""
    x, indices, *updates = node.operands
    reduction = node.attrs.get("reduction", "none")
    return (
        indices.dtype.kind in "iu"
        and reduction in JOINS
        and (x.dtype != BOOL or reduction == "none")
        and all(each.dtype == x.dtype and each.shape == tuple(shape) for each in updates)
    )


def has_elements(node: Node) -> bool:
    (x, indices), axis = node.operands[:2], node.attrs["axis"]
    if x.rank != indices.rank or not -x.rank <= axis < x.rank:
        return False
    others = (i for i in range(x.rank) if i != axis % x.rank)
    return all(indices.shape[i] <= x.shape[i] for i in others) and _is_plain(node, indices.shape)


def has_slices(node: Node) -> bool:
    (x, indices), batch = node.operands[:2], node.attrs.get("batch_dims", 0)
    if not indices.rank or batch + indices.shape[-1] > x.rank:
        return False
    shape = (*indices.shape[:-1], *x.shape[batch + indices.shape[-1] :])
    return indices.shape[:batch] == x.shape[:batch] and _is_plain(node, shape)
