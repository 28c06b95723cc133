"""Keeps weights out of memory that are seldom read, such as those that have been packed."""

from __future__ import annotations

import contextlib
import mmap
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from mlc_ir import Array

from . import memory
from .memory import ALIGNMENT

SMALL = 1 << 16  # bytes of an array that stays in memory
ALLOWANCE = 8 << 20  # and of all that a small model has
CHUNK = 1 << 20

_maps: list[weakref.ref[mmap.mmap]] = []


class Shelf:
    """Maps copies in nameless files. The source itself might be written over while it is mapped."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._total = folder, 0
        self._file: IO[bytes] | None = None

    def read(self, source: IO[bytes], offset: int, size: int) -> Array:
        """These bytes of a file, or as many as it has. They are read-only."""
        source.seek(offset)
        chunks = (source.read(min(CHUNK, size - done)) for done in range(0, size, CHUNK))
        if (block := self._copy(chunks, size)) is not None:
            return block
        source.seek(offset)
        return np.frombuffer(source.read(size), np.uint8)

    def keep(self, array: Array) -> Array:
        """A read-only copy on the shelf, or else the array itself."""
        if (block := self._copy([memory.bytes_of(array).data], array.nbytes)) is None:
            return array
        return memory.view(block, array.shape, array.dtype, 0, memory.strides(array))

    def _copy(self, chunks: Iterable[Any], size: int) -> Array | None:
        self._total += size
        if not self._folder or size < SMALL or self._total <= ALLOWANCE:
            return None
        with contextlib.suppress(OSError):
            file = self._with_room(size)
            start = file.seek(-file.tell() % ALIGNMENT, 1)
            if sum(map(file.write, chunks)) == size:
                return np.ndarray(size, np.uint8, self._map, start)
        self._folder = None  # the disk may be full
        return None

    def _with_room(self, size: int) -> IO[bytes]:
        """Each file is as large as all before it, since every map holds a descriptor."""
        if self._file is None or self._file.tell() + ALIGNMENT + size > len(self._map):
            assert self._folder
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.truncate(self._total)
            self._map: mmap.mmap = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            _maps.append(weakref.ref(self._map, _maps.remove))
        return self._file


def holds(array: Array) -> bool:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return any(held() is owner for held in [*_maps]) and owner is not None


def put_back() -> None:
    """Give up the pages of all shelves. They come back by themselves when they are read."""
    for held in [*_maps]:
        with contextlib.suppress(AttributeError, OSError):  # it is gone, or there is no madvise
            held().madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]
