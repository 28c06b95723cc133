"""The operators that ONNX Runtime adds to ONNX, spelled with standard ones.

A spelling is a function of a builder, the node's inputs and its attributes by name. It needs no
sizes: the operators that do are composites in `ops/`, which name them with `onnx=`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mlc_ir import Builder, MlcError, Op, Value

from . import fused, quantised, retired

DOMAIN = "com.microsoft"
SPELLINGS: dict[tuple[str, str], Callable[..., Any]] = {
    **{(DOMAIN, kind): each for kind, each in (fused.SPELLINGS | quantised.SPELLINGS).items()},
    **{("", kind): each for kind, each in retired.SPELLINGS.items()},
    ("", "SimplifiedLayerNormalization"): fused.simplified_layer_norm,
}
# Operators that ONNX Runtime had before ONNX did, and the opset that took each over.
ADOPTED = {
    ("", "LayerNormalization"): 17,
    ("", "ThresholdedRelu"): 10,
    (DOMAIN, "DequantizeLinear"): 21,
    (DOMAIN, "GatherND"): 11,
    (DOMAIN, "Gelu"): 20,
    (DOMAIN, "GridSample"): 16,
    (DOMAIN, "QuantizeLinear"): 21,
    (DOMAIN, "Trilu"): 14,
}


def is_ours(op: Op) -> bool:
    """Whether it is one of this plugin's composites for an operator of ONNX Runtime."""
    return bool(op.onnx and op.decompose and op.decompose.__module__.startswith("mlc_onnx."))


def spell(
    spelling: Callable[..., Any], op: Builder, inputs: Sequence[Any], attrs: Mapping[str, Any]
) -> list[Value]:
    signature = inspect.signature(spelling)
    for name, value in signature.bind(op, *inputs, **attrs).arguments.items():
        if value is None and signature.parameters[name].annotation == "Value":
            raise MlcError(f"its input {name} is missing")
    results = spelling(op, *inputs, **attrs)
    return [results] if isinstance(results, Value) else results
