"""An analysis with its own report: `mlc largest MODEL --plugin largest_tensors.py`."""

import click

import mlc


@mlc.graph_pass("fuse", after=["fuse"])
def tensor_sizes(graph, context):
    """After fusion, sizes are known and the tensors inside regions are gone."""
    for node in graph:
        for value in node.outputs:
            context.remark("size", node, f"makes {value.type}", bytes=value.type.nbytes)


@mlc.command()
@click.option("--top", default=5, help="How many to list.")
def largest(job, top):
    """List the largest tensors that fusion leaves."""
    model = job.compile()
    plan = job.plan(model, job.feed(model))
    sizes = [remark for remark in plan.remarks if remark.kind == "size"]
    for remark in sorted(sizes, key=lambda remark: -remark.facts["bytes"])[:top]:
        print(f"{remark.facts['bytes']:>12,} bytes  {remark.node} {remark.message}")


@mlc.hookimpl
def mlc_passes():
    return [tensor_sizes]


@mlc.hookimpl
def mlc_commands():
    return [largest]
