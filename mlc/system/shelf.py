"""Keeps a model's own weights out of memory, since kernels read only their packed copies."""

from __future__ import annotations

import contextlib
import mmap
import tempfile
import weakref
from pathlib import Path
from typing import IO

import numpy as np

from mlc_ir import Array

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
        self._total += size
        if self._folder and size >= SMALL and self._total > ALLOWANCE:
            try:
                return self._copy(source, offset, size)
            except OSError:  # such as a full disk
                self._folder = None
        source.seek(offset)
        return np.frombuffer(source.read(size), np.uint8)

    def _copy(self, source: IO[bytes], offset: int, size: int) -> Array:
        file = self._with_room(size)
        start = file.seek(-file.tell() % ALIGNMENT, 1)
        source.seek(offset)
        for done in range(0, size, CHUNK):
            if file.write(source.read(wanted := min(CHUNK, size - done))) != wanted:
                raise OSError("a short read or write")
        return np.frombuffer(self._map, np.uint8, size, start)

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


def put_back() -> None:
    """Give up the pages of all shelves. They come back by themselves when they are read."""
    for held in [*_maps]:
        with contextlib.suppress(AttributeError, OSError):  # it is gone, or there is no madvise
            held().madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]
