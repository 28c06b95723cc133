"""Tells TensorFlow's formats by their content, without TensorFlow."""

from __future__ import annotations

import json
import mmap
import re
import sys
from pathlib import Path
from typing import Any

_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# A node with its name and its op. The op starts with a capital or an underscore.
GRAPH_DEF = re.compile(rb"\n%b\n%b[\w./>:-]+\x12[\x01-\x7f][A-Z_]" % (_LENGTH, _LENGTH))
# Schema version 1, then a MetaGraphDef that starts with its description.
SAVED_MODEL = re.compile(rb"\x08\x01\x12%b\n" % _LENGTH)
GRAPH_DEF_TEXT = re.compile(r"(?:\s|#.*\n)*+(?:node|versions|library)\s*:?\s*[{<]")
SAVED_MODEL_TEXT = re.compile(r"(?:\s|#.*\n)*+(?:saved_model_schema_version|meta_graphs)\b")
# The op that ends a serialised tf.data pipeline, which is no model. The last is UTF-16.
PIPELINE_END = re.compile(rb"\x12\x07_Retval|op\s*:\s*[\"']_Retval|_\0R\0e\0t\0v\0a\0l")
HDF5, ZIP = b"\x89HDF\r\n\x1a\n", b"PK\x03\x04"
SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
KERAS_PARTS = ("config.json", "model.weights.h5")
KERAS_WEIGHTS = re.compile(rb"PK\x03\x04.{26}model\.weights\.h5", re.DOTALL)  # as a zip entry


def head(source: Any) -> bytes:
    if not isinstance(source, Path) or not source.is_file():
        return b""
    with source.open("rb") as file:
        return file.read(1 << 14)


def as_text(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace").replace("\r", "\n")


def _holds(path: Path, pattern: re.Pattern[bytes]) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return bool(pattern.search(data))


def _is_object_of(source: Any, module: str, name: str) -> bool:
    """Whoever made such an object has imported its module."""
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def is_saved_model(source: Any) -> bool:
    if isinstance(source, Path) and source.is_dir():
        return any((source / name).is_file() for name in SAVED_MODEL_FILES)
    start = head(source)
    return bool(SAVED_MODEL.match(start) or SAVED_MODEL_TEXT.match(as_text(start)))


def is_graph_def(source: Any) -> bool:
    if _is_object_of(source, "tensorflow.core.framework.graph_pb2", "GraphDef"):
        return all(node.op != "_Retval" for node in source.node)
    return _is_graph_def_file(source) and not _holds(source, PIPELINE_END)


def is_pipeline_file(source: Any) -> bool:
    return _is_graph_def_file(source) and _holds(source, PIPELINE_END)


def _is_graph_def_file(source: Any) -> bool:
    start = head(source)
    return bool(GRAPH_DEF.match(start) or GRAPH_DEF_TEXT.match(as_text(start)))


def is_keras_file(source: Any) -> bool:
    if isinstance(source, Path) and source.is_dir():
        return all((source / name).is_file() for name in KERAS_PARTS)
    start = head(source)
    if start.startswith(ZIP):
        return _holds(source, KERAS_WEIGHTS)
    return start.startswith(HDF5)


def is_live_model(source: Any) -> bool:
    """A tf.function, a concrete function or a Keras model."""
    functions = "tensorflow.python.types.core"
    kinds = [(functions, "PolymorphicFunction"), (functions, "ConcreteFunction")]
    kinds += [("keras", "Layer"), ("tf_keras", "Model")]
    return any(_is_object_of(source, *kind) for kind in kinds)
