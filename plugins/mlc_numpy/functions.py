"""Writes a graph as a function that places its tensors and calls one kernel per step."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

import mlc
from mlc_ir import CORE_OPS, ELEMENTWISE, IMPURE, Array

from . import copying
from .anchors import anchor_for
from .module import Module, comments, dtype_text, indented
from .regions import RegionFunction, bounds, is_row_sum

VIEWS = {CORE_OPS[name] for name in ("reshape", "transpose", "slice", "broadcast")}


def can_emit(node: mlc.Node) -> bool:
    values = (*node.operands, *node.outputs)
    if not all(v.type.is_static and copying.is_plain(v.dtype) for v in values):
        return False
    if node.op.name == "scan":
        return _can_scan(node.attrs["body"])
    if node.op.decompose:
        return bool(anchor_for(node) or bounds(node))
    return node.op.name == "fused" or (IMPURE not in node.op.traits and copying.can_copy(node))


def _can_scan(body: mlc.Graph) -> bool:
    """Whether the body was lowered for fixed sizes, to nodes that can all be emitted."""
    values = (*body.inputs, *body.outputs.values())
    return all(value.type.is_static for value in values) and all(map(can_emit, body))


@dataclass
class Buffer:
    name: str
    type: mlc.Type
    first: int  # the steps between which it is alive
    last: int


@dataclass(frozen=True)
class Tensor:
    name: str
    layout: Array  # has its shape and strides, but no memory to read
    buffer: Buffer | None = None  # what it is, or is a view of, in the working memory


class Function:
    """The statements that compute a graph, between inputs and outputs that have names."""

    def __init__(
        self, module: Module, graph: mlc.Graph, inputs: Sequence[str], outputs: Sequence[str]
    ) -> None:
        self.module = module
        self.lines: list[str] = []
        self.steps: dict[str, mlc.Step] = {}  # by the name of the kernel
        self._fixed_views: list[str] = []  # of buffers, so a loop makes them only once
        self._buffers: list[Buffer] = []
        self._names = (f"v{i}" for i in itertools.count())
        pairs = zip(graph.inputs, inputs, strict=True)
        self._tensors = {value: Tensor(name, _layout(value)) for value, name in pairs}
        results = dict(zip(outputs, graph.outputs.values(), strict=True))
        self._outputs = {value: name for name, value in results.items()}
        for node in graph:
            (self._view if node.op in VIEWS else self._kernel)(node)
        for name, value in results.items():
            if self._read(value).name != name:
                self.lines.append(f"{name}[...] = {self._read(value).name}")
        self.placements, self.memory = self._place()

    def _read(self, value: mlc.Value) -> Tensor:
        if value.const is not None:
            return Tensor(self.module.weight(value.const), _layout(value))
        if buffer := self._tensors[value].buffer:
            buffer.last = len(self.steps)
        return self._tensors[value]

    def _reserve(self, type: mlc.Type) -> Buffer:
        self._buffers.append(Buffer(next(self._names), type, len(self.steps), len(self.steps)))
        return self._buffers[-1]

    def _write(self, value: mlc.Value) -> str:
        buffer = None if value in self._outputs else self._reserve(value.type)
        name = buffer.name if buffer else self._outputs[value]
        self._tensors[value] = Tensor(name, _layout(value), buffer)
        return name

    def _view(self, node: mlc.Node) -> None:
        x, result = self._read(node.operands[0]), node.output
        must_copy = node.op.name == "reshape" and not x.layout.flags.c_contiguous
        if must_copy or result in self._outputs:
            return self._kernel(node)
        assert node.op.evaluate
        layout = node.op.evaluate(x.layout, **node.attrs)
        self._tensors[result] = view = Tensor(next(self._names), layout, x.buffer)
        lines = self._fixed_views if x.buffer else self.lines
        lines.append("  ".join([f"{view.name} = {_viewed(node, x.name)}", *comments(node)]))

    def _kernel(self, node: mlc.Node) -> None:
        start = len(self.module.definitions)
        inputs = list(dict.fromkeys(v for v in node.operands if v.const is None))
        method, extra = "", []
        if node.op.name == "fused":
            inputs, body = node.operands, node.attrs["body"]
            region = RegionFunction(
                self.module, body.nodes, body.inputs, list(body.outputs.values())
            )
        elif (
            anchor_for(node)
            or is_row_sum(node)
            or (ELEMENTWISE in node.op.traits and len(node.outputs) == 1)
        ):
            region = RegionFunction(self.module, [node], inputs, node.outputs)
        else:
            region = None
        if region:
            name, method = region.define(), region.method
        elif node.op.name == "scan":
            inputs, (name, size) = [*node.operands], _define_scan(self.module, node)
            extra = [self._reserve(mlc.Type(np.uint8, (size,))).name]
        else:
            name = _define_call(self.module, node, inputs)
        arguments = [self._read(value).name for value in inputs]
        arguments += [*map(self._write, node.outputs), *extra]
        self.lines.append(f"{name}({', '.join(arguments)})")
        self.steps[name] = mlc.Step.of(node, method or "NumPy", self.module.source(start))

    def _place(self) -> tuple[list[str], int]:
        """Statements that name the buffers, and the bytes of `memory` that they cover."""
        lives = [(b.type.nbytes, b.first, b.last) for b in self._buffers]
        offsets, size = mlc.plan_buffers(lives)
        changes = [0] * (len(self.steps) + 2)
        for nbytes, first, last in lives:
            changes[first] += nbytes
            changes[last + 1] -= nbytes
        alive = zip(self.steps.items(), itertools.accumulate(changes), strict=False)
        self.steps = {name: replace(step, memory=memory) for (name, step), memory in alive}
        pairs = zip(self._buffers, offsets, strict=True)
        lines = [f"{b.name} = np.ndarray({spec(b.type)}, memory, {at})" for b, at in pairs]
        return lines + self._fixed_views, size


def define_graph(module: Module, graph: mlc.Graph, title: str, count: int) -> Function:
    """Add a function of `count` inputs that returns fresh outputs. Further inputs are in `P`."""
    inputs = [f"x{i}" for i in range(count)]
    prepared = [f"P[{i}]" for i in range(len(graph.inputs) - count)]
    outputs = {f"out{i}": value for i, value in enumerate(graph.outputs.values())}
    function = Function(module, graph, inputs + prepared, list(outputs))
    fresh = [f"{name} = np.empty({spec(value.type)})" for name, value in outputs.items()]
    body = [*fresh, *function.placements, *function.lines, f"return [{', '.join(outputs)}]"]
    head = [f"@with_memory({function.memory})", f"def {title}({', '.join(['memory', *inputs])}):"]
    module.definitions.append("\n".join(head + indented(body)))
    return function


def _define_call(module: Module, node: mlc.Node, inputs: Sequence[mlc.Value]) -> str:
    """A kernel that computes a node whole."""
    names = {value: f"x{i}" for i, value in enumerate(inputs)}
    outputs = [f"out{i}" for i in range(len(node.outputs))]
    operands = [(names.get(v) or module.weight(v.array)) if v else "None" for v in node.inputs]
    if node.op.name == "reshape":
        line = f"out0.reshape({operands[0]}.shape)[...] = {operands[0]}"
    elif node.op in VIEWS:
        line = f"out0[...] = {_viewed(node, operands[0])}"
    elif node.op.name == "concat":
        line = f"np.concatenate([{', '.join(operands)}], {node.attrs['axis']}, out=out0)"
    else:
        targets = ", ".join(f"{name}[...]" for name in outputs)
        line = f"{targets} = {copying.call(module, node, operands)}"
    parameters = [*names.values(), *outputs]
    return module.define(f"{node.op.name}_kernel", parameters, [*comments(node), line])


def _define_scan(module: Module, node: mlc.Node) -> tuple[str, int]:
    """A kernel that loops over a scan's body, and the working memory that it needs."""
    count, end = node.attrs["states"], node.attrs["states"] + node.attrs["sequences"]
    inputs = [f"x{i}" for i in range(len(node.operands))]
    outputs = [f"out{i}" for i in range(len(node.outputs))]
    states, nexts = ([f"{stem}{i}" for i in range(count)] for stem in ("state", "next"))
    rows = [f"{name}[i, ...]" for name in (*inputs[count:end], *outputs[count:])]
    reads, writes = [*states, *rows[: end - count], *inputs[end:]], [*nexts, *rows[end - count :]]
    step = Function(module, node.attrs["body"], reads, writes)
    lines = [*comments(node), *step.placements]
    lines += [f"state{i}, next{i} = x{i}.copy(), np.empty_like(out{i})" for i in range(count)]
    swaps = [f"state{i}, next{i} = next{i}, state{i}" for i in range(count)]
    lines += [f"for i in range(len(x{count})):", *indented([*step.lines, *swaps] or ["pass"])]
    lines += [f"out{i}[...] = state{i}" for i in range(count)]
    return module.define("scan_kernel", [*inputs, *outputs, "memory"], lines), step.memory


def _viewed(node: mlc.Node, x: str) -> str:
    attrs, shape = node.attrs, node.output.shape
    if node.op.name == "slice":
        start, stop = ("" if attrs[key] is None else attrs[key] for key in ("start", "stop"))
        cut = f"{start}:{stop}" + ("" if attrs["step"] == 1 else f":{attrs['step']}")
        return f"{x}[{':, ' * (attrs['axis'] % len(shape))}{cut}]"
    if node.op.name == "transpose":
        return f"{x}.transpose({attrs['perm']})"
    return (
        f"{x}.reshape({shape})" if node.op.name == "reshape" else f"np.broadcast_to({x}, {shape})"
    )


def _layout(value: mlc.Value) -> Array:
    return as_strided(np.empty(1, np.uint8), (value.size,), (1,)).reshape(value.shape)


def spec(type: mlc.Type) -> str:
    assert type.dtype is not None
    return f"{type.shape}, {dtype_text(type.dtype)}"
