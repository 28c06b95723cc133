"""`.keras` and `.h5` files. The configuration is checked before anything is built from it."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras

from mlc import Context, MlcError

from . import keras2
from .detect import HDF5, KERAS_PARTS, head
from .importing import Source
from .live_models import read_keras

# Loading these runs code, unpickles, or opens a file that the model names.
UNSAFE_CLASSES = re.compile(
    r"^Lambda|__lambda__|TFSMLayer|Wrapper$|(?<!^Integer)Lookup$|TextVectorization"
)
# Where a configuration may point for a layer or a function.
SAFE_MODULES = re.compile(
    r"(tf_)?keras$|(tf_)?keras\.(src\.)?(activations|backend|constraints|dtype_policies|engine"
    r"|initializers|layers|legacy|mixed_precision|models|ops|random|regularizers)\b"
)


def read(source: Path, context: Context) -> Source:
    if keras.backend.backend() != "tensorflow":
        raise MlcError("reading it needs Keras on TensorFlow: set KERAS_BACKEND=tensorflow")
    with tempfile.TemporaryDirectory() as name:
        folder, is_hdf5 = Path(name), head(source).startswith(HDF5)
        text, version, weights = (_open_hdf5 if is_hdf5 else _open_archive)(source, folder)
        config = json.loads(text, object_hook=_decoded)
        _refuse_code({key: value for key, value in config.items() if key != "compile_config"})
        if int(version.split(".")[0]) < 3:
            model = keras2.build(config, weights)
        else:
            path = weights if is_hdf5 else folder
            model = keras.saving.load_model(path, compile=False, safe_mode=True)
    return read_keras(model, context)


def _open_hdf5(source: Path, folder: Path) -> tuple[str | bytes, str, Path]:
    """The configuration, Keras's version, and the weights under a name that Keras accepts."""
    with h5py.File(source) as file:
        if "model_config" not in file.attrs:
            raise MlcError("this HDF5 file holds weights at most, and no graph: use model.save()")
        text, version = file.attrs["model_config"], file.attrs.get("keras_version", "2")
    version = version.decode() if isinstance(version, bytes) else version
    return text, version, shutil.copyfile(source, folder / "model.h5")


def _open_archive(source: Path, folder: Path) -> tuple[str | bytes, str, Path]:
    """A `.keras` file is a zip of a folder, and Keras reads either."""
    root: Any = source if source.is_dir() else zipfile.Path(source)
    for name in (*KERAS_PARTS, "metadata.json"):
        if not (root / name).is_file():
            raise MlcError(f"it is damaged: {name} is missing from it")
        with (root / name).open("rb") as original, (folder / name).open("wb") as copy:
            shutil.copyfileobj(original, copy)
    _copy_assets(root / "assets/", folder / "assets")
    version = json.loads((folder / "metadata.json").read_bytes())["keras_version"]
    config, weights = (folder / name for name in KERAS_PARTS)
    return config.read_bytes(), version, weights


def _copy_assets(source: Any, target: Path) -> None:
    """The vocabularies that lookup layers have learnt."""
    if source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source.read_bytes())
    for entry in source.iterdir() if source.is_dir() else ():
        if re.fullmatch(r"\w[\w.-]*", entry.name):  # no way out of the folder
            _copy_assets(entry, target / entry.name)


def _decoded(item: dict[str, Any]) -> Any:
    """Python's own objects, as Keras writes them in JSON."""
    if item.get("class_name") == "__tuple__":
        return item.get("items", item.get("config"))
    return ... if item.get("class_name") == "__ellipsis__" else item


def _names_file(config: Any) -> bool:
    return not isinstance(words := config.get("vocabulary"), list | None) and not (
        isinstance(words, dict) and words.get("class_name") == "__numpy__"
    )


def _refuse_code(item: Any) -> None:
    if isinstance(item, dict) and "class_name" in item:
        kind, module, config = item["class_name"], item.get("module") or "", item.get("config")
        # Keras imports modules of its own family, and looks others up among registered objects.
        is_keras, is_path = module.startswith(("keras", "tf_keras")), "." in kind
        is_path |= kind == "function" and "." in str(config)
        is_foreign = is_keras and (is_path or not SAFE_MODULES.match(module))
        # A vocabulary that is given as text is the path of a file.
        opens_file = kind == "IntegerLookup" and _names_file(config)
        if UNSAFE_CLASSES.search(kind) or is_foreign or opens_file:
            name = config.get("name", kind) if isinstance(config, dict) else config
            raise MlcError(
                f"loading {name!r} ({kind}) could run code from the file, which mlc never does. "
                "If you trust the file, load it with Keras and pass the model to mlc.compile"
            )
    if isinstance(item, dict | list):
        for each in item.values() if isinstance(item, dict) else item:
            _refuse_code(each)
