"""Moves transposes and reshapes down the graph until they cancel.

A convolution decomposes into a channels-last one between two transposes, so this is what makes a
whole network channels-last. It also clears the way from a kernel to its epilogue.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import mlc
from mlc import ELEMENTWISE, Builder, Context, Graph, Node, Value
from mlc_ir import MOVED, same, typical, varies

Perm = tuple[int, ...]
Sink = Callable[[Builder, Node], Value | None]
MAX_VIEWS = 8  # that one op is moved across


@mlc.graph_pass("lower", after=["decompose"])
def sink_views(graph: Graph, context: Context) -> None:
    """Move transposes and reshapes down the graph until they cancel."""
    for node in graph:
        if not all(value.type.is_static for value in (*node.operands, *node.outputs)):
            continue
        sink = _elementwise if ELEMENTWISE in node.op.traits else SINKS.get(node.op.name)
        op = graph.builder(node, fold=True) if sink else None
        if op and sink and (result := _unmerged(op, node, sink) or sink(op, node)):
            graph.replace(node, result)
            _name_origins(result)
        elif node.op.name in ("transpose", "reshape"):
            _name_origins(node.output)
    graph.prune()
    for node in [view for value in graph.outputs.values() if (view := value.made_by("transpose"))]:
        if node.graph and (result := _before_enlarging(graph.builder(node), node)):
            graph.replace(node, result)


def _before_enlarging(op: Builder, transpose: Node) -> Value | None:
    """A transpose that is left at an output goes back across an upsampling, to move less."""
    (x,), perm = transpose.operands, transpose.attrs["perm"]
    if not (grow := x.made_by("resample", "gather")) or len(x.uses) > 1 or not x.type.is_static:
        return None
    small, *tables = grow.operands
    if (
        not small.type.is_static
        or small.rank != x.rank
        or typical(x.size) < 2 * typical(small.size)
    ):
        return None
    if (axis := perm.index(grow.attrs["axis"] % x.rank)) == x.rank - 1 or small.const is not None:
        return None
    op.sources = grow.sources
    return op.emit(grow.op, [op.transpose(small, perm=perm), *tables], {"axis": axis})[0]


def _name_origins(value: Value) -> None:
    name = value.name.rstrip(MOVED)
    while name and (view := value.made_by("transpose", "reshape")) and not view.operands[0].name:
        value = view.operands[0]
        value.name = name + MOVED


def _inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def _keeps_order(shape: Sequence[int], perm: Perm) -> bool:
    moved = [axis for axis in perm if not same(shape[axis], 1)]
    return moved == sorted(moved)


def _transposed(op: Builder, x: Value, perm: Perm) -> Value:
    if inner := x.made_by("transpose"):
        x, perm = inner.operands[0], tuple(inner.attrs["perm"][axis] for axis in perm)
    if perm == tuple(range(x.rank)):
        return x
    if x.made_by("reshape") and _keeps_order(x.shape, perm):
        return _reshaped(op, x, tuple(x.shape[axis] for axis in perm))
    return op.transpose(x, perm=perm)


def _reshaped(op: Builder, x: Value, shape: tuple[int, ...]) -> Value:
    while not same(x.shape, shape) and (inner := x.made_by("reshape", "transpose")):
        source = inner.operands[0]
        if not source.type.is_static or not _keeps_order(source.shape, inner.attrs.get("perm", ())):
            break
        x = source
    return x if same(x.shape, shape) else op.reshape(x, shape=shape)


def _perm_of(values: Sequence[Value]) -> Perm | None:
    """The permutation of the largest of these that is a transpose."""
    transposes = [node for value in values if (node := value.made_by("transpose"))]
    return (
        max(transposes, key=lambda n: typical(n.output.size)).attrs["perm"] if transposes else None
    )


def _transpose(op: Builder, node: Node) -> Value | None:
    x, perm = node.operands[0], node.attrs["perm"]
    merges = x.made_by("transpose") or (x.made_by("reshape") and _keeps_order(x.shape, perm))
    return _transposed(op, x, perm) if merges or perm == tuple(range(x.rank)) else None


def _reshape(op: Builder, node: Node) -> Value | None:
    x, shape = node.operands[0], node.output.shape
    if moved := _split(op, x, shape):
        return moved
    if (inner := x.made_by("reshape")) and (moved := _split(op, inner.operands[0], shape)):
        return moved
    if moved := _shuffled(op, x, shape):
        return moved
    merges = x.made_by("transpose", "reshape") or same(x.shape, shape)
    return _reshaped(op, x, shape) if merges else None


def _split(op: Builder, x: Value, shape: tuple[int, ...]) -> Value | None:
    """A transpose in another shape, with the reshape done first, if that can be."""
    if not ((inner := x.made_by("transpose")) and (order := _memory_order(inner, shape))):
        return None
    source = _reshaped(op, inner.operands[0], tuple(shape[axis] for axis in order))
    return _transposed(op, source, _inverse(order))


def _shuffled(op: Builder, x: Value, shape: tuple[int, ...]) -> Value | None:
    """Likewise where two swapped neighbours are merged, as in a shuffle of channels."""
    if not (inner := x.made_by("transpose")) or len(shape) != x.rank - 1:
        return None
    perm = list(inner.attrs["perm"])
    for axis, (first, second) in enumerate(itertools.pairwise(perm)):
        merged = (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])
        if first == second + 1 and same(merged, shape):
            swap = (*range(second), first, second, *range(first + 1, x.rank))
            rest = tuple(each - (each > second) for each in perm if each != first)
            source = _transposed(op, inner.operands[0], swap)
            source = op.reshape(source, shape=tuple(shape[i] for i in _inverse(rest)))
            return _transposed(op, source, rest)
    return None


def _memory_order(transpose: Node, shape: tuple[int, ...]) -> Perm | None:
    """The axes of a reshaped transpose as they lie in its source, if each is one run there."""
    if not all(shape):  # with no elements, any order will do
        return tuple(range(len(shape)))
    source = transpose.operands[0].shape
    steps = [math.prod(source[axis + 1 :]) for axis in transpose.attrs["perm"]]
    left = [
        (n, step) for n, step in zip(transpose.output.shape, steps, strict=True) if not same(n, 1)
    ]
    strides, size, step = {}, 1, 1
    for axis in reversed([axis for axis, n in enumerate(shape) if not same(n, 1)]):
        while not same(size % shape[axis], 0):
            if not left or not (same(size, 1) or same(left[-1][1], size * step)):
                return None
            more, outer_step = left.pop()
            size, step = size * more, outer_step if same(size, 1) else step
        strides[axis], size, step = step, size // shape[axis], step * shape[axis]

    def inner_count(axis: int) -> int:
        return sum(same(strides[axis] % (strides[i] * shape[i]), 0) for i in strides if i != axis)

    moved = iter(sorted(strides, key=inner_count, reverse=True))
    return tuple(next(moved) if axis in strides else axis for axis in range(len(shape)))


def _before_merging(x: Value) -> tuple[int, ...] | None:
    """The shape of `x` with its last axis in parts, if those were apart under a transpose."""
    reshape = x.made_by("reshape")
    if not (reshape and x.rank and x.size and (inner := reshape.operands[0].made_by("transpose"))):
        return None
    source, rows = inner.output.shape, math.prod(x.shape[:-1])
    for axis in range(len(source)):
        if same((front := math.prod(source[: axis + 1])) % rows, 0):
            parts = [size for size in (front // rows, *source[axis + 1 :]) if not same(size, 1)]
            shape = (*x.shape[:-1], *parts)
            return shape if len(shape) > x.rank and _memory_order(inner, shape) else None
    return None


def _unmerged(op: Builder, node: Node, sink: Sink) -> Value | None:
    """Work on whole rows, as a group norm's is, needs no merging of their parts, which copies."""
    is_reduction = node.op.name.startswith("reduce_")
    if not (is_reduction or sink is _elementwise) or node.outputs[1:] or None in node.inputs:
        return None
    wide = [value for value in node.operands if value.rank and not same(value.shape[-1], 1)]
    shapes = [_before_merging(value) for value in wide]
    if not (shapes and (shape := shapes[0]) and all(same(shape, other) for other in shapes)):
        return None
    last, attrs = wide[0].rank - 1, node.attrs
    if is_reduction:
        if attrs["axes"] not in ((last,), (-1,)):
            return None
        attrs = {"axes": range(last, len(shape)), "keepdims": True}
    elif len(wide) == len(node.operands) or not same(node.output.shape, wide[0].shape):
        return None

    def in_parts(x: Value) -> Value:
        if x not in wide:
            return _reshaped(op, x, (*x.shape[:-1], *[1] * (len(shape) - last)))
        assert x.producer is not None
        return _split(op, x.producer.operands[0], shape) or x

    (result,) = op.emit(node.op, [*map(in_parts, node.operands)], attrs)
    assert result.producer is not None
    return _reshaped(op, sink(op, result.producer) or result, node.output.shape)


