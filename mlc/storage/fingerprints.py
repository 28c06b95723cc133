"""Short names for content: checksums, and the keys of the cache."""

from __future__ import annotations

import hashlib
import sys
from functools import cache
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import numpy as np
import xxhash

from ..system import memory, shelf


def checksum(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def checksum_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, cast(Any, xxhash.xxh3_128)).hexdigest()


def digest(*parts: Any) -> str:
    """A key for the content of arrays, also in lists and dicts, and the repr of anything else."""
    hasher = xxhash.xxh3_128()
    for part in parts:
        data: Any = part
        if isinstance(part, np.ndarray) and not part.dtype.hasobject:
            steps = [
                s for s, size in zip(memory.strides(part), part.shape, strict=True) if size > 1
            ]
            hasher.update(f"{part.dtype}{part.shape}{steps}".encode())
            data = memory.bytes_of(part).data
        elif isinstance(part, np.ndarray):
            data = repr((part.shape, part.tolist())).encode()
        elif isinstance(part, list | tuple | dict):
            data = digest(*(part.items() if isinstance(part, dict) else part)).encode()
        elif not isinstance(part, bytes):
            data = repr(part).encode()
        hasher.update(f"{type(part).__name__}{len(data)}:".encode())
        hasher.update(data)
        if len(data) >= shelf.SMALL:
            shelf.put_back()
    return hasher.hexdigest()


@cache
def built_in() -> dict[str, str]:
    """The plugins that come with mlc, and the package of each."""
    entries = distribution("mlc").entry_points.select(group="mlc")
    return {entry.name: entry.module.partition(".")[0] for entry in entries}


@cache
def own_code() -> str:
    """A key for mlc's source, so that no other version's results are ever used."""
    specs = map(find_spec, ["mlc_ir", *sorted(built_in().values())])
    folders = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    sources = [file.read_bytes() for folder in folders for file in sorted(folder.rglob("*.py"))]
    return digest(sys.version, np.__version__, *sources)
