"""Runs passes, and names the one that fails."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

from mlc_ir import Graph, MlcError, verify

from ..errors import CheckFailed, blaming
from ..extend.context import Context
from ..extend.fusion import check_regions
from ..extend.pass_options import named_passes
from ..extend.passes import LOWERING, Pass
from ..storage.fingerprints import built_in
from ..system import shelf
from .feeds import arguments


def chosen_passes(stages: Sequence[str], context: Context) -> list[Pass]:
    """The passes of these stages that run under the context's options, configured and in order."""
    registry, options = context.registry, context.options
    named = named_passes(options.passes, registry)
    return [
        named.get(each.name, each)
        for each in registry.passes
        if each.stage in stages and each.name not in options.skip_passes
        if each.default or each.name in named
    ]


def needs_integers(context: Context) -> str:
    """Why no size may be a `Size` from the `lower` stage on; "" if any may."""
    if context.options.verify:
        return "passes are being verified"
    if not context.backend.takes_sizes:
        return f"the backend {context.backend.name} takes only integers"
    for each in chosen_passes(LOWERING, context):
        plugin = context.registry.manager.get_plugin(
            context.registry.owner("mlc_passes", each.name)
        )
        if not getattr(plugin, "TAKES_SIZES", False):
            return f"the pass {each.name} takes only integers"
    for name, plugin in context.registry.third_party().items():
        if hasattr(plugin, "mlc_kernels") and not getattr(plugin, "TAKES_SIZES", False):
            return f"the kernels of plugin {name} take only integers"
    return ""


class Pipeline:
    def __init__(self, graph: Graph, context: Context, source: Any = None) -> None:
        """With its source, the graph is as imported, and --verify checks that too."""
        self.graph, self.context = graph, context
        self._check = context.checker(graph, source) if context.options.verify else None

    def run_all(self, passes: Sequence[Pass]) -> None:
        for each in passes:
            self.run(each)

    def run(self, each: Pass) -> float:
        """Run one pass, and return the seconds that it took without the checks."""
        graph, context = self.graph, self.context
        plugin = context.registry.owner("mlc_passes", each.name)
        who, is_third_party = f"pass {each.name} of plugin {plugin}", plugin not in built_in()
        context.progress(f"pass {each.name}")
        outer, context.running = context.running, each.name
        start = time.perf_counter()
        with (
            blaming(f"{who} failed", always=True)
            if is_third_party
            else context.registry.explaining(f"in pass {each.name}")
        ):
            if (result := each.run(graph, context)) is not None and result is not graph:
                raise MlcError("it returned something, but a pass edits its graph in place")
        seconds, graph.cursor = time.perf_counter() - start, None
        if is_third_party:  # or else the next pass would trip, and be blamed
            kind = CheckFailed if self._check else MlcError
            lowering = context if each.stage in LOWERING else None
            check_structure(graph, f"{who} broke the graph", kind, lowering)
        if self._check:
            self._check(who, each.max_error)
        context.running = outer
        shelf.put_back()
        return seconds


def check_structure(
    graph: Graph, who: str, kind: type[MlcError] = CheckFailed, lowering: Context | None = None
) -> None:
    """Regions count only while `lowering`: those that a graph has before are made afresh."""
    try:
        verify(graph)
        if lowering:
            check_regions(graph, lowering)
    except MlcError as error:
        raise kind(f"{who}: {error}") from error


def check_given_inputs(graph: Graph, context: Context) -> None:
    """Refuse inputs to verify on that do not fit the model. A `Checker` would make up others."""
    if isinstance(context.options.verify, Mapping):
        arguments(graph, context.options.verify)
