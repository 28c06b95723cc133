"""Makes the `Context` of one compilation, from the arguments of `compile`."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from mlc_ir import Graph, MlcError

from .compiler.feeds import as_shapes
from .compiler.loading import as_source, find_importer, import_graph
from .compiler.pipeline import Pipeline, chosen_passes
from .extend.context import Context, Options
from .extend.formats import Reference
from .extend.pass_options import named_passes
from .extend.registry import Registry
from .system.locking import compiling
from .system.machine import usable_cores
from .verify.checking import Checker
from .verify.reference import check_import

Shapes = Mapping[str, Sequence[int]]


class Compilation(Context):
    def load(self, source: Any) -> Graph:
        return import_graph(source, self)

    def format_of(self, source: Any) -> str:
        return find_importer(as_source(source), self).name

    def reference_of(self, source: Any) -> Reference | None:
        return find_importer(as_source(source), self).reference

    def run_stages(self, graph: Graph, stages: Sequence[str]) -> None:
        Pipeline(graph, self).run_all(chosen_passes(stages, self))

    def checker(self, graph: Graph, source: Any) -> Callable[[str, float], None]:
        checker = Checker(graph, self)
        if source is not None:
            check_import(as_source(source), checker.trials, self)
        return checker.check


def make_context(
    *,
    input_shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
    plugins: Iterable[Any] = (),
    passes: Sequence[str] = (),
    skip_passes: Sequence[str] = (),
    **others: Any,
) -> Context:
    """Check the arguments of `compile`, and load the plugins."""
    if threads is not None and (not isinstance(threads, numbers.Integral) or threads < 1):
        raise MlcError(f"threads must be a whole number from 1 up, not {threads!r}")
    options = Options(
        input_shapes=as_shapes({} if input_shapes is None else input_shapes),
        outputs=None if outputs is None else _names(outputs, "outputs"),
        threads=int(threads or usable_cores()),
        passes=_names(passes, "passes"),
        skip_passes=_names(skip_passes, "skip_passes"),
        **others,
    )
    with compiling():
        registry = Registry(plugins or (), options.skip_kernels)
        named_passes(options.passes, registry)
        for name in options.skip_passes:
            registry.find_pass(name)
        if options.backend != "auto":
            registry.backend(options.backend)
    return Compilation(options, registry)


def _names(given: Any, what: str) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise MlcError(f"{what} must be a list of names, not {given!r}")
    return names
