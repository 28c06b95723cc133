"""The keys under which the cache holds graphs and plans."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..extend.context import Context
from ..extend.registry import Registry
from ..storage.artifact import is_artifact
from ..storage.fingerprints import checksum_file, digest, own_code
from ..storage.held_files import files_in
from .artifacts import check_artifact
from .loading import find_importer


def source_key(path: Path, code: str, context: Context) -> str:
    """For what a source holds and how it is imported; "" if it is not to be cached."""
    if not code:
        return ""
    options = replace(context.options, backend="", threads=0)
    importer = find_importer(path, context)
    if is_artifact(path):
        content: Any = check_artifact(path, context)["checksum"]
        options = replace(options, input_shapes={}, signature=None)
    else:
        content = [(str(f.relative_to(path)), checksum_of(f)) for f in files_in(path)]
    return digest(code, importer.name, content, options)


def code_key(context: Context) -> str:
    """A key for all the code that shapes a plan; "" if results cannot be reused."""
    is_off = context.options.verify or not context.cache.store.bound
    return "" if is_off or plugins_without_key(context.registry) else plugins_key(context.registry)


def plugins_without_key(registry: Registry) -> list[str]:
    """Those that may behave differently each time, for all that mlc can tell."""
    plugins = registry.third_party().items()
    return [name for name, plugin in plugins if getattr(plugin, "CACHE_KEY", None) is None]


def plugins_key(registry: Registry) -> str:
    keys = []
    for name, plugin in registry.third_party().items():
        file = getattr(plugin, "__file__", None)
        keys.append((Path(name).name, plugin.CACHE_KEY, file and checksum_of(Path(file))))
    return digest(own_code(), keys)


def file_checksums(files: list[Path], source: Path) -> dict[Path, str]:
    """By paths from the source's folder, since a copy of the source elsewhere has other files."""
    return {Path(os.path.relpath(file, source.parent)): checksum_of(file) for file in files}


def checksum_of(path: Path) -> str:
    try:
        return checksum_file(path) if path.is_file() else "missing"
    except OSError:
        return "unreadable"
