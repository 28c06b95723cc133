"""Keeps the content of files within reach, whatever becomes of their names."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

SMALL = 4 << 20  # bytes that are read at once, and so outlast even being written over
MAX_OPEN = 64


def files_in(path: Path) -> list[Path]:
    return [file for file in sorted(path.rglob("*")) if file.is_file()] if path.is_dir() else [path]


class HeldFiles:
    def __init__(self, paths: Iterable[Path]) -> None:
        self._files: dict[Path, BinaryIO] = {}
        sizes, total = {path: path.stat().st_size for path in paths if path.is_file()}, 0
        for index, path in enumerate(sorted(sizes, key=sizes.__getitem__)):
            if (total := total + sizes[path]) > SMALL and len(sizes) - index > MAX_OPEN:
                raise OSError("too many files to keep open")
            self._files[path] = path.open("rb") if total > SMALL else io.BytesIO(path.read_bytes())
            weakref.finalize(self, self._files[path].close)

    @contextlib.contextmanager
    def copied(self, path: Path) -> Iterator[Path]:
        """Where `path` is in a temporary copy of them all."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:

            def place(path: Path) -> Path:
                return Path(folder, *Path(os.path.abspath(path)).parts[1:])

            for original, file in self._files.items():
                place(original).parent.mkdir(parents=True, exist_ok=True)
                with place(original).open("wb") as copy:
                    file.seek(0)
                    shutil.copyfileobj(file, copy)
            yield place(path)
