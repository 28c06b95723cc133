"""The table from a TFLite operator to the IR.

An entry is a function of a builder and the operands. Its keyword parameters are the options that
it needs, by the schema's names, and may include `dtypes`, those of the results in the file.
Quantised operands arrive as real numbers: see `quantisation.py`. An entry that needs a size or a
constant just reads it; if that is not known yet, the operator waits in the graph until it is.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from mlc_ir import Builder, NotStatic, Type, Value

from . import detection, elementwise, indexing, layers, mediapipe, recurrent, shapes, stablehlo
from .common import CLAMPS, activated

OPERATORS: dict[str, Callable[..., Any]] = {
    kind: entry
    for module in (
        elementwise,
        shapes,
        indexing,
        layers,
        recurrent,
        detection,
        mediapipe,
        stablehlo,
    )
    for kind, entry in module.OPERATORS.items()
}
FUSED = "fused_activation_function"


@cache
def _parameters(kind: str) -> set[str]:
    parameters = inspect.signature(OPERATORS[kind]).parameters.values()
    return {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}


def _needed(kind: str, options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key in _parameters(kind)}


def translate(
    op: Builder, kind: str, operands: Sequence[Any], options: Mapping[str, Any]
) -> list[Value]:
    results = OPERATORS[kind](op, *operands, **_needed(kind, options))
    return results if isinstance(results, list) else [results]


def emit(
    op: Builder, kind: str, operands: list[Any], options: Mapping[str, Any], types: list[Type]
) -> list[Value]:
    """The operator's results. `types` stand for theirs if it has to wait."""
    needed = _needed(kind, options)
    with op.graph.recording() as added:
        try:
            results = translate(op, kind, operands, needed)
        except NotStatic:
            for node in reversed(added):
                op.graph.remove(node)
            stated = [(type.dtype, type.shape) for type in types]
            attrs = {"kind": kind, "options": needed, "results": stated}
            results = op.emit("tflite_operator", operands, attrs, types)
    # Kernels that do not call an activation themselves only clamp.
    if FUSED not in needed and options.get(FUSED) in CLAMPS:
        results[0] = activated(op, results[0], options[FUSED])
    return results
