"""The MODEL argument and the options that commands share, which become a `Job`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlc_ir import MlcError

from .job import Job

if TYPE_CHECKING:
    import click


def _parse_shapes(_context: Any, _option: Any, texts: tuple[str, ...]) -> dict[str, Any]:
    import click

    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if not name or not re.fullmatch(r"(\d{1,18}( *[,x] *\d{1,18})*)?", sizes := sizes.strip()):
            raise click.BadParameter(f"{text!r} is not like x=1,224,224,3")
        shapes[name] = tuple(map(int, re.findall(r"\d+", sizes)))
    return shapes


def _shared_options(compiles: bool) -> list[click.Option]:
    from click import IntRange, Option

    loading = [
        Option(
            ["--shape", "input_shapes"],
            metavar="NAME=1,2,3",
            multiple=True,
            callback=_parse_shapes,
            help="An input's sizes. May be repeated.",
        ),
        Option(
            ["--fetch", "outputs"],
            metavar="TENSOR",
            multiple=True,
            help="Compute this tensor instead of the model's outputs. May be repeated.",
        ),
        Option(["--signature"], metavar="NAME", help="Which signature of a SavedModel."),
    ]
    compiling = [
        Option(["--backend"], metavar="NAME", help="native (the default), numpy or a plugin's."),
        Option(["--threads"], type=IntRange(1), metavar="N", help="Default: all usable cores."),
        Option(["--exact"], is_flag=True, help="Change rounding no more than reordering a sum."),
    ]
    return loading + compiling if compiles else loading


def command(
    name: str | None = None, *, compiles: bool = True, inputs: bool = False
) -> Callable[[Callable[..., Any]], click.Command]:
    """Make a command of `function(job, ...)`, which may have click options of its own.

    It takes MODEL, --shape, --fetch and --signature; with `compiles` also --backend, --threads
    and --exact; with `inputs` also --inputs.
    """
    import click

    if callable(name):
        raise MlcError("write @mlc.command(), with parentheses")
    path = click.Path(path_type=Path, readable=False)
    shared = _shared_options(compiles)
    params = [click.Argument(["model"], type=path), *shared]
    if inputs:
        text = "Arrays by input name. Default: made-up ones."
        params.append(click.Option(["--inputs"], type=path, metavar="IN.npz", help=text))

    def decorate(function: Callable[..., Any]) -> click.Command:
        @functools.wraps(function)
        def run(model: Path, **own: Any) -> None:
            given = {o.name: value for o in shared if (value := own.pop(str(o.name)))}
            options = click.get_current_context().obj | given
            function(Job(model, options, own.pop("inputs") if inputs else None), **own)

        return click.command(name, params=list(params))(run)

    return decorate
