"""SavedModels. They are read as data: tf.saved_model.load would run their initialisers."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from mlc import Context, MlcError
from mlc_ir import Array

from .detect import SAVED_MODEL_FILES
from .importing import Source
from .nodes import VARIABLES, Nodes, read_nodes, tensor_name
from .protos import read_proto

DEFAULT_SIGNATURE = "serving_default"


def read(source: Path, context: Context) -> Source:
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
    nodes = read_nodes(meta_graph.graph_def)
    checkpoint = functools.cache(lambda: _open_checkpoint(folder))

    def value(key: str, part: str) -> Array:
        if not checkpoint().has_tensor(key):
            raise MlcError(f"its checkpoint lacks the weight {key!r}")
        return np.asarray(checkpoint().get_tensor(key))[_slices(part)]

    stored = {t: functools.partial(value, *place) for t, place in _checkpoint_keys(nodes).items()}
    return Source(meta_graph.graph_def, nodes, inputs, outputs, stored)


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
    return {key: tensor_name(infos[key].name) for key in sorted(infos)}


def _open_checkpoint(folder: Path) -> Any:
    if not (folder / "variables.index").is_file():
        raise MlcError(f"its weights are missing: there is no {folder / 'variables.index'}")
    return tf.train.load_checkpoint(str(folder.absolute() / "variables"))


def _slices(part: str) -> tuple[Any, ...]:
    """The index of a partitioned variable's share, which is written as in "10 4 0,5:-"."""
    ranges = [each.split(",") for each in part.split()[-1].split(":")] if part else []
    return (*(slice(int(r[0]), sum(map(int, r))) if r[1:] else slice(None) for r in ranges), ...)


def _checkpoint_keys(nodes: Nodes) -> dict[str, tuple[str, str]]:
    """Tensor -> its key and slice in the checkpoint, as the restoring code would assign them."""
    keys = {}
    for node in (node for node in nodes.values() if node.op == "RestoreV2"):
        with node.blamed():
            names, parts = (nodes.of(nodes.origin(t))["value"] for t in node.inputs[1:])
            for index, (name, part) in enumerate(zip(names, parts, strict=True)):
                keys[f"{node.name}:{index}"] = name.decode(), part.decode()
    writes = [node for node in nodes.values() if node.op in ("Assign", "AssignVariableOp")]
    pairs = [[nodes.origin(tensor) for tensor in node.inputs] for node in writes]
    keys |= {variable: keys[value] for variable, value in pairs if value in keys}
    # Of a Keras 3 variable, a copy is saved: one whose initial value is read from it.
    for copy, variable in pairs:
        if copy in keys and nodes.of(variable).op in VARIABLES:
            keys.setdefault(variable, keys[copy])
    return keys
