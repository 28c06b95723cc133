"""What the host hands to importers, passes and backends."""

from __future__ import annotations

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mlc_ir import Graph, MlcError, Node, Op

from ..errors import blaming
from ..storage.cache import Cache
from .backend import Backend
from .passes import LOWERING
from .registry import Registry

log = logging.getLogger("mlc")


@dataclass(frozen=True)
class Options:
    """The arguments of `mlc.compile` that shape the result."""

    backend: str = "auto"
    input_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    outputs: tuple[str, ...] | None = None
    threads: int = 1
    signature: str | None = None  # of a SavedModel
    exact: bool = False  # change rounding by no more than reordering a sum does
    passes: tuple[str, ...] = ()  # turned on or configured, as "name{option=1}"
    skip_passes: tuple[str, ...] = ()
    skip_kernels: tuple[str, ...] = ()  # of these plugins, for a benchmark's baseline
    # Check structure and values after each pass, on made-up inputs or on these.
    verify: bool | Mapping[str, Any] = False


@dataclass(frozen=True)
class Remark:
    """What a pass did or declined to do, on which node, and why. See `Context.remark`.

    Attributes:
        by: the name of the pass.
        kind: a word to select by, such as "rewrite", "stop" or "boundary".
        node: the label of the node that it is about, or "".
        message: a sentence for people.
        facts: the same for programs, as values that JSON can hold.
    """

    by: str
    kind: str
    node: str
    message: str
    facts: Mapping[str, Any]


@dataclass
class Context(ABC):
    """One compilation, as passes, importers, exporters and backends see it.

    What needs the whole compiler is abstract here, and supplied by mlc/compilation.py.

    Attributes:
        options: the arguments of `mlc.compile`, as attributes, without `plugins`.
        cache: remembers arrays and bytes between compilations.
        remarks: those made so far.
        files: what an importer has read beside its source, which the cache checks.
        fusion_policies: by name, those whose passes have run, for the pass `fuse` to ask.
    """

    options: Options
    registry: Registry
    cache: Cache = field(default_factory=Cache)
    remarks: list[Remark] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    running: str = ""  # the name of the current pass
    fusion_policies: dict[str, Callable[..., bool]] = field(default_factory=dict, init=False)

    @property
    def ops(self) -> Mapping[str, Op]:
        return self.registry.ops

    @property
    def backend(self) -> Backend:
        return self.registry.backend(self.options.backend)

    def claims(self, node: Node) -> bool:
        """Whether the backend, rather than the interpreter, would run this node."""
        if not all(value.type.is_static for value in (*node.operands, *node.outputs)):
            return False
        return node.op.name == "fused" or self.backend.claims(node)

    def reduces_rows(self, node: Node) -> bool:
        """Whether a node is a reduction that the backend would take in a row region."""
        is_reduction = node.op.name in ("reduce_sum", "reduce_prod", "reduce_max", "reduce_min")
        is_taken = is_reduction and node.attrs["keepdims"] and self.claims(node)
        return bool(is_taken and self.backend.takes_rows(node))

    def progress(self, message: str) -> None:
        """Say what slow work is starting."""
        log.info("%s", message)

    def remark(self, kind: str, node: Node | None, message: str, **facts: Any) -> None:
        self.remarks.append(Remark(self.running, kind, node.label if node else "", message, facts))

    @abstractmethod
    def load(self, source: Any) -> Graph:
        """Import with this compilation's plugins and options: how importers hand over."""

    @abstractmethod
    def format_of(self, source: Any) -> str:
        """The name of the importer that `load` would use."""

    @abstractmethod
    def reference_of(self, source: Any) -> Any:
        """That importer's `Reference`, or None."""

    def writable(self, path: Path) -> Path:
        """The path, unless it is one of the `files` that were read."""
        if os.path.isfile(path) and any(f.exists() and path.samefile(f) for f in self.files):
            raise MlcError(f"that would overwrite {path}, which is an input: give another name")
        return path

    def save(self, graph: Graph, path: Path) -> None:
        """Export in the format that the suffix names. The exporter may edit the graph."""
        exporter = self.registry.exporter(path)
        with blaming(f"exporter {exporter.name} cannot write {path}"):
            try:
                exporter.save(graph, self.writable(path), self)
            except OSError as error:
                raise MlcError(f"cannot write {path}: {error.strerror or error}") from error

    def lower(self, graph: Graph) -> None:
        """Run the lowering passes, as a backend must on the body of a loop that it claims."""
        self.run_stages(graph, LOWERING)

    @abstractmethod
    def run_stages(self, graph: Graph, stages: Sequence[str]) -> None:
        """Run the passes of these stages."""

    @abstractmethod
    def checker(self, graph: Graph, source: Any) -> Callable[[str, float], None]:
        """What --verify calls after each pass, with its title and its `max_error`.

        Given the graph's source, it first checks the importer.
        """

    def fork(self, **options: Any) -> Context:
        """A context with remarks of its own, and these options changed."""
        return replace(self, options=replace(self.options, **options), remarks=[])
