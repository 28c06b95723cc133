"""The seven hooks. Each only returns things to register. Error messages quote the docstrings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    import click

    from mlc_ir import Op

    from .backend import Backend, OpKernel
    from .formats import Exporter, Importer
    from .passes import Pass

hookimpl = pluggy.HookimplMarker("mlc")
hookspec = pluggy.HookspecMarker("mlc")


@hookspec
def mlc_ops() -> Iterable[Op] | None:
    """Ops are made with `@mlc.primitive(...)` or `@mlc.composite()`."""


@hookspec
def mlc_importers() -> Iterable[Importer] | None:
    """An `mlc.Importer` reads a model format."""


@hookspec
def mlc_exporters() -> Iterable[Exporter] | None:
    """An `mlc.Exporter` writes a model format."""


@hookspec
def mlc_passes() -> Iterable[Pass] | None:
    """Passes are made with `@mlc.graph_pass()` or `mlc.rewrite_pass(name, rules)`."""


@hookspec
def mlc_backends() -> Iterable[Backend] | None:
    """A backend is an instance of a subclass of `mlc.Backend`."""


@hookspec
def mlc_kernels() -> Iterable[OpKernel] | None:
    """An `mlc.OpKernel` says how a backend runs an op."""


@hookspec
def mlc_commands() -> Iterable[click.Command] | None:
    """Commands are made with `@mlc.command()` or `@click.command()`."""
