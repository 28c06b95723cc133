"""A compiled model."""

from __future__ import annotations

import contextlib
import os
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from mlc_ir import Graph, MlcError, Type

from .compilation import make_context
from .compiler.artifacts import with_stored_options
from .compiler.feeds import check_feed, check_shapes, shapes_of
from .compiler.imported import ImportedModel
from .compiler.loading import as_source
from .compiler.plan import Plan
from .compiler.planner import plan_for
from .compiler.saving import save_artifact
from .extend.context import Context, Remark
from .extend.formats import ShapesNeeded
from .storage.graph_data import GraphData
from .system.locking import compiling
from .system.machine import usable_cores

# The plans that a model keeps. The latest stays whatever its size.
MAX_PLANS = 16
MAX_PLAN_BYTES = 1 << 30  # of working memory


class Model:
    """Made by `mlc.compile`. It keeps no state between runs, and calls may overlap."""

    def __init__(self, source: Any, context: Context) -> None:
        self._source = as_source(source)
        self._context = with_stored_options(self._source, context)
        self._loaded: ImportedModel | None = None
        self._plans: OrderedDict[Any, Plan] = OrderedDict()  # the most recently used comes last
        self._types: dict[str, Type] = {}  # what the latest plan was made for
        # That plan, with the name, dtype and shape of each input, and the outputs' names.
        self._latest: tuple[Plan, list[Any], list[str]] | None = None
        with compiling(), contextlib.suppress(ShapesNeeded):
            types = self._types_for(self._context.options.input_shapes)
            if all(type.is_static for type in types.values()):
                self._plan(types)

    @property
    def inputs(self) -> dict[str, Type]:
        """The type of every input, by name. Those in `defaults` need not be fed."""
        return dict(self._imported().outline.inputs)

    @property
    def defaults(self) -> frozenset[str]:
        """The names of the inputs that have a value of their own until a caller feeds them."""
        return self._imported().outline.defaults

    @property
    def outputs(self) -> dict[str, Type]:
        return dict(self._imported().outline.outputs)

    @property
    def input_shapes(self) -> dict[str, Any]:
        """The sizes that were compiled last, or else those that are known."""
        return {name: type.shape for name, type in self._latest_types().items() if type.is_static}

    @property
    def remarks(self) -> list[Remark]:
        """Those of the portable passes. A plan has those of the later ones."""
        return list(self._imported().outline.remarks)

    @property
    def backend(self) -> str:
        return self._context.backend.name

    def graph(self, portable: bool = False) -> Graph:
        """A copy of the IR as imported, or as it is after the portable passes."""
        with compiling():
            loaded = self._imported()
            return (loaded.portable if portable else loaded.imported).copy()

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name, in the model's order."""
        # Feeds like the last one skip the full check, which would outlast a small model's run.
        latest, arrays = self._latest, []
        if latest and type(feed) is dict and len(feed) == len(latest[1]):
            for name, dtype, shape in latest[1]:
                array = feed.get(name)
                if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                    break
                if not ((flags := array.flags).c_contiguous and flags.aligned):
                    break
                arrays.append(array)
            else:
                return dict(zip(latest[2], latest[0].run(arrays)))  # noqa: B905
        plan, arrays = self._prepare(feed)
        return dict(zip(plan.outputs, plan.run(arrays), strict=True))

    def plan(
        self,
        feed: Mapping[str, Any] | None = None,
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
    ) -> Plan:
        """The plan that runs a feed, or inputs of these shapes (default: `input_shapes`)."""
        if feed is not None:
            return self._prepare(feed)[0]
        types = self._types_for(shapes or self._context.options.input_shapes)
        if lacking := [f"{n!r} ({t})" for n, t in types.items() if not t.is_static]:
            raise MlcError(f"sizes are needed for {', '.join(lacking)}")
        return self._plan(types)

    def profile(self, feed: Mapping[str, Any]) -> list[float]:
        """The seconds that each of `plan(feed).steps` takes in one run."""
        plan, arrays = self._prepare(feed)
        times: list[float] = []
        plan.run(arrays, times)
        return times

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an artifact for the sizes that were compiled last. `mlc.compile` opens it."""
        with compiling():
            context = self._context.fork(input_shapes=self.input_shapes)
            save_artifact(Path(path), self._imported(), self._latest_types(), context)

    def __reduce__(self) -> tuple[Any, ...]:
        """Nothing lowered travels: the other side compiles for its own CPU and cores."""
        options, source = self._context.options, self._source
        if self._loaded:
            with compiling():
                source = GraphData.of(self._loaded.imported, self._context.ops)
            options = replace(options, input_shapes=self.input_shapes)
        threads = None if options.threads == usable_cores() else options.threads
        plugins = self._context.registry.picklable_extra()
        return _unpickle, (source, vars(options) | {"threads": threads, "plugins": plugins})

    def _imported(self, shapes: Mapping[str, Any] | None = None) -> ImportedModel:
        """Imported at once, unless the importer has to wait for the shapes of the first run."""
        if self._loaded is None:
            with compiling():
                if self._loaded is None:
                    context = self._context.fork(**({"input_shapes": shapes} if shapes else {}))
                    self._loaded, self._source = ImportedModel(self._source, context), None
        return self._loaded

    def _latest_types(self) -> dict[str, Type]:
        return self._types or self._types_for(self._context.options.input_shapes)

    def _types_for(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, Type]:
        """The types of the inputs that must be fed, or that have a shape given."""
        outline = self._imported(shapes).outline
        given = check_shapes(shapes, outline.inputs)
        wanted = [name for name in outline.inputs if name in given or name not in outline.defaults]
        return {name: given.get(name, outline.inputs[name]) for name in wanted}

    def _prepare(self, feed: Mapping[str, Any]) -> tuple[Plan, list[Any]]:
        loaded = self._loaded or self._imported(shapes_of(feed))
        declared = loaded.outline.inputs
        data = check_feed(feed, declared, loaded.outline.defaults)
        types = {n: declared[n] if declared[n].container else Type.of(data[n]) for n in data}
        return self._plan(types), list(data.values())

    def _plan(self, types: dict[str, Type]) -> Plan:
        key = tuple(types.items())
        if (plan := self._plans.get(key)) is None:
            with compiling():
                plan = self._plans[key] = self._plans.get(key) or plan_for(self._imported(), types)
                self._evict()
        with contextlib.suppress(KeyError):  # another thread's plan has just pushed it out
            self._plans.move_to_end(key)
        expected = [(name, t.dtype, t.is_static and t.shape) for name, t in types.items()]
        self._types, self._latest = types, (plan, expected, list(plan.outputs))
        return plan

    def _evict(self) -> None:
        while len(plans := list(dict.values(self._plans))) > 1:
            if len(plans) <= MAX_PLANS and sum(plan.memory for plan in plans) <= MAX_PLAN_BYTES:
                return
            self._plans.popitem(last=False)


def _unpickle(source: Any, options: dict[str, Any]) -> Model:
    plugins = [import_module(p) if isinstance(p, str) else p for p in options.pop("plugins")]
    return Model(source, make_context(plugins=plugins, **options))
