"""mlc as an `onnx.backend`, which is what `onnx.backend.test.BackendTest` drives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import mlc

__all__ = ["prepare", "run_model", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, options: dict[str, Any]) -> None:
        self.model = mlc.compile(model, **options)
        defaults = {tensor.name for tensor in model.graph.initializer}
        # Inputs that come in a list fill those without a default first.
        self.names = sorted((info.name for info in model.graph.input), key=defaults.__contains__)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
            inputs = dict(zip(self.names, arrays, strict=False))
        outputs = self.model.run(inputs)
        return base.namedtupledict("Outputs", list(outputs))(*outputs.values())


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> base.BackendRep:
    """`options` are those of `mlc.compile`. The test runner's tolerances are ignored."""
    if not supports_device(device):
        raise mlc.MlcError(f"mlc runs on the CPU, not on {device}")
    return _Prepared(model, {k: v for k, v in options.items() if k not in ("rtol", "atol")})


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> Any:
    return prepare(model, device, **options).run(inputs)
