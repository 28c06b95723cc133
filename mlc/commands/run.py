"""`mlc run`."""

from __future__ import annotations

from pathlib import Path

import click

from mlc_ir import MlcError, Type

from ..job import Job, command
from ..npz import read_arrays, write_arrays


@command()
@click.option("--inputs", type=Path, metavar="IN.npz", help="Default: made-up arrays.")
@click.option("-o", "out", type=Path, metavar="OUT.npz", help="Where the outputs go.")
@click.option("--profile", is_flag=True, help="Also print the slowest kernels.")
def run(job: Job, inputs: Path | None, out: Path | None, profile: bool) -> None:
    """Run a model or an artifact."""
    feed = read_arrays(inputs) if inputs else None
    model = job.compile()
    with job.progress("running"):
        outputs = model.run(job.feed(model) if feed is None else feed)
    if out:
        write_arrays(out, outputs)
    for name, data in outputs.items():
        print(f"{name}: {Type.of(data)}")
    if profile:
        _invoke(job, "profile")


def _invoke(job: Job, name: str) -> None:
    """Run a plugin's command, with the arguments that it has in common with this one."""
    if (other := job.context.registry.commands.get(name)) is None:
        raise MlcError(f"no plugin provides the command {name!r}")
    current, wanted = click.get_current_context(), {param.name for param in other.params}
    current.invoke(other, **{k: v for k, v in current.params.items() if k in wanted - {"out"}})
