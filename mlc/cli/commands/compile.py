"""`mlc compile`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import click

from mlc_ir import Graph, Type

from ...compiler.pipeline import chosen_passes
from ...compiler.plan import PlanView
from ...extend.context import Context, Remark
from ...extend.passes import STAGES
from ...model import Model
from ...storage.artifact import own_files
from ...storage.fingerprints import built_in
from ...verify.checking import caveats, check_compiled
from ...verify.samples import SizesNeeded
from ..job import Job
from ..options import command

MAX_LISTED = 4


@command(inputs=True)
@click.option("-o", "out", type=Path, metavar="OUT.mlc", help="Default: MODEL's name, here.")
@click.option("--verify", is_flag=True, help="Check the importer, each pass and the result.")
def compile(job: Job, out: Path | None, verify: bool) -> None:
    """Compile a model, and write it as an artifact."""
    out = out or Path(f"{job.source.resolve().stem}.mlc")
    model = job.compile(verify=verify and (job.given_feed or True))
    try:
        shapes = job.shapes(model)
    except SizesNeeded as error:
        if verify:
            raise
        job.note(f"note: kernels will be made on the first run, since {error}")
        shapes = None
    with job.progress("compiling"):
        plan = None if shapes is None else model.plan(job.given_feed, shapes=shapes)
        remarks = model.remarks + (plan.remarks if plan else [])
        rows = _summary(model, plan, remarks) | _rewrites(job.context, remarks)
        if "output_stops" in job.context.options.skip_passes:
            del rows["output stops"]
        if verify:
            context = job.context.fork(verify=job.given_feed or True, input_shapes=shapes)
            rows["verified"] = check_compiled(model.graph(portable=True), model.run, context)
            rows |= {each.kind: each.message for each in remarks if each.kind == "reference"}
        job.context.progress(f"writing {out}")
        for name in own_files(out):
            job.context.writable(out / name)
        model.save(out)
    for message in caveats(remarks):
        job.note(f"note: {message}")
    print(f"{job.source} -> {out} ({model.backend} backend)")
    for label, text in rows.items():
        print(f"  {label:{max(map(len, rows))}}  {text}")


def _summary(model: Model, plan: PlanView | None, remarks: list[Remark]) -> dict[str, object]:
    graph, sizes = model.graph(), model.input_shapes
    inputs = {n: t for n, t in model.inputs.items() if n not in model.defaults}
    inputs |= {name: Type(model.inputs[name].dtype, shape) for name, shape in sizes.items()}
    left = [step for step in plan.steps if step.method == "interpreter"] if plan else []
    names = [" ".join([*step.ops, *[f"({name})" for name in step.sources[:1]]]) for step in left]
    memory = f"{_size(_weight_bytes(model.graph(portable=True)))} of weights"
    return {
        "inputs": _types(inputs),
        "outputs": _types(plan.outputs if plan else model.outputs),
        "free axes": _listed(_free_axes(model)) or "none",
        # An importer may make several nodes of one of the source's.
        "nodes in": len({source for node in graph for source in node.sources or [node]}),
        "kernels out": len(plan.steps) - len(left) if plan else "none yet",
        "output stops": sum(remark.kind == "stop" for remark in remarks),
        "memory": f"{memory}, {_size(plan.memory)} for each run" if plan else memory,
        "interpreter": (_listed(names) or "nothing") if plan else "not known yet",
    }


def _free_axes(model: Model) -> list[str]:
    """By their names in the model, or else by input and position."""
    axes = [
        dim or f"{name}[{axis}]"
        for name, type in model.inputs.items()
        for axis, dim in enumerate(type.shape or ())
        if not isinstance(dim, int)
    ]
    return list(dict.fromkeys(axes))


def _rewrites(context: Context, remarks: list[Remark]) -> dict[str, str]:
    """How often the rules of a user's own passes applied."""
    counts = Counter(remark.by for remark in remarks if remark.kind == "rewrite")
    return {
        each.name: f"applied {counts[each.name]}x" if counts[each.name] else "never applied"
        for each in chosen_passes(STAGES, context)
        if each.rules and context.registry.owner("mlc_passes", each.name) not in built_in()
    }


def _weight_bytes(graph: Graph) -> int:
    values = [value for each in graph.graphs() for value in each.values()]
    arrays = [*graph.defaults.values(), *[v.const for v in values if v.const is not None]]
    return sum({id(array): array.nbytes for array in arrays}.values())


def _types(types: dict[str, Type]) -> str:
    return _listed([f"{name}: {type}" for name, type in types.items()]) or "none"


def _listed(items: list[str]) -> str:
    more = len(items) - MAX_LISTED
    return ", ".join(items[:MAX_LISTED]) + (f" and {more} more" if more > 0 else "")


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"
