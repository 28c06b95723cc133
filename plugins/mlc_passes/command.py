"""`mlc stops`."""

from __future__ import annotations

import json

import click

import mlc

from . import explain as explaining
from .explain import Stop


@mlc.command(inputs=True)
@click.option("--json", "as_json", is_flag=True, help="Print the same facts as JSON.")
@click.option("--explain", is_flag=True, help="Compile, and say what each stop costs, and why.")
def stops(job: mlc.Job, as_json: bool, explain: bool) -> None:
    """List the elementwise results that have several consumers."""
    if "output_stops" in job.context.options.skip_passes:
        raise click.UsageError("the stops are found by the pass output_stops, which is skipped")
    if explain:
        model = job.compile()
        plan, found = job.plan(model, job.feed(model)), _found(model.remarks)
        with job.progress("following the stops"):
            cuts = explaining.explain(found, model, plan, job.context)
        more, text = {"cuts": cuts}, explaining.summary(found, cuts)
    else:
        job.context.run_stages(job.load(), ["analyse"])
        found = _found(job.context.remarks)
        more, text = {}, _text(found)
    print(json.dumps({"count": len(found), "stops": found, **more}, indent=2) if as_json else text)


def _found(remarks: list[mlc.Remark]) -> list[Stop]:
    return [{"node": remark.node, **remark.facts} for remark in remarks if remark.kind == "stop"]


def _text(found: list[Stop]) -> str:
    lines = [f"Multiple output stops: {len(found)}", "Details of Multiple Output Stops:"]
    for stop in found:
        runs = ", ".join(map(str, stop["runs"])) + f", ... {stop['more']} more" * bool(stop["more"])
        lines.append(f"Node: {stop['node']}")
        lines.append(f"Output: {stop['output']}, Continuous Elementwise Ops: [{runs}]")
    return "\n".join(lines)
