"""A model after the portable passes: what all its plans are made from.

On a warm start only the outline and a plan are read. The graphs wait in the cache until they are
needed, for another plan or for an artifact.
"""

from __future__ import annotations

import contextlib
import gc
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mlc_ir import Graph, MlcError, Type

from ..extend.context import Context, Remark
from ..extend.passes import PORTABLE
from ..storage.fingerprints import digest
from ..storage.graph_data import GraphData
from ..storage.store import Entry
from .keys import checksum_of, code_key, file_checksums, source_key
from .loading import import_graph, refuse_opaque, select_outputs, title
from .pipeline import check_given_inputs

HEAVY = 8 << 20  # bytes of weights that are worth a garbage collection
SMALL = 1 << 20  # bytes of graphs that are read at once, rather than keeping their file open


@dataclass(frozen=True)
class Outline:
    inputs: dict[str, Type]
    defaults: frozenset[str]
    outputs: dict[str, Type]
    remarks: list[Remark]
    content: str  # a key for the portable graph; "" if it has no text form


class ImportedModel:
    outline: Outline

    def __init__(self, source: Any, context: Context) -> None:
        self.context, self._cache = replace(context, files=[]), context.cache
        self.code_key = code_key(context)
        self._path = source.absolute() if isinstance(source, Path) else None
        self._key = self._key_of(source) if self._path else ""
        self._entry: Entry | None = None
        self._data: dict[str, GraphData] | None = None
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
        return self._restore("imported")

    @cached_property
    def portable(self) -> Graph:
        return self._restore("portable")

    def _import(self, source: Any) -> None:
        context = self.context.fork()
        self.imported = import_graph(source, context)
        self.portable = graph = self.imported.copy()
        select_outputs(graph, context.options.outputs)
        check_given_inputs(graph, context)
        context.run_stages(graph, PORTABLE)
        refuse_opaque(graph, title(source))
        content = ""
        with contextlib.suppress(MlcError):  # a plugin's op or attribute may have no text form
            data = GraphData.of(graph, context.ops)
            content = digest(data.text, data.arrays)
            self._is_heavy = sum(array.nbytes for array in data.arrays) > HEAVY
        inputs = {value.name: value.type for value in graph.inputs}
        outputs = {name: value.type for name, value in graph.outputs.items()}
        self.outline = Outline(inputs, frozenset(graph.defaults), outputs, context.remarks, content)
        if self._path and self._key and self._key == self._key_of(self._path):  # still the same
            self._files = file_checksums(context.files, self._path)
            self._remember(self._key, self._files, replacing=True)

    def _key_of(self, path: Path) -> str:
        return source_key(path, self.code_key, self.context)

    def remember(self, path: Path) -> None:
        """Let a new artifact of this program start warm."""
        if key := self._key_of(path):
            self._remember(key, {}, replacing=False)

    def _remember(self, key: str, files: dict[Path, str], replacing: bool) -> None:
        """After a miss, graphs that are in the cache may be damaged, so they are replaced."""
        with contextlib.suppress(MlcError):
            ops = self.context.ops
            imported, portable = GraphData.of(self.imported, ops), GraphData.of(self.portable, ops)
            name = digest(self.code_key, self.outline.content, imported.text, imported.arrays)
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
        self._data = self._cache.load(entry)
        return self._data is not None

    def _has_same_files(self, path: Path) -> bool:
        return all(checksum_of(path.parent / file) == old for file, old in self._files.items())

    def _restore(self, which: str) -> Graph:
        self._data, self._entry = self._data or self._cache.load(self._entry), None
        if self._data:
            self._is_heavy = sum(array.nbytes for array in self._data[which].arrays) > HEAVY
            return self._data[which].to_graph(self.context.ops)
        path = self._path
        assert path is not None
        if not (path.exists() and self._key_of(path) == self._key and self._has_same_files(path)):
            raise MlcError(f"{path} has changed, and its copy in the cache is damaged")
        self._import(path)
        return self.imported if which == "imported" else self.portable
