"""The cache's folder. Any entry may be missing or damaged, and any write may fail."""

from __future__ import annotations

import contextlib
import os
import re
import struct
import time
from collections.abc import Sequence
from pathlib import Path

import xxhash

from mlc_ir import Array, MlcError

from ..system import memory
from ..system.shelf import ALLOWANCE, Shelf, put_back
from . import atomic

CHUNK = 1 << 18  # stays in the CPU's cache between being read and being hashed
DEFAULT_MB = 8192
HEADER = struct.Struct("<QQ")  # the sizes of head and body, which a checksum follows
CHECKSUM_BYTES = 16
OURS = re.compile(rf"[0-9a-f]{{32}}\.entry|\.[0-9a-f]{{32}}\.entry\.\w+\{atomic.DRAFT}")
BLOCK = 4096  # what the smallest file takes
SLACK = 0.1  # the share of the bound that may be written between two looks at the folder's size
DRAFT_SECONDS = 3600  # an older draft was left by a killed process

_room: dict[tuple[Path, int], float] = {}  # what this process may write before it looks again


def read_entry(path: Path, shelf: Shelf | None = None) -> tuple[bytes, Array] | None:
    """The head and the aligned body. A damaged entry is removed."""
    with contextlib.suppress(OSError):
        with path.open("rb") as file:
            sizes = HEADER.unpack(file.read(HEADER.size).ljust(HEADER.size))
            if HEADER.size + sum(sizes) + CHECKSUM_BYTES == os.fstat(file.fileno()).st_size:
                head, size = file.read(sizes[0]), sizes[1]
                shelf = shelf if size > ALLOWANCE else None
                body = shelf.read(file, file.tell(), size) if shelf else memory.empty(size, "u1")
                hasher = xxhash.xxh3_128(path.name.encode() + head)
                for offset in range(0, body.size, CHUNK):
                    chunk = body.data[offset : offset + CHUNK]
                    if not shelf:
                        file.readinto(chunk)
                    elif offset % ALLOWANCE == 0:
                        put_back()
                    hasher.update(chunk)
                if hasher.digest() == file.read():
                    return head, body
        path.unlink()
    return None


class Store:
    def __init__(self) -> None:
        if not (folder := os.environ.get("MLC_CACHE_DIR")):
            import platformdirs

            folder = platformdirs.user_cache_dir("mlc")
        megabytes = os.environ.get("MLC_CACHE_MB") or str(DEFAULT_MB)
        if not megabytes.isdecimal():
            raise MlcError(f"MLC_CACHE_MB must be a whole number of megabytes, not {megabytes!r}")
        self.folder, self.bound = Path(os.path.abspath(folder)), int(megabytes) << 20

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.entry"

    def size(self, name: str) -> int:
        try:
            return self._path(name).stat().st_size
        except OSError:
            return 0

    def touch(self, name: str) -> bool:
        """Mark an entry as used. False if it is not there, or cannot be written."""
        try:
            os.utime(self._path(name))
        except OSError:
            return False
        return True

    def open(self, name: str) -> Path | None:
        """The file of an entry that is there, which is marked as used."""
        self.touch(name)
        return self._path(name) if self.bound and os.path.isfile(self._path(name)) else None

    def write(self, name: str, head: bytes, body: Sequence[Array]) -> None:
        """`body` is flat arrays of bytes."""
        path, size = self._path(name), sum(part.size for part in body)
        if not self._make_room(len(head) + size + BLOCK):
            return
        hasher = xxhash.xxh3_128(path.name.encode() + head)
        with contextlib.suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with atomic.new_file(path) as file:
                file.write(HEADER.pack(len(head), size) + head)
                for part in body:
                    hasher.update(part.data)
                    file.write(part.data)
                file.write(hasher.digest())
        put_back()

    def _make_room(self, size: int) -> bool:
        if size > self.bound:
            return False
        place = (self.folder, self.bound)
        if _room.get(place, 0) < size:
            _room[place] = max(size, SLACK * self.bound)
            self.trim(self.bound - _room[place])
        _room[place] -= size
        return True

    def files(self) -> dict[Path, os.stat_result]:
        """The folder may be one that holds other things too."""
        found = {}
        with contextlib.suppress(OSError), os.scandir(self.folder) as listing:
            for file in listing:
                if OURS.fullmatch(file.name):
                    with contextlib.suppress(OSError):
                        found[self.folder / file.name] = file.stat()
        return found

    def trim(self, size: float) -> None:
        """Remove the entries that were used longest ago, until the rest fit in `size` bytes."""
        total, stale = 0, time.time() - DRAFT_SECONDS
        for path, stat in sorted(self.files().items(), key=lambda item: -item[1].st_mtime_ns):
            total += max(stat.st_size, BLOCK)
            if total > size or (path.suffix == atomic.DRAFT and stat.st_mtime < stale):
                with contextlib.suppress(OSError):
                    path.unlink()
