"""Attention: brings its operands into planes, and chooses between its two kernels."""

from __future__ import annotations

import math

from mlc import Node
from mlc_ir import same, varies

from ...planning.schedule import Argument, Schedule, is_ragged, strided
from ...planning.tensor import Tensor
from ..elementwise import as_rows
from . import many_queries, one_query

AXES = ("batch", "head", "member", "row")  # heads that share their keys are members of one


def has_planes(node: Node) -> bool:
    return all(value.rank >= 2 for value in node.operands[:3])


def attention(s: Schedule, node: Node) -> None:
    *outer, queries, columns = node.output.shape
    outer = [1] * (3 - len(outer)) + outer
    planes = (math.prod(outer[:-2]), *outer[-2:])
    depth, keys = node.operands[1].shape[-2:]

    def operand(tensor: Tensor, last: tuple[int, int], steps: tuple[int, ...] = (1,)) -> Tensor:
        """As [*planes, *last], with one of these steps along the last axis."""

        def fitting(tensor: Tensor) -> Tensor | None:
            view = tensor.broadcast((*outer, *last)).reshaped(planes + last)
            fits = view and (view.has_rows or any(same(view.strides[-1], n) for n in steps))
            return view if fits else None

        view = fitting(tensor) or fitting(as_rows(s, tensor, tensor.shape, force=True))
        return view or as_rows(s, tensor.broadcast((*outer, *last)), planes + last, force=True)

    q, kt, v, *masks = map(s.tensor, node.operands)
    rank = len(kt.shape)
    tensors = {
        "q": operand(q, (queries, depth)),
        "k": operand(kt.transposed((*range(rank - 2), rank - 1, rank - 2)), (keys, depth)),
        "v": operand(v, (keys, columns)),
        "out": s.result(node.output, lambda tensor: tensor.rows((*planes, queries, columns))),
    }
    for name, mask in zip(many_queries.MASKS, masks, strict=False):
        tensors[name] = operand(mask, (queries, keys), (0, 1))
    arguments: dict[str, Argument] = {"scale": float(node.attrs["scale"])}
    for name, tensor in tensors.items():
        arguments |= strided(name, tensor, *AXES)
    arguments.update(heads=planes[1], members=planes[2], queries=queries, keys=keys)
    arguments.update(depth=depth, columns=columns)
    steps = tuple(int(tensors[name].has_rows) for name in many_queries.MASKS if name in tensors)
    zeros = (bool(node.attrs.get(name)) for name in ("nan_as_zero", "hidden_as_zero"))
    style = many_queries.Style(steps, *zeros)
    is_even = not any(varies(n) or is_ragged(n, s.target.lanes) for n in (depth, columns))
    kernel = one_query if same(queries, 1) and is_even else many_queries
    kernel.launch(s, tensors, style, arguments)
