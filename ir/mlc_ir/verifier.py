"""Checks that a graph is well formed: order, use lists, attributes and types."""

from __future__ import annotations

from .builder import BAD_OPERANDS, blame, infer_types
from .errors import MlcError
from .graph import Graph, Node, Value


def verify(graph: Graph) -> None:
    """Raise an MlcError that names the first fault, in this graph or one nested in it."""
    for each in graph.graphs():
        _verify_one(each)


def _verify_one(graph: Graph) -> None:
    defined = set(graph.inputs)
    for node in graph:
        try:
            for index, value in enumerate(node.inputs):
                if value is not None:
                    _check_use(graph, value, (node, index), defined)
            _check_types(graph, node)
        except (MlcError, *BAD_OPERANDS) as error:
            raise blame(error, node.op, node.label) from error
        defined.update(node.outputs)
    for name, value in graph.outputs.items():
        _check_use(graph, value, (None, name), defined)
    for value in graph.values():
        for user, where in value.uses:
            holder = graph.outputs if user is None else dict(enumerate(user.inputs))
            if holder.get(where) is not value or (user and user.graph is not graph):
                raise MlcError(f"the use list of {value!r} holds a stale entry")


def _check_use(
    graph: Graph, value: Value, use: tuple[Node | None, object], defined: set[Value]
) -> None:
    if value.graph is not graph:
        raise MlcError(f"{value!r} belongs to another graph")
    if value.const is None and value not in defined:
        raise MlcError(f"{value!r} is read before it is defined")
    if use not in value.uses:
        raise MlcError(f"a use of {value!r} is missing from its use list")


def _check_types(graph: Graph, node: Node) -> None:
    attrs = node.op.bind(len(node.inputs), node.attrs)
    if not (node.op.infer or node.op.decompose):
        return
    types = infer_types(node.op, node.inputs, attrs, graph.ops)
    if len(types) != len(node.outputs):
        raise MlcError(f"it has {len(node.outputs)} results, but the op gives {len(types)}")
    for value, type in zip(node.outputs, types, strict=True):
        if not value.type.admits(type):
            raise MlcError(f"its result is marked {value.type}, but the op gives {type}")
