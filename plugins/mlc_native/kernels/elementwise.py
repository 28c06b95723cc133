"""Elementwise regions over strided tensors. A copy is the region with no ops."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mlc import Node, Value
from mlc_ir import later, same, typical, varies

from ..codegen.code import F32, Dtype, Val, Var, bundle
from ..codegen.formula import Formula
from ..codegen.kernel import Kernel, generator
from ..planning.schedule import Argument, Lines, Schedule, ceil_div, is_ragged, round_up
from ..planning.tensor import Tensor, coalesce
from ..planning.window import Window
from .transpose import by_squares, by_weaving

STRIDED = 2  # a tensor's step along the vectors is 0, 1, or this, for any other
COPY = Formula()
LARGE = 1 << 10


def load(pointer: Val, step: int, lanes: int, mask: Val | None) -> Val:
    """A vector of neighbours, or for a step of 0 one element in every lane."""
    return pointer.load(lanes, mask) if step else pointer.load().splat(lanes)


@generator
def elementwise(
    formula: Formula,
    tensors: tuple[tuple[Dtype, int], ...],
    outer: int,
    lanes: int,
    unroll: int,
    ragged: bool,
) -> Kernel:
    """A task is a range of columns in a range of rows. The rows span `outer` more loops."""
    k = Kernel()
    row_part, column_part = k.digits("column_parts")
    left = column_part * k["chunk"]
    width = k.min(k["columns"] - left, k["chunk"])
    first, last = (k["first_row"] + n for n in k.share(row_part, k["row_parts"], k["all_rows"]))
    inputs = len(tensors) - len(formula.results)

    def compute(starts: list[Val], column: Val, mask: Val | None) -> None:
        places = []
        for i, (start, (_, step)) in enumerate(zip(starts, tensors, strict=True)):
            if step != STRIDED:
                places.append(start + column if step else start)
            else:
                offsets = column + k.iota(lanes, column.dtype) if lanes > 1 else column
                places.append(start + offsets * k[f"step{i}"])
        values = [load(places[i], tensors[i][1], lanes, mask) for i in range(inputs)]
        for place, value in zip(places[inputs:], formula.write(k, values, lanes), strict=True):
            place.store(value, mask)

    position = Var(first)
    with k.repeat() as leave_if:
        leave_if(position.value >= last)
        rest, top = position.value // k["rows"], position.value % k["rows"]
        count = k.min(k["rows"] - top, last - position.value)
        position.value += count
        planes = [k.pointer(f"at{i}", dtype) for i, (dtype, _) in enumerate(tensors)]
        for axis in range(outer):
            rest, index = rest // k[f"size{axis}"], rest % k[f"size{axis}"]
            planes = [p + index * k[f"outer{i}_{axis}"] for i, p in enumerate(planes)]
        with k.range(top, top + count, empty=False) as row:
            starts = [p + row * k[f"row{i}"] for i, p in enumerate(planes)]
            whole = left + (width - width % (lanes * unroll))
            with k.range(left, whole, lanes * unroll) as column:
                compute(starts, bundle(column + lanes * u for u in range(unroll)), None)
            if ragged:
                with k.range(whole, left + width, lanes) as column:
                    compute(starts, column, k.first(left + width - column, lanes))
    return k


def apply(s: Schedule, formula: Formula, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    shape, lanes = outputs[0].shape, s.target.lanes
    order = sorted(range(len(shape)), key=lambda axis: -abs(typical(outputs[0].strides[axis])))
    tensors = [t.broadcast(shape).transposed(order) for t in (*inputs, *outputs)]
    tensors = _with_wider_rows(tensors, 4 * lanes)
    still = (1, (0,) * len(tensors))
    loops = coalesce(tensors[0].shape, [t.strides for t in tensors]) or [(1, (1,) * len(tensors))]
    *outer, (rows, row_steps), (columns, steps) = [still] * (2 - len(loops)) + loops
    in_order = order == sorted(order)
    # Each step of an outer loop costs divisions.
    if outer and not varies(rows) and rows < 4 and _usual(outer[-1][0]) > rows:
        (rows, row_steps), outer[-1], in_order = outer[-1], (rows, row_steps), False
    has_no_vectors = STRIDED in map(_kind, steps) or formula.cost < 2
    if _usual(columns) < lanes // 2 < _usual(rows) and has_no_vectors:
        (rows, row_steps), (columns, steps) = (columns, steps), (rows, row_steps)
    kinds = [*map(_kind, steps)]
    if STRIDED in kinds and formula.cost < 8:
        lanes = 1  # gathers are slower than a plain loop
    elif not varies(columns) and 1 < columns < lanes < 16:
        lanes = int(columns)  # only AVX-512 stores through a mask at full speed
    # Long chains of dependent instructions need several vectors in flight.
    most = 4 if lanes == 1 or (formula.is_long and s.target.registers > 16) else 2
    unroll = max(u for u in (1, 2, 4) if u == 1 or (u <= most and _fits(columns, lanes * u)))
    signature = tuple((t.dtype, kind) for t, kind in zip(tensors, kinds, strict=True))
    ragged = is_ragged(columns, lanes * unroll)
    kernel = elementwise(formula, signature, len(outer), lanes, unroll, ragged)

    all_rows = rows * math.prod(size for size, _ in outer)
    cycles = all_rows * ceil_div(columns, lanes) * (formula.cost / 2 + 2 * len(tensors))
    parts = s.parts(cycles, all_rows * ceil_div(columns, 256))
    row_parts = later(_row_parts, parts, all_rows)
    has_channels = same(shape[-1:], (columns,)) and in_order
    if (
        typical(parts) > 1
        and has_channels
        and any(tensor.buffer in s.by_columns for tensor in inputs)
    ):
        parts, row_parts = s.threads, 1
        s.by_columns.update(tensor.buffer for tensor in outputs)
    chunk = round_up(ceil_div(columns, parts // row_parts), max(lanes * unroll, 16))
    arguments: dict[str, Argument] = {f"size{a}": n for a, (n, _) in enumerate(reversed(outer))}
    for i, tensor in enumerate(tensors):
        arguments |= {f"at{i}": tensor, f"row{i}": row_steps[i], f"step{i}": steps[i]}
        arguments |= {f"outer{i}_{a}": each[i] for a, (_, each) in enumerate(reversed(outer))}
    arguments.update(rows=rows, all_rows=all_rows, row_parts=row_parts, first_row=0)
    arguments.update(columns=columns, chunk=chunk, column_parts=ceil_div(columns, chunk))
    method = "elementwise" if formula.steps else "copy"
    launch = s.launch(method, kernel, row_parts * ceil_div(columns, chunk), 0, arguments)
    if has_channels and len(shape) == 4 and not varies(shape) and same(row_parts, parts):
        launch.lines = _lines(inputs, outputs, cycles)


def _kind(step: int) -> int:
    return 0 if same(step, 0) else 1 if same(step, 1) else STRIDED


def _usual(size: int) -> int:
    """One that varies is taken to be large, so that the code is the same for all."""
    return LARGE if varies(size) else int(size)


def _row_parts(parts: int, rows: int) -> int:
    return parts if rows >= 8 * parts else math.gcd(parts, rows)


def _lines(inputs: list[Tensor], outputs: list[Tensor], cycles: float) -> Lines | None:
    """For a launch whose rows are the pixels of images."""
    batch, height, width, channels = shape = outputs[0].shape
    results = [view for t in outputs if (view := t.reshaped((1, t.size // channels, channels)))]
    images = [t for t in inputs + outputs if same(t.shape, shape) and t.dtype == F32]

    def select(first: int, last: int) -> tuple[int, dict[str, Argument]]:
        return 1, {"first_row": first * width, "all_rows": (last - first) * width, "row_parts": 1}

    size, one = (height, width), (1, 1)
    window = Window(batch, size, size, one, one, one, (0, 0))
    fits = images and len(results) == len(outputs)
    return Lines(window, images[0], results, cycles, select) if fits else None


def _fits(columns: int, width: int) -> bool:
    return not is_ragged(columns, width) or _usual(columns) > 8 * width


def _with_wider_rows(tensors: list[Tensor], width: int) -> list[Tensor]:
    """Rows of a few channels fill no vector. Join `width` of them, repeating the constants."""
    size, channels = tensors[0].size, math.prod(tensors[0].shape[-1:])
    if not 1 < _usual(channels) < width // 4 or is_ragged(size, channels * width):
        return tensors
    shape, wide = (size // (channels * width), channels * width), []
    for tensor in tensors:
        data, view = tensor.buffer.const, tensor.reshaped(shape)
        if not view and data is not None and _is_one_row(tensor):
            row = data.reshape(-1)[tensor.offset + np.arange(channels) * tensor.strides[-1]]
            view = Tensor.of(np.tile(row, width)).broadcast(shape)
        if not view:
            return tensors
        wide.append(view)
    return wide


def _is_one_row(tensor: Tensor) -> bool:
    return not varies(tensor.offset) and all(
        same(n, 0) for n in (*tensor.strides[:-1], tensor.advance)
    )


def region(s: Schedule, nodes: Sequence[Node], results: Sequence[Value]) -> None:
    formula, inputs = Formula.of(s.kernel_for, nodes, results)
    apply(s, formula, [s.tensor(value) for value in inputs], [s.result(v) for v in results])


def copy(s: Schedule, source: Tensor, to: Tensor) -> Tensor:
    source = source.broadcast(to.shape)
    is_needed = to.size and not source.same_place(to)
    if is_needed and not by_squares(s, source, to) and not by_weaving(s, source, to):
        apply(s, COPY, [source], [to])
    return to


def as_rows(s: Schedule, tensor: Tensor, shape: Sequence[int], force: bool = False) -> Tensor:
    """The tensor in this shape with a contiguous last axis, copied if it has to be."""
    if not force and (view := tensor.rows(shape)):
        return view
    return copy(s, tensor, Tensor.new(tensor.dtype, tensor.shape)).split(shape)
