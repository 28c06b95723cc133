"""The names of a graph, a subgraph or a function call, as its nodes are read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import AttributeProto, NodeProto

from mlc_ir import Graph, MlcError, Op, Type, Value

from .functions import Key, check_depth
from .order import in_order
from .tensors import TensorReader, read_type

# What code raises on a model that makes no sense.
FAULTS = (MlcError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class BadNode(MlcError):
    """An error that already names its node."""


def shapeless(type: Type) -> Type:
    return Type(type.dtype, None, type.container)


@dataclass
class Shared:
    """What all scopes of one model have in common."""

    tensors: TensorReader
    functions: dict[Key, onnx.FunctionProto]
    custom: dict[str, Op]
    read_node: Callable[[Scope, NodeProto, str], Sequence[Value]]
    names: set[str] = field(default_factory=set)  # of the nodes so far


@dataclass
class Scope:
    """The names of one graph or one function call."""

    graph: Graph
    shared: Shared
    opsets: Mapping[str, int]
    outer: Scope | None = None  # where a subgraph finds the names that it does not define
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)  # of a function call
    prefix: str = ""  # of the names in a function call
    owner: str = ""  # the standard operator whose definition this is
    depth: int = 0
    vague: bool = False  # whether captured values lose their shapes
    values: dict[str, Any] = field(default_factory=dict)
    declared: dict[str, onnx.TypeProto] = field(default_factory=dict)
    captures: dict[Value, Value] = field(default_factory=dict)  # outer value -> our input

    def __post_init__(self) -> None:
        check_depth(self.depth)
        self.op = self.graph.builder()

    def nested(self, **changes: Any) -> Scope:
        return replace(self, depth=self.depth + 1, values={}, declared={}, captures={}, **changes)

    def declare(self, proto: onnx.GraphProto) -> None:
        self.declared = {info.name: info.type for info in (*proto.value_info, *proto.output)}
        tensors: dict[str, Any] = {tensor.name: tensor for tensor in proto.initializer}
        tensors |= {sparse.values.name: sparse for sparse in proto.sparse_initializer}
        for name, tensor in tensors.items():
            self.define(name, self.graph.constant(self.shared.tensors.read(tensor)))

    def declared_type(self, name: str) -> Type:
        try:
            return read_type(self.declared[name])
        except (KeyError, MlcError):
            return Type()

    def define(self, name: str, value: Value) -> None:
        if not isinstance(name, str) or name in self.values:
            raise MlcError(f"the tensor {name!r} is defined twice, or its name is not text")
        self.values[name] = value
        value.name = value.name or ("" if self.owner else self.prefix + name)

    def find(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        if self.outer is None:
            raise MlcError(f"the tensor {name!r} is read, but never defined")
        return (outer := self.outer.find(name)) and self.capture(outer)

    def capture(self, outer: Value) -> Value:
        if outer.const is not None:
            return self.graph.constant(outer.const, outer.name)
        if outer not in self.captures:
            type = shapeless(outer.type) if self.vague else outer.type
            self.captures[outer] = self.graph.add_input(outer.name, type)
        return self.captures[outer]

    def subgraph(self, proto: onnx.GraphProto, types: Sequence[Type], counters: int = 0) -> Scope:
        """Read a branch or a body. One that does not fit the shapes around it may never run."""
        try:
            return self._subgraph(proto, types, counters, self.vague)
        except BadNode:
            if self.vague:
                raise
            return self._subgraph(proto, [shapeless(type) for type in types], counters, vague=True)

    def _subgraph(
        self, proto: onnx.GraphProto, types: Sequence[Type], counters: int, vague: bool
    ) -> Scope:
        scope = self.nested(graph=Graph(str(proto.name), self.graph.ops), outer=self, vague=vague)
        scope.declare(proto)
        inputs = [info for info in proto.input if info.name not in scope.values]
        if len(inputs) != len(types):
            raise MlcError(f"its subgraph takes {len(inputs)} inputs, not {len(types)}")
        for index, (info, type) in enumerate(zip(inputs, types, strict=True)):
            value = scope.graph.add_input("", type)
            # As in ONNX Runtime, a body that declares its counter or condition as [1] gets that.
            if index < counters and info.type.tensor_type.shape.dim:
                value = scope.op.reshape(value, shape=(1,))
            scope.define(info.name, value)
        scope.read_nodes(proto.node)
        scope.graph.set_outputs([scope.find(info.name) for info in proto.output])
        return scope

    def read_nodes(self, nodes: Sequence[NodeProto]) -> None:
        for node in in_order(nodes):
            name = self.owner or self._name(node)
            self.op.name, self.op.sources, self.graph.cursor = name, (name,), self.op
            try:
                results = self.shared.read_node(self, node, name)
                if any(node.output[len(results) :]):
                    raise MlcError(f"it cannot give {len(node.output)} outputs")
                for output, value in zip(node.output, results, strict=False):
                    if output:
                        self.define(output, value)
            except BadNode:
                raise
            except FAULTS as error:
                reason = getattr(error, "reason", "") or error
                raise BadNode(f"node {name!r} ({node.op_type}): {reason}") from error

    def _name(self, node: NodeProto) -> str:
        """The node's name, made unique: reports tell nodes apart by it."""
        name = stem = f"{self.prefix}{node.name or f'{node.op_type}_{len(self.shared.names)}'}"
        if name in self.shared.names:
            name = f"{stem}_{len(self.shared.names)}"
        self.shared.names.add(name)
        return name
