"""Loads plugins and collects what they register. Each compilation has a registry of its own."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterable
from functools import cache, cached_property
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from mlc_ir import CORE_OPS, MlcError, Op

from . import hooks
from .backend import Backend
from .formats import Exporter, Importer
from .passes import Pass, in_order


@cache
def _installed() -> EntryPoints:
    return entry_points(group="mlc")


def _load_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise MlcError(f"plugin {path} is not a Python file")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Registry:
    def __init__(self, plugins: Iterable[Any] = ()) -> None:
        self.manager = pluggy.PluginManager("mlc")
        self.manager.add_hookspecs(hooks)
        for entry in _installed():
            self.manager.register(entry.load(), entry.name)
        for plugin in plugins:
            is_path = isinstance(plugin, str | os.PathLike)
            self.manager.register(_load_file(Path(plugin)) if is_path else plugin)

    def collect(self, hook: str) -> dict[str, Any]:
        implementations = getattr(self.manager.hook, hook).get_hookimpls()
        return {item.name: item for each in implementations for item in each.function() or ()}

    @cached_property
    def ops(self) -> dict[str, Op]:
        return {**CORE_OPS, **self.collect("mlc_ops")}

    @cached_property
    def importers(self) -> dict[str, Importer]:
        return self.collect("mlc_importers")

    @cached_property
    def exporters(self) -> dict[str, Exporter]:
        return self.collect("mlc_exporters")

    @cached_property
    def passes(self) -> list[Pass]:
        return in_order(self.collect("mlc_passes").values())

    @cached_property
    def backends(self) -> dict[str, Backend]:
        return self.collect("mlc_backends")

    def backend(self, name: str) -> Backend:
        if name == "auto" and self.backends:
            return max(self.backends.values(), key=lambda backend: backend.priority)
        if name not in self.backends:
            raise MlcError(f"there is no backend {name!r}; choose from: {', '.join(self.backends)}")
        return self.backends[name]
