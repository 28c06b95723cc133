"""Attention. The scores of a few queries at a time never leave the cache."""

from __future__ import annotations

import math

from mlc import Node

from ..code import Val, bundle
from ..kernel import Kernel, generator
from ..schedule import Argument, Schedule, ceil_div, round_up
from ..tensor import Tensor
from .elementwise import as_rows, load
from .matmul import computed_panels
from .reduce import exponentiate
from .tile import LINE, MAX_HEIGHT, Tiles, Tiling


@generator
def attend(vectors: int, lanes: int, mask_step: int | None) -> Kernel:
    """An item is one tile of queries in one head. Keys and values come in panels of one width."""
    k, width = Kernel(), vectors * lanes
    tiles, offsets = Tiles(k), bundle(k.const(lanes * v) for v in range(vectors))
    product, scales = k.scratch, k.scratch + MAX_HEIGHT * width
    scores, step = scales + MAX_HEIGHT * lanes, k["score_step"]
    with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
        plane, index = item // k["tiles"], item % k["tiles"]
        batch, head = plane // k["heads"], plane % k["heads"]
        top = tiles.top(index)
        height = tiles.top(index + 1) - top

        def at(name: str, index: Val) -> Val:
            start = k.pointer(name) + batch * k[f"{name}0"] + head * k[f"{name}1"]
            return start + index * k[f"{name}2"]

        def multiply(a: Val, a_step: Val, name: str, panel: Val, depth: Val) -> None:
            b = at(name, panel)
            tiles.multiply(index, a, a_step, b, k[f"{name}3"], depth, product, 0, b, 0)

        with k.range(0, k["key_panels"], empty=False) as panel:
            multiply(at("q", top), k["q2"], "kt", panel, k["depth"])
            with k.range(0, height, empty=False) as row:
                value = (product + row * width + offsets).load(lanes) * k.real("scale")
                (scores + row * step + panel * width + offsets).store(value)
        with k.range(0, height, empty=False) as row:
            line = scores + row * step

            def score(i: Val, mask: Val | None) -> Val:
                value = (line + i).load(lanes)
                if mask_step is None:
                    return value
                return value + load(at("mask", top + row) + i * mask_step, mask_step, lanes, mask)

            (scales + row * lanes).store(exponentiate(k, line, k["keys"], lanes, score))
        with k.range(0, k["columns"], width, empty=False) as left:
            multiply(scores, step, "v", left // width, k["keys"])
            with k.range(0, k.min(k["columns"] - left, width), lanes, empty=False) as column:
                mask = k.first(k["columns"] - left - column, lanes)
                with k.range(0, height, empty=False) as row:
                    value = (product + row * width + column).load(lanes)
                    value *= (scales + row * lanes).load(lanes)
                    (at("out", top + row) + left + column).store(value, mask)
    return k


def attention(s: Schedule, node: Node) -> None:
    *outer, queries, columns = node.output.shape
    planes = (math.prod(outer[:-1]), math.prod(outer[-1:]))
    (depth, keys), lanes = node.operands[1].shape[-2:], s.target.lanes

    def operand(index: int, last: tuple[int, int], steps: tuple[int, ...] | None) -> Tensor:
        """As [batch, heads, *last], with one of these steps along the last axis."""
        tensor = s.tensor(node.operands[index]).broadcast((*outer, *last))
        view = tensor.reshaped(planes + last)
        fits = view and (steps is None or view.has_rows or view.strides[-1] in steps)
        return view if view and fits else as_rows(s, tensor, planes + last)

    tiling = Tiling.of(queries, columns, s.target)
    key_tiling = Tiling(queries, keys, tiling.vectors, s.target)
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
    step = round_up(ceil_div(keys, tiling.width) * tiling.width, LINE) | LINE
    arguments: dict[str, Argument] = {
        **tensors,
        **{f"{name}{i}": n for name, t in tensors.items() for i, n in enumerate(t.strides)},
        **{"tasks": tasks, "items": items, "heads": planes[1], "depth": depth, "keys": keys},
        **{
            "key_panels": key_tiling.panels,
            "score_step": step,
            "scale": float(node.attrs["scale"]),
        },
    }
    kernel = attend(
        tiling.vectors, lanes, int(tensors["mask"].has_rows) if "mask" in tensors else None
    )
    scratch = MAX_HEIGHT * (tiling.width + lanes + step)
    s.launch("attention", kernel, tasks, scratch, **arguments, **tiling.arguments())
