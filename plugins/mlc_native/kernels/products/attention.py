"""Attention. The scores of a few queries at a time never leave the cache."""

from __future__ import annotations

import math
import operator
from dataclasses import replace

from mlc import Node

from ...codegen import vector_math
from ...codegen.code import F32, Val, Var, bundle
from ...codegen.kernel import Kernel, generator
from ...planning.schedule import Argument, Schedule, round_up
from ...planning.tensor import Tensor
from ..elementwise import as_rows, load
from .matmul import computed_panels
from .tile import LINE, MANY_ROWS, Tile, Tiling, Walk


@generator
def attend(tile: Tile, mask_step: int | None) -> Kernel:
    """An item is one tile of queries in one head. Keys and values come in panels of one width.

    The tile's rows go through the softmax together, as one bundle, which hides its latency.
    """
    k, height, lanes, width = Kernel(), tile.height, tile.lanes, tile.width
    step, keys = k["score_step"], k["keys"]
    lines = bundle(k.scratch + step * row for row in range(height))
    with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
        plane, top = item // k["tiles"], k.min(item % k["tiles"] * height, k["queries"] - height)
        batch, head = plane // k["heads"], plane % k["heads"]

        def at(name: str, index: Val) -> Val:
            start = k.pointer(name) + (batch * k[f"{name}0"] + head * k[f"{name}1"])
            return start + index * k[f"{name}2"]

        def multiply(a: Walk, name: str, left: Val, depth: Val) -> list[Var]:
            sums, b = tile.zeros(k), (at(name, left // width), k[f"{name}3"])
            tile.accumulate(sums, a, b, depth, b)
            return sums

        with k.range(0, keys, width, empty=False) as left:
            sums = multiply((at("q", top), k["q2"]), "kt", left, k["depth"])
            for line, total in zip(lines, sums, strict=True):
                (line + left + tile.offsets(k)).store(total.value * k.real("scale"))
        rows = bundle(top + row for row in range(height))
        masks = None if mask_step is None else at("mask", rows)
        peaks = Var(bundle([k.const(-math.inf, F32, lanes)] * height))
        with k.range(0, keys, lanes, empty=False) as i:
            inside, scores = k.first(keys - i, lanes), (lines + i).load(lanes)
            if masks:
                scores += load(masks + i * mask_step, mask_step or 0, lanes, inside)
            scores = k.select(inside, scores, -math.inf)
            (lines + i).store(scores)
            peaks.value = k.max(peaks.value, scores)  # a NaN gets through by way of its own exp
        peak, totals = k.across(peaks.value, k.max), Var(bundle([k.const(0, F32, lanes)] * height))
        with k.range(0, keys, lanes, empty=False) as i:
            powers = vector_math.exp((lines + i).load(lanes) - peak)
            (lines + i).store(powers)
            totals.value += powers
        scales = 1 / k.across(totals.value, operator.add)
        with k.range(0, k["columns"], width, empty=False) as left:
            sums, columns = multiply((k.scratch, step), "v", left, keys), left + tile.offsets(k)
            inside = k.first(k["columns"] - columns, lanes)
            for row, total, scale in zip(rows, sums, scales, strict=True):
                (at("out", row) + columns).store(total.value * scale, inside)
    return k


def attention(s: Schedule, node: Node) -> None:
    *outer, queries, columns = node.output.shape
    planes = (math.prod(outer[:-1]), math.prod(outer[-1:]))
    depth, keys = node.operands[1].shape[-2:]

    def operand(index: int, last: tuple[int, int], steps: tuple[int, ...] | None) -> Tensor:
        """As [batch, heads, *last], with one of these steps along the last axis."""
        tensor = s.tensor(node.operands[index]).broadcast((*outer, *last))
        view = tensor.reshaped(planes + last)
        fits = view and (steps is None or view.has_rows or view.strides[-1] in steps)
        return view if view and fits else as_rows(s, tensor, planes + last)

    usual = Tiling.of(MANY_ROWS, columns, s.target, "overlap")  # so that lengths share their code
    tiling = replace(usual, rows=queries, height=min(usual.height, queries))
    key_tiling = replace(tiling, columns=keys)
    tensors = {
        "q": operand(0, (queries, depth), (1,)),
        "kt": computed_panels(s, operand(1, (depth, keys), None), key_tiling),
        "v": computed_panels(s, operand(2, (keys, columns), None), tiling),
        "out": s.result(node.output, lambda tensor: tensor.rows((*planes, queries, columns))),
    }
    if len(node.operands) > 3:
        tensors["mask"] = operand(3, (queries, keys), (0, 1))
    items = math.prod(planes) * tiling.tiles
    tasks = s.parts(
        math.prod(planes) * (key_tiling.cycles(depth + 30) + tiling.cycles(keys)), items
    )
    step = round_up(key_tiling.panels * tiling.width, LINE) | LINE
    arguments: dict[str, Argument] = {
        **tensors,
        **{f"{name}{i}": n for name, t in tensors.items() for i, n in enumerate(t.strides)},
        **{"tasks": tasks, "items": items, "tiles": tiling.tiles, "heads": planes[1]},
        **{"queries": queries, "depth": depth, "keys": keys, "columns": columns},
        **{"score_step": step, "scale": float(node.attrs["scale"])},
    }
    kernel = attend(tiling.tile(), int(tensors["mask"].has_rows) if "mask" in tensors else None)
    s.launch("attention", kernel, tasks, tiling.height * step, **arguments)
