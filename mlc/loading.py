"""Turns whatever the user gave into a graph."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from mlc_ir import Graph, MlcError

from .context import Context


def import_graph(source: Any, context: Context) -> Graph:
    if isinstance(source, Graph):
        return source.copy()
    if isinstance(source, str | os.PathLike):
        source = Path(source)
        if not source.exists():
            raise MlcError(f"{source} does not exist")
    for importer in context.registry.importers.values():
        if importer.accepts(source):
            context.progress(f"importing ({importer.name})")
            return importer.load(source, context)
    raise MlcError(f"{source} is in no format that mlc reads")


def select_outputs(graph: Graph, names: tuple[str, ...]) -> None:
    """Make the graph compute these tensors instead of its own outputs."""
    values = {value.name: value for value in graph.values()} | graph.outputs
    if missing := [name for name in names if name not in values]:
        raise MlcError(f"the model has no tensor named {missing[0]!r}")
    graph.set_outputs({name: values[name] for name in names})
    graph.prune()


def refuse_opaque(graph: Graph, title: str) -> None:
    """List every operator that is still foreign."""
    found: dict[str, list[str]] = {}
    for node in (n for each in graph.graphs() for n in each if n.op.name == "opaque"):
        kind = ".".join(filter(None, (node.attrs["domain"], node.attrs["kind"])))
        found.setdefault(kind, []).append(node.label)
    if not found:
        return
    width = max(map(len, found))
    count = "1 operator" if len(found) == 1 else f"{len(found)} operators"
    lines = [f"{title} uses {count} that mlc cannot compile"]
    for kind, names in found.items():
        where = "1 node:" if len(names) == 1 else f"{len(names)} nodes, first:"
        lines.append(f"  {kind:{width}}   {where} {names[0]}")
    raise MlcError("\n".join([*lines, "A plugin can define them: see docs/plugins.md#custom-ops"]))
