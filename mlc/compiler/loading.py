"""Turns whatever the user gave into a graph."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from mlc_ir import Graph, MlcError

from .. import limits
from ..errors import blaming, unknown
from ..extend.context import Context
from ..extend.formats import Importer
from ..storage import artifact
from ..storage.graph_data import GraphData
from . import wrong_files
from .artifacts import load_artifact


def _copy(graph: Graph, context: Context) -> Graph:
    limits.check_graph(graph)  # first, since copying recurses into subgraphs
    copy, ops = graph.copy(), {**graph.ops, **context.ops}
    for each in copy.graphs():
        each.ops = ops
    return copy


OWN_FORMATS = (
    Importer("graph", lambda source: isinstance(source, Graph), _copy),
    Importer(
        "graph data", lambda source: isinstance(source, GraphData), lambda d, c: d.to_graph(c.ops)
    ),
    Importer("artifact", artifact.is_artifact, load_artifact),
)


def import_graph(source: Any, context: Context) -> Graph:
    source = as_source(source)
    importer = find_importer(source, context)
    context.progress(f"importing ({importer.name})")
    with blaming(f"importer {importer.name} cannot read {title(source)}"):
        graph = importer.load(source, context)
        if not isinstance(graph, Graph):
            raise TypeError(f"it returned {type(graph).__name__}, not a Graph")
    limits.check_graph(graph)
    return graph


def as_source(source: Any) -> Any:
    return Path(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else source


def title(source: Any) -> str:
    return str(source) if isinstance(source, Path) else "the model"


def find_importer(source: Any, context: Context) -> Importer:
    try:
        if isinstance(source, Path):
            _check_readable(source)
        for importer in (*OWN_FORMATS, *context.registry.importers.values()):
            with blaming(f"importer {importer.name} cannot judge {title(source)}"):
                if importer.accepts(source):
                    return importer
        known = f"importers: {', '.join(context.registry.importers)}"
        if not isinstance(source, Path):
            raise MlcError(f"mlc cannot import an object of type {type(source).__name__} ({known})")
        unread = f"is damaged, or in no format that mlc reads ({known})"
        raise MlcError(f"{source} {wrong_files.describe(source) or unread}")
    except (OSError, ValueError) as error:
        raise MlcError(f"cannot read {source}: {getattr(error, 'strerror', error)}") from error


def _check_readable(path: Path) -> None:
    if not path.exists():
        raise MlcError(f"{path} {wrong_files.describe(path)}")
    if path.is_file():
        path.open("rb").close()
    elif not path.is_dir():  # reading a pipe or a device might never end
        raise MlcError(f"{path} is neither a file nor a folder")


def select_outputs(graph: Graph, names: tuple[str, ...] | None) -> None:
    """Make the graph compute these tensors, if any are given, instead of its own outputs."""
    if names is None:
        return
    values = {value.name: value for value in graph.values() if value.name} | graph.outputs
    chosen = {}
    for name in names:
        if (value := values.get(name) or values.get(f"{name}:0")) is None:
            raise unknown("tensor", name, values)
        chosen[name] = value
    graph.set_outputs(chosen)
    graph.prune()


def refuse_opaque(graph: Graph, title: str) -> None:
    """List every operator that is still opaque."""
    found: dict[str, list[str]] = {}
    for node in (n for n in graph.all_nodes() if n.op.name == "opaque"):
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
