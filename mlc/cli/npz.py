"""The .npz files that hold a run's inputs and outputs."""

from __future__ import annotations

import contextlib
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mlc_ir import Array, MlcError

from ..storage import atomic


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            return dict(np.load(file).items())
    except OSError as error:
        raise MlcError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # zipfile, zlib and NumPy each have errors of their own
        raise MlcError(f"{path} is not a whole .npz file of arrays by input name") from error


def write_arrays(path: Path, outputs: Mapping[str, Any], stamp: str = "") -> None:
    """A sequence becomes `name/0`, `name/1` and so on, and an empty one `name/`.

    An empty optional is left out.
    """
    arrays = {}
    for name, data in outputs.items():
        if isinstance(data, list):
            arrays.update({f"{name}/{index}": item for index, item in enumerate(data)})
            arrays.update({} if data else {f"{name}/": np.empty(0)})
        elif data is not None:
            arrays[name] = data
    try:
        # np.savez would take an output named `file` for its own argument.
        with atomic.new_file(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.comment = stamp.encode()
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, _standard(array), allow_pickle=False)
    except OSError as error:
        raise MlcError(f"cannot write {path}: {error.strerror or error}") from error


def read_stamp(path: Path) -> str:
    """What `write_arrays` was given, or "" if there is no such file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment.decode()
    except (OSError, ValueError, zipfile.BadZipFile):
        return ""


def is_npz(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return all(name.endswith(".npy") for name in archive.namelist())
    return False


def _standard(array: Array) -> Array:
    """In a dtype that the format has, with no value changed."""
    if array.dtype.kind == "O":
        return array.astype(str)
    if array.dtype.isbuiltin == 2:
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array
