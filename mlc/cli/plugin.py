"""The host's own plugin: its commands, and the IR's text form as a model format."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlc_ir import Graph, MlcError, from_text, to_text

from ..extend.formats import Exporter, Importer
from ..extend.hooks import hookimpl
from ..storage.atomic import new_file

if TYPE_CHECKING:
    import click

    from ..extend.context import Context

TEXT_START = re.compile(r'(?:\s|//[^\n]*)*+(mlcir\s+\d|graph\s*[("])')


def _is_text(source: Any) -> bool:
    if not isinstance(source, Path) or not source.is_file():
        return False
    with source.open(encoding="utf-8-sig", errors="replace") as file:
        return TEXT_START.match(file.read(1 << 14)) is not None


def _load_text(path: Path, context: Context) -> Graph:
    try:
        graph = from_text(path.read_text("utf-8-sig"), context.ops)
        if len({value.name for value in graph.inputs} - {""}) < len(graph.inputs):
            raise MlcError("each input of a model needs a name of its own")
        return graph
    except (MlcError, UnicodeError) as error:
        raise MlcError(f"{path}: {error}") from error


def _save_text(graph: Graph, path: Path, context: Context) -> None:
    with new_file(path) as file:
        file.write(to_text(graph).encode())


@hookimpl
def mlc_importers() -> list[Importer]:
    return [Importer("mlcir", _is_text, _load_text)]


@hookimpl
def mlc_exporters() -> list[Exporter]:
    return [Exporter("mlcir", (".mlcir",), _save_text)]


@hookimpl
def mlc_commands() -> list[click.Command]:
    from .commands import bench, cache, compile, ops, opt, plugins, run

    return [compile.compile, run.run, opt.opt, ops.ops, bench.bench, cache.cache, plugins.plugins]
