"""SavedModels. They are read as data: tf.saved_model.load would run their initialisers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from mlc import Context, Graph, MlcError
from mlc_ir import Array

from .detect import SAVED_MODEL_FILES
from .frozen import import_graph_def, read_proto
from .screen import VARIABLES, node_name, origin

DEFAULT_SIGNATURE = "serving_default"


def load(source: Path, context: Context) -> Graph:
    if source.is_dir():
        source = next(source / name for name in SAVED_MODEL_FILES if (source / name).is_file())
    meta_graphs = read_proto(source, saved_model_pb2.SavedModel()).meta_graphs
    if not meta_graphs:
        raise MlcError("it holds no graph")
    meta_graph = min(meta_graphs, key=lambda each: each.meta_info_def.tags != ["serve"])
    signature = _signature(meta_graph.signature_def, context.options.signature)
    inputs, outputs = _tensors(signature.inputs), _tensors(signature.outputs)
    folder = source.parent / "variables"
    context.files += [source, *sorted(folder.glob("variables.*"))]
    keys = _checkpoint_keys(meta_graph.graph_def)
    checkpoint = _open_checkpoint(folder) if keys else None

    def stored(node: Any) -> Array | None:
        if node.op not in VARIABLES or node.name not in keys or checkpoint is None:
            return None
        key, part = keys[node.name]
        return np.asarray(checkpoint.get_tensor(key))[_slices(part)]

    return import_graph_def(meta_graph.graph_def, inputs, outputs, context, stored)


def _signature(signatures: Mapping[str, Any], wanted: str | None) -> Any:
    names = sorted(name for name in signatures if not name.startswith("__"))
    if not names:
        raise MlcError("it has no signature: save it with model.export() or with signatures=...")
    name = wanted or (names[0] if len(names) == 1 else DEFAULT_SIGNATURE)
    if name not in names:
        problem = f"no signature {wanted!r}" if wanted else "several signatures and no default"
        raise MlcError(f"it has {problem}; choose with --signature from: {', '.join(names)}")
    return signatures[name]


def _tensors(infos: Mapping[str, Any]) -> dict[str, str]:
    if composite := [key for key, info in infos.items() if not info.name]:
        raise MlcError(f"{composite[0]!r} is a sparse or ragged tensor, which mlc does not support")
    return {key: infos[key].name for key in sorted(infos)}


def _open_checkpoint(folder: Path) -> Any:
    if not (folder / "variables.index").is_file():
        raise MlcError(f"its weights are missing: there is no {folder / 'variables.index'}")
    return tf.train.load_checkpoint(str(folder.absolute() / "variables"))


def _slices(part: str) -> tuple[Any, ...]:
    """The index of a partitioned variable's share, which is written as in "10 4 0,5:-"."""
    ranges = [each.split(",") for each in part.split()[-1].split(":")] if part else []
    return (*(slice(int(r[0]), sum(map(int, r))) if r[1:] else slice(None) for r in ranges), ...)


def _checkpoint_keys(graph_def: Any) -> dict[str, tuple[str, str]]:
    """Variable -> its key and slice in the checkpoint, as the restoring code would assign them."""
    keys = dict(_restored(graph_def.node))
    functions = {function.signature.name: function for function in graph_def.library.function}
    for call in graph_def.node:
        if "f" in call.attr and (function := functions.get(call.attr["f"].func.name)):
            parameters = [parameter.name for parameter in function.signature.input_arg]
            passed = dict(zip(parameters, call.input, strict=False))
            keys |= {passed.get(name, ""): key for name, key in _restored(function.node_def)}
    # Of a Keras 3 variable, a copy is saved: one whose initial value is read from it.
    nodes = {node.name: node for node in graph_def.node}
    for node in graph_def.node:
        if node.op == "AssignVariableOp" and node.input[0] in keys:
            read = nodes[node_name(origin(nodes, node.input[1]))]
            if read.op == "ReadVariableOp":
                keys.setdefault(read.input[0], keys[node.input[0]])
    return keys


def _restored(node_defs: Sequence[Any]) -> Iterator[tuple[str, tuple[str, str]]]:
    nodes = {node.name: node for node in node_defs}
    lists: dict[str, list[Any]] = {}  # of each RestoreV2: its keys and its slices
    for node in node_defs:
        if node.op == "RestoreV2":
            constants = (nodes[node_name(tensor)].attr["value"] for tensor in node.input[1:3])
            lists[node.name] = [tf.make_ndarray(constant.tensor) for constant in constants]
    for node in node_defs:
        if node.op in ("Assign", "AssignVariableOp") and lists:
            tensor = origin(nodes, node.input[1])
            if node_name(tensor) in lists:
                index = int(tensor.split(":")[-1]) if ":" in tensor else 0
                key, part = (column[index].decode() for column in lists[node_name(tensor)])
                yield node_name(node.input[0]), (key, part)
