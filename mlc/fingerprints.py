"""Short names for content: checksums, and the keys of the cache."""

from __future__ import annotations

from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import xxhash

CHUNK = 1 << 18  # stays in the CPU's cache between being read and being hashed


def checksum(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def checksum_file(path: Path) -> str:
    hasher, chunk = xxhash.xxh3_128(), memoryview(bytearray(CHUNK))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(chunk):
            hasher.update(chunk[:size])
    return hasher.hexdigest()


@cache
def built_in() -> set[str]:
    """The names of the plugins that come with mlc."""
    return {"core", *distribution("mlc").entry_points.select(group="mlc").names}
