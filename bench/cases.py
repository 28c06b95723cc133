"""A benchmark model's inputs, its expected outputs, and the engines that can run it."""

import contextlib
import functools

import numpy as np

from mlc.bench.contest import UNFUSED
from mlc.bench.harness import PEERS, Engine

from . import models

OURS = [backend + suffix for backend in ("native", "numpy") for suffix in ("", UNFUSED)]


def engines_for(name):
    """TensorFlow takes part where it is the model's source."""
    return OURS + [
        e for e, (_, reads) in PEERS.items() if reads == "onnx" or name in models.FROM_KERAS
    ]


@functools.lru_cache(1)
def case(name, root=models.FOLDER):
    """The model's file, its inputs, and ONNX Runtime's outputs."""
    folder = models.built(name, root)
    file, feed = folder / "model.onnx", dict(np.load(folder / "inputs.npz"))
    with contextlib.closing(Engine("onnxruntime", file, feed, (), {"threads": 0})) as oracle:
        return file, feed, oracle.outputs
