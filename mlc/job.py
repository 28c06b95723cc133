"""What commands share: the way from MODEL and its options to a graph, a feed or a plan."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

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
