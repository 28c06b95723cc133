"""What commands share: the way from MODEL and its options to a graph, a feed or a plan."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlc_ir import Array, Graph, Type

from ..compilation import make_context
from ..compiler.artifacts import stored_options
from ..compiler.loading import select_outputs
from ..compiler.plan import PlanView
from ..extend.context import Context, Options
from ..model import Model
from ..storage.held_files import files_in
from ..verify.samples import complete_shapes, sample_feed
from .npz import read_arrays
from .progress import showing_progress


class Job:
    """One run of a command.

    Attributes:
        source: the path that was given as MODEL.
        options: the other things that were given, as arguments of `mlc.compile`.
    """

    def __init__(self, source: Path, options: dict[str, Any], inputs: Path | None = None) -> None:
        self.source, self._inputs = source, inputs
        # Commands that run passes themselves must run those that an artifact was compiled with.
        passes, skipped = (tuple(options.get(key, ())) for key in ("passes", "skip_passes"))
        stored = stored_options(source, Options(passes=passes, skip_passes=skipped))
        self.options = options | {key: stored[key] for key in stored if key.endswith("passes")}

    @functools.cached_property
    def context(self) -> Context:
        context = make_context(**self.options)
        plugins = [getattr(p, "__file__", None) for p in context.registry.manager.get_plugins()]
        context.files += files_in(self.source)
        context.files += map(Path, filter(None, [self._inputs, *plugins]))
        return context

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
            context = replace(make_context(**self.options | options), files=self.context.files)
            return Model(source or self.source, context)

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
        return complete_shapes(types, model.defaults, fed or asked or {}, self.note)

    def feed(
        self, model: Model | Graph, shapes: Mapping[str, Any] | None = None
    ) -> dict[str, Array]:
        """The arrays of --inputs, or else made-up ones of these shapes (default: `shapes`)."""
        if self.given_feed is not None:
            return self.given_feed
        return sample_feed(_input_types(model), shapes or self.shapes(model))

    def plan(self, model: Model, feed: Mapping[str, Any]) -> PlanView:
        """The plan that runs these inputs."""
        with self.progress("compiling"):
            return model.plan(feed)


def _input_types(model: Model | Graph) -> dict[str, Type]:
    return model.inputs if isinstance(model, Model) else {v.name: v.type for v in model.inputs}
