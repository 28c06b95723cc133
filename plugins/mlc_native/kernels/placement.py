"""Ops that need no kernel, or only a copy: views, concatenation, padding and the scan loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mlc import Graph, Node, Value
from mlc_ir import same

from ..planning.schedule import Schedule
from ..planning.tensor import Tensor
from .elementwise import copy
from .products.tile import LINE

ALIASED = 512  # floats: half of what one way of L1 holds


def _parts(whole: Tensor, node: Node) -> list[Tensor]:
    axis, start, parts = node.attrs["axis"], 0, []
    for value in node.operands:
        parts.append(whole.sliced(axis, start, start := start + value.shape[axis]))
    return parts


def _nested(whole: Tensor, pad: Node) -> list[Tensor]:
    """A padded tensor, then without its borders along one more axis each time."""
    nested, shape = [whole], pad.operands[0].shape
    for axis, (before, _) in enumerate(pad.attrs["pads"]):
        nested.append(nested[-1].sliced(axis, before, before + shape[axis]))
    return nested


def _aliased_rows(node: Node) -> Value | None:
    """A product's left operand, if its rows would compete for the same sets of L1."""
    body = node.attrs["body"] if node.op.name == "fused" else None
    product = body.nodes[0] if body else node
    x = product.operands[0] if product.op.name in ("matmul", "convolve") else None
    if not x or x.const is not None:
        return None
    is_aliased = x.rank > 1 and same(x.shape[-1] % ALIASED, 0) and not same(x.size, x.shape[-1])
    return (node.operands[body.inputs.index(x)] if body else x) if is_aliased else None


def wish(s: Schedule, graph: Graph, outputs: Sequence[Tensor]) -> None:
    """Work back from the outputs, so that values are first written where they end up."""
    for value, tensor in zip(graph.outputs.values(), outputs, strict=True):
        s.wishes.setdefault(value, tensor)
    for node in reversed(graph.nodes):
        name, x, out = node.op.name, node.operands[0] if node.inputs else None, node.outputs[0]
        if name == "store" and x in s.tensors:
            axis = node.attrs["axis"]
            s.wishes[node.operands[1]] = s.tensors[x].sliced(axis, 0, out.shape[axis])
        if name in ("concat", "pad") or (name == "reshape" and x and x.made_by("transpose")):
            s.wishes.setdefault(out, Tensor.new(out.dtype, out.shape))
        if rows := _aliased_rows(node):
            *outer, depth = rows.shape
            spaced = Tensor.new(rows.dtype, (*outer, depth + LINE)).sliced(-1, 0, depth)
            s.wishes.setdefault(rows, spaced)
        if not (place := s.wishes.get(out)) or not x:
            continue
        if name == "concat":
            for value, part in zip(node.operands, _parts(place, node), strict=True):
                if part.size and part.has_rows:
                    s.wishes.setdefault(value, part)
        elif name == "pad" and (inside := _nested(place, node)[-1]).shape and inside.has_rows:
            s.wishes.setdefault(x, inside)
        elif name in ("reshape", "transpose"):
            is_reshape = name == "reshape"
            back = (
                place.reshaped(x.shape)
                if is_reshape
                else place.transposed(np.argsort(node.attrs["perm"]).tolist())
            )
            if back and (not back.shape or back.has_rows):
                s.wishes.setdefault(x, back)


def reshape(s: Schedule, node: Node) -> None:
    x, out = s.tensor(node.operands[0]), node.output
    if view := x.reshaped(out.shape):
        s.tensors[out] = view
    else:
        copy(s, x, s.result(out, lambda tensor: tensor.reshaped(x.shape)))


def view(make: Callable[..., Tensor]) -> Callable[[Schedule, Node], None]:
    def place(s: Schedule, node: Node) -> None:
        s.tensors[node.output] = make(s.tensor(node.operands[0]), **node.attrs)

    return place


def broadcast(s: Schedule, node: Node) -> None:
    s.tensors[node.output] = s.tensor(node.operands[0]).broadcast(node.output.shape)


def concat(s: Schedule, node: Node) -> None:
    for value, part in zip(node.operands, _parts(s.result(node.output), node), strict=True):
        if part.size:
            copy(s, s.tensor(value), part)


def pad(s: Schedule, node: Node) -> None:
    """Axis by axis, from the last, each border is filled or copied from what is already there."""
    x, pads, mode = s.tensor(node.operands[0]), node.attrs["pads"], node.attrs["mode"]
    nested = _nested(s.result(node.output), node)
    copy(s, x, nested[-1])
    fill = Tensor.of(np.array(node.attrs["value"]).astype(x.dtype))
    for axis, (before, after) in reversed(list(enumerate(pads))):
        size, inner = x.shape[axis], nested[axis + 1]
        for start, count in ((0, before), (before + size, after)):
            if not same(count, 0) and count:
                source = fill if mode == "constant" else _border(inner, axis, mode, count, start)
                copy(s, source, nested[axis].sliced(axis, start, start + count))


def _border(x: Tensor, axis: int, mode: str, count: int, place: int) -> Tensor:
    """What a border of `count` elements repeats. It comes before the elements if `place` is 0."""
    skip, is_before = int(mode == "reflect"), same(place, 0)
    if mode == "edge":
        return x.sliced(axis, 0, 1) if is_before else x.sliced(axis, -1, None)
    if mode == "wrap":
        return x.sliced(axis, -count, None) if is_before else x.sliced(axis, 0, count)
    near = (
        x.sliced(axis, skip, skip + count)
        if is_before
        else x.sliced(axis, -skip - count, -skip or None)
    )
    return near.sliced(axis, None, None, -1)


def _by_round(sequence: Tensor, first: int = 0) -> Tensor:
    """The row of a sequence that belongs to the current round."""
    step, (_, *shape), (_, *strides) = sequence.strides[0], sequence.shape, sequence.strides
    offset = sequence.offset + first * step
    return replace(
        sequence, shape=tuple(shape), strides=tuple(strides), offset=offset, advance=step
    )


def scan(s: Schedule, node: Node, run: Callable[[Graph, list[Tensor], list[Tensor]], None]) -> None:
    """Round t reads row t of each state's history and writes row t + 1, so nothing is copied."""
    body, states, sequences = (node.attrs[key] for key in ("body", "states", "sequences"))
    given, results = [s.tensor(value) for value in node.operands], list(body.outputs.values())
    rounds = given[states].shape[0]
    histories = [Tensor.new(t.dtype, (rounds + 1, *t.shape)) for t in given[:states]]
    for history, initial, value in zip(histories, given, node.outputs, strict=False):
        copy(s, initial, replace(_by_round(history), advance=0))
        s.tensors[value] = replace(_by_round(history, rounds), advance=0)
    outputs = [_by_round(history, 1) for history in histories]
    for result, value in zip(results[states:], node.outputs[states:], strict=True):
        if result in results[:states]:
            s.tensors[value] = histories[results.index(result)].sliced(0, 1, None)
        else:
            s.result(value)
        outputs.append(_by_round(s.tensors[value]))
    inputs = [
        *map(_by_round, histories + given[states : states + sequences]),
        *given[states + sequences :],
    ]
    first = len(s.launches)
    run(body, inputs, outputs)
    s.loops.append((first, len(s.launches), rounds))
