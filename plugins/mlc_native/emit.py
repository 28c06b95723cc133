"""Turns a segment into launches, through the records of the hook `mlc_kernels`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from mlc import ELEMENTWISE, Context, Graph, MlcError, Node

from .codegen import formula
from .codegen.code import F32, Dtype
from .codegen.formula import KernelFor
from .codegen.short_floats import is_short
from .codegen.target import Target
from .kernels import elementwise, placement, reduce
from .kernels.epilogue import Anchored
from .planning import bands
from .planning.compiler import Compiler
from .planning.link import link
from .planning.schedule import Schedule
from .planning.tensor import Tensor
from .runtime.executable import NativeExecutable
from .runtime.pool import MAX_THREADS

MAY_READ_NOTHING = ("concat", "extend_cache")
TAKE_SHORT_FLOATS = ("cast", "gather", "reshape", "transpose", "slice", "concat", "fused")


def _takes(node: Node, dtype: Dtype) -> bool:
    """Floats of 16 bits are only moved and cast. From float64, a cast would round twice."""
    if dtype in formula.DTYPES:
        return True
    rounds_twice = node.op.name == "cast" and node.operands[0].dtype == "float64"
    return is_short(dtype) and node.op.name in TAKE_SHORT_FLOATS and not rounds_twice


def claims(node: Node, kernel_for: KernelFor) -> bool:
    # Empty tensors are left to the interpreter, so no kernel's loop is ever empty.
    values = [*node.outputs, *(node.operands if node.op.name not in MAY_READ_NOTHING else ())]
    if not all(_takes(node, value.dtype) and value.size for value in values):
        return False
    inner = (each for body in node.subgraphs for each in body if each.op.name != "fused")
    return kernel_for(node) is not None and all(claims(each, kernel_for) for each in inner)


def reduces_rows(node: Node, kernel_for: KernelFor) -> bool:
    """Whether it is a reduction, and no plugin has a kernel of its own for it."""
    kernel = kernel_for(node)
    return kernel is not None and kernel.emit is reduce.reduction


def _emit_node(s: Schedule, node: Node) -> None:
    nodes, results = [node], list(node.outputs)
    if node.op.name == "fused":
        body = node.attrs["body"]
        nodes, results = body.nodes, list(body.outputs.values())
        s.tensors.update(zip(body.inputs, map(s.tensor, node.operands), strict=True))
        pairs = zip(results, node.outputs, strict=True)
        s.wishes.update({inner: s.wishes[outer] for inner, outer in pairs if outer in s.wishes})
    first = nodes[0]
    kernel = s.kernel_for(first)
    assert kernel is not None
    if any(reduces_rows(each, s.kernel_for) for each in nodes):
        reduce.region(s, nodes, results)
    elif ELEMENTWISE in first.op.traits:
        elementwise.region(s, nodes, results)
    else:
        kernel.emit(s, Anchored(first, nodes[1:], results) if kernel.takes_epilogue else first)
    if not all(value in s.tensors for value in results):
        call = "region.bind" if kernel.takes_epilogue else "s.result"
        raise MlcError(f"the kernel for {first.op.name} gave its result no place: call {call}")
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


def compile_segment(
    graph: Graph, context: Context, target: Target, kernel_for: KernelFor
) -> NativeExecutable:
    values = [*graph.inputs, *graph.outputs.values()]
    # An input that nothing reads may be of any type, even a sequence.
    ports = [
        Tensor.new(v.dtype, v.shape, port) if v.uses else Tensor.new(F32, (), port)
        for port, v in enumerate(values)
    ]
    inputs, outputs = ports[: len(graph.inputs)], ports[len(graph.inputs) :]
    threads = min(context.options.threads, MAX_THREADS)
    with closing(Compiler(context, target, threads)) as compiler:
        s = Schedule(context, target, threads, kernel_for, compiler)
        emit_graph(s, graph, inputs, outputs)
        bands.fuse_bands(s)
        return link(s, inputs, outputs)
