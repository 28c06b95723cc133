"""Imports SavedModels, GraphDefs, Keras models and tf.functions."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mlc
from mlc_ir import Op, ops_in

from . import detect

# Importer -> how to tell its sources, and the module whose `read` reads them.
FORMATS = {
    "saved_model": (detect.is_saved_model, "saved_model"),
    "graphdef": (detect.is_graph_def, "graph_def"),
    "keras": (detect.is_keras_file, "keras_file"),
    "tf_function": (detect.is_live_model, "live_models"),
}


def _importer(name: str, accepts: Callable[[Any], bool], module: str) -> mlc.Importer:
    def read(source: Any, context: mlc.Context) -> Any:
        return importlib.import_module(f".{module}", __name__).read(source, context)

    def load(source: Any, context: mlc.Context) -> mlc.Graph:
        from .containment import contained_tensorflow

        with contained_tensorflow(source):
            from .importing import import_source

            return import_source(read(source, context), context)

    def run(
        source: Any, feed: Mapping[str, Any], names: Sequence[str], context: mlc.Context
    ) -> Any:
        from .containment import contained_tensorflow

        with contained_tensorflow(source):
            from .reference import run_source

            return run_source(read(source, context), feed, names, context)

    return mlc.Importer(name, accepts, load, mlc.Reference("TensorFlow", run))


def _load_pipeline(source: Any, context: mlc.Context) -> mlc.Graph:
    """A tf.data pipeline is no model: its GraphDef goes to the importer that takes those."""
    from .containment import contained_tensorflow

    with contained_tensorflow(source):
        from tensorflow.core.framework.graph_pb2 import GraphDef

        from .protos import read_proto

        return context.load(read_proto(source, GraphDef()))


@mlc.hookimpl
def mlc_importers() -> list[mlc.Importer]:
    models = [_importer(name, *entry) for name, entry in FORMATS.items()]
    return [*models, mlc.Importer("tfdata_file", detect.is_pipeline_file, _load_pipeline)]


@mlc.hookimpl
def mlc_ops() -> list[Op]:
    from .ops import defined

    return ops_in(defined)
