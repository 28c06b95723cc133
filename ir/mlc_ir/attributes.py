"""Checks attributes against the annotations of the function that defines their op."""

from __future__ import annotations

import types
import typing
from typing import Any

import numpy as np

from .errors import MlcError
from .graph import Graph, Node
from .interpreter import Subgraph
from .op import annotation, hint_text

# What may stand for an annotation. Importers give 0 and 1 for flags, and 2 for 2.0.
STAND_INS: dict[Any, Any] = {
    bool: int,
    float: int | float,
    Subgraph: Graph,
    **{kind: kind for kind in (int, str, tuple, Graph, np.dtype, np.ndarray, types.NoneType)},
}


def check_attributes(node: Node, hints: dict[Any, Any]) -> None:
    """So that no string stands where generated code has a number. `hints` is a cache."""
    function = node.op.decompose or node.op.evaluate
    for key, attr in node.attrs.items() if function else ():
        if (node.op, key) not in hints:
            hints[node.op, key] = annotation(function, key)  # type: ignore[arg-type]
        if not _fits(attr, hints[node.op, key]):
            wanted = hint_text(hints[node.op, key])
            raise MlcError(f"its attribute {key} cannot be {attr!r:.40}: it must be {wanted}")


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
