"""Writes files and folders so that a reader, or a crash, finds the old one whole or the new."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import glob
import io
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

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
    _remove_abandoned(path)
    draft = _draft_of(path)
    draft.mkdir()
    try:
        with _opened(draft) as descriptor:
            with contextlib.suppress(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield draft
            for written in (*draft.rglob("*"), draft):
                with _opened(written) as each:
                    os.fsync(each)
            try:
                draft.rename(path)
            except OSError:
                if not path.is_dir():
                    raise
                _exchange(draft, path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _remove_abandoned(path: Path) -> None:
    """A writer that was killed leaves its draft behind, unlocked."""
    for draft in path.parent.glob(f".{glob.escape(path.name[:48])}.{'?' * 12}{DRAFT}"):
        with contextlib.suppress(OSError), _opened(draft) as descriptor:
            if any(draft.iterdir()):  # an empty one may be about to be locked
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(draft)


def _exchange(new: Path, old: Path) -> None:
    """In one step where the file system can. Else `old` is briefly under another name."""
    libc, a, b = ctypes.CDLL(None), bytes(new), bytes(old)
    if hasattr(libc, "renameat2") and not libc.renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE):
        return
    if hasattr(libc, "renamex_np") and not libc.renamex_np(a, b, RENAME_EXCHANGE):
        return
    aside = old.rename(new.with_suffix(".old"))
    try:
        new.rename(old)
    except OSError:
        aside.rename(old)
        raise
    aside.rename(new)
