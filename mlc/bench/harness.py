"""Times engines against each other, each in its own process."""

from __future__ import annotations

import contextlib
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mlc_ir import Array, MlcError

from .engines import Work

# What each peer is imported as, and the format that it reads.
PEERS = {
    "onnxruntime": ("onnxruntime", "onnx"),
    "openvino": ("openvino", "onnx"),
    "tensorflow": ("tensorflow", "tensorflow"),
    "xla": ("tensorflow", "tensorflow"),
}
LEAST_NOISE, LEAST_ROUNDS = 0.02, 3
REST = 0.1  # seconds
# These would hold some engines to fewer threads or older instructions than others.
DROPPED_SETTINGS = ("OPENBLAS_", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


class Engine:
    """A peer, one of mlc's backends or its "stream", which has loaded a model and run it once."""

    def __init__(
        self,
        name: str,
        source: Path,
        feed: Mapping[str, Array],
        outputs: Iterable[str],
        options: Mapping[str, Any],
        sizes_vary: bool = False,
    ) -> None:
        self.name, self.times = name, list[float]()
        task = SimpleNamespace(source=source, feed=feed, outputs=list(outputs), options=options)
        task.name, task.engine = name, name if name in PEERS else "mlc"
        shapes = {name: array.shape for name, array in feed.items() if hasattr(array, "shape")}
        task.shapes = {} if sizes_vary else shapes
        settings = {k: v for k, v in os.environ.items() if not k.startswith(DROPPED_SETTINGS)}
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("engines.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=settings | {"PYTHONPATH": os.pathsep.join(sys.path)},  # where plugins were found
        )
        self.outputs, self.first_seconds = self._ask(pickle.dumps(task))

    def _ask(self, request: bytes) -> tuple[dict[str, Array], float]:
        try:
            self._process.stdin.write(request)
            self._process.stdin.flush()
            outputs, seconds, self.peak_bytes = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._process.wait()
            self._log.seek(0)
            trace = self._log.read().rpartition("Traceback")[2].splitlines()[1:]
            cause = [line for line in trace if line[:1].strip()] or ["its process ended"]
            self.close()
            raise MlcError(f"{self.name} failed: {' '.join(cause)[:500]}") from None
        return outputs, seconds

    def do(self, work: Work) -> dict[str, Array]:
        """The outputs of some work, which must pickle."""
        return self._ask(pickle.dumps(work))[0]

    def burst(self, work: Work | None = None) -> float:
        """Time `work`, or runs of the feed, once the last engine's threads stop spinning."""
        time.sleep(REST)
        self.times.append(self._ask(pickle.dumps(work))[1])
        return self.times[-1]

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    def ratios(self, other: Engine) -> list[float]:
        """How many times as long it takes. Round by round, since a machine's speed drifts."""
        return [a / b for a, b in zip(self.times, other.times, strict=True)]

    def ratio(self, other: Engine) -> float:
        return statistics.median(self.ratios(other))

    def close(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._process.communicate()
        self._log.close()


def race(engines: Iterable[Engine], rounds: int) -> None:
    """Have the engines take turns."""
    for engine in [*engines] * rounds:
        engine.burst()


def significance(ratios: list[float], controls: list[float]) -> str:
    """Whether a difference is real. `controls` compare two processes that do the same work."""
    if len(ratios) < LEAST_ROUNDS:
        return f"it takes {LEAST_ROUNDS} rounds to tell that from noise"
    noise = max(LEAST_NOISE, *[max(each, 1 / each) - 1 for each in controls])
    middle, is_steady = statistics.median(ratios), min(ratios) > 1 or max(ratios) < 1
    if is_steady and max(middle, 1 / middle) - 1 > noise:
        return f"{'faster' if middle < 1 else 'slower'}, beyond the noise of {noise:.0%}"
    return "that is within the noise" + (
        f" of {noise:.0%}" if is_steady else ", as rounds disagree"
    )
