"""Turns an ONNX model into a graph, node by node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, NodeProto, defs

from mlc import Context
from mlc_ir import Graph, MlcError, Op, Type, Value

from . import contrib, control, legacy
from .functions import definition, domain_of, local_functions, with_arguments
from .scope import FAULTS, Scope, Shared
from .skim import skim
from .source import Source, decode, decode_foreign, find_schema, with_defaults
from .table import BY_KIND
from .tensors import TensorReader, read_dtype, read_type

DTYPE_ATTRS = {"to", "dtype", "output_dtype", "output_datatype", "precision"}


def read_model(source: Path | onnx.ModelProto, context: Context) -> Graph:
    path = source if isinstance(source, Path) else None
    try:
        with path.open("rb") if path else nullcontext() as file:
            model: Any = parse(skim(file)) if file else source
            tensors = TensorReader(path, file, context.cache.shelf().read, context.files)
            return _read(model, tensors, context.ops)
    except FAULTS as error:
        raise MlcError(f"{path or 'the model'}: {error}") from error


def parse(data: bytes) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(data)
    except DecodeError:
        raise MlcError("this ONNX file is truncated or damaged; fetch it again") from None


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(item): item.version for item in imports}


def _read(model: onnx.ModelProto, tensors: TensorReader, ops: Mapping[str, Op]) -> Graph:
    if not model.graph.output or (not model.opset_import and model.ir_version >= 3):
        raise MlcError("it has no outputs or no opset: the file may be truncated")
    opset = _opsets(model.opset_import).get("", 1)
    if opset > defs.onnx_opset_version():
        raise MlcError(f"it uses opset {opset}; upgrade onnx and mlc, or export an older one")
    # Before IR version 4, every initializer had to be listed as an input.
    has_defaults = model.ir_version >= 4
    # Another plugin's op for an operator comes last, and so takes the place of ours.
    ranked = sorted(ops.values(), key=lambda op: not contrib.is_ours(op))
    custom = {op.onnx: op for op in ranked if op.onnx}
    shared = Shared(tensors, local_functions(model), custom, _read_node)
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
    if about := _about(model):
        graph.attrs["onnx"]["about"] = about
    return graph


def _about(model: onnx.ModelProto) -> dict[str, Any]:
    """The model's metadata, in which programs keep such things as an alphabet."""
    about = {
        "graph_description": str(model.graph.doc_string),
        "description": str(model.doc_string),
        "producer_name": str(model.producer_name),
        "domain": str(model.domain),
        "version": model.model_version,
        "custom_metadata_map": {str(item.key): str(item.value) for item in model.metadata_props},
    }
    return {key: value for key, value in about.items() if value}


def _type_of(info: onnx.ValueInfoProto) -> Type:
    try:
        return read_type(info.type)
    except MlcError as error:
        raise MlcError(f"input {info.name!r}: {error}") from error


def _read_node(scope: Scope, node: NodeProto, name: str) -> Sequence[Value]:
    domain, kind = domain_of(node), node.op_type
    inputs = [scope.find(item) if item else None for item in node.input]
    node = with_arguments(node, scope.arguments)
    custom = scope.shared.custom.get(f"{domain}.{kind}" if domain else kind)
    if custom := custom or scope.shared.custom.get(f"{domain or 'ai.onnx'}.{kind}"):
        return scope.op.emit(custom, inputs, _attrs(scope, node))
    if function := scope.shared.functions.get((domain, kind, node.overload)):
        given = {attr.name: attr for attr in (*function.attribute_proto, *node.attribute)}
        return _call(scope, function, inputs, given, prefix=f"{name}/")
    opset = scope.opsets.get(domain, 1)
    if not find_schema(kind, opset, domain) and (domain, kind) in contrib.ADOPTED:
        domain, opset = "", contrib.ADOPTED[domain, kind]
    if schema := find_schema(kind, opset, domain):
        return _read_standard(scope, node, name, inputs, schema, opset)
    spelling = contrib.SPELLINGS.get((domain, kind))
    # A dtype is unknown only behind an opaque node, and then the model cannot run anyway.
    if not spelling or any(value.type.dtype is None for value in inputs if value):
        return _opaque(scope, node, inputs)
    attrs = _attrs(scope, node)
    return _as_one_node(
        scope, node, name, inputs, lambda inner, xs: contrib.spell(spelling, inner.op, xs, attrs)
    )


def _attrs(scope: Scope, node: NodeProto) -> dict[str, Any]:
    return {attr.name: decode(attr, scope.shared.tensors) for attr in node.attribute}


def _read_standard(
    scope: Scope, node: NodeProto, name: str, inputs: list[Any], schema: defs.OpSchema, opset: int
) -> Sequence[Value]:
    kind, given = node.op_type, with_defaults(node, schema)
    if not schema.domain and (form := BY_KIND.get(kind)):
        attrs = {key: decode(attr, scope.shared.tensors) for key, attr in given.items()}
        source = Source(kind, form.op, opset, list(inputs), attrs, list(node.output))
        if opset < legacy.OPSET:
            legacy.upgrade(scope.op, source)
        attrs |= {key: read_dtype(attrs[key]) for key in DTYPE_ATTRS & attrs.keys()}
        if kind in control.READERS:
            return control.READERS[kind](scope, source)
        if (results := form.emit(scope.op, source)) is not NotImplemented:
            return [results] if isinstance(results, Value) else results
    if function := definition(node, schema, opset, inputs):
        return _as_one_node(
            scope, node, name, inputs, lambda inner, xs: _call(inner, function, xs, given)
        )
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


def _as_one_node(
    scope: Scope,
    node: NodeProto,
    name: str,
    inputs: Sequence[Value | None],
    build: Callable[[Scope, list[Any]], list[Any]],
) -> list[Any]:
    """A `call`, which holds the body that defines an operator."""
    inner = scope.nested(graph=Graph(node.op_type, scope.graph.ops), owner=name)
    inner.op.name, inner.op.sources = name, (name,)
    results = build(inner, [value and inner.capture(value) for value in inputs])
    outputs = node.output[: len(results)]
    inner.graph.set_outputs([v for v, wanted in zip(results, outputs, strict=False) if wanted])
    inner.graph.prune()
    called = iter(scope.op.emit("call", list(inner.captures), {"body": inner.graph}))
    return [next(called) if wanted else None for wanted in outputs]


def _opaque(scope: Scope, node: NodeProto, inputs: list[Any]) -> list[Value]:
    fields = {str(a.name): decode_foreign(a, scope.shared.tensors) for a in node.attribute}
    attrs = {"kind": str(node.op_type), "domain": domain_of(node), "fields": fields}
    types = [scope.declared_type(output) for output in node.output]
    return scope.op.emit("opaque", inputs, attrs, types)
