"""`mlc run`."""

from __future__ import annotations

import contextlib
import uuid
from dataclasses import replace
from pathlib import Path

import click

from mlc_ir import MlcError, Type

from ...compiler.artifacts import with_stored_options
from ...compiler.keys import plugins_key, plugins_without_key
from ...model import Model
from ...storage.fingerprints import digest
from ...storage.graph_data import GraphData
from .. import batch
from ..job import Job
from ..npz import is_npz, read_arrays, write_arrays
from ..options import command


@command()
@click.option(
    "--inputs",
    type=Path,
    metavar="IN.npz",
    help="Arrays by input name; or a folder or quoted pattern of such files.",
)
@click.option("-o", "out", type=Path, metavar="OUT.npz", help="The outputs; a folder for many.")
@click.option("--scheduler", metavar="ADDRESS", help="Run many inputs on this Dask cluster.")
@click.option("--profile", is_flag=True, help="Also print the slowest kernels.")
def run(
    job: Job, inputs: Path | None, out: Path | None, scheduler: str | None, profile: bool
) -> None:
    """Run a model or an artifact."""
    if inputs and batch.is_many(inputs):
        if out is None or profile:
            raise click.UsageError("many inputs need -o FOLDER, and cannot be profiled")
        _run_many(job, batch.pair_files(inputs, out, job.note), out, scheduler)
    elif scheduler:
        raise click.UsageError("--scheduler needs a folder or a pattern as --inputs")
    else:
        _run_one(job, inputs, out)
        if profile:
            _invoke(job, "profile")


def _run_one(job: Job, inputs: Path | None, out: Path | None) -> None:
    if out and out.suffix != ".npz" and out.is_file() and out.stat().st_size and not is_npz(out):
        raise MlcError(f"the outputs would overwrite {out}, which is no .npz file")
    feed = read_arrays(inputs) if inputs else None
    model = job.compile()
    if out:
        job.context.files += [inputs] if inputs else []
        job.context.writable(out)
    if feed is None:
        feed = job.feed(model)
        job.note("note: running on made-up inputs; see --inputs")
    with job.progress("running"):
        outputs = model.run(feed)
    if out:
        write_arrays(out, outputs)
    for name, data in outputs.items():
        print(f"{name}: {Type.of(data)}")


def _run_many(job: Job, pairs: dict[Path, Path], out: Path, scheduler: str | None) -> None:
    model = job.compile()
    for path in pairs:  # an importer may be waiting for sizes
        with contextlib.suppress(MlcError), job.progress("compiling"):
            if path.is_file() and model.plan(read_arrays(path)):
                break
    for target in pairs.values():
        job.context.writable(target)
    work, runner = batch.Batch(pairs, _fingerprint(job, model)), batch.locally(model)
    if scheduler:
        from ..cluster import on_cluster

        runner = on_cluster(model, scheduler, f"mlc-{digest(work.fingerprint, out.resolve())}")
    with job.progress("running"):
        work.run(runner)
    if work.failed:
        raise MlcError(str(work))
    job.note(str(work))


def _fingerprint(job: Job, model: Model) -> str:
    """What results depend on beside their inputs. Those of anything else are made again."""
    context = with_stored_options(job.source, job.context)
    if unkeyed := plugins_without_key(context.registry):
        job.note(f"note: earlier results are made again, as {unkeyed[0]} has no CACHE_KEY")
        return uuid.uuid4().hex
    options = replace(context.options, threads=0, input_shapes={})
    graph = GraphData.of(model.graph(), context.ops)
    return digest(options, plugins_key(context.registry), graph.text, graph.arrays)


def _invoke(job: Job, name: str) -> None:
    """Run a plugin's command, with the arguments that it has in common with this one."""
    if (other := job.context.registry.commands.get(name)) is None:
        raise MlcError(f"no plugin provides the command {name!r}")
    current, wanted = click.get_current_context(), {param.name for param in other.params}
    current.invoke(other, **{k: v for k, v in current.params.items() if k in wanted - {"out"}})
