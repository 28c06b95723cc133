"""The built-in kernels: for each op, what emits it and which nodes it claims."""

from __future__ import annotations

from collections.abc import Callable

from mlc import Node, OpKernel
from mlc_ir import CORE_OPS

from .codegen import formula
from .codegen.code import F32, I32, I64, Dtype
from .emit import emit_graph
from .kernels import caches, indexed, noise, numbers, ordered, placement, reduce, take
from .kernels.products import attention, matmul
from .kernels.quantised import convolution, dynamic, integer, packed
from .kernels.quantised.dots import I8, U8
from .kernels.windows import conv, depthwise
from .planning.tensor import Tensor

MAX_LINE = 1 << 30  # floats in one line of an image, which kernels index with 32 bits
# A scan is written out in the step table, and keeps every round's state. Python drives larger ones.
MAX_UNROLLED, MAX_HISTORY = 1 << 18, 1 << 29

Claim = Callable[[Node], object]


def _gives(dtypes: tuple[Dtype, ...], *conditions: Claim) -> Claim:
    return lambda node: node.output.dtype in dtypes and all(holds(node) for holds in conditions)


def _floats(*conditions: Claim) -> Claim:
    return _gives((F32,), *conditions)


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
    return all(inner.op.name != "scan" for inner in body)


def _anchor(op: str, emit: Callable[..., None], claims: Claim) -> OpKernel:
    return OpKernel(op, emit, claims, takes_epilogue=True)


KERNELS = [
    # Elementwise ops, whose `emit` is vector code for regions and epilogues.
    *(OpKernel(op, code, formula.has_code) for op, code in formula.CODE.items() if op in CORE_OPS),
    # Kernels that take an epilogue.
    _anchor("matmul", matmul.matmul, _floats()),
    _anchor("matmul_integer", integer.matmul_integer, _gives((I32,), integer.is_plain)),
    _anchor("packed_matmul", packed.packed_matmul, _floats(packed.has_whole_chunks)),
    _anchor("convolve", conv.convolve, _floats(_has_plain_window)),
    _anchor(
        "convolve_integer",
        convolution.convolve_integer,
        _gives((I32,), convolution.is_plain, _has_plain_window),
    ),
    _anchor("pool", conv.pool, _gives((F32, I8, U8), _has_plain_window, depthwise.can_pool)),
    # Other arithmetic.
    *(
        OpKernel(name, attention.attention, _floats(attention.has_planes))
        for name in ("attention", "attention_where")
    ),
    OpKernel(
        "dynamic_quantize_linear",
        dynamic.dynamic_quantize,
        _gives((U8,), lambda n: n.operands[0].dtype == F32),
    ),
    OpKernel("resample", take.gather, _floats(lambda n: n.operands[1].shape[1] <= take.MAX_TAPS)),
    *(OpKernel(op, reduce.reduction, _gives((F32, I32, I64))) for op in reduce.KINDS),
    *(OpKernel(op, ordered.running_totals, ordered.has_axis) for op in ordered.TOTALS),
    OpKernel("top_k", ordered.top_k),
    OpKernel("random_normal_like", noise.random_like, _floats(noise.is_unseeded)),
    OpKernel("random_uniform_like", noise.random_like, _floats(noise.is_unseeded)),
    OpKernel("sizes", numbers.sizes),
    OpKernel(
        "arange", numbers.arange, lambda n: all(v.dtype == n.output.dtype for v in n.operands)
    ),
    # Views, copies and loops.
    OpKernel("transpose", placement.view(Tensor.transposed)),
    OpKernel("slice", placement.view(Tensor.sliced)),
    OpKernel("reshape", placement.reshape),
    OpKernel("broadcast", placement.broadcast),
    OpKernel("concat", placement.concat),
    OpKernel("pad", placement.pad, _has_simple_borders),
    OpKernel("gather", take.gather),
    OpKernel("gather_elements", indexed.elements, indexed.has_elements),
    OpKernel("scatter_elements", indexed.elements, indexed.has_elements),
    OpKernel("gather_nd", indexed.slices, indexed.has_slices),
    OpKernel("scatter_nd", indexed.slices, indexed.has_slices),
    OpKernel("extend_cache", caches.extend_cache, _floats(lambda n: n.operands[2].rank == 1)),
    OpKernel("store", caches.store),
    OpKernel(
        "scan",
        lambda s, node: placement.scan(s, node, lambda *args: emit_graph(s, *args)),
        _has_native_body,
    ),
]
