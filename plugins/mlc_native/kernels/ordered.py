"""Ops that go through one axis in order: running totals, and top-k."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mlc import Node
from mlc_ir import same, typical

from ..codegen.code import BOOL, I64, Dtype, Val, Var
from ..codegen.formula import CODE
from ..codegen.kernel import Kernel, generator
from ..planning.schedule import Schedule, ceil_div, is_ragged, strided
from ..planning.tensor import Tensor
from .elementwise import as_rows

TOTALS = {"cum_sum": ("add", 0), "cum_prod": ("mul", 1)}
LINE = 16  # elements of 32 bits in a cache line
BYTE = 256
# A heap is slower than sorting for this many results, if they are also one in this many elements.
MIN_SORTED, SORTED_SHARE = 64, 16
STEPS = ("outer", "step")
Entry = tuple[Val, Val]  # a key, and the index of its element


def _around(shape: tuple[int, ...], axis: int) -> tuple[int, int, int]:
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _start(k: Kernel, name: str, dtype: Dtype, item: Val, width: int) -> Val:
    """Of an item: `width` neighbouring columns of a tensor [outer, length, inner]."""
    outer, block = item // k["blocks"], item % k["blocks"]
    return k.pointer(name, dtype) + outer * k[f"{name}_outer"] + block * width


@generator
def running(dtype: Dtype, op: str, exclusive: bool, lanes: int, ragged: bool) -> Kernel:
    """Terms are joined one by one, so the totals round as the definition's do."""
    k, (join, neutral), width = Kernel(), TOTALS[op], lanes or 1
    with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
        x, out = (_start(k, name, dtype, item, width) for name in ("x", "out"))
        mask = k.first(k["inner"] - item % k["blocks"] * lanes, lanes) if ragged else None
        total = Var(k.const(neutral, dtype, lanes))
        with k.range(0, k["length"], empty=False) as i:
            before = total.value
            total.value = CODE[join](before, (x + i * k["x_step"]).load(lanes, mask))
            (out + i * k["out_step"]).store(before if exclusive else total.value, mask)
    return k


def running_totals(s: Schedule, node: Node) -> None:
    x = s.tensor(node.operands[0])
    outer, length, inner = shape = _around(x.shape, node.operands[1].array.item())
    x, out = as_rows(s, x, shape), s.result(node.output, lambda tensor: tensor.rows(shape))
    if node.attrs["reverse"]:
        x, out = (tensor.sliced(1, None, None, -1) for tensor in (x, out))
    lanes = 0 if same(inner, 1) else max(s.target.lanes, LINE)
    blocks = ceil_div(inner, lanes or 1)
    items, ragged = outer * blocks, is_ragged(inner, lanes or 1)
    kernel = running(x.dtype, node.op.name, node.attrs["exclusive"], lanes, ragged)
    sizes = {"items": items, "blocks": blocks, "length": length, "inner": inner}
    tensors = strided("x", x, *STEPS) | strided("out", out, *STEPS)
    s.launch("running total", kernel, s.parts(4 * items * length, items), 0, tensors, sizes)


def has_axis(node: Node) -> bool:
    x, axis = node.operands
    is_known = axis.const is not None and axis.size == 1 and axis.dtype.kind in "iu"
    return is_known and x.dtype != BOOL and -x.rank <= axis.array.item() < x.rank


def _key(x: Val) -> Val:
    """An int64 that sorts as NumPy sorts `x`: the two zeros are equal, and NaN is the largest."""
    if x.dtype.kind != "f":
        return CODE["cast"](x, I64) ^ (-1 << 63) * (x.dtype.kind == "u")
    whole = np.dtype(f"i{x.dtype.itemsize}")
    bits, top = x.convert("bitcast", whole), np.iinfo(whole).max
    signed = x.code.select(bits < 0, -(bits & top), bits)
    return CODE["cast"](x.code.select(x.ne(x), top, signed), I64)


def _is_worse(a: Entry, b: Entry) -> Val:
    return (a[0] < b[0]) | (a[0].eq(b[0]) & (a[1] > b[1]))


class _Entries:
    """In scratch. As a heap, they have the worst at the root."""

    def __init__(self, k: Kernel, first_word: Val | int = 0) -> None:
        self.k, self.words = k, replace(k.scratch, dtype=I64) + first_word

    def __getitem__(self, at: Val) -> Entry:
        return (self.words + at * 2).load(), (self.words + (at * 2 + 1)).load()

    def __setitem__(self, at: Val, entry: Entry) -> None:
        (self.words + at * 2).store(entry[0])
        (self.words + (at * 2 + 1)).store(entry[1])

    def sift(self, entry: Entry, start: Val, size: Val) -> None:
        """Put an entry in the place of the one at `start`, and let it sink."""
        k, at = self.k, Var(start)
        with k.repeat() as leave_if:
            left = at.value * 2 + 1
            leave_if(left >= size)
            right = k.min(left + 1, size - 1)
            child = k.select(_is_worse(self[right], self[left]), right, left)
            leave_if(_is_worse(entry, self[child]))
            self[at.value] = self[child]
            at.value = child
        self[at.value] = entry


