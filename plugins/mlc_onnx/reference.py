"""Runs a model in ONNX Runtime, only to compare with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mlc


def run(
    source: Any, feed: Mapping[str, Any], names: Sequence[str], context: mlc.Context
) -> dict[str, Any]:
    import onnx
    import onnxruntime as ort

    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level, settings.intra_op_num_threads = 4, context.options.threads
    # Without VNNI, its products of bytes would otherwise saturate.
    settings.add_session_config_entry("session.x64quantprecision", "1")
    if is_file := isinstance(source, Path):
        key = "session.model_external_initializers_file_folder_path"
        settings.add_session_config_entry(key, str(source.absolute().parent))
    model = onnx.load_from_string(source.read_bytes() if is_file else source.SerializeToString())
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":  # lets MatMulNBits round its input to 8 bits
            attribute.i = 0
    listed = {info.name for info in model.graph.output}
    known = listed | {name for node in model.graph.node for name in node.output}
    names = [name for name in names if name in known]
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in listed)
    session = ort.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    return dict(zip(names, session.run(names, dict(feed)), strict=False))


ONNX_RUNTIME = mlc.Reference("ONNX Runtime", run)
