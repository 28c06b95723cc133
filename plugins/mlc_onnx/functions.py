"""ONNX functions: a model's own, and those that define standard operators."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto

from mlc_ir import MlcError, Type, Value

from .tensors import write_type

MAX_DEPTH = 32  # of subgraphs and function calls
MAX_NODES = 1_000_000  # once every call is expanded

Key = tuple[str, str, str]  # domain, name and overload


def domain_of(item: Any) -> str:
    return "" if item.domain == "ai.onnx" else str(item.domain)  # damaged text comes as bytes


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise MlcError(f"subgraphs or functions are nested more than {MAX_DEPTH} deep")


def local_functions(model: ModelProto) -> dict[Key, FunctionProto]:
    """Calls can double the nodes at each level, so those are counted before any is made."""
    functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}

    @cache
    def called(key: Key, depth: int) -> int:
        return count(functions[key].node, depth) if key in functions else 0

    def count(nodes: Iterable[NodeProto], depth: int) -> int:
        check_depth(depth)
        total = 0
        for node in nodes:
            total += 1 + called((domain_of(node), node.op_type, node.overload), depth + 1)
            total += sum(count(a.g.node, depth + 1) for a in node.attribute if a.HasField("g"))
        return total

    if functions and count(model.graph.node, 0) > MAX_NODES:
        raise MlcError(f"its functions expand to more than the limit of {MAX_NODES:,} nodes")
    return functions


def with_arguments(node: NodeProto, arguments: Mapping[str, AttributeProto]) -> NodeProto:
    """The node, with the attributes that it takes from its function's caller filled in."""
    if not any(attr.ref_attr_name for attr in node.attribute):
        return node
    bound = NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for attr in node.attribute:
        if given := arguments.get(attr.ref_attr_name) if attr.ref_attr_name else attr:
            bound.attribute.append(given)
            bound.attribute[-1].name = attr.name
    return bound


def definition(
    node: NodeProto, schema: Any, opset: int, inputs: Sequence[Value | None]
) -> FunctionProto | None:
    """The function body that ONNX defines an operator by, if it has one."""
    plain, typed = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    if not (versions := sorted({*plain, *typed})):
        return None
    version = max([v for v in versions if v <= opset], default=versions[0])
    if version not in typed:
        return FunctionProto.FromString(schema.get_function_with_opset_version(version))
    # A dtype is unknown only behind an opaque node, and then the model is refused anyway.
    types = [v and Type(v.type.dtype or np.float32, v.type.shape, v.type.container) for v in inputs]
    protos = [write_type(type).SerializeToString() if type else b"" for type in types]
    try:
        build = schema.get_context_dependent_function_with_opset_version
        body = build(version, node.SerializeToString(), protos)
    except Exception as error:  # its C++ raises many kinds
        raise MlcError(str(error)) from error
    if not body:
        raise MlcError("ONNX does not define it for these inputs and attributes")
    return FunctionProto.FromString(body)