@generator
def best(dtype: Dtype, largest: bool) -> Kernel:
    """A heap holds the best so far. Most elements cost one comparison, with its root."""
    k = Kernel()
    heap, count, root = _Entries(k), k["count"], k.const(0)

    def element(i: Val) -> Val:
        return (x + i * k["x_step"]).load()

    def entry(i: Val) -> Entry:
        key = _key(element(i))
        return key if largest else ~key, i

    with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
        x, values = (_start(k, name, dtype, item, 1) for name in ("x", "values"))
        indices = _start(k, "indices", I64, item, 1)
        with k.range(0, count) as done:
            heap.sift(entry(count - 1 - done), count - 1 - done, count)
        worst = Var(element(heap[root][1]))
        with k.range(count, k["length"]) as i:
            loses = element(i) <= worst.value if largest else element(i) >= worst.value
            with k.when(~loses), k.when((new := entry(i))[0] > heap[root][0]):
                heap.sift(new, root, count)
                worst.value = element(heap[root][1])
        with k.range(0, count) as done:
            last, (_, index) = count - 1 - done, heap[root]
            (values + last * k["values_step"]).store(element(index))
            (indices + last * k["indices_step"]).store(index)
            heap.sift(heap[last], root, last)
    return k


@generator
def in_order(dtype: Dtype, largest: bool) -> Kernel:
    """Sorts the whole line, a byte of the keys at a time. Equal ones keep their order."""
    k = Kernel()
    length, places = k["length"], replace(k.scratch, dtype=I64)
    entries, spare = _Entries(k, BYTE), _Entries(k, BYTE + length * 2)
    is_signed = dtype.kind != "u" or dtype.itemsize == 8

    def sort_by(byte: int, source: _Entries, to: _Entries) -> None:
        def place_of(key: Val) -> Val:
            sign = BYTE // 2 * (is_signed and byte == dtype.itemsize - 1)
            return places + (key >> 8 * byte & BYTE - 1 ^ sign)

        with k.range(0, BYTE) as digit:
            (places + digit).store(0)
        with k.range(0, length) as i:
            place = place_of(source[i][0])
            place.store(place.load() + 1)
        total = Var(k.const(0))
        with k.range(0, BYTE) as digit:
            count = (places + digit).load()
            (places + digit).store(total.value)
            total.value += count
        with k.range(0, length) as i:
            place = place_of((entry := source[i])[0])
            at = place.load()
            to[at] = entry
            place.store(at + 1)

    with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
        x, values = (_start(k, name, dtype, item, 1) for name in ("x", "values"))
        indices = _start(k, "indices", I64, item, 1)
        with k.range(0, length) as i:
            key = _key((x + i * k["x_step"]).load())
            entries[i] = ~key if largest else key, i
        for byte in range(dtype.itemsize):
            sort_by(byte, entries, spare)
            entries, spare = spare, entries
        with k.range(0, k["count"]) as i:
            index = entries[i][1]
            (values + i * k["values_step"]).store((x + index * k["x_step"]).load())
            (indices + i * k["indices_step"]).store(index)
    return k


def top_k(s: Schedule, node: Node) -> None:
    x, axis = s.tensor(node.operands[0]), node.attrs["axis"]
    (outer, length, inner), shape = (_around(t.shape, axis) for t in (x, node.outputs[0]))
    tensors: list[Tensor] = [as_rows(s, x, (outer, length, inner))]
    tensors += [s.result(value, lambda tensor: tensor.rows(shape)) for value in node.outputs]
    named = zip(("x", "values", "indices"), tensors, strict=True)
    groups = [strided(name, tensor, *STEPS) for name, tensor in named]
    items, count = outer * inner, shape[1]
    sizes = {"items": items, "blocks": inner, "length": length, "count": count}
    tasks = s.parts(items * (3 * length + 100 * count), items)
    sorts = typical(count) >= max(MIN_SORTED, typical(length) // SORTED_SHARE)
    write, scratch = (in_order, 2 * BYTE + 8 * length) if sorts else (best, 4 * count)
    s.launch("top-k", write(x.dtype, node.attrs["largest"]), tasks, scratch, sizes, *groups)
