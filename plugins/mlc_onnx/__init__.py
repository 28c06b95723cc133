"""Reads and writes ONNX. The onnx package is imported only when a model needs it."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import mlc
from mlc_ir import Op, ops_in

from .session import InferenceSession

__all__ = ["InferenceSession"]

OP_MODULES = "attention blocks calls elementwise layers sequences vision"
# A ModelProto starts with field 1, its IR version. Then comes a text field, the graph, an opset
# or the model's version. A SavedModel starts alike, but its first text is a message.
SECOND_TAGS = b"\x12\x1a\x22\x28\x32\x3a\x42"

TAKES_SIZES = True


def _accepts(source: Any) -> bool:
    if not isinstance(source, Path):
        return "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto)
    if not source.is_file():
        return False
    with source.open("rb") as file:
        head = file.read(5)
    if len(head) < 5 or head[0] != 0x08 or head[1] > 0x7F or head[2] not in SECOND_TAGS:
        return False
    return not (head[1:3] == b"\x01\x12" and (head[3] > 0x7F or head[4] == 0x0A))


def _load(source: Any, context: mlc.Context) -> mlc.Graph:
    from .reader import read_model

    return read_model(source, context)


def _save(graph: mlc.Graph, path: Path, context: mlc.Context) -> None:
    from .writer import write_model

    context.writable(path.with_name(f"{path.name}.data"))
    write_model(graph, path)


@mlc.hookimpl
def mlc_importers() -> list[mlc.Importer]:
    from .reference import ONNX_RUNTIME

    return [mlc.Importer("onnx", _accepts, _load, ONNX_RUNTIME)]


@mlc.hookimpl
def mlc_exporters() -> list[mlc.Exporter]:
    return [mlc.Exporter("onnx", (".onnx",), _save)]


@mlc.hookimpl
def mlc_passes() -> list[mlc.Pass]:
    from . import passes

    return [passes.widen_halves, passes.recognise_log_softmax]


@mlc.hookimpl
def mlc_ops() -> list[Op]:
    return ops_in(*(import_module(f"{__name__}.ops.{name}") for name in OP_MODULES.split()))
