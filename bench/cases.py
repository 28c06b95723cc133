"""A benchmark model with its inputs and expected outputs, ready for any engine."""

import contextlib

import numpy as np

from mlc.cli.commands.bench.harness import PEERS, UNFUSED, Engine
from mlc.verify.accuracy import TOLERANCE

from . import models

OURS = [backend + suffix for backend in ("native", "numpy") for suffix in ("", UNFUSED)]
FILES = {"onnx": "model.onnx", "tensorflow": "saved_model"}


def _file(engine):
    return FILES[PEERS[engine][1] if engine in PEERS else "onnx"]


def engines_for(name):
    """TensorFlow takes part where it is the model's source."""
    return [e for e in (*OURS, *PEERS) if _file(e) == "model.onnx" or name in models.FROM_KERAS]


class Case:
    def __init__(self, name, root=models.FOLDER):
        self.name, self.folder = name, models.built(name, root)
        self.feed = dict(np.load(self.folder / "inputs.npz"))
        oracle = Engine("onnxruntime", self.folder / "model.onnx", self.feed, ())
        oracle.close()
        self.expected = oracle.outputs

    @contextlib.contextmanager
    def start(self, name):
        """An engine whose outputs agree with ONNX Runtime's."""
        engine = Engine(name, self.folder / _file(name), self.feed, self.expected)
        with contextlib.closing(engine):
            error = engine.error(self.expected)
            assert error <= TOLERANCE, f"{name} is wrong on {self.name}, by {error:.1e}"
            yield engine
