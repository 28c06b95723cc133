"""What a plugin registers to read or write a model format."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlc_ir import Graph, MlcError


@dataclass(frozen=True)
class Importer:
    """`source` is a Path that exists, or whatever object the user gave."""

    name: str
    accepts: Callable[[Any], bool]  # judges by content, quickly and with no heavy import
    load: Callable[[Any, Any], Graph]  # given the source and a Context


@dataclass(frozen=True)
class Exporter:
    name: str
    suffixes: tuple[str, ...]
    save: Callable[[Graph, Path, Any], None]  # also given a Context; may edit the graph


class ShapesNeeded(MlcError):
    """An importer or an exporter needs input shapes. It is called again once they are known."""
