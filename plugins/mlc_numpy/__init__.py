"""The NumPy backend: it writes a Python module that a person can read, and runs it."""

from __future__ import annotations

from pathlib import Path

import mlc

TAKES_SIZES = True  # its pass; its backend does not


class NumpyBackend(mlc.Backend):
    name = "numpy"

    def claims(self, node: mlc.Node) -> bool:
        from .functions import can_emit

        return can_emit(node)

    def takes_epilogue(self, node: mlc.Node) -> bool:
        from .anchors import anchor_for

        return anchor_for(node) is not None

    def takes_rows(self, node: mlc.Node) -> bool:
        return node.operands[0].size > 0

    def compile(self, graph: mlc.Graph, context: mlc.Context) -> mlc.Executable:
        from .executable import NumpyExecutable

        return NumpyExecutable(graph, context)


def _save(graph: mlc.Graph, path: Path, context: mlc.Context) -> None:
    from .export import save

    save(graph, path, context)


@mlc.hookimpl
def mlc_backends() -> list[mlc.Backend]:
    return [NumpyBackend()]


@mlc.hookimpl
def mlc_exporters() -> list[mlc.Exporter]:
    return [mlc.Exporter("numpy", (".py",), _save)]


@mlc.hookimpl
def mlc_passes() -> list[mlc.Pass]:
    from .slices import widen_slices

    return [widen_slices]
