"""Compiles kernels on other threads, while the rest of them are still being written."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from mlc import Context

from ..codegen.kernel import Function
from ..codegen.target import Target
from ..runtime import jit


class Compiler:
    def __init__(self, context: Context, target: Target, threads: int) -> None:
        self._cache, self._target = context.cache, target
        self._pool = ThreadPoolExecutor(threads - 1) if threads > 1 else None
        self._started: dict[Function, Future[bytes]] = {}

    def start(self, functions: Iterable[Function]) -> None:
        for function in functions:
            if self._pool and function not in self._started:
                with contextlib.suppress(RuntimeError):  # there is no thread to be had
                    self._started[function] = self._pool.submit(self._compile, function)

    def objects(self, functions: Sequence[Function]) -> list[tuple[str, bytes]]:
        """Each one's symbol and code. This thread takes those not yet begun, from the back."""
        self.start(functions)
        own = {
            function: self._compile(function)
            for function in reversed(functions)
            if function not in self._started or self._started[function].cancel()
        }
        return [(jit.symbol(f), own.get(f) or self._started[f].result()) for f in functions]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def _compile(self, function: Function) -> bytes:
        key = ("machine code", function.name, function.text, self._target, jit.VERSION)
        return self._cache.data(key, lambda: jit.machine_code(function, self._target))
