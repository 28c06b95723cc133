"""`mlc stops`."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

import click

import mlc
from mlc_ir import MOVED

Stop = dict[str, Any]


@mlc.command()
@click.option("--json", "as_json", is_flag=True, help="Print the same facts as JSON.")
@click.option("--explain", is_flag=True, help="Compile, and say what fusion did with each stop.")
def stops(job: mlc.Job, as_json: bool, explain: bool) -> None:
    """List the elementwise results that have several consumers."""
    if "output_stops" in job.context.options.skip_passes:
        raise click.UsageError("the stops are found by the pass output_stops, which is skipped")
    graph = job.load()
    job.context.run_stages(graph, ["analyse"])
    found = [{"node": r.node, **r.facts} for r in job.context.remarks if r.kind == "stop"]
    if explain:
        _explain(found, job)
    print(json.dumps({"count": len(found), "stops": found}, indent=2) if as_json else _text(found))


def _explain(found: list[Stop], job: mlc.Job) -> None:
    model = job.compile()
    plan = job.plan(model, job.feed(model))
    steps = {source: step for step in reversed(plan.steps) for source in step.sources}
    edges = defaultdict(list)
    for remark in plan.remarks:
        if remark.kind == "boundary":
            edges[remark.facts["tensor"].rstrip(MOVED)].append(remark)
    for stop in found:
        remarks = edges[stop["output"]]
        stop["fusion"] = _outcome(stop["output"], steps.get(stop["node"]), remarks)
        stop["edges"] = [
            {"why": r.message, **{key: r.facts[key] for key in ("reason", "blocker", "bytes")}}
            for r in remarks
        ]


def _outcome(tensor: str, step: mlc.Step | None, remarks: list[mlc.Remark]) -> str:
    if step is None:
        return "never computed: it is constant, or unused"
    if step.method == "interpreter":
        return "left to the interpreter"
    if remarks:
        goes_on = (
            "and its region goes on" if remarks[0].facts["continues"] else "where its region ends"
        )
        return f"stored ({remarks[0].facts['bytes']:,} bytes), {goes_on}"
    if tensor in (name.rstrip(MOVED) for name in step.outputs):
        return "stored: nothing was fused"
    return "never stored: all its consumers are in its kernel"


def _text(found: list[Stop]) -> str:
    lines = [f"Multiple output stops: {len(found)}", "Details of Multiple Output Stops:"]
    for stop in found:
        runs = ", ".join(map(str, stop["runs"])) + f", ... {stop['more']} more" * bool(stop["more"])
        lines.append(f"Node: {stop['node']}")
        lines.append(f"Output: {stop['output']}, Continuous Elementwise Ops: [{runs}]")
        if "fusion" in stop:
            lines.append(f"  Fusion: {stop['fusion']}")
            lines += [f"    {edge['reason']}: {edge['why']}" for edge in stop["edges"]]
    return "\n".join(lines)
