"""Dynamic quantisation: one sweep finds a tensor's range, and a second turns it into bytes."""

from __future__ import annotations

from mlc import Node

from ...codegen.code import F32, I32, Val, Var
from ...codegen.kernel import Kernel, generator
from ...planning.schedule import Argument, Schedule
from ...planning.tensor import Tensor
from ..elementwise import as_rows
from .dots import U8, U32, at, recast
from .rounded import WHOLE

SLOT = 32  # words between two tasks' ranges
UNROLLED = 4


def _find_range(k: Kernel, x: Val, count: Val, lanes: int) -> None:
    """As signed integers, the largest bits are the largest float's; as unsigned, the least's."""
    size = UNROLLED * lanes
    high, low = Var(k.const(0, I32, size)), Var(k.const(1 << 31, U32, size))

    def widen(i: Val, mask: Val | None) -> None:
        bits = (at(x, I32) + i).load(size, mask)
        high.value = k.intrinsic("smax", high.value, bits)
        low.value = k.intrinsic("umax", low.value, recast(bits, U32))

    k.vectors(count, size, True, widen)
    for i, (how, bits) in enumerate({"smax": high.value, "umax": low.value}.items()):
        peak = k.call(f"llvm.vector.reduce.{how}.{bits.suffix}", k.const(0, I32), bits)
        (k.pointer("ranges", I32) + k.task * SLOT + i).store(peak)


def _rounded(x: Val) -> Val:
    return (x + 1.5 * 2**23).convert("bitcast", I32) - WHOLE


def _quantise(k: Kernel, x: Val, out: Val, count: Val, lanes: int) -> None:
    peaks = {"smax": Var(k.const(0, I32)), "umax": Var(k.const(0, I32))}
    with k.range(0, k["tasks"], empty=False) as task:
        for i, (how, peak) in enumerate(peaks.items()):
            peak.value = k.intrinsic(
                how, peak.value, (k.pointer("ranges", I32) + task * SLOT + i).load()
            )
    high, low = (peak.value.convert("bitcast", F32) for peak in peaks.values())
    scale = k.select(high.eq(low), 1, (high - low) / 255)

    def clipped(whole: Val) -> Val:
        return k.min(k.max(whole, 0), 255)

    zero = clipped(_rounded(-low / scale))
    with k.when(k.task.eq(0)):
        k.pointer("scale").store(scale)
        k.pointer("zero", U8).store(zero.convert("trunc", U8))

    def store(i: Val, size: int, mask: Val | None = None) -> None:
        whole = clipped(_rounded((x + i).load(size, mask) / scale) + zero)
        (out + i).store(whole.convert("trunc", U8), mask)

    most = count & -(UNROLLED * lanes)
    with k.range(0, most, UNROLLED * lanes) as index:
        store(index, UNROLLED * lanes)
    with k.range(most, count, lanes) as index:
        store(index, lanes, k.first(count - index, lanes))


@generator
def dynamic(lanes: int, finds: bool, applies: bool) -> Kernel:
    k = Kernel()
    first, last = (
        k.min(n * 64, k["size"]) for n in k.share(k.task, k["tasks"], (k["size"] + 63) >> 6)
    )
    x = k.pointer("x") + first
    if finds:
        _find_range(k, x, last - first, lanes)
    if applies:
        _quantise(k, x, k.pointer("out", U8) + first, last - first, lanes)
    return k


def dynamic_quantize(s: Schedule, node: Node) -> None:
    (x,), (out, scale, zero), lanes = node.operands, node.outputs, s.target.lanes
    is_one_row = x.rank < 2 or x.size == x.shape[-1]
    tasks = 1 if is_one_row else s.parts(x.size * 4 // lanes, s.threads)
    arguments: dict[str, Argument] = {
        "x": as_rows(s, s.tensor(x), (x.size,)),
        "out": s.result(out, lambda tensor: tensor.rows((x.size,))),
        **{"scale": s.result(scale), "zero": s.result(zero), "size": x.size, "tasks": tasks},
        "ranges": Tensor.new(I32, (s.threads, SLOT)),
    }
    for sweeps in [(True, True)] if is_one_row else [(True, False), (False, True)]:
        s.launch("dynamic quantisation", dynamic(lanes, *sweeps), tasks, 0, **arguments)
