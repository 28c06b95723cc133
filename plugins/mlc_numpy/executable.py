"""Runs a generated module in this process."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import mlc
from mlc import blas
from mlc_ir import Array

from . import routines, runtime
from .functions import define_graph
from .module import Module

FILENAME = "<mlc_numpy>"


class NumpyExecutable(mlc.Executable):
    def __init__(self, graph: mlc.Graph, context: mlc.Context) -> None:
        module = Module(context)
        forward = define_graph(module, graph, "forward", len(graph.inputs))
        self.source, self.weights = module.source(), module.weights
        self.steps, self.memory = list(forward.steps.values()), forward.memory
        self._kernels, self._threads = list(forward.steps), context.options.threads

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_globals"}

    def __del__(self) -> None:
        """Functions and their globals form a cycle, which would keep the memory for a while."""
        vars(self).get("_globals", {}).clear()

    def _load(self) -> dict[str, Any]:
        callers = self._threads if blas.MANY_CALLERS else 1
        names = {**vars(runtime), **vars(routines), "W": self.weights}
        names |= {"THREADS": self._threads, "BLAS_CALLERS": callers}
        exec(compile(self.source, FILENAME, "exec"), names)
        return names

    @cached_property
    def _globals(self) -> dict[str, Any]:
        return self._load()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._run(self._globals, inputs)

    def _run(self, names: dict[str, Any], inputs: Sequence[Array]) -> list[Array]:
        try:
            with blas.limited(self._threads):
                return names["forward"](*inputs)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise mlc.MlcError(f"{self._culprit(error)}: {error}") from error

    def _culprit(self, error: Exception) -> str:
        """The node whose kernel raised an error, such as an index that is out of range."""
        steps = dict(zip(self._kernels, self.steps, strict=True))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if step := steps.get(frame.f_code.co_name):
                ops = ", ".join(step.ops)
                return f"node {step.sources[0]!r} ({ops})" if step.sources else ops
        return "generated code"

    def profile(self, inputs: Sequence[Array]) -> list[float]:
        times: dict[str, float] = {}

        def timed(name: str, kernel: Callable[..., None]) -> Callable[..., None]:
            def run(*arrays: Array) -> None:
                start = time.perf_counter()
                kernel(*arrays)
                times[name] = time.perf_counter() - start

            return run

        names = self._load()
        names |= {name: timed(name, names[name]) for name in self._kernels}
        for _ in range(2):  # the first run touches fresh memory
            self._run(names, inputs)
        return list(times.values())
