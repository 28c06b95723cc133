"""What commands share: the MODEL argument, its options, and the way from them to a plan."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlc_ir import Array, Graph, MlcError, Type

from . import api
from .context import Context
from .feeds import batch_of_one, check_shapes
from .loading import select_outputs
from .model import Model
from .npz import read_arrays
from .plan import Plan
from .progress import showing_progress
from .samples import sample

if TYPE_CHECKING:
    import click


class SizesNeeded(MlcError):
    """Some of the sizes of an input are not known."""


class Job:
    """One run of a command. `options` holds what was given, as arguments of `mlc.compile`."""

    def __init__(self, source: Path, options: dict[str, Any], inputs: Path | None = None) -> None:
        self.source, self.options, self._inputs = source, options, inputs

    @functools.cached_property
    def context(self) -> Context:
        return api.make_context(**self.options)

    def note(self, message: str) -> None:
        """Tell the user something that is not the result."""
        print(message, file=sys.stderr)

    def progress(self, message: str) -> AbstractContextManager[None]:
        """A block of slow work, which prints nothing of its own."""
        return showing_progress(message)

    def load(self) -> Graph:
        """The graph as imported."""
        with self.progress("importing"):
            graph = self.context.load(self.source)
        select_outputs(graph, self.context.options.outputs)
        return graph

    def compile(self, source: Any = None, **options: Any) -> Model:
        """Compile MODEL, or another source. `options` replace those of the command line."""
        with self.progress("compiling"):
            return api.compile(source or self.source, **(self.options | options))

    @functools.cached_property
    def given_feed(self) -> dict[str, Array] | None:
        """The arrays of --inputs."""
        return read_arrays(self._inputs) if self._inputs else None

    def shapes(self, model: Model | Graph) -> dict[str, Any]:
        """Each input's sizes, from --inputs, --shape or the model. An unknown batch is 1."""
        fed = {name: array.shape for name, array in (self.given_feed or {}).items()}
        if fed and isinstance(model, Model):  # whose import may be waiting for these
            return fed
        types = _input_types(model)
        asked = model.input_shapes if isinstance(model, Model) else self.options.get("input_shapes")
        given = check_shapes(fed or asked or {}, types)
        guessed = {n: t for n, t in types.items() if n not in given and n not in model.defaults}
        sized = given | {name: batch_of_one(type) for name, type in guessed.items()}
        if lacking := [name for name, type in sized.items() if not type.is_static]:
            inputs = ", ".join(f"{name} ({types[name]})" for name in lacking)
            flags = " ".join(f"--shape {name}={_template(sized[name])}" for name in lacking)
            is_plain = not any(types[name].container for name in lacking)
            advice = f"give {flags}" if is_plain else "only Python can feed such inputs"
            raise SizesNeeded(f"sizes are needed for {inputs}: {advice}")
        if batched := [name for name, type in guessed.items() if not type.is_static]:
            self.note(f"note: taking the batch size of {', '.join(batched)} as 1; see --shape")
        return {name: sized[name].shape for name in types if name in sized}

    def feed(
        self, model: Model | Graph, shapes: Mapping[str, Any] | None = None
    ) -> dict[str, Array]:
        """The arrays of --inputs, or else made-up ones of these shapes (default: `shapes`)."""
        if self.given_feed is not None:
            return self.given_feed
        types, sizes = _input_types(model), (shapes or self.shapes(model)).items()
        return {n: sample(Type(types[n].dtype, s), seed) for seed, (n, s) in enumerate(sizes)}

    def plan(self, model: Model, feed: Mapping[str, Any]) -> Plan:
        """The plan that runs these inputs."""
        with self.progress("compiling"):
            return model.plan(feed)


def _input_types(model: Model | Graph) -> dict[str, Type]:
    return model.inputs if isinstance(model, Model) else {v.name: v.type for v in model.inputs}


def _template(type: Type) -> str:
    dims = ("N", "...") if type.shape is None else type.shape
    return ",".join(str(dim) if isinstance(dim, int) or dim == "..." else "N" for dim in dims)


def _parse_shapes(_context: Any, _option: Any, texts: tuple[str, ...]) -> dict[str, Any]:
    import click

    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if not name or not re.fullmatch(r"(\d{1,18}([,x]\d{1,18})*)?", sizes.replace(" ", "")):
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
