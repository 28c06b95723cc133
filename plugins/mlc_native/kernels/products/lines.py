"""A few rows times the transpose of a computed matrix, which is read once, where it lies."""

from __future__ import annotations

from mlc_ir import typical

from ...codegen.code import F32, Val, Var, bundle
from ...codegen.kernel import Kernel, generator
from ...planning.schedule import Schedule, ceil_div, is_ragged, strided
from ...planning.tensor import Tensor
from ..epilogue import Anchored, Epilogue, View

MAX_ROWS = 32  # with more, a transposed copy pays
MIN_VECTORS = 4  # in the depth, beside which adding up the lanes costs little


@generator
def dots(epilogue: Epilogue, lanes: int, ragged: bool) -> Kernel:
    """An item is one vector of columns, each of which is a line of `b`."""
    k = Kernel()

    def add(d: Val, mask: Val | None) -> None:
        sums.value = k.fma((lines + d).load(lanes, mask), (a + d).load(lanes, mask), sums.value)

    with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
        batch, left = item // k["blocks"], item % k["blocks"] * lanes
        numbers = bundle(k.min(left + i, k["columns"] - 1) for i in range(lanes))
        lines = k.pointer("b") + batch * k["b_batch"] + numbers * k["b_line"]
        with k.range(0, k["rows"], empty=False) as row:
            a = k.pointer("a") + batch * k["a_batch"] + row * k["a_row"]
            sums = Var(bundle([k.const(0, F32, lanes)] * lanes))
            k.vectors(k["depth"], lanes, ragged, add)
            value, room = k.lane_sums([*sums.value]), k["columns"] - left
            with k.when(room >= lanes):
                epilogue.write(k, value, batch, row, left, None)
            if epilogue.ragged:
                with k.when(room < lanes):
                    epilogue.write(k, value, batch, row, left, k.first(room, lanes))
    return k


def suits(s: Schedule, a: Tensor, b: Tensor) -> bool:
    is_deep = typical(a.shape[2]) >= MIN_VECTORS * s.target.lanes
    return is_deep and b.has_rows and a.shape[1] <= MAX_ROWS


def launch(s: Schedule, region: Anchored, view: View, a: Tensor, b: Tensor) -> None:
    """`a` is [batch, rows, depth], and `b` is [batch, columns, depth]."""
    (batches, rows, depth), lanes = a.shape, s.target.lanes
    epilogue, finish = region.bind(s, view, lanes)
    blocks = ceil_div(b.shape[1], lanes)
    tasks = s.parts(batches * blocks * rows * (depth + 4 * lanes), batches * blocks)
    sizes = {"items": batches * blocks, "blocks": blocks, "rows": rows, "depth": depth}
    tensors = strided("a", a, "batch", "row") | strided("b", b, "batch", "line")
    kernel = dots(epilogue, lanes, is_ragged(depth, lanes))
    s.launch("matmul", kernel, tasks, 0, finish, sizes, tensors)
