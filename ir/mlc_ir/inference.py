"""Finds the types of an op's results: by its type rule, or else by its decomposition."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from .errors import MlcError, NotStatic
from .graph import Graph, Node, Value
from .op import ELEMENTWISE, Op, as_list
from .size import varies
from .types import Type, broadcast_shapes

FEW_ELEMENTS = 64  # shapes and axes, which are always folded

_inferred: ContextVar[dict[Any, Any]] = ContextVar("inferred")


def infer_types(
    op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], ops: Mapping[str, Op]
) -> list[Type]:
    if Graph not in map(type, attrs.values()):
        return _apply_type_rule(op, inputs, attrs, ops)
    # A rule may type its subgraph several times, which would be exponential in the nesting.
    # So answers are kept while the outermost rule runs, with the arguments that keep ids unique.
    token = _inferred.set(known := _inferred.get({}))
    try:
        key = (op, *map(id, attrs.values()), *map(_appearance, inputs))
        if key not in known:
            known[key] = _apply_type_rule(op, inputs, attrs, ops), inputs, attrs
        return list(known[key][0])
    finally:
        _inferred.reset(token)


def _appearance(value: Value | None) -> Any:
    if value is None:
        return None
    is_small = isinstance(value.const, np.ndarray) and value.size <= FEW_ELEMENTS
    if varies(value.type.shape) or value.made_by("sizes"):
        return id(value)
    return value.type, value.array.tobytes() if is_small else id(value.const)


def _apply_type_rule(
    op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], ops: Mapping[str, Op]
) -> list[Type]:
    if None in inputs[: op.arity[0]] and op.arity[1] < float("inf"):
        raise MlcError("a required input is missing")
    try:
        if op.infer:
            return as_list(op.infer(*inputs, **attrs))
        if not op.decompose:
            raise MlcError("it has no type rule, so its types must be given")
        scratch = Graph(ops=ops)
        # Not folding keeps this cheap when the constants are weights.
        results = scratch.builder().expand(op, stand_ins(scratch, inputs), attrs)
        if results is not None:
            return [value.type for value in results]
    except NotStatic:
        pass
    if op.fallback:
        return as_list(op.fallback(*inputs, **attrs))
    known = [value.type for value in inputs if value]
    shape = broadcast_shapes([t.shape for t in known]) if ELEMENTWISE in op.traits else None
    return [Type(known[0].dtype if known else None, shape)]


def check_results(results: Sequence[Any], types: Sequence[Type]) -> None:
    """Generated code trusts the types, so an op's NumPy meaning must keep to its type rule."""
    if len(results) != len(types):
        raise MlcError(f"it gave {len(results)} results, but its type rule says {len(types)}")
    for data, type in zip(results, types, strict=True):
        if not type.container and not type.admits(Type.of(data)):
            raise MlcError(f"it gave {Type.of(data)}, but its type rule says {type}")


def stand_ins(graph: Graph, values: Sequence[Value | Type | None]) -> list[Any]:
    """Inputs and constants of `graph` that look like these values."""

    def stand_in(like: Value | Type) -> Value:
        if isinstance(like, Type):
            return graph.add_input("", like)
        if sizes := like.made_by("sizes"):
            return graph.insert(Node(sizes.op, (), sizes.attrs), [like.type]).output
        return graph.add_input("", like.type) if like.const is None else graph.constant(like.const)

    return [like and stand_in(like) for like in values]
