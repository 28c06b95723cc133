"""A compiled model."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlc_ir import Graph, MlcError, Type

from .compilation import make_context
from .compiler.artifacts import with_stored_options
from .compiler.family import Family
from .compiler.feeds import as_they_are, check_feed, check_shapes, expectations, shapes_of
from .compiler.imported import ImportedModel
from .compiler.loading import as_source
from .compiler.plan import Plan, PlanView
from .compiler.planner import WholeModel
from .compiler.saving import save_artifact
from .extend.context import Context, Remark
from .extend.formats import ShapesNeeded
from .storage.graph_data import GraphData
from .stream import Carry, Stream
from .system.locking import compiling
from .system.machine import usable_cores


class _Latest(NamedTuple):
    family: Family
    plan: Plan
    inputs: list[tuple[str, Any, Any]]  # each one's name, dtype and shape
    expected: list[Any]  # of any feed for this family
    is_settled: bool  # whether the shapes alone choose the plan


class Model:
    """Made by `mlc.compile`. It keeps no state between runs, and calls may overlap."""

    def __init__(self, source: Any, context: Context) -> None:
        self._source = as_source(source)
        self._context = with_stored_options(self._source, context)
        self._loaded: ImportedModel | None = None
        self._families: dict[tuple[str, ...], Family] = {}  # by the inputs that are fed
        self._latest: _Latest | None = None
        self._carries: dict[Any, Carry] = {}
        with compiling(), contextlib.suppress(ShapesNeeded):
            types = self._types_for(self._context.options.input_shapes)
            if all(type.is_static for type in types.values()):
                # An artifact's sizes are only the last that it ran on.
                self._plan(types, is_fixed=True, may_vary=not context.options.input_shapes)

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
    def metadata(self) -> dict[str, Any]:
        """The `name` of the graph, and the attributes that its importer gave it."""
        return copy.deepcopy(self._imported().outline.metadata)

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
        # A feed like the last one skips the search for its plan, which would outlast a small model.
        latest, arrays = self._latest, []
        if latest and latest.is_settled and type(feed) is dict and len(feed) == len(latest.inputs):
            for name, dtype, shape in latest.inputs:
                array = feed.get(name)
                if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                    break
                if not ((flags := array.flags).c_contiguous and flags.aligned):
                    break
                arrays.append(array)
            else:
                return dict(zip(latest.plan.names, latest.plan.run(arrays)))  # noqa: B905
        plan, arrays = self._prepare(feed)
        return dict(zip(plan.names, plan.run(arrays), strict=True))

    def stream(
        self, pairs: Mapping[str, str] | None = None, *, initial: Mapping[str, Any] | None = None
    ) -> Stream:
        """Runs that carry outputs over: `pairs` maps each to the input that it feeds next.

        By default `present.*` feeds `past_key_values.*`, and `NAME/next` feeds `NAME`.
        """
        with compiling():
            loaded = self._imported()
            is_named = pairs is None or not set(loaded.outline.states).isdisjoint(pairs)
            carry = Carry(loaded.with_states if is_named else loaded, pairs)
        return Stream(self._carries.setdefault((*carry.outputs.items(),), carry), initial or {})

    def plan(
        self,
        feed: Mapping[str, Any] | None = None,
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
    ) -> PlanView:
        """The plan that runs a feed, or inputs of these shapes (default: `input_shapes`)."""
        if feed is not None:
            plan, arrays = self._prepare(feed)
            return PlanView(plan.decided(arrays))
        types = self._types_for(shapes or self._context.options.input_shapes)
        if lacking := [f"{n!r} ({t})" for n, t in types.items() if not t.is_static]:
            raise MlcError(f"sizes are needed for {', '.join(lacking)}")
        return PlanView(self._plan(types, is_fixed=False, may_vary=True))

    def profile(self, feed: Mapping[str, Any]) -> list[float]:
        """The seconds that each of `plan(feed).steps` takes in one run."""
        plan, arrays = self._prepare(feed)
        return plan.decided(arrays).profile(arrays)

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
        if not (latest := self._latest):
            return self._types_for(self._context.options.input_shapes)
        declared = self._imported().outline.inputs
        return {n: declared[n] if s is None else Type(dtype, s) for n, dtype, s in latest.inputs}

    def _types_for(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, Type]:
        """The types of the inputs that must be fed, or that have a shape given."""
        outline = self._imported(shapes).outline
        given = check_shapes(shapes, outline.inputs)
        wanted = [name for name in outline.inputs if name in given or name not in outline.defaults]
        return {name: given.get(name, outline.inputs[name]) for name in wanted}

    def _prepare(self, feed: Mapping[str, Any]) -> tuple[Plan, list[Any]]:
        latest = self._latest
        if latest and (arrays := as_they_are(feed, latest.expected)):
            family, expected = latest.family, latest.expected
        else:
            outline = (self._loaded or self._imported(shapes_of(feed))).outline
            data = check_feed(feed, outline.inputs, outline.defaults)
            family, expected = self._family(tuple(data)), expectations(data, outline.inputs)
            arrays = list(data.values())
        plan = family.plan(arrays)
        assert plan is not None
        pairs = zip(expected, arrays, strict=True)
        inputs = [(e[0], e[1], array.shape if e[2] >= 0 else None) for e, array in pairs]
        self._latest = _Latest(family, plan, inputs, expected, not family.by_value)
        return plan, arrays

    def _plan(self, types: dict[str, Type], is_fixed: bool, may_vary: bool) -> Plan:
        family = self._family(tuple(types))
        plan = family.plan_for([*types.values()], is_fixed, may_vary)
        inputs = [(name, t.dtype, t.shape if t.is_static else None) for name, t in types.items()]
        self._latest = _Latest(family, plan, inputs, [], True)
        return plan

    def _family(self, fed: tuple[str, ...]) -> Family:
        if fed not in self._families:
            with compiling():
                self._families.setdefault(fed, WholeModel(self._imported(), fed).family())
        return self._families[fed]


def _unpickle(source: Any, options: dict[str, Any]) -> Model:
    plugins = [import_module(p) if isinstance(p, str) else p for p in options.pop("plugins")]
    return Model(source, make_context(plugins=plugins, **options))
