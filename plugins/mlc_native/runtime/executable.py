"""A compiled segment: machine code, a table of steps, and the memory that a call borrows."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from mlc import Context, Executable, MlcError, Step
from mlc_ir import Array

from ..codegen.code import Dtype
from ..codegen.kernel import ERROR_SLOT
from . import pool
from .jit import Library
from .runner import Frame

RUN = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


@dataclass(eq=False)
class NativeExecutable(Executable):
    """Slots of `bases`: the error flag, inputs, outputs, the arena, constants, then functions."""

    context: Context
    objects: dict[str, bytes]  # by symbol; the last is `runner.run`
    serve: tuple[str, bytes] | None  # `runner.serve`, if there is work for several threads
    constants: list[Array]
    table: Array
    words: Array  # every step's arguments
    pauses: list[tuple[int, int]]  # ranges of rows, between which Python can see a Ctrl-C
    step_of_row: Array
    input_count: int
    outputs: list[tuple[tuple[int, ...], Dtype]]
    arena: int
    scratch: int  # bytes for each thread
    threads: int
    errors: list[str]  # the messages that the error flag chooses from
    steps: Sequence[Step]

    def __post_init__(self) -> None:
        self.memory = self.arena + self.scratch * self.threads
        # A plan may have hundreds of segments, which share what they can while they live.
        code = tuple(self.objects.items())
        self._library = _libraries.get(code) or _libraries.setdefault(code, Library(self.objects))
        size = 1 << self.memory.bit_length()
        self._blocks = _blocks.setdefault(size, _Blocks(size, self.context))
        self._run = RUN(self._library.addresses[next(reversed(self.objects))])
        self._serve = self.serve and pool.load_worker(*self.serve)
        self._idle: list[_Workspace] = []

    def __reduce__(self) -> Any:
        return NativeExecutable, tuple(getattr(self, field.name) for field in fields(self))

    def run(self, inputs: Sequence[Array], times: Array | None = None) -> list[Array]:
        outputs = [np.empty(shape, dtype) for shape, dtype in self.outputs]
        ports = (*inputs, *outputs)
        try:
            space = self._idle.pop()
        except IndexError:
            space = _Workspace(self)
        block = self._blocks.borrow()
        if space.block != block[0] or space.workers is not pool.workers:
            space.attach(self, block[0])
        if times is not None:
            space.frame[Frame.TIMES] = times.ctypes.data
        for first, last in self.pauses:
            self._run(space.address, id(ports), first, last)
        if error := space.flag.value:
            raise MlcError(self.errors[error - 1])
        if times is not None:
            space.frame[Frame.TIMES] = 0
        self._idle.append(space)
        self._blocks.idle.append(block)
        return outputs

    def profile(self, inputs: Sequence[Array]) -> list[float]:
        ends = np.zeros((len(self.table), 2), np.int64)
        start = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        self.run(inputs, ends)
        seconds = np.diff(ends[:, 0] * 10**9 + ends[:, 1], prepend=start) / 1e9
        return list(np.bincount(self.step_of_row, seconds, len(self.steps)).tolist())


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

    def __init__(self, program: NativeExecutable) -> None:
        self.ports = program.input_count + len(program.outputs)
        addresses = [array.ctypes.data for array in program.constants]
        addresses += program._library.addresses.values()
        self.bases = np.array([0] * (self.ports + 2) + addresses, np.uint64)
        self.flag = ctypes.c_int64.from_buffer(self.bases.data, 8 * ERROR_SLOT)
        self.frame = np.zeros(len(Frame), np.uint64)
        self.address, self.block = self.frame.ctypes.data, 0
        self.workers: pool.Workers | None = None
        for field, value in {
            Frame.TABLE: program.table.ctypes.data,
            Frame.WORDS: program.words.ctypes.data,
            Frame.BASES: self.bases.ctypes.data,
            Frame.PORTS: self.ports,
            Frame.SCRATCH_SIZE: program.scratch,
            Frame.THREADS: program.threads,
        }.items():
            self.frame[field] = value

    def attach(self, program: NativeExecutable, block: int) -> None:
        """Use this working memory, and the process's pool, which is a new one after a fork."""
        self.block, self.workers = block, pool.workers
        self.bases[1 + self.ports], self.frame[Frame.SCRATCH] = block, block + program.arena
        self.frame[Frame.POOL] = self.workers.address
        if program._serve:
            self.workers.grow(program.threads, program._serve)
