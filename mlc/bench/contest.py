"""One model and one feed, made ready for any engine, with the outputs that each must give."""

from __future__ import annotations

import importlib.util
import math
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mlc_ir import Graph, MlcError, Type

from ..compilation import make_context
from ..compiler.artifacts import with_stored_options
from ..compiler.feeds import arguments, shapes_of
from ..compiler.imported import ImportedModel
from ..compiler.loading import as_source
from ..compiler.pipeline import chosen_passes
from ..errors import unknown
from ..extend.passes import STAGES
from ..system.locking import compiling
from ..verify.accuracy import TOLERANCE
from ..verify.checking import unrepeatable
from ..verify.judging import Verdict, difference, judge
from ..verify.samples import complete_shapes
from ..verify.trials import Trial, made_up_trials, run_trial
from .harness import PEERS, Engine

# After a backend's name: without fusion, and without what plugins and `passes` change.
UNFUSED, BASELINE = "-unfused", "-baseline"


class CannotCompete(MlcError):
    """An engine is not installed, or does not read this model."""


class Contest:
    def __init__(
        self,
        source: Any,
        inputs: Mapping[str, Any] | None,
        options: Mapping[str, Any],
        expected: Mapping[str, Any] | None = None,
        note: Callable[[str], None] = print,
    ) -> None:
        self._source, self._inputs, self._expected = as_source(source), inputs, expected
        self._context = context = with_stored_options(self._source, make_context(**options))
        self._scratch, self._note = Path(tempfile.mkdtemp()), note
        weakref.finalize(self, shutil.rmtree, self._scratch, ignore_errors=True)
        registry, chosen = context.registry, chosen_passes(STAGES, context)
        # Installed plugins are what is being tried, unless others are given.
        tried = {registry.manager.get_name(p) for p in registry.extra} or set(
            registry.third_party()
        )
        theirs = [
            each.name
            for each in chosen
            if not each.default or registry.owner("mlc_passes", each.name) in tried
        ]
        self._baseline = {
            "passes": (),
            "skip_passes": (*context.options.skip_passes, *theirs),
            "skip_kernels": tuple(sorted(Path(str(name)).name for name in tried)),
        }
        self.has_baseline = bool(tried or context.options.passes)
        self._max_error = sum(each.max_error for each in chosen)

    def start(self, name: str) -> tuple[Engine, Verdict]:
        """An engine that has run once, and how its outputs compare with the expected ones."""
        options: dict[str, Any] = vars(self._context.options) | {"plugins": []}
        try:
            source = self._for_peer(name) if name in PEERS else self._for_mlc()
            if name not in PEERS:
                options |= self._options_of(name)
            engine = Engine(name, source, self.feed, self._expected or self._graph.outputs, options)
        except MlcError as error:
            if name in PEERS or name.endswith(BASELINE):
                raise CannotCompete(str(error)) from error
            raise
        verdict = self._judge(engine.outputs)
        may_approximate = name not in PEERS and not name.endswith(BASELINE)
        is_meant = may_approximate and verdict.error < self._max_error
        return engine, Verdict(verdict.error) if is_meant else verdict

    @cached_property
    def feed(self) -> Mapping[str, Any]:
        return self._inputs if self._inputs and self._expected else self._trial.feed

    def _options_of(self, name: str) -> dict[str, Any]:
        backend, registry = (
            name.removesuffix(UNFUSED).removesuffix(BASELINE),
            self._context.registry,
        )
        if backend not in registry.backends:
            raise unknown("engine", name, [*registry.backends, *PEERS])
        options = {"backend": backend, "plugins": registry.picklable_extra()}
        if name.endswith(UNFUSED):
            return options | {"skip_passes": (*self._context.options.skip_passes, "fuse")}
        return options | (self._baseline if name.endswith(BASELINE) else {})

    @cached_property
    def _graph(self) -> Graph:
        """The portable graph, free of the passes that are being tried if it can do without them."""
        context = self._context.fork(
            **{"input_shapes": shapes_of(self._inputs)} if self._inputs else {}
        )
        with compiling():
            try:
                return ImportedModel(self._source, context.fork(**self._baseline)).portable
            except MlcError:
                return ImportedModel(self._source, context).portable

    @cached_property
    def _trial(self) -> Trial:
        graph = self._graph
        self._context.progress("computing the expected outputs")
        if self._inputs:
            return run_trial(graph, arguments(graph, self._inputs))
        types = {value.name: value.type for value in graph.inputs}
        shapes = complete_shapes(
            types, graph.defaults, self._context.options.input_shapes, self._note
        )
        sized = [
            Type(t.dtype, shapes[name]) if name in shapes else None for name, t in types.items()
        ]
        return made_up_trials(graph, sized)[0]

    def _judge(self, outputs: Mapping[str, Any]) -> Verdict:
        if self._expected is not None:
            found = [
                (*difference(np.asarray(data), outputs.get(name), TOLERANCE), name)
                for name, data in self._expected.items()
            ]
            error, how, name = max(found, key=lambda each: (bool(each[1]), each[0]))
            return Verdict(error, how and f"output {name!r} {how}")
        if unrepeatable(self._graph):
            return Verdict(math.nan)
        return judge(
            self._trial, {n: outputs.get(n) for n in self._trial.outputs}, other_engine=True
        )

    def _for_mlc(self) -> Path:
        if isinstance(self._source, Path):
            return self._source
        if not (text := self._scratch / "model.mlcir").exists():
            self._context.save(self._context.load(self._source), text)
        return text

    def _for_peer(self, name: str) -> Path:
        """The model, in a format that the peer reads."""
        module, reads = PEERS[name]
        if not importlib.util.find_spec(module):
            raise MlcError(f"{name} is not installed: pip install 'mlc[bench]'")
        source = self._source
        format = self._context.format_of(source) if isinstance(source, Path) else ""
        if reads == "tensorflow":
            if format in ("saved_model", "keras", "graphdef"):
                return source
            if format and (twin := source.parent / "saved_model").is_dir():
                self._note(f"note: {name} runs {twin}")
                return twin
            raise MlcError(f"{name} needs a SavedModel, a Keras file or a GraphDef")
        if format == "onnx" and not self._context.options.outputs:
            return source
        if not (exported := self._scratch / "model.onnx").exists():
            self._note("note: engines that read ONNX get the model as mlc exports it")
            self._context.save(self._graph.copy(), exported)
        return exported
