"""`.keras` and `.h5` files. Keras loads a copy whose configuration has been checked and updated."""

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

from mlc import Context, Graph, MlcError

from .detect import HDF5, KERAS_PARTS, head
from .functions import import_keras

# Loading these runs code, unpickles, or opens a file that the model names.
UNSAFE_CLASSES = re.compile(r"Lambda$|__lambda__|TFSMLayer|Wrapper$|Lookup$|TextVectorization")
# Where a configuration may point for a layer or a function.
SAFE_MODULES = re.compile(
    r"(tf_)?keras$|(tf_)?keras\.(src\.)?(activations|backend|constraints|dtype_policies|engine"
    r"|initializers|layers|legacy|mixed_precision|models|ops|random|regularizers)\b"
)
INITIALIZER_KEYS = ("kernel_initializer", "kernel_regularizer", "kernel_constraint")
# Keys that Keras 2 wrote and Keras 3 refuses, though they mean nothing to the layer.
DEAD_KEYS = {
    "DepthwiseConv": ("groups", *INITIALIZER_KEYS),
    "SeparableConv": ("groups", *INITIALIZER_KEYS),
    "Transpose": ("groups",),
    "MultiHeadAttention": ("query_shape", "key_shape", "value_shape"),
}


def keras2_hard_sigmoid(x: Any) -> Any:
    """Keras 3 gave the name to a function of another slope."""
    return keras.ops.clip(x * 0.2 + 0.5, 0, 1)


def load(source: Path, context: Context) -> Graph:
    if keras.backend.backend() != "tensorflow":
        raise MlcError("reading it needs Keras on TensorFlow: set KERAS_BACKEND=tensorflow")
    with tempfile.TemporaryDirectory() as folder:
        copier = _copy_hdf5 if head(source).startswith(HDF5) else _copy_archive
        custom = {"keras2_hard_sigmoid": keras2_hard_sigmoid}
        copy = copier(source, Path(folder))
        model = keras.saving.load_model(copy, custom, compile=False, safe_mode=True)
    return import_keras(model, context)


def _copy_hdf5(source: Path, folder: Path) -> Path:
    copy = shutil.copyfile(source, folder / "model.h5")
    with h5py.File(copy, "r+") as file:
        if "model_config" not in file.attrs:
            raise MlcError("this HDF5 file holds weights at most, and no graph: use model.save()")
        version = file.attrs.get("keras_version", "2")
        version = version.decode() if isinstance(version, bytes) else version
        file.attrs["model_config"] = _checked_config(file.attrs["model_config"], version)
    return copy


def _copy_archive(source: Path, folder: Path) -> Path:
    """A `.keras` file is a zip of a folder, and Keras reads either."""
    root: Any = source if source.is_dir() else zipfile.Path(source)
    config, weights = KERAS_PARTS
    version = json.loads((root / "metadata.json").read_bytes())["keras_version"]
    (folder / config).write_text(_checked_config((root / config).read_bytes(), version))
    with (root / weights).open("rb") as original, (folder / weights).open("wb") as copy:
        shutil.copyfileobj(original, copy)
    return folder


def _checked_config(text: str | bytes, version: str) -> str:
    def visit(item: dict[str, Any]) -> dict[str, Any]:
        if "class_name" in item:
            _refuse_code(item)
            if int(version.split(".")[0]) < 3 and isinstance(item.get("config"), dict):
                _update(item["class_name"], item["config"])
        return item

    config = json.loads(text)
    config.pop("compile_config", None)
    return json.dumps(json.loads(json.dumps(config), object_hook=visit))


def _refuse_code(item: dict[str, Any]) -> None:
    kind, module, config = item["class_name"], item.get("module") or "keras", item.get("config")
    # Keras imports the modules of its own family, and looks others up among registered objects.
    is_foreign = module.startswith(("keras", "tf_keras")) and not SAFE_MODULES.match(module)
    if UNSAFE_CLASSES.search(kind) or is_foreign:
        name = config.get("name", kind) if isinstance(config, dict) else config
        raise MlcError(
            f"loading {name!r} ({kind}) could run code from the file, which mlc never does. "
            "If you trust the file, load it with Keras and pass the model to mlc.compile"
        )


def _update(kind: str, config: dict[str, Any]) -> None:
    """Make a Keras 2 layer's configuration mean the same to Keras 3."""
    if config.pop("time_major", False):
        raise MlcError(f"the layer {config['name']!r} is time-major, which Keras 3 cannot load")
    for key in (key for part, keys in DEAD_KEYS.items() if part in kind for key in keys):
        config.pop(key, None)
    for key in ("activation", "recurrent_activation"):
        if config.get(key) == "hard_sigmoid":
            config[key] = "keras2_hard_sigmoid"
