"""`mlc opt`."""

from __future__ import annotations

import difflib
import sys
from pathlib import Path

import click

from mlc_ir import Graph, MlcError, Node, Type, refold, specialize

from ...compiler.feeds import bound_inputs
from ...compiler.pipeline import Pipeline, check_given_inputs, chosen_passes
from ...errors import blaming, unknown
from ...extend.context import Context
from ...extend.formats import ShapesNeeded
from ...extend.pass_options import named_passes, parse_passes
from ...extend.passes import LOWERING, PORTABLE, STAGES, Pass
from ...verify.checking import caveats
from ..job import Job
from ..options import command


@command(inputs=True)
@click.option("--passes", "chosen", metavar="'a,b{x=1}'", help="Run these, in this order.")
@click.option("--lower", is_flag=True, help="Go on to lowering and fusion.")
@click.option("-o", "out", type=Path, metavar="OUT", help="Write the format that its suffix names.")
@click.option("--print", "show", type=click.Choice(["ir", "diff"]), help="Print after each pass.")
@click.option("--time", "timed", is_flag=True, help="Time each pass.")
@click.option("--remarks", is_flag=True, help="Print what each pass did or declined to do.")
@click.option("--explain", metavar="NODE", help="Say why each rule does or does not apply there.")
@click.option("--verify", is_flag=True, help="Check structure and values after each pass.")
def opt(
    job: Job,
    chosen: str | None,
    lower: bool,
    out: Path | None,
    show: str | None,
    timed: bool,
    remarks: bool,
    explain: str | None,
    verify: bool,
) -> None:
    """Run the portable passes, and print or export the graph."""
    context = job.context.fork(verify=verify and (job.given_feed or True))
    passes = _select(job, chosen, lower)
    if out:
        context.registry.exporter(context.writable(out))  # refused before any slow work
    graph = job.load()
    check_given_inputs(graph, context)
    if explain:
        _check_explainable(graph, explain, passes)
    if show == "ir":
        print(f"// as imported\n{graph}")
    with job.progress("checking"):
        pipeline: Pipeline | None = Pipeline(graph, context, job.source)
    is_sized, times = False, []
    for each in passes:
        if each.stage in LOWERING and not is_sized:
            graph, pipeline, is_sized = _sized(job, graph), None, True
        if explain:
            _explain(graph, explain, each)
        old, seen = str(graph) if show == "diff" else "", len(context.remarks)
        with job.progress("checking"):
            pipeline = pipeline or Pipeline(graph, context)
            times.append((each.name, pipeline.run(each), len(graph.nodes)))
        for remark in context.remarks[seen:] if remarks else ():
            print(f"// {each.name}: {remark.node}: {remark.message}")
        if show:
            _show(graph, each, old)
    references = [each.message for each in context.remarks if each.kind == "reference"]
    for message in references + caveats(context.remarks):
        job.note(f"note: {message}")
    for name, seconds, count in times if timed else ():
        job.note(f"{name:28} {seconds * 1e3:9.1f} ms {count:8} nodes")
    if out:
        _export(job, graph, out, context)
    elif not (show or explain or remarks):
        print(graph, end="")


def _select(job: Job, chosen: str | None, lower: bool) -> list[Pass]:
    context = job.context
    if chosen is None:
        return chosen_passes(STAGES if lower else PORTABLE, context)
    named = named_passes(context.options.passes, context.registry)
    passes = [named.pop(each.name, each) for each in parse_passes(chosen, context.registry)]
    passes += [each for each in named.values() if not (lower and each.stage in LOWERING)]
    passes += chosen_passes(LOWERING, context) if lower else []
    return [each for each in passes if each.name not in context.options.skip_passes]


def _export(job: Job, graph: Graph, out: Path, context: Context) -> None:
    with job.progress(f"writing {out}"):
        try:
            context.save(graph.copy(), out)
        except ShapesNeeded:
            shapes = job.shapes(graph)
            for value in graph.inputs:
                if value.name in shapes:
                    value.type = Type(value.type.dtype, shapes[value.name])
            refold(graph)
            context.save(graph, out)


def _sized(job: Job, graph: Graph) -> Graph:
    shapes = job.shapes(graph)
    types = {v.name: Type(v.type.dtype, shapes[v.name]) for v in graph.inputs if v.name in shapes}
    return specialize(graph, bound_inputs(graph, types))


def _show(graph: Graph, each: Pass, old: str) -> None:
    if not old:
        print(f"// after {each.name}\n{graph}")
    elif (new := str(graph)) == old:
        print(f"// {each.name} changed nothing")
    else:
        a, b = old.splitlines(keepends=True), new.splitlines(keepends=True)
        sys.stdout.writelines(difflib.unified_diff(a, b, "before", f"after {each.name}", n=1))


def _nodes_by_name(graph: Graph) -> dict[str, Node]:
    """A node answers to its own name, its results', and those of the nodes that it stands for."""
    nodes = graph.all_nodes()
    named = {source: node for node in nodes for source in node.sources}
    named |= {value.name: node for node in nodes for value in node.outputs if value.name}
    return named | {node.name: node for node in nodes if node.name}


def _check_explainable(graph: Graph, name: str, passes: list[Pass]) -> None:
    if name not in (named := _nodes_by_name(graph)):
        raise unknown("node", name, named)
    if not any(each.rules for each in passes):
        raise MlcError("none of these passes has rules to explain: see --plugin and --lower")


def _explain(graph: Graph, name: str, each: Pass) -> None:
    for rule in each.rules:
        node = _nodes_by_name(graph).get(name)
        with blaming(f"rule {rule.name} failed", always=True):
            reason = rule.explain(node) if node else "an earlier pass removed the node"
        verdict = f"does not apply: {reason}" if reason else "applies"
        print(f"{each.name}: rule {rule.name} {verdict}")
