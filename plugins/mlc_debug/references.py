"""The engines that a compiled model is compared with. Each gives the named tensors it has."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mlc import Context, Graph, MlcError
from mlc_ir import interpret

Arrays = Mapping[str, Any]


def interpreter(source: Any, graph: Graph, inputs: Arrays, context: Context) -> Arrays:
    results = interpret(graph, [inputs[value.name] for value in graph.inputs])
    return dict(zip(graph.outputs, results, strict=True))


def onnxruntime(source: Any, graph: Graph, inputs: Arrays, context: Context) -> Arrays:
    """An ONNX model runs as its author wrote it. Any other is exported first."""
    source = Path(source) if isinstance(source, str) else source
    if context.format_of(source) == "onnx":
        return _run_onnx(source, graph, inputs, context)
    with tempfile.TemporaryDirectory() as folder:
        context.save(graph, path := Path(folder, "model.onnx"))
        return _run_onnx(path, graph, inputs, context)


def _run_onnx(source: Any, graph: Graph, inputs: Arrays, context: Context) -> Arrays:
    try:
        return context.reference_of(source).run(source, inputs, list(graph.outputs), context)
    except ImportError:
        raise MlcError("ONNX Runtime is not installed: pip install onnxruntime") from None
    except Exception as error:  # its C++ raises many kinds
        raise MlcError(f"ONNX Runtime cannot run this model: {error}") from error


# The outputs of the graph are the tensors that are wanted.
REFERENCES: dict[str, Callable[[Any, Graph, Arrays, Context], Arrays]] = {
    "onnxruntime": onnxruntime,
    "interpreter": interpreter,
}
