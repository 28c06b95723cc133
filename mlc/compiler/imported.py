"""A model after the portable passes: what all its plans are made from.

A warm start reads only the outline and a plan. The cache holds no graph, which would be a second
copy of the weights: if one is needed after all, the source is imported again.
"""

from __future__ import annotations

import contextlib
import gc
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mlc_ir import Graph, MlcError, Type

from ..extend.context import Context, Remark
from ..extend.passes import PORTABLE
from ..storage.fingerprints import digest
from ..storage.graph_data import GraphData
from ..storage.held_files import HeldFiles, files_in
from .keys import checksum_of, code_key, file_checksums, source_key
from .loading import import_graph, refuse_opaque, select_outputs, title
from .pipeline import Pipeline, check_given_inputs, chosen_passes

HEAVY = 8 << 20  # bytes of weights that are worth a garbage collection


@dataclass(frozen=True)
class Outline:
    inputs: dict[str, Type]
    defaults: frozenset[str]
    outputs: dict[str, Type]
    remarks: list[Remark]
    content: str  # a key for the portable graph; "" if it has no text form
    states: tuple[str, ...]  # each NAME/next that is in the graph, but is no output
    metadata: dict[str, Any]


class Graphs(NamedTuple):
    imported: Graph
    rewritten: Graph  # before anything is folded
    portable: Graph


class ImportedModel:
    outline: Outline

    def __init__(self, source: Any, context: Context) -> None:
        self.context, self.code_key = replace(context, files=[]), code_key(context)
        self._key = self._key_of(source) if isinstance(source, Path) else ""
        if not (self._key and self._recall(source.absolute())):
            self._graphs, self.outline = self._import(source)
            if self._key and self._key == self._key_of(source):  # still the same
                files = file_checksums(self.context.files, source.absolute())
                context.cache.save(self._key, (self.outline, files))
        context.files += self.context.files

    def __del__(self) -> None:
        """Graphs are cyclic, and a quiet process may never collect them and their weights."""
        if vars(self).pop("_is_heavy", False) and not sys.is_finalizing():
            vars(self).clear()
            gc.collect()

    imported = property(lambda self: self._graphs.imported)
    rewritten = property(lambda self: self._graphs.rewritten)
    portable = property(lambda self: self._graphs.portable)

    @cached_property
    def with_states(self) -> ImportedModel:
        """The model whose outputs also have its next states."""
        if not self.outline.states:
            return self
        outputs = (*self.outline.outputs, *self.outline.states)
        return ImportedModel(self.imported.copy(), self.context.fork(outputs=outputs))

    def remember(self, artifact: Path) -> None:
        """Let a new artifact of this model start warm."""
        if key := self._key_of(artifact):
            self.context.cache.save(key, (self.outline, {}))

    def _import(self, source: Any) -> tuple[Graphs, Outline]:
        context = self.context.fork()
        imported = import_graph(source, context)
        select_outputs(graph := imported.copy(), context.options.outputs)
        check_given_inputs(graph, context)
        pipeline = Pipeline(graph, context, source)
        pipeline.run_all(chosen_passes(PORTABLE[:-1], context))
        rewritten = graph.copy()
        pipeline.run_all(chosen_passes(PORTABLE[-1:], context))
        refuse_opaque(graph, title(source))
        content = ""
        with contextlib.suppress(MlcError):  # a plugin's op or attribute may have no text form
            data = GraphData.of(graph, context.ops)
            content = digest(data.text, data.arrays)
            self._is_heavy = sum(array.nbytes for array in data.arrays) > HEAVY
        inputs = {value.name: value.type for value in graph.inputs}
        outputs = {name: value.type for name, value in graph.outputs.items()}
        named = {value.name for value in imported.values()} - outputs.keys()
        states = tuple(f"{name}/next" for name in inputs if f"{name}/next" in named)
        defaults, metadata = frozenset(graph.defaults), {**imported.attrs, "name": imported.name}
        outline = Outline(inputs, defaults, outputs, context.remarks, content, states, metadata)
        return Graphs(imported, rewritten, graph), outline

    def _key_of(self, path: Path) -> str:
        return source_key(path, self.code_key, self.context)

    def _recall(self, path: Path) -> bool:
        cache = self.context.cache
        if not (found := cache.load(cache.store.open(self._key))):
            return False
        self._path, (self.outline, self._files) = path, found
        beside = [path.parent / file for file in self._files]
        with contextlib.suppress(OSError):
            if self._has_same_files(path):
                self._held = HeldFiles([*files_in(path), *beside])
                self.context.files += beside
                return True
        return False

    def _has_same_files(self, path: Path) -> bool:
        return all(checksum_of(path.parent / file) == old for file, old in self._files.items())

    @cached_property
    def _graphs(self) -> Graphs:
        """After a warm start. The source may have been removed or replaced since."""
        graphs = self._import_unchanged(self._path)
        if graphs is None:
            with contextlib.suppress(OSError), self._held.copied(self._path) as copy:
                graphs = self._import_unchanged(copy)
        if graphs is None:
            raise MlcError(f"{self._path} has changed since it was opened: compile it again")
        del self._held
        return graphs

    def _import_unchanged(self, path: Path) -> Graphs | None:
        def is_unchanged() -> bool:
            with contextlib.suppress(MlcError):
                return self._key_of(path) == self._key and self._has_same_files(path)
            return False

        graphs = self._import(path)[0] if is_unchanged() else None
        return graphs if graphs and is_unchanged() else None