def _elementwise(op: Builder, node: Node) -> Value | None:
    if len(node.outputs) > 1:
        return None
    operands, shape = _unbroadcast(node), node.output.shape
    views: list[tuple[Callable[..., Value], tuple[int, ...]]] = []
    for _ in range(MAX_VIEWS):
        if perm := _perm_of([value for value in operands if same(value.shape, shape)]):
            back = _inverse(perm)
            operands = [_operand_transposed(op, value, back) for value in operands]
            views.append((_transposed, perm))
            shape = tuple(shape[axis] for axis in back)
        elif source := _shape_before_reshape(operands, shape):
            operands = [_operand_reshaped(op, value, source) for value in operands]
            views.append((_reshaped, shape))
            shape = source
        else:
            break
    if not views and operands == node.operands:
        return None
    given = iter(operands)
    result = op.emit(node.op, [value and next(given) for value in node.inputs], node.attrs)[0]
    for view, argument in reversed(views):
        result = view(op, result, argument)
    return result


def _unbroadcast(node: Node) -> list[Value]:
    """Its operands, without broadcasts that it would do itself, which would fix their layout."""
    full = [value for value in node.operands if same(value.shape, node.output.shape)]
    if all(value.made_by("broadcast") for value in full):
        return node.operands
    sources = (view.operands[0] if (view := v.made_by("broadcast")) else v for v in node.operands)
    return [x if x.type.is_static else v for x, v in zip(sources, node.operands, strict=True)]


