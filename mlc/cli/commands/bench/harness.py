"""Times engines against each other, each in its own process. `bench/` uses it too."""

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

from ....system.machine import usable_cores
from ....verify.accuracy import relative_error

# What each peer is imported as, and the format that it reads.
PEERS = {
    "onnxruntime": ("onnxruntime", "onnx"),
    "openvino": ("openvino", "onnx"),
    "tensorflow": ("tensorflow", "tensorflow"),
    "xla": ("tensorflow", "tensorflow"),
}
UNFUSED = "-unfused"  # after a backend's name
BURST, REST = 0.25, 0.1  # seconds
# These would hold some engines to fewer threads or older instructions than others.
DROPPED_SETTINGS = ("OPENBLAS_", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


class Engine:
    """A peer or one of mlc's backends, which has loaded a model and run it once."""

    def __init__(
        self,
        name: str,
        source: Path,
        feed: Mapping[str, Array],
        outputs: Iterable[str],
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.times = name, list[float]()
        settings = {"threads": usable_cores(), **(options or {})}
        if name not in PEERS:
            settings["backend"] = name.removesuffix(UNFUSED)
            fusion = ["fuse"] if name.endswith(UNFUSED) else []
            settings["skip_passes"] = [*settings.get("skip_passes", ()), *fusion]
        task = SimpleNamespace(source=source, feed=feed, outputs=list(outputs), options=settings)
        task.engine = name if name in PEERS else "mlc"
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("engines.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={k: v for k, v in os.environ.items() if not k.startswith(DROPPED_SETTINGS)},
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

    def error(self, expected: Mapping[str, Array]) -> float:
        """The largest error in any output, as a share of that output's largest value."""
        return max(
            (relative_error(self.outputs.get(k), array) for k, array in expected.items()), default=0
        )

    def burst(self) -> float:
        """Time a burst of runs, once the threads of the engine before have stopped spinning."""
        time.sleep(REST)
        self.times.append(self._ask(b"%f\n" % BURST)[1])
        return self.times[-1]

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    def ratio(self, other: Engine) -> float:
        """How many times as long it takes. Round by round, since a machine's speed drifts."""
        return statistics.median(a / b for a, b in zip(self.times, other.times, strict=True))

    def close(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._process.communicate()
        self._log.close()


def race(engines: Iterable[Engine], rounds: int) -> None:
    """Have the engines take turns."""
    for engine in [*engines] * rounds:
        engine.burst()
