"""Turns an ONNX model into a graph, node by node, in the file's order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, NodeProto, defs

from mlc import Context
from mlc_ir import Builder, Graph, MlcError, Op, Type, Value

from . import control
from .contrib import quantised_definition
from .functions import Key, check_depth, definition, domain_of, local_functions, with_arguments
from .source import Source, decode, decode_foreign, find_schema, move_to_inputs, with_defaults
from .table import BY_KIND, Form
from .tensors import TensorReader, read_dtype, read_type

OLDEST_OPSET = 7  # older models go through onnx's converter
DTYPE_ATTRS = {"to", "dtype", "output_dtype", "output_datatype", "precision"}
# What code raises on a model that makes no sense.
FAULTS = (MlcError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class BadNode(MlcError):
    """An error that already names its node."""


def read_model(source: Path | onnx.ModelProto, context: Context) -> Graph:
    path = source if isinstance(source, Path) else None
    try:
        model = _parse(source) if isinstance(source, Path) else source
        return _read(model, TensorReader(path, context.files), context.ops)
    except FAULTS as error:
        raise MlcError(f"{path or 'the model'}: {error}") from error


def _parse(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise MlcError("this ONNX file is truncated or damaged; fetch it again") from None


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(item): item.version for item in imports}


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnx import inliner, version_converter

    try:
        model = inliner.inline_local_functions(model) if model.functions else model
        return version_converter.convert_version(model, OLDEST_OPSET)
    except Exception as error:  # its C++ raises many kinds
        raise MlcError(f"onnx cannot convert it to opset {OLDEST_OPSET}: {error}") from error


def _read(model: onnx.ModelProto, tensors: TensorReader, ops: Mapping[str, Op]) -> Graph:
    if not model.graph.output or (not model.opset_import and model.ir_version >= 3):
        raise MlcError("it has no outputs or no opset: the file may be truncated")
    opset = _opsets(model.opset_import).get("", OLDEST_OPSET) if model.opset_import else 1
    if opset > defs.onnx_opset_version():
        raise MlcError(f"it uses opset {opset}; upgrade onnx and mlc, or export an older one")
    # Before IR version 4, every initializer had to be listed as an input.
    has_defaults = model.ir_version >= 4
    functions = local_functions(model)
    model = _upgraded(model) if opset < OLDEST_OPSET else model
    shared = _Shared(tensors, functions, {op.onnx: op for op in ops.values() if op.onnx})
    graph = Graph(str(model.graph.name), ops)
    scope = Scope(graph, shared, _opsets(model.opset_import))
    scope.declare(model.graph)
    for info in model.graph.input:
        default = scope.values.get(info.name)
        if default and not has_defaults:
            continue
        type = _type_of(info)
        if default:
            if not type.admits(default.type):
                raise MlcError(f"input {info.name!r} is {type}, but its default is {default.type}")
            graph.defaults[info.name] = scope.values.pop(info.name).array
        elif type.dtype is None:
            raise MlcError(f"input {info.name!r} has no data type")
        scope.define(info.name, graph.add_input(info.name, type))
    scope.read_nodes(model.graph.node)
    graph.set_outputs({info.name: scope.find(info.name) for info in model.graph.output})
    outputs = {info.name: scope.declared_type(info.name).shape for info in model.graph.output}
    graph.attrs["onnx"] = {"opsets": dict(scope.opsets), "shapes": outputs}
    return graph


def _type_of(info: onnx.ValueInfoProto) -> Type:
    try:
        return read_type(info.type)
    except MlcError as error:
        raise MlcError(f"input {info.name!r}: {error}") from error


@dataclass
class _Shared:
    """What all scopes of one model have in common."""

    tensors: TensorReader
    functions: dict[Key, onnx.FunctionProto]
    custom: dict[str, Op]
    names: set[str] = field(default_factory=set)  # of the nodes so far


@dataclass
class Scope:
    """The names of one graph or one function call."""

    graph: Graph
    shared: _Shared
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
            raise MlcError(f"the tensor {name!r} is read before it is defined")
        return (outer := self.outer.find(name)) and self.capture(outer)

    def capture(self, outer: Value) -> Value:
        if outer.const is not None:
            return self.graph.constant(outer.const, outer.name)
        if outer not in self.captures:
            type = control.shapeless(outer.type) if self.vague else outer.type
            self.captures[outer] = self.graph.add_input(outer.name, type)
        return self.captures[outer]

    def subgraph(self, proto: onnx.GraphProto, types: Sequence[Type]) -> Scope:
        """Read a branch or a body. One that does not fit the shapes around it may never run."""
        try:
            return self._subgraph(proto, types, self.vague)
        except BadNode:
            if self.vague:
                raise
            return self._subgraph(proto, [control.shapeless(type) for type in types], vague=True)

    def _subgraph(self, proto: onnx.GraphProto, types: Sequence[Type], vague: bool) -> Scope:
        scope = self.nested(graph=Graph(str(proto.name), self.graph.ops), outer=self, vague=vague)
        scope.declare(proto)
        inputs = [info for info in proto.input if info.name not in scope.values]
        if len(inputs) != len(types):
            raise MlcError(f"its subgraph takes {len(inputs)} inputs, not {len(types)}")
        for info, type in zip(inputs, types, strict=True):
            scope.define(info.name, scope.graph.add_input("", type))
        scope.read_nodes(proto.node)
        scope.graph.set_outputs([scope.find(info.name) for info in proto.output])
        return scope

    def read_nodes(self, nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            name = self.owner or self._name(node)
            self.op.name, self.op.sources, self.graph.cursor = name, (name,), self.op
            try:
                results = self._read_node(node, name)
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

    def _read_node(self, node: NodeProto, name: str) -> Sequence[Value]:
        domain, kind = domain_of(node), node.op_type
        inputs = [self.find(item) if item else None for item in node.input]
        node = with_arguments(node, self.arguments)
        opset = self.opsets.get(domain, 1)
        schema = find_schema(kind, opset, domain)
        form = BY_KIND.get(kind) if schema and not domain else None
        custom = self.shared.custom.get(f"{domain}.{kind}" if domain else kind)
        if custom := custom or self.shared.custom.get(f"{domain or 'ai.onnx'}.{kind}"):
            attrs = {attr.name: decode(attr, self.shared.tensors) for attr in node.attribute}
            return self.op.emit(custom, inputs, attrs)
        if function := self.shared.functions.get((domain, kind, node.overload)):
            given = {attr.name: attr for attr in (*function.attribute_proto, *node.attribute)}
            return self._call(function, inputs, given, prefix=f"{name}/")
        if function := quantised_definition(node):
            return self._defined_call(function, inputs, {}, name, node.output)
        if schema is None:
            return self._opaque(node, inputs)
        given = with_defaults(node, schema)
        if form:
            attrs = {key: decode(attr, self.shared.tensors) for key, attr in given.items()}
            attrs |= {key: read_dtype(attrs[key]) for key in DTYPE_ATTRS & attrs.keys()}
            source = Source(kind, form.op, opset, list(inputs), attrs, list(node.output))
            if kind in control.READERS:
                return control.READERS[kind](self, source)
            if (results := _emit(self.op, form, source)) is not NotImplemented:
                return [results] if isinstance(results, Value) else results
        if function := definition(node, schema, opset, inputs):
            return self._defined_call(function, inputs, given, name, node.output)
        return self._opaque(node, inputs)

    def _call(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[Value | None],
        arguments: Mapping[str, AttributeProto],
        **changes: Any,
    ) -> list[Any]:
        opsets = {**self.opsets, **_opsets(function.opset_import)}
        scope = self.nested(outer=None, opsets=opsets, arguments=arguments, **changes)
        scope.values = dict.fromkeys(function.input) | dict(
            zip(function.input, inputs, strict=False)
        )
        scope.read_nodes(function.node)
        results = [scope.values.get(name) for name in function.output]
        for value in results:
            if value and value.producer and value not in inputs:
                value.name = ""  # the caller names it
        return results

    def _defined_call(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[Value | None],
        arguments: Mapping[str, AttributeProto],
        name: str,
        outputs: Sequence[str],
    ) -> list[Any]:
        """One node, which holds the body that ONNX gives a standard operator."""
        inner = self.nested(graph=Graph(function.name, self.graph.ops), owner=name)
        results = inner._call(function, [v and inner.capture(v) for v in inputs], arguments)
        inner.graph.set_outputs([v for v, wanted in zip(results, outputs, strict=False) if wanted])
        called = iter(self.op.emit("call", list(inner.captures), {"body": inner.graph}))
        return [next(called) if wanted else None for wanted in outputs]

    def _opaque(self, node: NodeProto, inputs: list[Any]) -> list[Value]:
        fields = {str(a.name): decode_foreign(a, self.shared.tensors) for a in node.attribute}
        attrs = {"kind": str(node.op_type), "domain": domain_of(node), "fields": fields}
        types = [self.declared_type(output) for output in node.output]
        return self.op.emit("opaque", inputs, attrs, types)


def _emit(op: Builder, form: Form, node: Source) -> Any:
    move_to_inputs(node, op.const)
    if form.read and (results := form.read(op, node)) is not None:
        return results
    target, attrs = op.lookup(node.op), {}
    for key, value in node.attrs.items():
        if name := form.renamed.get(key, key):
            attrs[name] = bool(value) if isinstance(target.attrs.get(name), bool) else value
    if form.settles and target.decompose:
        attrs = target.bind(len(node.inputs), attrs)
        if results := op.expand(target, node.inputs, attrs):
            return op.identity(*results) if results[0] is node.inputs[0] else results
    return op.emit(target, node.inputs, attrs)
