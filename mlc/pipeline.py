"""Runs passes, and names the one that fails."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import nullcontext

from mlc_ir import Graph, MlcError

from .checking import Checker, check_structure
from .context import Context
from .errors import blaming
from .fingerprints import built_in
from .passes import Pass


def default_passes(stages: Sequence[str], context: Context) -> list[Pass]:
    return [each for each in context.registry.passes if each.default and each.stage in stages]


def run_passes(graph: Graph, passes: Sequence[Pass], context: Context) -> None:
    pipeline = Pipeline(graph, context)
    for each in passes:
        if each.name not in context.options.skip_passes:
            pipeline.run(each)


class Pipeline:
    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph, self.context = graph, context
        self._checker = Checker(graph, context) if context.options.verify else None

    def run(self, each: Pass) -> float:
        """Run one pass, and return the seconds that it took without the checks."""
        graph, context = self.graph, self.context
        plugin = context.registry.owner("mlc_passes", each.name)
        who, is_foreign = f"pass {each.name} of plugin {plugin}", plugin not in built_in()
        context.progress(f"pass {each.name}")
        outer, context.running = context.running, each.name
        start = time.perf_counter()
        with blaming(f"{who} failed", always=True) if is_foreign else nullcontext():
            if (result := each.run(graph, context)) is not None and result is not graph:
                raise MlcError("it returned something, but a pass edits its graph in place")
        seconds, graph.cursor = time.perf_counter() - start, None
        if self._checker:
            self._checker.check(who, each.max_error)
        elif is_foreign:  # or else the next pass would trip, and be blamed
            check_structure(graph, f"{who} broke the graph", MlcError)
        context.running = outer
        return seconds
