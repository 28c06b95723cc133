"""Imports SavedModels, GraphDefs, Keras models, tf.functions and TFLite files, through tf2onnx."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlc

from . import detect

# Importer -> how to tell its sources, and the module whose `load` reads them.
FORMATS = {
    "saved_model": (detect.is_saved_model, "saved_model"),
    "graphdef": (detect.is_graph_def, "graph_def"),
    "keras": (detect.is_keras_file, "keras_file"),
    "tf_function": (detect.is_live_model, "functions"),
}


def _loader(module: str) -> Callable[[Any, mlc.Context], mlc.Graph]:
    def load(source: Any, context: mlc.Context) -> mlc.Graph:
        from .containment import contained_tensorflow

        with contained_tensorflow(str(source) if isinstance(source, Path) else "the model"):
            return importlib.import_module(f".{module}", __name__).load(source, context)

    return load


@mlc.hookimpl
def mlc_importers() -> list[mlc.Importer]:
    return [mlc.Importer(name, test, _loader(module)) for name, (test, module) in FORMATS.items()]
