"""Launches row regions: reductions over one set of axes, with the elementwise work around them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlc import Node, Value
from mlc_ir import later, same, typical, varies

from ..codegen.code import Dtype
from ..planning.schedule import Argument, Schedule, ceil_div, is_ragged, round_up
from ..planning.tensor import Ints, Tensor, coalesce
from .elementwise import copy
from .rows import LINES, MAX_RUN, Rows, across_rows, along_rows, saved_in
from .sweeps import KINDS, Sweep, Term, sweeps_of, terms_of

MIN_SPLIT = 1 << 16  # elements. Sharing fewer among threads does not repay the further launches
MAX_SAVED = 1 << 17  # elements of a row for which scratch holds values between sweeps
MAX_GROUP = 256  # neighbouring columns in one row
MAX_THIN, MIN_THIN_ROWS = 6, 64  # elements in a row that is copied apart, and such rows
MIN_PLANES = 8  # for each thread, to share out those rather than the length
MAX_WIDTH = 1024  # columns in a block
BLOCK = 1 << 15  # elements in a block, where narrowing it can keep it in the cache
Loop = tuple[int, Ints]  # its size, and each tensor's stride


@dataclass
class Nest:
    """The loops that walk all tensors of a region. With `columns`, vectors go across rows."""

    rows: list[Loop]
    planes: list[Loop]
    length: Loop
    columns: Loop | None = None
    group: int = 1

    @staticmethod
    def of(tensors: Sequence[Tensor], reduced: Sequence[int], inner: Sequence[int]) -> Nest:
        """`inner` is the axes that may be columns."""
        shape, still = tensors[0].shape, (1, (0,) * len(tensors))

        def loops(axes: Sequence[int]) -> list[Loop]:
            strides = [tuple(t.strides[axis] for axis in axes) for t in tensors]
            return coalesce([shape[axis] for axis in axes], strides)

        kept = [axis for axis in range(len(shape)) if axis not in reduced]
        rows, (*planes, length) = loops(kept), loops(reduced) or [still]
        grouped = [axis for axis in inner if axis in reduced]
        if grouped and len(columns := loops(inner)) == 1:
            *planes, length = loops([axis for axis in reduced if axis not in inner])
            rows = loops([axis for axis in kept if axis not in inner])
            return Nest(rows, planes, length, columns[0], math.prod(shape[a] for a in grouped))
        if inner and not grouped:
            return Nest(rows[:-1], planes, length, rows[-1])
        return Nest(rows, planes, length)

    def arguments(self) -> dict[str, Argument]:
        named: dict[str, Argument] = {f"line{i}": n for i, n in enumerate(self.length[1])}
        for name, loops in ("row", self.rows), ("plane", self.planes):
            for loop, (size, steps) in enumerate(reversed(loops)):
                named[f"{name}_size{loop}"] = size
                named |= {f"{name}{i}_{loop}": step for i, step in enumerate(steps)}
        return named | {"length": self.length[0], "planes": _count(self.planes)}


def _count(loops: Sequence[Loop]) -> int:
    return math.prod(size for size, _ in loops)


def reduction(s: Schedule, node: Node) -> None:
    region(s, [node], node.outputs)


def region(s: Schedule, nodes: Sequence[Node], results: Sequence[Value]) -> None:
    first = next(node for node in nodes if node.op.name in KINDS)
    shape, axes = first.operands[0].shape, first.attrs["axes"]
    gone = range(len(shape)) if axes is None else [axis % len(shape) for axis in axes]
    long = [axis for axis, size in enumerate(shape) if not same(size, 1)]
    reduced = [axis for axis in long if axis in gone]
    kept = [axis for axis in long if axis not in reduced]
    is_thin = _is_thin(shape, reduced, kept)
    inner, along = (kept, kept[-1:]) if is_thin else (_inner_axes(shape, long, reduced), long[-1:])

    def new(dtype: Dtype, own: Ints) -> Tensor:
        """For thin rows, with the reduced axes outermost."""
        own = (1,) * (len(shape) - len(own)) + own
        order = sorted(range(len(shape)), key=lambda axis: is_thin and axis not in reduced)
        return Tensor.new(dtype, [own[a] for a in order]).transposed(np.argsort(order).tolist())

    def is_steady(tensor: Tensor) -> bool:
        return all(same(tensor.broadcast(shape).strides[axis], 0) for axis in reduced)

    def has_vectors(tensor: Tensor) -> bool:
        strides = tensor.broadcast(shape).strides
        return all(same(strides[axis], 0) or same(strides[axis], 1) for axis in along)

    def operand(value: Value) -> Tensor:
        tensor = _spread(s, value, shape, inner if {*inner} & {*reduced} else ())
        is_ready = has_vectors(tensor)
        return tensor if is_ready else copy(s, tensor, new(tensor.dtype, tensor.shape))

    def result(value: Value) -> Tensor:
        row = [1 if axis in gone else size for axis, size in enumerate(shape)]
        own = value.shape if first.attrs["keepdims"] else row
        wish = s.wishes.get(value)
        if is_thin and same(own, shape) and not (wish and has_vectors(wish)):
            s.wishes[value] = new(value.dtype, shape)
        return s.result(value, lambda t: t.split(own) if has_vectors(t.split(own)) else None)

    terms, inputs = terms_of(nodes, s.kernel_for, lambda value: is_steady(s.tensor(value)))
    tensors = [t.broadcast(shape) for t in (*map(operand, inputs), *map(result, results))]
    stores = [([*terms].index(value), i) for i, value in enumerate(results, len(inputs))]
    # With nothing to reduce, every result is one for each element.
    by_row = [store for store in stores if reduced and is_steady(tensors[store[1]])]
    by_element = [store for store in stores if store not in by_row]
    _launch(s, Nest.of(tensors, reduced, inner), tensors, (*terms.values(),), by_element, by_row)


def _is_thin(shape: Ints, reduced: list[int], kept: list[int]) -> bool:
    """Whether rows are innermost, and so short that it pays to copy them apart."""
    length, rows = (math.prod(shape[axis] for axis in axes) for axes in (reduced, kept))
    is_short = reduced and kept and reduced[0] > kept[-1] and not varies(length)
    return bool(is_short and length <= MAX_THIN and (varies(rows) or rows >= MIN_THIN_ROWS))


def _inner_axes(shape: Ints, long: list[int], reduced: list[int]) -> list[int]:
    """The kept axes after the last reduced one. Or those around a group, as of channels."""
    kept = [axis for axis in long if axis not in reduced]
    before = [axis for axis in reduced if kept and axis < kept[-1]]
    inner = [axis for axis in long if axis > max(before, default=-1)]
    group = math.prod(shape[axis] for axis in inner if axis in reduced)
    return inner if same(group, 1) or (before and not varies(group) and group <= MAX_GROUP) else []


def _spread(s: Schedule, value: Value, shape: Ints, axes: Sequence[int]) -> Tensor:
    """Its tensor, repeated along all these axes if it now is along only some."""
    own = (1,) * (len(shape) - value.rank) + value.shape
    if len({same(own[axis], 1) for axis in axes}) < 2:
        return s.tensor(value)
    wide = [size if axis in axes else own[axis] for axis, size in enumerate(shape)]
    if value.const is not None and not varies(wide):
        return Tensor.of(np.broadcast_to(value.const, wide))
    return copy(s, s.tensor(value), Tensor.new(value.dtype, wide))


def _launch(
    s: Schedule,
    nest: Nest,
    tensors: list[Tensor],
    terms: tuple[Term, ...],
    by_element: list[tuple[int, int]],
    by_row: list[tuple[int, int]],
) -> None:
    lanes, length, count = s.target.lanes, nest.length[0], _count(nest.rows)
    extent, steps = nest.columns or nest.length
    size = tensors[0].size
    by_columns = any(tensor.buffer in s.by_columns for tensor in tensors)
    has_planes = typical(_count(nest.planes)) >= MIN_PLANES * s.threads
    is_split = (
        typical(count) < s.threads
        and typical(size) >= MIN_SPLIT
        and (has_planes or typical(length) >= LINES * s.threads)
        and not (nest.columns and (by_columns or typical(extent) >= MAX_WIDTH * s.threads))
    )
    is_plain = not (nest.columns or nest.planes or is_split)
    sweeps = sweeps_of(terms, by_element, by_row, is_plain and typical(length) <= MAX_SAVED)
    unroll = 4 if not nest.columns or not is_ragged(extent, 4 * lanes) else 2
    rows = Rows(
        terms=terms,
        tensors=tuple((t.dtype, int(same(n, 1))) for t, n in zip(tensors, steps, strict=True)),
        row_loops=len(nest.rows),
        plane_loops=len(nest.planes),
        lanes=lanes,
        unroll=unroll,
        tails=(is_ragged(extent, lanes * unroll), is_ragged(extent, lanes)),
        is_long=not is_plain or varies(length) or length > MAX_RUN,
        is_split=is_split,
        is_grouped=nest.group > 1,
    )
    pieces = s.threads if is_split else 1
    width, room, slots = extent, lanes if is_split else round_up(length, 16), len(saved_in(sweeps))
    if nest.columns:
        step = math.lcm(nest.group, lanes * unroll, 16)
        width = room = later(_width, s.threads, count * pieces, size // count, extent, step)
        slots = sum(bool(term.kind) for term in terms)
    blocks = ceil_div(extent, width) if nest.columns else 1
    arguments = nest.arguments() | {f"at{i}": tensor for i, tensor in enumerate(tensors)}
    arguments.update(columns=extent, width=width, blocks=blocks, group=nest.group, room=room)
    plane_parts = pieces if has_planes else 1
    piece = round_up(ceil_div(length, pieces // plane_parts), 1 if nest.columns else lanes * unroll)
    arguments.update(pieces=pieces, piece=piece, plane_parts=plane_parts)
    for n in (n for n, term in enumerate(terms) if term.kind and is_split):
        arguments[f"partial{n}"] = Tensor.new(rows.total_dtype(n), (count * blocks * pieces, room))
    for stage in _stages(sweeps) if is_split else [(*sweeps,)]:
        parts = pieces if stage[0].has_loop else 1
        items = count * blocks * parts
        cost = sum(_cost(terms, sweep) for sweep in stage)
        tasks = s.parts(items * 40 * len(stage) + size * cost / lanes, items)
        kernel = (across_rows if nest.columns else along_rows)(rows, stage)
        s.launch("reduction", kernel, tasks, 2 * slots * room, arguments, items=items, parts=parts)


def _stages(sweeps: list[Sweep]) -> list[tuple[Sweep, ...]]:
    """A launch ends with each sweep that reduces."""
    return [(sweep,) for sweep in sweeps if sweep.totals] + [
        tuple(sweep for sweep in sweeps if not sweep.totals)
    ]


def _cost(terms: Sequence[Term], sweep: Sweep) -> float:
    """In cycles for each vector."""
    formulas = [terms[n].formula for n in sweep.moving if n not in sweep.restored]
    return sum(f.cost / 2 if f else 2 for f in formulas) + 2 * len(sweep.stores) * sweep.has_loop


def _width(threads: int, items: int, size: int, columns: int, step: int) -> int:
    """Of a block of columns: as wide as leaves work for each thread, and may stay in the cache."""
    blocks = max(ceil_div(columns, MAX_WIDTH), ceil_div(threads, items))
    if size // columns * 128 <= BLOCK:
        blocks = max(blocks, ceil_div(size, BLOCK))
    return round_up(ceil_div(columns, blocks), step)
