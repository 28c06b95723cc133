"""Pictures of graphs, and where a model's time and memory go: `mlc profile` and `mlc report`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import mlc

if TYPE_CHECKING:
    import click


def _draw(graph: mlc.Graph, path: Path, context: mlc.Context) -> None:
    from .picture import Picture

    picture = Picture(graph, context.remarks)
    path.write_text(picture.svg() if path.suffix.lower() == ".svg" else picture.dot(), "utf-8")


@mlc.hookimpl
def mlc_exporters() -> list[mlc.Exporter]:
    return [mlc.Exporter("picture", (".svg", ".dot"), _draw)]


@mlc.hookimpl
def mlc_commands() -> list[click.Command]:
    from .commands import profile, report

    return [profile, report]
