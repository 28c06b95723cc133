"""What a plugin registers to read or write a model format."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlc_ir import Graph, MlcError


@dataclass(frozen=True)
class Reference:
    """A format's own engine, with which --verify checks the importer.

    Attributes:
        name: the engine's, for messages.
        run: `run(source, feed, names, context)` returns a dict of those of the named tensors that
            the engine can give. It raises ImportError if the engine is not installed.
    """

    name: str
    run: Callable[[Any, Mapping[str, Any], Sequence[str], Any], Mapping[str, Any]]


@dataclass(frozen=True)
class Importer:
    """Reads a model format. A source is a Path that exists, or the object that the user gave.

    Attributes:
        name: the format's.
        accepts: `accepts(source)` judges by content, quickly and with no heavy import.
        load: `load(source, context)` returns the graph.
        reference: the format's own engine, if it has one.
    """

    name: str
    accepts: Callable[[Any], bool]
    load: Callable[[Any, Any], Graph]
    reference: Reference | None = None


@dataclass(frozen=True)
class Exporter:
    """Writes a model format.

    Attributes:
        name: the format's.
        suffixes: those of the files that it writes, such as (".onnx",).
        save: `save(graph, path, context)`, which may edit the graph.
    """

    name: str
    suffixes: tuple[str, ...]
    save: Callable[[Graph, Path, Any], None]


class ShapesNeeded(MlcError):
    """An importer or an exporter needs input shapes. It is called again once they are known."""
