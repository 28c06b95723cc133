"""Reads, rewrites and writes tf.data pipelines, as graphs of opaque nodes."""

from __future__ import annotations

import mlc

from . import graph_def
from .fusion import shuffle_and_repeat_fusion
from .sharding import auto_shard


@mlc.hookimpl
def mlc_importers() -> list[mlc.Importer]:
    return [mlc.Importer("tfdata", graph_def.accepts, graph_def.load)]


@mlc.hookimpl
def mlc_exporters() -> list[mlc.Exporter]:
    return [mlc.Exporter("tfdata", (".pb", ".pbtxt"), graph_def.save)]


@mlc.hookimpl
def mlc_passes() -> list[mlc.Pass]:
    return [auto_shard, shuffle_and_repeat_fusion]
