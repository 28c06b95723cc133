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
        return _run_onnx(source, list(graph.outputs), inputs)
    with tempfile.TemporaryDirectory() as folder:
        context.save(graph, path := Path(folder, "model.onnx"))
        return _run_onnx(path, list(graph.outputs), inputs)


def _run_onnx(source: Any, names: list[str], inputs: Arrays) -> Arrays:
    import onnx

    try:
        import onnxruntime as ort
    except ImportError:
        raise MlcError("ONNX Runtime is not installed: pip install onnxruntime") from None
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 4
    if is_file := isinstance(source, Path):
        key = "session.model_external_initializers_file_folder_path"
        settings.add_session_config_entry(key, str(source.absolute().parent))
    model = onnx.load_from_string(source.read_bytes() if is_file else source.SerializeToString())
    computed = {name for node in model.graph.node for name in node.output}
    names = [name for name in names if name in computed]
    listed = {info.name for info in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in listed)
    try:
        session = ort.InferenceSession(
            model.SerializeToString(), settings, ["CPUExecutionProvider"]
        )
        return dict(zip(names, session.run(names, dict(inputs)), strict=False))
    except Exception as error:  # its C++ raises many kinds
        raise MlcError(f"ONNX Runtime cannot run this model: {error}") from error


# The outputs of the graph are the tensors that are wanted.
REFERENCES: dict[str, Callable[[Any, Graph, Arrays, Context], Arrays]] = {
    "onnxruntime": onnxruntime,
    "interpreter": interpreter,
}
