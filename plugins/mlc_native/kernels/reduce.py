"""Reductions, and the kernels that normalise rows: softmax and LayerNorm."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mlc import Node
from mlc_ir import later, same, varies

from ..codegen import vector_math
from ..codegen.code import F32, Code, Dtype, Val, Var, bundle
from ..codegen.formula import CODE
from ..codegen.kernel import Kernel, generator
from ..planning.schedule import Schedule, ceil_div, is_ragged, parts, strided
from ..planning.tensor import Tensor
from .elementwise import as_rows
from .epilogue import Anchored, Epilogue

# Each reduction's elementwise op, and what it starts from.
KINDS = {
    "reduce_sum": ("add", 0.0),
    "reduce_prod": ("mul", 1.0),
    "reduce_max": ("maximum", -math.inf),
    "reduce_min": ("minimum", math.inf),
}
MAX_RUN = 1024  # additions into one accumulator; longer sums go in stages, which errs less
CHAINS = 4  # accumulators, to hide an addition's latency


def _neutral(kind: str, dtype: Dtype) -> float:
    start = KINDS[kind][1]
    if dtype.kind == "f" or math.isfinite(start):
        return start
    return np.iinfo(dtype).max if start > 0 else np.iinfo(dtype).min


def fold_row(
    k: Code,
    kind: str,
    count: Val,
    lanes: int,
    term: Callable[[Val, Val | None], Val],
    dtype: Dtype = F32,
) -> Val:
    """Reduce `term(index, mask)` over a row. Every lane holds the result."""
    combine, start = CODE[KINDS[kind][0]], k.const(_neutral(kind, dtype), dtype, lanes)
    chains, whole = Var(bundle([start] * CHAINS)), count & -(CHAINS * lanes)
    with k.range(0, whole, CHAINS * lanes) as i:
        chains.value = combine(
            chains.value, term(bundle(i + lanes * n for n in range(CHAINS)), None)
        )
    a, b, c, d = chains.value
    total = Var(combine(combine(a, b), combine(c, d)))
    with k.range(whole, count, lanes) as i:
        mask = k.first(count - i, lanes)
        total.value = combine(total.value, k.select(mask, term(i, mask), start))
    return k.across(total.value, combine)


@generator
def reduce(kind: str, dtype: Dtype, lanes: int, vectors: int, along_rows: bool) -> Kernel:
    """[outer, length, inner] to [outer, pieces, inner]. Along rows, `inner` is 1."""
    k, op, start = Kernel(), KINDS[kind][0], _neutral(kind, dtype)
    with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
        line, left = item // k["blocks"], item % k["blocks"] * (vectors * lanes)
        outer, piece = line // k["pieces"], line % k["pieces"]
        first, last = k.share(piece, k["pieces"], k["length"])
        x = k.pointer("x", dtype) + outer * k["x_outer"] + first * k["x_step"] + left
        out = k.pointer("out", dtype) + outer * k["out_outer"] + piece * k["inner"] + left
        if along_rows:
            total = fold_row(
                k, kind, last - first, lanes, lambda i, m: (x + i).load(lanes, m), dtype
            )
            out.store(total.shuffle([0]))
        else:
            columns = bundle(k.const(lanes * v) for v in range(vectors))
            mask = k.first(k["inner"] - left, lanes) if vectors == 1 else None
            sums = Var(bundle([k.const(start, dtype, lanes)] * vectors))
            with k.range(0, last - first) as row:
                value = (x + row * k["x_step"] + columns).load(lanes, mask)
                sums.value = CODE[op](sums.value, value)
            (out + columns).store(sums.value, mask)
    return k


def reduction(s: Schedule, node: Node) -> None:
    x, lanes = s.tensor(node.operands[0]), s.target.lanes
    rank, axes = len(x.shape), node.attrs["axes"]
    gone = sorted(axis % rank for axis in (range(rank) if axes is None else axes))
    kept = [axis for axis in range(rank) if axis not in gone]
    before = [axis for axis in kept if gone and axis < gone[-1]]
    groups = (before, gone, kept[len(before) :])
    outer, length, inner = (math.prod(x.shape[axis] for axis in group) for group in groups)
    x = x.transposed([axis for group in groups for axis in group])
    along_rows = same(inner, 1)
    x = as_rows(s, x, (outer, length) if along_rows else (outer, length, inner))
    vectors = max(v for v in range(1, 9) if v == 1 or not is_ragged(inner, v * lanes))
    blocks, out = ceil_div(inner, vectors * lanes), None
    kernel, is_first = reduce(node.op.name, x.dtype, lanes, vectors, along_rows), True
    while out is None:
        cycles, run = outer * (20 + length * inner / lanes), MAX_RUN * (lanes if along_rows else 1)
        threads = 1 if x.buffer in s.by_columns else s.threads
        pieces = later(_pieces, threads, cycles, outer, length, run)
        # A length that varies takes two stages, whatever it is.
        is_last = not is_first if varies(length) else varies(pieces) and length <= run
        if is_last or same(pieces, 1):
            pieces = 1
            to = out = s.result(node.output, lambda tensor: tensor.rows((outer, inner)))
        else:
            to = Tensor.new(x.dtype, (outer, pieces, inner))
        items = outer * pieces * blocks
        tasks = s.parts(cycles * (4 if x.buffer in s.by_columns else 2), items)
        tensors = strided("x", x, "outer", "step") | strided("out", to, "outer")
        s.launch(
            "reduction",
            kernel,
            tasks,
            0,
            tensors,
            length=length,
            pieces=pieces,
            inner=inner,
            items=items,
            blocks=blocks,
        )
        x, length, is_first = to, pieces, False


def _pieces(threads: int, cycles: float, outer: int, length: int, run: int) -> int:
    is_shared = outer < threads and length >= 32 * threads
    shares = min(parts(threads, 2 * cycles, length), threads) if is_shared else 1
    return max(ceil_div(length, run), shares)


def exponentiate(k: Code, row: Val, count: Val, lanes: int, term: Callable[..., Val]) -> Val:
    """Store exp(term - its maximum) in `row`, and return one over the sum."""

    def power(i: Val, mask: Val | None) -> Val:
        value = vector_math.exp(term(i, mask) - peak)
        (row + i).store(value, mask)
        return value

    peak = fold_row(k, "reduce_max", count, lanes, term)
    return 1 / fold_row(k, "reduce_sum", count, lanes, power)


def _softmax(k: Kernel, x: Val, lanes: int) -> Callable[[Val, Val | None], Val]:
    scale = exponentiate(k, k.scratch, k["columns"], lanes, lambda i, m: (x + i).load(lanes, m))
    return lambda i, mask: (k.scratch + i).load(lanes) * scale


def _layer_norm(k: Kernel, x: Val, lanes: int) -> Callable[[Val, Val | None], Val]:
    """The variance is that of the centred values: mean(x^2) - mean(x)^2 would cancel."""

    def mean(term: Callable[[Val, Val | None], Val]) -> Val:
        total = fold_row(k, "reduce_sum", k["columns"], lanes, term)
        return total / k["columns"].convert("sitofp", F32)

    def square(i: Val, mask: Val | None) -> Val:
        centred = (x + i).load(lanes, mask) - centre
        return centred * centred

    centre = mean(lambda i, mask: (x + i).load(lanes, mask))
    scale = 1 / k.intrinsic("sqrt", mean(square) + k.real("epsilon"))
    return lambda i, mask: ((x + i).load(lanes, mask) - centre) * scale


NORMALISERS = {"softmax": _softmax, "layer_norm": _layer_norm}


@generator
def normalise(op: str, epilogue: Epilogue, lanes: int) -> Kernel:
    k = Kernel()
    with k.range(*k.share(k.task, k["tasks"], k["rows"])) as row:
        value = NORMALISERS[op](k, k.pointer("x") + row * k["x_row"], lanes)
        k.vectors(
            k["columns"],
            lanes,
            epilogue.ragged,
            lambda i, m: epilogue.write(k, value(i, m), 0, row, i, m),
        )
    return k


def normalisation(s: Schedule, region: Anchored) -> None:
    node, lanes = region.anchor, s.target.lanes
    columns = math.prod(node.output.shape[node.attrs["axis"] :])
    rows = node.output.size // columns
    x: Tensor = as_rows(s, s.tensor(node.operands[0]), (rows, columns))
    epilogue, finish = region.bind(s, lambda tensor: tensor.reshaped((1, rows, columns)), lanes)
    tasks = s.parts(rows * (80 + 8 * columns / lanes), rows)
    arguments = strided("x", x, "row") | finish
    arguments.update(rows=rows, epsilon=float(node.attrs.get("epsilon", 0)))
    kernel = normalise(node.op.name, epilogue, lanes)
    s.launch(node.op.name, kernel, tasks, columns + lanes, arguments)
