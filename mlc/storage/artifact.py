"""Reads and writes artifacts, whose format docs/artifacts.md describes."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import numpy as np

from mlc_ir import Array, Graph, MlcError, Op, Type, from_text

from ..system.memory import ALIGNMENT
from ..system.shelf import Shelf
from . import atomic
from .fingerprints import checksum, checksum_file
from .graph_data import GraphData

FORMAT, VERSION = "mlc artifact", 1
MANIFEST, GRAPH, WEIGHTS, PROGRAM = "manifest.json", "graph.mlcir", "weights.bin", "model.py"


def is_artifact(source: Any) -> bool:
    """Whether this is, or was before some damage, an artifact."""
    if not isinstance(source, Path) or not os.path.isdir(source):
        return False
    present = [name for name in (MANIFEST, GRAPH, WEIGHTS) if os.path.isfile(source / name)]
    return (GRAPH in present and len(present) > 1) or _has_manifest(source)


def _has_manifest(path: Path) -> bool:
    if not os.access(path / MANIFEST, os.R_OK) or not os.path.isfile(path / MANIFEST):
        return False
    with (path / MANIFEST).open("rb") as file:
        return f'"{FORMAT}"'.encode() in file.read(256)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MlcError(f"cannot read the artifact {path}: {error}") from error
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = error if type(error) is ValueError else f"{MANIFEST} is malformed ({error})"
        raise MlcError(f"the artifact {path} is damaged: {cause}") from error


def _manifest(path: Path) -> dict[str, Any]:
    if not (path / MANIFEST).is_file():
        raise ValueError(f"{MANIFEST} is missing")
    manifest: dict[str, Any] = json.loads((path / MANIFEST).read_bytes())
    if (version := manifest["version"]) != VERSION:
        advice = ": it is newer, so upgrade mlc" if version > VERSION else ""
        raise MlcError(f"{path} has format version {version}; this mlc reads {VERSION}{advice}")
    if manifest["checksum"] != _checksum_of(manifest):
        raise ValueError(f"{MANIFEST} does not match its checksum")
    return manifest


def _checksum_of(manifest: Mapping[str, Any]) -> str:
    rest = {key: item for key, item in manifest.items() if key != "checksum"}
    return checksum(json.dumps(rest, sort_keys=True).encode())


def read_manifest(path: Path) -> dict[str, Any]:
    with reading(path):
        return _manifest(path)


def check(path: Path, threads: int) -> dict[str, Any]:
    """The manifest, once every file is found whole."""
    with reading(path):
        manifest = _manifest(path)
        files = {name: manifest["files"][name] for name in (GRAPH, WEIGHTS, *manifest["files"])}
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(_check_file, [path] * len(files), files, files.values()))
        return manifest


def _check_file(folder: Path, name: str, expected: Mapping[str, Any]) -> None:
    path = folder / name
    if Path(name).is_absolute() or ".." in Path(name).parts or not path.is_file():
        raise ValueError(f"{name} is missing")
    if (size := path.stat().st_size) != expected["bytes"]:
        state = "is truncated to" if size < expected["bytes"] else "has"
        raise ValueError(f"{name} {state} {size} bytes, instead of {expected['bytes']}")
    if checksum_file(path) != expected["checksum"]:
        raise ValueError(f"{name} does not match its checksum")


def read(path: Path, manifest: Mapping[str, Any], ops: Mapping[str, Op], shelf: Shelf) -> Graph:
    with reading(path), (path / WEIGHTS).open("rb") as file:
        weights = shelf.read(file, 0, os.fstat(file.fileno()).st_size)

        def fetch(number: int, type: Type) -> Array:
            start, static = manifest["offsets"][number], cast(Any, type)
            if start % ALIGNMENT or not 0 <= start <= weights.size - type.nbytes:
                raise MlcError(f"array {number} is misplaced in {WEIGHTS}")
            return weights[start : start + type.nbytes].view(static.dtype).reshape(static.shape)

        try:
            return from_text((path / GRAPH).read_text("utf-8"), ops, fetch)
        except MlcError as error:
            raise MlcError(f"{path / GRAPH}: {error}") from error


def write(
    path: Path,
    graph: GraphData,
    facts: Mapping[str, Any],
    export: Callable[[Path, list[int]], None],
) -> None:
    """`facts` go into the manifest. `export(file, offsets)` writes the NumPy program."""
    try:
        target = path.resolve()
        is_empty = target.is_dir() and not any(target.iterdir())
        if target.exists() and not is_empty and not _has_manifest(target):
            raise MlcError(f"{path} exists and is not an artifact, so mlc leaves it alone")
        with atomic.new_folder(target) as folder:
            offsets = _write_graph(folder, graph)
            export(folder / PROGRAM, offsets)
            _write_manifest(folder, offsets, facts)
            _keep_strays(target, folder)
    except OSError as error:
        raise MlcError(f"cannot write {path}: {error.strerror or error}") from error


def _write_graph(folder: Path, graph: GraphData) -> list[int]:
    (folder / GRAPH).write_text(graph.text, "utf-8")
    offsets = []
    with (folder / WEIGHTS).open("wb") as file:
        for array in graph.arrays:
            file.write(bytes(-file.tell() % ALIGNMENT))
            offsets.append(file.tell())
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return offsets


def _write_manifest(folder: Path, offsets: list[int], facts: Mapping[str, Any]) -> None:
    files = sorted(file for file in folder.rglob("*") if file.is_file() and file.name != PROGRAM)
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        **facts,
        "files": {
            str(file.relative_to(folder)): {
                "bytes": file.stat().st_size,
                "checksum": checksum_file(file),
            }
            for file in files
        },
        "offsets": offsets,
    }
    manifest["checksum"] = _checksum_of(manifest)
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def own_files(path: Path) -> set[str]:
    """What writing an artifact here replaces."""
    ours = {MANIFEST, GRAPH, WEIGHTS, PROGRAM, "__pycache__"}
    with contextlib.suppress(MlcError), reading(path):
        ours |= {Path(name).parts[0] for name in _manifest(path)["files"]}
    return ours


def _keep_strays(old: Path, new: Path) -> None:
    """What a user has put into an artifact's folder outlives the artifact."""
    ours = own_files(old)
    for stray in old.glob("*"):
        if stray.name not in ours and not (new / stray.name).exists():
            copy = shutil.copytree if stray.is_dir() else shutil.copy2
            copy(stray, new / stray.name)