def _operand_transposed(op: Builder, x: Value, perm: Perm) -> Value:
    if same(x.size, 1):
        return _reshaped(op, x, ()) if x.const is not None else x
    return _transposed(op, _reshaped(op, x, (1,) * (len(perm) - x.rank) + x.shape), perm)


def _shape_before_reshape(operands: list[Value], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape that all computed operands were reshaped from, if the constants can follow."""
    computed = [value for value in operands if value.const is None]
    reshapes = [
        value.made_by("reshape") if same(value.shape, shape) else None for value in computed
    ]
    sources = [node.operands[0] for node in reshapes if node and node.operands[0].type.is_static]
    if not sources or len(sources) < len(reshapes):
        return None
    source = sources[0].shape
    if not all(same(value.shape, source) for value in sources):
        return None
    rows = [value for value in operands if value.const is not None and value.size != 1]
    ends_norm = len(source) > 1 and sources[0].made_by("add", "mul")  # with channels in groups

    def fits(size: int) -> bool:
        is_repeated = not varies(source[-1]) and source[-1] % size == 0
        return is_repeated or bool(ends_norm and same(math.prod(source[-2:]), size))

    is_fit = source and all(v.size and v.size == v.shape[-1] and fits(v.size) for v in rows)
    return source if is_fit else None


def _operand_reshaped(op: Builder, x: Value, shape: tuple[int, ...]) -> Value:
    if x.const is None:
        return _reshaped(op, x, shape)
    if x.size == 1:
        return op.const(x.const.reshape(()))
    return op.const(np.resize(x.const, shape[-1:] if x.size <= shape[-1] else shape[-2:]))


def _unsliced(value: Value) -> Value:
    return part.operands[0] if (part := value.made_by("slice")) else value


def _concat(op: Builder, node: Node) -> Value | None:
    is_cache = node.output.is_output and not _unsliced(node.operands[0]).producer
    if is_cache or not (perm := _perm_of(node.operands)):
        return None
    parts = [_transposed(op, value, _inverse(perm)) for value in node.operands]
    return _transposed(op, op.concat(*parts, axis=perm[node.attrs["axis"]]), perm)


def _under_transpose(move: Callable[[Node, Perm], dict[str, Any] | None]) -> Callable[..., Any]:
    """For an op that keeps its input's rank. `move` gives the attributes that change."""

    def sink(op: Builder, node: Node) -> Value | None:
        inner = node.operands[0].made_by("transpose")
        if not inner or (changed := move(node, inner.attrs["perm"])) is None:
            return None
        inputs = [inner.operands[0], *node.inputs[1:]]
        result = op.emit(node.op, inputs, {**node.attrs, **changed})[0]
        if changed.get("keepdims") and not node.attrs["keepdims"]:
            return _reshaped(op, _transposed(op, result, inner.attrs["perm"]), node.output.shape)
        return _transposed(op, result, inner.attrs["perm"])

    return sink


def _move_axis(node: Node, perm: Perm) -> dict[str, Any] | None:
    return {"axis": perm[node.attrs["axis"]]} if node.output.rank == len(perm) else None


def _move_axes(node: Node, perm: Perm) -> dict[str, Any]:
    axes = perm if node.attrs["axes"] is None else [perm[axis] for axis in node.attrs["axes"]]
    return {"axes": sorted(axes), "keepdims": True}


def _move_pads(node: Node, perm: Perm) -> dict[str, Any]:
    return {"pads": [node.attrs["pads"][axis] for axis in _inverse(perm)]}


SINKS: dict[str, Sink] = {
    "transpose": _transpose,
    "reshape": _reshape,
    "concat": _concat,
    "pad": _under_transpose(_move_pads),
    **dict.fromkeys(("slice", "gather", "resample"), _under_transpose(_move_axis)),
    **{f"reduce_{kind}": _under_transpose(_move_axes) for kind in ("sum", "prod", "max", "min")},
}
