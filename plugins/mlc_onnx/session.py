"""A stand-in for `onnxruntime.InferenceSession`. It imports nothing of ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import mlc
from mlc import MlcError, Type

PROVIDER = "CPUExecutionProvider"
DTYPE_NAMES = {"float32": "float", "float64": "double"}  # the others are NumPy's


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    graph_name: str
    graph_description: str = ""
    description: str = ""
    producer_name: str = ""
    domain: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


class InferenceSession:
    """Runs on the CPU, whatever the providers. Of the options, `intra_op_num_threads` counts."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **ignored: Any,
    ) -> None:
        source: Any = path_or_bytes
        if isinstance(source, bytes):
            from .reader import parse

            source = parse(source)
        threads = getattr(sess_options, "intra_op_num_threads", 0)
        self._model = mlc.compile(source, threads=threads if threads > 0 else None)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """These outputs, or all of them in the model's order."""
        outputs = self._model.run(input_feed)
        if unknown := [name for name in output_names or () if name not in outputs]:
            raise MlcError(f"the model has no output {unknown[0]!r}; it has {', '.join(outputs)}")
        return [outputs[name] for name in output_names or outputs]

    def get_inputs(self) -> list[NodeArg]:
        """Those that must be fed."""
        return [_arg(k, t) for k, t in self._model.inputs.items() if k not in self._model.defaults]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_arg(k, t) for k, t in self._model.inputs.items() if k in self._model.defaults]

    def get_outputs(self) -> list[NodeArg]:
        declared = self._described.get("shapes", {})
        return [_arg(k, type, declared.get(k)) for k, type in self._model.outputs.items()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._described["name"], **self._described.get("about", {}))

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    @cached_property
    def _described(self) -> dict[str, Any]:
        """What the file says of itself, which the importer keeps with the graph."""
        metadata = self._model.metadata
        return {"name": metadata["name"], **metadata.get("onnx", {})}


def _arg(name: str, type: Type, declared: Sequence[Any] | None = None) -> NodeArg:
    dtype = str(type.dtype)
    text = f"tensor({DTYPE_NAMES.get(dtype, dtype.replace('_', ''))})"
    text = f"seq({text})" if "sequence" in type.container else text
    shape = list(declared or type.shape or ())
    if type.shape and len(type.shape) == len(shape):  # the file's names, and any size we know
        pairs = zip(type.shape, shape, strict=True)
        shape = [ours if isinstance(ours, int) else theirs for ours, theirs in pairs]
    text = f"optional({text})" if "optional" in type.container else text
    return NodeArg(name, text, [] if type.container else shape)
