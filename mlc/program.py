"""A model after the portable passes: what all its plans are made from.

On a warm start only the outline and a plan are read. The graphs wait in the cache until they are
needed, for another plan or for an artifact.
"""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mlc_ir import Graph, MlcError, Type

from . import artifact
from .checking import check_given_inputs
from .context import Context, Remark
from .feeds import bound_inputs
from .fingerprints import built_in, checksum_file, digest, own_code
from .frozen import Frozen
from .loading import find_importer, import_graph, refuse_opaque, select_outputs, title
from .passes import PORTABLE
from .plan import Plan
from .store import Entry

HEAVY = 8 << 20  # bytes of weights that are worth a garbage collection
SMALL = 1 << 20  # bytes of graphs that are read at once, rather than keeping their file open


@dataclass(frozen=True)
class Outline:
    inputs: dict[str, Type]
    defaults: frozenset[str]
    outputs: dict[str, Type]
    remarks: list[Remark]
    content: str  # a key for the portable graph; "" if it has no text form


class Program:
    outline: Outline

    def __init__(self, source: Any, context: Context) -> None:
        self._context, self._cache = replace(context, files=[]), context.cache
        self._setting = _setting(context)
        self._path = source.absolute() if isinstance(source, Path) else None
        self._key = self._key_of(source) if self._path else ""
        self._entry: Entry | None = None
        self._frozen: dict[str, Frozen] | None = None
        self._files: dict[Path, str] = {}
        if not self._recall():
            self._import(source)

    def __del__(self) -> None:
        """Graphs are cyclic, and a quiet process may never collect them and their weights."""
        if vars(self).pop("_is_heavy", False) and not sys.is_finalizing():
            vars(self).clear()
            gc.collect()

    @cached_property
    def imported(self) -> Graph:
        return self._thaw("imported")

    @cached_property
    def portable(self) -> Graph:
        return self._thaw("portable")

    def plan(self, types: Mapping[str, Type]) -> Plan:
        context = self._context.fork()
        if not (self._setting and self.outline.content):
            return self._compile(types, context)
        backend = context.backend
        options = replace(context.options, backend=backend.name, input_shapes={}, signature=None)
        key = digest(self._setting, self.outline.content, options, backend.cache_key(), types)
        plan: Plan | None = self._cache.load(self._cache.store.open(key), context)
        if plan is None:
            plan = self._compile(types, context)
            self._cache.save(key, plan, context)
        return plan

    def _compile(self, types: Mapping[str, Type], context: Context) -> Plan:
        try:
            return Plan(self.portable, bound_inputs(self.portable, types), context)
        except (MlcError, MemoryError):
            raise
        except Exception as error:
            if blamed := context.registry.blame(error):
                raise blamed from error
            raise

    def _import(self, source: Any) -> None:
        context = self._context.fork()
        self.imported = import_graph(source, context)
        self.portable = graph = self.imported.copy()
        select_outputs(graph, context.options.outputs)
        check_given_inputs(graph, context)
        context.run_stages(graph, PORTABLE)
        refuse_opaque(graph, title(source))
        content = ""
        with contextlib.suppress(MlcError):  # a plugin's op or attribute may have no text form
            frozen = Frozen.of(graph, context.ops)
            content = digest(frozen.text, frozen.arrays)
            self._is_heavy = sum(array.nbytes for array in frozen.arrays) > HEAVY
        inputs = {value.name: value.type for value in graph.inputs}
        outputs = {name: value.type for name, value in graph.outputs.items()}
        self.outline = Outline(inputs, frozenset(graph.defaults), outputs, context.remarks, content)
        if self._path and self._key and self._key == self._key_of(self._path):  # still the same
            self._files = _checksums(context.files, self._path)
            self._remember(self._key, self._files, replacing=True)

    def _key_of(self, path: Path) -> str:
        """For what a source holds and how it is imported; "" if it is not to be cached."""
        if not self._setting:
            return ""
        options = replace(self._context.options, backend="", threads=0)
        importer = find_importer(path, self._context)
        if artifact.is_artifact(path):
            content: Any = artifact.check(path, self._context)["checksum"]
            options = replace(options, input_shapes={}, signature=None)
        else:
            files = sorted(path.rglob("*")) if path.is_dir() else [path]
            content = [(str(f.relative_to(path)), _checksum(f)) for f in files if f.is_file()]
        return digest(self._setting, importer.name, content, options)

    def remember(self, path: Path) -> None:
        """Let a new artifact of this program start warm."""
        if key := self._key_of(path):
            self._remember(key, {}, replacing=False)

    def _remember(self, key: str, files: dict[Path, str], replacing: bool) -> None:
        """After a miss, graphs that are in the cache may be damaged, so they are replaced."""
        with contextlib.suppress(MlcError):
            ops = self._context.ops
            imported, portable = Frozen.of(self.imported, ops), Frozen.of(self.portable, ops)
            name = digest(self._setting, self.outline.content, imported.text, imported.arrays)
            if replacing or not self._cache.store.touch(name):
                self._cache.save(name, {"imported": imported, "portable": portable})
            self._cache.save(key, (self.outline, name, files))

    def _recall(self) -> bool:
        store = self._cache.store
        if not (self._path and self._key and (found := self._cache.load(store.open(self._key)))):
            return False
        self.outline, name, self._files = found
        if not self._has_same_files(self._path) or (entry := store.open(name)) is None:
            return False
        if entry.size > SMALL:
            self._entry = entry
            return True
        self._frozen = self._cache.load(entry)
        return self._frozen is not None

    def _has_same_files(self, path: Path) -> bool:
        return all(_checksum(path.parent / file) == old for file, old in self._files.items())

    def _thaw(self, which: str) -> Graph:
        self._frozen, self._entry = self._frozen or self._cache.load(self._entry), None
        if self._frozen:
            self._is_heavy = sum(array.nbytes for array in self._frozen[which].arrays) > HEAVY
            return self._frozen[which].thaw(self._context.ops)
        path = self._path
        assert path is not None
        if not (path.exists() and self._key_of(path) == self._key and self._has_same_files(path)):
            raise MlcError(f"{path} has changed, and its copy in the cache is damaged")
        self._import(path)
        return self.imported if which == "imported" else self.portable


def _setting(context: Context) -> str:
    """A key for all the code that shapes a plan; "" if results cannot be reused."""
    if context.options.verify or not context.cache.store.bound:
        return ""
    keys = []
    for name, plugin in context.registry.manager.list_name_plugin():
        if name not in built_in():
            if (key := getattr(plugin, "CACHE_KEY", None)) is None:
                return ""
            file = getattr(plugin, "__file__", None)
            keys.append((Path(name).name, key, file and _checksum(Path(file))))
    return digest(own_code(), keys)


def _checksums(files: list[Path], source: Path) -> dict[Path, str]:
    """By paths from the source's folder, since a copy of the source elsewhere has other files."""
    return {Path(os.path.relpath(file, source.parent)): _checksum(file) for file in files}


def _checksum(path: Path) -> str:
    try:
        return checksum_file(path) if path.is_file() else "missing"
    except OSError:
        return "unreadable"
