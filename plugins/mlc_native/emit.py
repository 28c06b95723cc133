"""Which nodes the native backend claims, and what it launches for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mlc import ELEMENTWISE, Context, Graph, Node

from .codegen import formula
from .codegen.code import F32, I32, I64
from .codegen.target import Target
from .kernels import caches, elementwise, numbers, placement, reduce, take
from .kernels.epilogue import Anchored
from .kernels.products import attention, matmul
from .kernels.quantised import dynamic, integer, packed
from .kernels.quantised.dots import U8
from .kernels.windows import conv, depthwise
from .planning import bands
from .planning.link import link
from .planning.schedule import Schedule
from .planning.tensor import Tensor
from .runtime.executable import NativeExecutable
from .runtime.pool import MAX_THREADS

MAY_READ_NOTHING = ("concat", "extend_cache")
MAX_LINE = 1 << 30  # floats in one line of an image, which kernels index with 32 bits
# A scan is written out in the step table, and keeps every round's state. Python drives larger ones.
MAX_UNROLLED, MAX_HISTORY = 1 << 18, 1 << 29

WITH_EPILOGUE: dict[str, Callable[[Schedule, Anchored], None]] = {
    "matmul": matmul.matmul,
    "matmul_integer": integer.matmul_integer,
    "packed_matmul": packed.packed_matmul,
    "convolve": conv.convolve,
    "pool": depthwise.pool,
    **dict.fromkeys(reduce.NORMALISERS, reduce.normalisation),
}
FOR_FLOATS: dict[str, Callable[[Schedule, Node], None]] = {
    "attention": attention.attention,
    "dynamic_quantize_linear": dynamic.dynamic_quantize,
    "resample": take.gather,
    "extend_cache": caches.extend_cache,
}
FOR_ANY_DTYPE: dict[str, Callable[[Schedule, Node], None]] = {
    "transpose": placement.view(Tensor.transposed),
    "slice": placement.view(Tensor.sliced),
    "reshape": placement.reshape,
    "broadcast": placement.broadcast,
    "concat": placement.concat,
    "pad": placement.pad,
    "gather": take.gather,
    "sizes": numbers.sizes,
    "arange": numbers.arange,
    **dict.fromkeys(reduce.KINDS, reduce.reduction),
    "store": caches.store,
    "scan": lambda s, node: placement.scan(s, node, lambda *args: emit_graph(s, *args)),
}
RESULTS = {"matmul_integer": I32, "dynamic_quantize_linear": U8}  # where they are not floats


def _has_plain_window(node: Node) -> bool:
    x = node.operands[0]
    return x.rank in (3, 4) and x.shape[-1] * x.shape[-2] < MAX_LINE


def _has_simple_borders(node: Node) -> bool:
    """Whether no border is so wide that it reflects or wraps twice."""
    sizes = zip(node.operands[0].shape, node.attrs["pads"], strict=True)
    return node.attrs["mode"] in ("constant", "edge") or all(
        m < n for n, p in sizes for m in p if m
    )


def _has_native_body(node: Node) -> bool:
    body = node.attrs["body"]
    if not all(v.type.is_static and v.dtype in formula.DTYPES and v.size for v in body.values()):
        return False
    states = node.attrs["states"]
    rounds = node.operands[states].shape[0]
    history = rounds * sum(value.type.nbytes for value in node.operands[:states])
    if rounds * len(body.nodes) > MAX_UNROLLED or history > MAX_HISTORY:
        return False
    return all(n.op.name == "fused" or (n.op.name != "scan" and claims(n)) for n in body)


CONDITIONS: dict[str, Callable[[Node], Any]] = {
    "convolve": lambda n: n.operands[1].const is not None and _has_plain_window(n),
    "pool": lambda n: _has_plain_window(n) and n.attrs["kernel"][-1] <= depthwise.MAX_WIDTH,
    "softmax": lambda n: n.attrs["axis"] in (-1, n.output.rank - 1),
    "layer_norm": lambda n: len(n.inputs) == 1,
    "resample": lambda n: n.operands[1].shape[1] <= take.MAX_TAPS,
    "matmul_integer": integer.is_plain,
    "packed_matmul": packed.has_whole_chunks,
    "dynamic_quantize_linear": lambda n: n.operands[0].dtype == F32,
    "attention": lambda n: all(value.rank >= 2 for value in n.operands[:3]),
    "extend_cache": lambda n: n.operands[2].rank == 1,
    "arange": lambda n: all(value.dtype == n.output.dtype for value in n.operands),
    **dict.fromkeys(reduce.KINDS, lambda n: n.output.dtype in (F32, I32, I64)),
    "pad": _has_simple_borders,
    "scan": _has_native_body,
}


def claims(node: Node) -> bool:
    name = node.op.name
    # Empty tensors are left to the interpreter, so no kernel's loop is ever empty.
    values = [*node.outputs, *(node.operands if name not in MAY_READ_NOTHING else ())]
    if not all(value.dtype in formula.DTYPES and value.size for value in values):
        return False
    if ELEMENTWISE in node.op.traits:
        return formula.has_code(node)
    is_float = name in WITH_EPILOGUE or name in FOR_FLOATS
    known = node.output.dtype == RESULTS.get(name, F32) if is_float else name in FOR_ANY_DTYPE
    return known and (name not in CONDITIONS or bool(CONDITIONS[name](node)))


def _emit_node(s: Schedule, node: Node) -> None:
    nodes, results = [node], list(node.outputs)
    if node.op.name == "fused":
        body = node.attrs["body"]
        nodes, results = body.nodes, list(body.outputs.values())
        s.tensors.update(zip(body.inputs, map(s.tensor, node.operands), strict=True))
        pairs = zip(results, node.outputs, strict=True)
        s.wishes.update({inner: s.wishes[outer] for inner, outer in pairs if outer in s.wishes})
    first = nodes[0]
    if ELEMENTWISE in first.op.traits:
        elementwise.region(s, nodes, results)
    elif first.op.name in WITH_EPILOGUE:
        WITH_EPILOGUE[first.op.name](s, Anchored(first, nodes[1:], results))
    else:
        (FOR_FLOATS | FOR_ANY_DTYPE)[first.op.name](s, first)
    s.tensors.update(zip(node.outputs, map(s.tensor, results), strict=True))


def emit_graph(
    s: Schedule, graph: Graph, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    outer = s.nodes
    s.tensors.update(zip(graph.inputs, inputs, strict=True))
    placement.wish(s, graph, outputs)
    for node in graph:
        s.nodes = [node]
        _emit_node(s, node)
    for value, tensor in zip(graph.outputs.values(), outputs, strict=True):
        s.nodes = [value.producer] if value.producer else outer
        elementwise.copy(s, s.tensor(value), tensor)


def compile_segment(graph: Graph, context: Context, target: Target) -> NativeExecutable:
    s = Schedule(context, target, min(context.options.threads, MAX_THREADS))
    values = [*graph.inputs, *graph.outputs.values()]
    # An input that nothing reads may be of any type, even a sequence.
    ports = [
        Tensor.new(v.dtype, v.shape, port) if v.uses else Tensor.new(F32, (), port)
        for port, v in enumerate(values)
    ]
    inputs, outputs = ports[: len(graph.inputs)], ports[len(graph.inputs) :]
    emit_graph(s, graph, inputs, outputs)
    bands.fuse_bands(s)
    return link(s, inputs, outputs)
