"""A compiled segment: machine code, a table of steps, and the memory that a call borrows."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from mlc import Executable, MlcError, Step
from mlc_ir import Array

from . import pool
from .code import Dtype
from .jit import Library
from .kernel import ERROR_SLOT
from .runtime import Frame

HUGE_PAGE = 2 << 20
RUN = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


@dataclass(eq=False)
class Program(Executable):
    """Slots of `bases`: the error flag, inputs, outputs, the arena, constants, then functions."""

    objects: dict[str, bytes]  # by symbol; the last is `runtime.run`
    serve: tuple[str, bytes] | None  # `runtime.serve`, if there is work for several threads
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
        self._library = Library(self.objects)
        self._run = RUN(self._library.addresses[next(reversed(self.objects))])
        self._serve = self.serve and pool.load_worker(*self.serve)
        self._idle: list[_Workspace] = []

    def __reduce__(self) -> Any:
        return Program, tuple(getattr(self, field.name) for field in fields(self))

    def run(self, inputs: Sequence[Array], times: Array | None = None) -> list[Array]:
        outputs = [np.empty(shape, dtype) for shape, dtype in self.outputs]
        ports = (*inputs, *outputs)
        try:
            space = self._idle.pop()
        except IndexError:
            space = _Workspace(self)
        if space.workers is not pool.workers:
            space.join(self)
        if times is not None:
            space.frame[Frame.TIMES] = times.ctypes.data
        for first, last in self.pauses:
            self._run(space.address, id(ports), first, last)
        if error := space.flag.value:
            raise MlcError(self.errors[error - 1])
        if times is not None:
            space.frame[Frame.TIMES] = 0
        self._idle.append(space)
        return outputs

    def profile(self, inputs: Sequence[Array]) -> list[float]:
        ends = np.zeros((len(self.table), 2), np.int64)
        start = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        self.run(inputs, ends)
        seconds = np.diff(ends[:, 0] * 10**9 + ends[:, 1], prepend=start) / 1e9
        return list(np.bincount(self.step_of_row, seconds, len(self.steps)).tolist())


class _Workspace:
    """What one call writes to, besides its outputs."""

    def __init__(self, program: Program) -> None:
        self.memory = _allocate(program.memory)
        ports = program.input_count + len(program.outputs)
        addresses = [array.ctypes.data for array in (self.memory, *program.constants)]
        addresses += program._library.addresses.values()
        self.bases = np.array([0] * (1 + ports) + addresses, np.uint64)
        self.flag = ctypes.c_int64.from_buffer(self.bases.data, 8 * ERROR_SLOT)
        self.frame = np.zeros(len(Frame), np.uint64)
        self.address = self.frame.ctypes.data
        self.workers: pool.Workers | None = None
        for field, value in {
            Frame.TABLE: program.table.ctypes.data,
            Frame.WORDS: program.words.ctypes.data,
            Frame.BASES: self.bases.ctypes.data,
            Frame.PORTS: ports,
            Frame.SCRATCH: addresses[0] + program.arena,
            Frame.SCRATCH_SIZE: program.scratch,
            Frame.THREADS: program.threads,
        }.items():
            self.frame[field] = value

    def join(self, program: Program) -> None:
        """Use the process's pool, which is a new one after a fork."""
        self.workers = pool.workers
        self.frame[Frame.POOL] = self.workers.address
        if program._serve:
            self.workers.grow(program.threads, program._serve)


def _allocate(size: int) -> Array:
    """Private zeroed pages, and huge ones where that pays: fewer misses in the TLB."""
    alignment = HUGE_PAGE if size > HUGE_PAGE // 4 else mmap.PAGESIZE
    size = -(-size // alignment) * alignment
    try:
        pages = mmap.mmap(-1, size + alignment, mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MlcError(f"cannot allocate {size >> 20} MB of working memory") from error
    with contextlib.suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(pages, np.uint8)
    return memory[-memory.ctypes.data % alignment :]
