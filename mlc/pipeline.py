"""Runs passes."""

from __future__ import annotations

from collections.abc import Sequence

from mlc_ir import Graph

from .context import Context


def run_stages(graph: Graph, stages: Sequence[str], context: Context) -> None:
    for each in context.registry.passes:
        if each.stage in stages and each.default and each.name not in context.options.skip_passes:
            context.progress(f"pass {each.name}")
            context.running = each.name
            each.run(graph, context)
