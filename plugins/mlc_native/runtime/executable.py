"""A compiled segment: machine code, a table of steps, and the memory that a call borrows."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from mlc import Context, Executable, MlcError, Step
from mlc_ir import Array

from ..codegen.kernel import ERROR_SLOT
from . import pool
from .jit import Library
from .layout import Binding, Layout
from .runner import Frame

MAX_KEPT = 1 << 30  # bytes of working memory that stay for the next call
RUN = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


@dataclass(eq=False)
class Program:
    """What all sizes share.

    Slots of `bases`: the error flag, inputs, outputs, the arena, constants, then functions.
    """

    context: Context
    objects: dict[str, bytes]  # by symbol; the last is `runner.run`
    serve: tuple[str, bytes] | None  # `runner.serve`, if there may be work for several threads
    constants: list[Array]
    ports: int
    layout: Layout

    def __post_init__(self) -> None:
        # A plan may have hundreds of segments, which share what they can while they live.
        code = tuple(self.objects.items())
        self.library = _libraries.get(code) or _libraries.setdefault(code, Library(self.objects))
        self.run = RUN(self.library.addresses[next(reversed(self.objects))])
        self.worker = self.serve and pool.load_worker(*self.serve)
        self.idle: list[_Workspace] = []
        self._kept: _Blocks | None = None

    def __reduce__(self) -> Any:
        return Program, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def tick(self) -> float:
        """The seconds in a tick of the CPU's counter, by runs of no rows."""
        space, ticks = _Workspace(self), np.zeros(1, np.int64)
        space.frame[[Frame.PORTS, Frame.TIMES]] = 0, ticks.ctypes.data

        def now() -> tuple[float, float, int]:
            before = time.perf_counter()
            self.run(space.address, 0, 0, 0)
            return time.perf_counter() - before, before, int(ticks[0])

        _, start, first = min(now() for _ in range(5))  # the quickest was not interrupted
        time.sleep(0.001)
        _, end, last = min(now() for _ in range(5))
        return (end - start) / (last - first)

    def blocks(self, memory: int) -> _Blocks:
        """Smaller calls use the largest call's memory, whose pages are there already."""
        if (blocks := self._kept) is None or blocks.size < memory:
            size = 1 << memory.bit_length()
            blocks = _blocks.setdefault(size, _Blocks(size, self.context))
            self._kept = blocks if size <= MAX_KEPT or self.layout.is_fixed else self._kept
        return blocks


class NativeExecutable(Executable):
    def __init__(
        self, program: Program, steps: Sequence[Step], numbers: Sequence[int] | None = None
    ) -> None:
        self.program, self.steps = program, steps
        if numbers is not None or program.layout.is_fixed:
            self.binding = binding = program.layout.bind(numbers or ())
            self.memory = binding.arena + binding.scratch * binding.threads

    def __reduce__(self) -> Any:
        return NativeExecutable, (self.program, self.steps)

    def bind(self, numbers: Sequence[int]) -> Executable:
        is_fixed = self.program.layout.is_fixed
        return self if is_fixed else NativeExecutable(self.program, self.steps, numbers)

    def run(self, inputs: Sequence[Array], times: Array | None = None) -> list[Array]:
        program, binding = self.program, self.binding
        outputs = [np.empty(shape, dtype) for shape, dtype in binding.outputs]
        ports = (*inputs, *outputs)
        try:
            space = program.idle.pop()
        except IndexError:
            space = _Workspace(program)
        blocks = program.blocks(self.memory)
        block = blocks.borrow()
        if (
            space.binding is not binding
            or space.block != block[0]
            or space.workers is not pool.workers
        ):
            space.attach(program, binding, block[0])
        if times is not None:
            space.frame[Frame.TIMES] = times.ctypes.data
        for first, last in binding.pauses:
            program.run(space.address, id(ports), first, last)
        if error := space.flag.value:
            raise MlcError(program.layout.error(error - 1, binding.numbers))
        if times is not None:
            space.frame[Frame.TIMES] = 0
        program.idle.append(space)
        blocks.idle.append(block)
        return outputs

    def profile(self, inputs: Sequence[Array]) -> list[float]:
        # In ticks of the CPU's counter: the start, then the end of each row.
        ticks = np.zeros(len(self.binding.table) + 1, np.int64)
        self.run(inputs, ticks)
        seconds = np.maximum(np.diff(ticks), 0) * self.program.tick
        return list(np.bincount(self.binding.step_of_row, seconds, len(self.steps)).tolist())


class _Blocks:
    """Working memory of one size, as (address, array). Untouched pages cost nothing."""

    def __init__(self, size: int, context: Context) -> None:
        self.size, self.allocate = size, context.cache.empty
        self.idle: list[tuple[int, Array]] = []

    def borrow(self) -> tuple[int, Array]:
        try:
            return self.idle.pop()
        except IndexError:
            memory = self.allocate(self.size, np.uint8)
            return memory.ctypes.data, memory


_blocks: WeakValueDictionary[int, _Blocks] = WeakValueDictionary()
_libraries: WeakValueDictionary[tuple[Any, ...], Library] = WeakValueDictionary()


class _Workspace:
    """The frame and the addresses of one call."""

    def __init__(self, program: Program) -> None:
        addresses = [array.ctypes.data for array in program.constants]
        addresses += program.library.addresses.values()
        self.bases = np.array([0] * (program.ports + 2) + addresses, np.uint64)
        self.flag = ctypes.c_int64.from_buffer(self.bases.data, 8 * ERROR_SLOT)
        self.frame = np.zeros(len(Frame), np.uint64)
        self.frame[[Frame.BASES, Frame.PORTS]] = self.bases.ctypes.data, program.ports
        self.address, self.block = self.frame.ctypes.data, 0
        self.binding: Binding | None = None
        self.workers: pool.Workers | None = None

    def attach(self, program: Program, binding: Binding, block: int) -> None:
        """Use these sizes, this memory, and the process's pool, which is new after a fork."""
        self.binding, self.block, self.workers = binding, block, pool.workers
        self.bases[1 + program.ports] = block
        for field, value in {
            Frame.TABLE: binding.table.ctypes.data,
            Frame.WORDS: binding.words.ctypes.data,
            Frame.SCRATCH: block + binding.arena,
            Frame.SCRATCH_SIZE: binding.scratch,
            Frame.THREADS: binding.threads,
            Frame.POOL: self.workers.address,
        }.items():
            self.frame[field] = value
        if program.worker:
            self.workers.grow(binding.threads, program.worker)
