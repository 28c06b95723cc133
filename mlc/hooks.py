"""The six hooks. Each only returns things to register."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    import click

    from mlc_ir import Op

    from .backend import Backend
    from .formats import Exporter, Importer
    from .passes import Pass

hookimpl = pluggy.HookimplMarker("mlc")
hookspec = pluggy.HookspecMarker("mlc")


@hookspec
def mlc_ops() -> Iterable[Op] | None:
    """Ops, made with `mlc.primitive` or `mlc.composite`."""


@hookspec
def mlc_importers() -> Iterable[Importer] | None:
    """Readers of model formats."""


@hookspec
def mlc_exporters() -> Iterable[Exporter] | None:
    """Writers of model formats."""


@hookspec
def mlc_passes() -> Iterable[Pass] | None:
    """Passes, made with `mlc.graph_pass` or `mlc.rewrite_pass`."""


@hookspec
def mlc_backends() -> Iterable[Backend] | None:
    """Code generators."""


@hookspec
def mlc_commands() -> Iterable[click.Command] | None:
    """Subcommands of `mlc`."""
