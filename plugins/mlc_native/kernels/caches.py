"""A decoder's caches, which grow in place where the caller's buffer has room."""

from __future__ import annotations

from mlc import Node

from ..codegen.code import I64, Dtype, Val
from ..codegen.formula import CODE
from ..codegen.kernel import Kernel, generator
from ..planning.schedule import Schedule, is_ragged, strided
from .elementwise import as_rows, copy


@generator
def extend(start_dtype: Dtype, lanes: int, ragged: bool) -> Kernel:
    """An item is one head of one batch entry. What lies before its start is there already."""
    k = Kernel()

    def move(i: Val, mask: Val | None) -> None:
        (to + i).store(k.select(is_new, (source + i).load(lanes, mask), 0), mask)

    with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
        batch, head = item // k["heads"], item % k["heads"]
        start = (k.pointer("starts", start_dtype) + batch * k["starts_batch"]).load()
        start = CODE["cast"](start, I64)
        new, out = (
            k.pointer(n) + batch * k[f"{n}_batch"] + head * k[f"{n}_head"] for n in ("new", "out")
        )
        with k.range(k.max(k.min(start, k["past"]), 0), k["length"]) as row:
            is_new = (row - start).within(k["steps"])
            source = new + k.select(is_new, row - start, 0) * k["new_row"]
            to = out + row * k["out_row"]
            k.vectors(k["size"], lanes, ragged, move)
    return k


def extend_cache(s: Schedule, node: Node) -> None:
    past, new, starts = map(s.tensor, node.operands)
    (batch, heads, steps, size), lanes = new.shape, s.target.lanes
    out = s.result(node.output, lambda tensor: tensor.rows(tensor.shape))
    copy(s, past, out.sliced(2, 0, past.shape[2]))
    axes = ("batch", "head", "row")
    arguments = strided("new", as_rows(s, new, new.shape), *axes) | strided("out", out, *axes)
    arguments |= strided("starts", starts.broadcast((batch,)), "batch")
    arguments.update(items=batch * heads, heads=heads, steps=steps, size=size)
    arguments.update(past=past.shape[2], length=out.shape[2])
    tasks = s.parts(new.size / 2, batch * heads)
    s.launch("copy", extend(starts.dtype, lanes, is_ragged(size, lanes)), tasks, 0, arguments)


def store(s: Schedule, node: Node) -> None:
    """As a rule there is nothing left to copy, since `placement.wish` had it written there."""
    buffer, value = map(s.tensor, node.operands)
    axis = node.attrs["axis"]
    s.tensors[node.output] = copy(s, value, buffer.sliced(axis, 0, value.shape[axis]))
