"""Checks attributes against the annotations of the function that defines their op."""

from __future__ import annotations

import types
import typing
from typing import Any

import numpy as np

from .errors import MlcError
from .graph import Graph, Node
from .interpreter import Subgraph
from .op import Function

# What may stand for an annotation. Importers give 0 and 1 for flags, and 2 for 2.0.
STAND_INS: dict[Any, Any] = {
    bool: int,
    float: int | float,
    Subgraph: Graph,
    **{kind: kind for kind in (int, str, tuple, Graph, np.dtype, np.ndarray, types.NoneType)},
}


def annotation(function: Function, name: str) -> Any:
    """One parameter's annotation, or Any. The others may name what is not imported."""
    hint = getattr(function, "__annotations__", {}).get(name, Any)
    holder = types.SimpleNamespace(__annotations__={name: hint})
    try:
        return typing.get_type_hints(holder, getattr(function, "__globals__", {}))[name]
    except (NameError, AttributeError):
        return Any


def check_attributes(node: Node, hints: dict[Any, Any]) -> None:
    """So that no string stands where generated code has a number. `hints` is a cache."""
    function = node.op.decompose or node.op.evaluate
    for key, attr in node.attrs.items() if function else ():
        if (node.op, key) not in hints:
            hints[node.op, key] = annotation(function, key)  # type: ignore[arg-type]
        if not _fits(attr, hints[node.op, key]):
            raise MlcError(f"its attribute {key} cannot be {attr!r:.40}")


def _fits(attr: Any, hint: Any) -> bool:
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return any(_fits(attr, part) for part in parts)
    if origin is typing.Literal:
        return isinstance(attr, str | int) and attr in parts
    if origin is tuple and parts and isinstance(attr, tuple):
        parts = parts[:1] * len(attr) if parts[-1] is ... else parts
        return len(attr) == len(parts) and all(map(_fits, attr, parts))
    return isinstance(attr, STAND_INS.get(origin, object))
