"""Builds the benchmark models: `python -m bench.models [--models FOLDER] [NAME ...]`.

Each gets a folder with model.onnx, inputs.npz and, if TensorFlow is its source, saved_model/.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import platformdirs

from . import onnx_models, trained_models

FROM_KERAS = ["yolov4", "resnet50", "mobilenetv2", "efficientnetb0", "lstm", "chain"]
REFERENCE = [*FROM_KERAS, "minilm"]
OTHERS = ["unet", "vit", "resnext50", "conv1d", "ocr_rec", "ocr_det"]
NAMES = REFERENCE + OTHERS
FOLDER = Path(os.environ.get("MLC_BENCH_MODELS") or platformdirs.user_cache_path("mlc-bench"))


def built(name, root=FOLDER):
    """The model's folder, which is filled if it is not yet."""
    folder = root / name
    if not (folder / "model.onnx").exists():
        # In a process of its own, which takes TensorFlow's threads and memory away with it.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(_build, name, folder).result()
    return folder


def _build(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    if name in FROM_KERAS:
        from . import keras_models

        keras_models.keras.utils.set_random_seed(0)
        model, feed = keras_models.convert(*getattr(keras_models, name)(), folder)
    else:
        model, feed = (vars(onnx_models) | vars(trained_models))[name]()
    np.savez(folder / "inputs.npz", **feed)
    onnx.save(model, folder / "unfinished.onnx")
    (folder / "unfinished.onnx").rename(folder / "model.onnx")


def command_line(description):
    """A parser of the models to work on, and where they are."""

    def known(name):
        if name not in NAMES:
            raise argparse.ArgumentTypeError(f"choose from {', '.join(NAMES)}")
        return name

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", type=known, default=NAMES, help="default: all")
    parser.add_argument("--models", type=Path, default=FOLDER, help="default: %(default)s")
    return parser


if __name__ == "__main__":
    arguments = command_line(__doc__).parse_args()
    for name in arguments.names:
        print(built(name, arguments.models))
