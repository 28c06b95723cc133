"""Turns an ONNX model into a graph, node by node, in the file's order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, NodeProto, defs

from mlc import Context
from mlc_ir import Builder, Graph, MlcError, Op, Type, Value

from . import control
from .contrib import quantised_definition
from .functions import definition, domain_of, local_functions, with_arguments
from .scope import FAULTS, Scope, Shared
from .source import Source, decode, decode_foreign, find_schema, move_to_inputs, with_defaults
from .table import BY_KIND, Form
from .tensors import TensorReader, read_dtype, read_type

OLDEST_OPSET = 7  # older models go through onnx's converter
DTYPE_ATTRS = {"to", "dtype", "output_dtype", "output_datatype", "precision"}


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
    custom = {op.onnx: op for op in ops.values() if op.onnx}
    shared = Shared(tensors, functions, custom, _read_node)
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


def _read_node(scope: Scope, node: NodeProto, name: str) -> Sequence[Value]:
    domain, kind = domain_of(node), node.op_type
    inputs = [scope.find(item) if item else None for item in node.input]
    node = with_arguments(node, scope.arguments)
    opset = scope.opsets.get(domain, 1)
    schema = find_schema(kind, opset, domain)
    form = BY_KIND.get(kind) if schema and not domain else None
    custom = scope.shared.custom.get(f"{domain}.{kind}" if domain else kind)
    if custom := custom or scope.shared.custom.get(f"{domain or 'ai.onnx'}.{kind}"):
        attrs = {attr.name: decode(attr, scope.shared.tensors) for attr in node.attribute}
        return scope.op.emit(custom, inputs, attrs)
    if function := scope.shared.functions.get((domain, kind, node.overload)):
        given = {attr.name: attr for attr in (*function.attribute_proto, *node.attribute)}
        return _call(scope, function, inputs, given, prefix=f"{name}/")
    if function := quantised_definition(node):
        return _defined_call(scope, function, inputs, {}, name, node.output)
    if schema is None:
        return _opaque(scope, node, inputs)
    given = with_defaults(node, schema)
    if form:
        attrs = {key: decode(attr, scope.shared.tensors) for key, attr in given.items()}
        attrs |= {key: read_dtype(attrs[key]) for key in DTYPE_ATTRS & attrs.keys()}
        source = Source(kind, form.op, opset, list(inputs), attrs, list(node.output))
        if kind in control.READERS:
            return control.READERS[kind](scope, source)
        if (results := _emit(scope.op, form, source)) is not NotImplemented:
            return [results] if isinstance(results, Value) else results
    if function := definition(node, schema, opset, inputs):
        return _defined_call(scope, function, inputs, given, name, node.output)
    return _opaque(scope, node, inputs)


def _call(
    scope: Scope,
    function: onnx.FunctionProto,
    inputs: Sequence[Value | None],
    arguments: Mapping[str, AttributeProto],
    **changes: Any,
) -> list[Any]:
    opsets = {**scope.opsets, **_opsets(function.opset_import)}
    inner = scope.nested(outer=None, opsets=opsets, arguments=arguments, **changes)
    inner.values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
    inner.read_nodes(function.node)
    results = [inner.values.get(name) for name in function.output]
    for value in results:
        if value and value.producer and value not in inputs:
            value.name = ""  # the caller names it
    return results


def _defined_call(
    scope: Scope,
    function: onnx.FunctionProto,
    inputs: Sequence[Value | None],
    arguments: Mapping[str, AttributeProto],
    name: str,
    outputs: Sequence[str],
) -> list[Any]:
    """One node, which holds the body that ONNX gives a standard operator."""
    inner = scope.nested(graph=Graph(function.name, scope.graph.ops), owner=name)
    results = _call(inner, function, [v and inner.capture(v) for v in inputs], arguments)
    inner.graph.set_outputs([v for v, wanted in zip(results, outputs, strict=False) if wanted])
    called = iter(scope.op.emit("call", list(inner.captures), {"body": inner.graph}))
    return [next(called) if wanted else None for wanted in outputs]


def _opaque(scope: Scope, node: NodeProto, inputs: list[Any]) -> list[Value]:
    fields = {str(a.name): decode_foreign(a, scope.shared.tensors) for a in node.attribute}
    attrs = {"kind": str(node.op_type), "domain": domain_of(node), "fields": fields}
    types = [scope.declared_type(output) for output in node.output]
    return scope.op.emit("opaque", inputs, attrs, types)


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
