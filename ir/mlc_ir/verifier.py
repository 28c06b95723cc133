"""Checks that a graph is well formed: order, use lists, attributes and types."""

from __future__ import annotations

from typing import Any

from .attributes import check_attributes
from .errors import BAD_OPERANDS, MlcError, blame
from .graph import Graph, Node, Value
from .inference import infer_types
from .types import Type


def verify(graph: Graph) -> None:
    """Raise an MlcError that names the first fault, in this graph or one nested in it."""
    hints: dict[Any, Any] = {}
    for each in reversed(list(graph.graphs())):  # a type rule relies on its subgraphs
        _verify_one(each, hints)


def _verify_one(graph: Graph, hints: dict[Any, Any]) -> None:
    defined = set(graph.inputs)
    for value in graph.inputs:
        default = graph.defaults.get(value.name)
        if default is not None and not value.type.admits(Type.of(default)):
            raise MlcError(f"the default of {value!r} has the type {Type.of(default)}")
    for node in graph:
        try:
            for index, operand in enumerate(node.inputs):
                if operand is not None:
                    _check_use(graph, operand, (node, index), defined)
            check_attributes(node, hints)
            _check_types(graph, node)
        except (MlcError, *BAD_OPERANDS) as error:
            raise blame(error, node.op.name, node.label) from error
        defined.update(node.outputs)
    for name, value in graph.outputs.items():
        try:
            _check_use(graph, value, (None, name), defined)
        except MlcError as error:
            raise MlcError(f"output {name!r}: {error}") from None
    for value in graph.values():
        for user, where in value.uses:
            if user is None:
                is_live = graph.outputs.get(where) is value
            else:
                is_live = user.graph is graph and user.inputs[where : where + 1] == (value,)
            if not is_live:
                raise MlcError(f"the use list of {value!r} holds a stale entry")


def _check_use(
    graph: Graph, value: Value, use: tuple[Node | None, object], defined: set[Value]
) -> None:
    if value.graph is not graph:
        raise MlcError(f"{value!r} belongs to another graph")
    if value.const is None and value not in defined:
        gone = value.producer is None or value.producer.graph is not graph
        fault = "nothing defines it" if gone else "it is defined later"
        raise MlcError(f"{value!r} is read, but {fault}")
    if use not in value.uses:
        raise MlcError(f"a use of {value!r} is missing from its use list")


def _check_types(graph: Graph, node: Node) -> None:
    attrs = node.op.bind(len(node.inputs), node.attrs)
    if missing := attrs.keys() - node.attrs.keys():
        raise MlcError(f"it lacks the attribute {min(missing)!r}")
    if not (node.op.infer or node.op.decompose):
        return
    types = infer_types(node.op, node.inputs, attrs, graph.ops)
    if len(types) != len(node.outputs):
        raise MlcError(f"it has {len(node.outputs)} results, but the op gives {len(types)}")
    for value, type in zip(node.outputs, types, strict=True):
        if not value.type.admits(type):
            raise MlcError(f"its result is marked {value.type}, but the op gives {type}")
