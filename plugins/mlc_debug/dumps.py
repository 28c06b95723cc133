"""A recording on disk: an index and an archive of numbered arrays. No name becomes a path."""

from __future__ import annotations

import io
import json
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from mlc import MlcError
from mlc_ir import Array

from .recording import Recording

FORMAT, VERSION = "mlc-dump", 1
INDEX, RECORDS = "dump.json", "dump.npz"


def is_dump(folder: Path) -> bool:
    return (folder / INDEX).is_file()


@contextmanager
def writing(
    folder: Path, aliases: Mapping[str, str], numbers: Mapping[tuple[str, str], list[int]]
) -> Iterator[Callable[[Array], int]]:
    """Gives a function that writes a record at once and returns its number.

    The tables are read at the end. Until then, an older dump stays whole.
    """

    def add(array: Array) -> int:
        with archive.open(f"{len(archive.filelist)}.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array(member, array, allow_pickle=False)
        return len(archive.filelist) - 1

    try:
        if any(os.path.lexists(folder / name) for name in (INDEX, RECORDS)) and not _index(folder):
            raise MlcError(f"{folder} has a {INDEX} or {RECORDS} that is not mlc's: choose another")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".", folder) as draft:
            with zipfile.ZipFile(Path(draft, RECORDS), "w") as archive:
                yield add
                watches = [{"tensor": t, "op": op, "records": n} for (t, op), n in numbers.items()]
                index = {"format": FORMAT, "version": VERSION, "watches": watches, "names": aliases}
                archive.comment = _checksum(index)
            Path(draft, INDEX).write_text(json.dumps(index, indent=1), "ascii")
            for name in (RECORDS, INDEX):
                Path(draft, name).replace(folder / name)
    except OSError as error:
        raise MlcError(f"cannot write {folder}: {error.strerror or error}") from error


def read_dump(folder: str | os.PathLike[str]) -> Recording:
    """The recording that `--dump` wrote. Each record is read when it is asked for."""
    folder = Path(folder)
    if not (index := _index(folder)):
        raise MlcError(f"{folder} is not a dump, or its {INDEX} is damaged")
    if (version := index.get("version")) != VERSION:
        raise MlcError(f"{folder} is a dump of version {version}; this mlc reads version {VERSION}")
    with _reading(folder):
        archive = zipfile.ZipFile(folder / RECORDS)
        if archive.comment != _checksum(index):
            raise ValueError(f"{INDEX} does not belong to {RECORDS}")
        aliases = dict(index["names"])
        numbers = {(each["tensor"], each["op"]): each["records"] for each in index["watches"]}

    def read(number: int) -> Array:
        with _reading(folder):  # to its end, where the checksum is tested
            data = io.BytesIO(archive.read(f"{number}.npy"))
            return np.lib.format.read_array(data, allow_pickle=False)

    return Recording(aliases, numbers, read)


def _checksum(index: dict[str, Any]) -> bytes:
    return b"%08x" % zlib.crc32(json.dumps(index, sort_keys=True).encode())


def _index(folder: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, RecursionError):
        index = json.loads((folder / INDEX).read_bytes()) if is_dump(folder) else None
        if isinstance(index, dict) and index.get("format") == FORMAT:
            return index
    return None


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile and NumPy each have errors of their own
        raise MlcError(f"the dump {folder} is damaged: {error}") from error
