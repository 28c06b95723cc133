"""Writes files and folders so that a reader, or a crash, finds the old one whole or the new."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import io
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

DRAFT = ".partial"
AT_FDCWD, RENAME_EXCHANGE = -100, 2  # Linux's; macOS's RENAME_SWAP is also 2


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name[:48]}.{os.urandom(6).hex()}{DRAFT}")


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # a rename would replace /dev/null itself
        yield (buffer := io.BytesIO())
        path.write_bytes(buffer.getvalue())
        return
    path = Path(os.path.realpath(path)) if path.is_symlink() else path
    draft = _draft_of(path)
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Those of `new_file`, which a killed process leaves behind."""
    for draft in folder.glob(f".*.{'?' * 12}{DRAFT}"):
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """An empty folder, which takes the place of `path` once it is filled and on the disk."""
    from filelock import FileLock  # slow to import

    # A writer that was killed leaves its draft behind, unlocked.
    for old in path.parent.glob(f".{glob.escape(path.name[:48])}.{'?' * 12}{DRAFT}/new"):
        with contextlib.suppress(OSError):
            with FileLock(old.with_name("lock"), blocking=False):
                shutil.rmtree(old)
            shutil.rmtree(old.parent)
    (draft := _draft_of(path)).mkdir()
    try:
        with FileLock(draft / "lock"):
            (new := draft / "new").mkdir()
            yield new
            for written in (*new.rglob("*"), new) if os.name == "posix" else ():
                descriptor = os.open(written, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
            try:
                new.rename(path)
            except OSError:
                if not path.is_dir():
                    raise
                _exchange(new, path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _exchange(new: Path, old: Path) -> None:
    """In one step where the file system can. Else `old` is briefly under another name."""
    libc: Any = ctypes.CDLL(None) if os.name == "posix" else None
    a, b = bytes(new), bytes(old)
    if hasattr(libc, "renameat2") and not libc.renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE):
        return
    if hasattr(libc, "renamex_np") and not libc.renamex_np(a, b, RENAME_EXCHANGE):
        return
    aside = old.rename(new.parent.with_suffix(".old"))
    try:
        new.rename(old)
    except OSError:
        aside.rename(old)
        raise
    aside.rename(new)
