"""Imports TFLite files, straight from their flatbuffers."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import mlc
from mlc_ir import Op, ops_in

from . import ops, reference


def _accepts(source: Any) -> bool:
    if not isinstance(source, Path) or not source.is_file():
        return False
    with source.open("rb") as file:
        return file.read(8)[4:] == b"TFL3"


def _load(source: Path, context: mlc.Context) -> mlc.Graph:
    if not find_spec("tflite"):
        raise mlc.MlcError(f"{source} needs the TFLite schema: pip install 'mlc[tflite]'")
    from .flatbuffer import parse
    from .reader import read_model

    try:
        return read_model(parse(source.read_bytes()), context)
    except mlc.MlcError as error:
        raise mlc.MlcError(f"cannot import {source}: {error}") from error


@mlc.hookimpl
def mlc_importers() -> list[mlc.Importer]:
    return [mlc.Importer("tflite", _accepts, _load, mlc.Reference("LiteRT", reference.run))]


@mlc.hookimpl
def mlc_ops() -> list[Op]:
    return ops_in(ops)
